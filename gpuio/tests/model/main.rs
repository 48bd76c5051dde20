//! SPIN searches every interleaving of the protocols' models, and has to catch the variants that are wrong.

use std::process::Command;

const SAFETY: [&str; 2] = ["-DSAFETY", ""];
/// Finds threads that go round for ever although each gets its turns.
const LIVELOCK: [&str; 2] = ["-DNP -DNFAIR=3", "-l -f"];

const DEADLOCK: &str = "invalid end state";
const LOST_UPDATE: &str = "assertion violated ((((durable";

/// The first error in `model` with these definitions, if it has one.
fn search(model: &str, definitions: &[impl AsRef<str>], [build, run]: [&str; 2]) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let mut source: String = definitions.iter().map(|text| format!("#define {}\n", text.as_ref())).collect();
    source += &format!("#include \"{}/tests/model/{model}.pml\"\n", env!("CARGO_MANIFEST_DIR"));
    std::fs::write(folder.path().join("model.pml"), source).unwrap();
    let script = format!("spin -a model.pml && cc -O1 -w {build} pan.c -o pan && ./pan -n -w22 {run}");
    let output = Command::new("sh").args(["-c", &script]).current_dir(&folder).output().unwrap();
    let log = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    let error = log.lines().find_map(|line| line.strip_prefix("pan:1: ")).map(String::from);
    let is_complete =
        log.contains("errors: 0") && !log.contains("not completed") && !log.contains("too small");
    assert!(error.is_some() || is_complete, "{log}");
    error
}

fn cache([ways, depth, failures]: [usize; 3], threads: &[&str], variant: &str) -> Vec<String> {
    let shape = [("WAYS", ways), ("DEPTH", depth), ("FAILURES", failures), ("THREADS", threads.len())];
    let calls = threads.iter().enumerate().map(|(nth, calls)| format!("CALLS_{nth} {calls}"));
    shape
        .map(|(name, value)| format!("{name} {value}"))
        .into_iter()
        .chain(calls)
        .chain([variant.into()])
        .collect()
}

#[track_caller]
fn assert_caught(error: Option<String>, kind: &str) {
    assert!(error.as_ref().is_some_and(|error| error.contains(kind)), "{error:?}");
}

#[test]
fn more_threads_than_slots_and_more_blocks_than_lines_finish_and_lose_nothing() {
    for (shape, threads) in [
        ([2, 1, 1], &["prefetch(0); write(1); read(2)", "write(1); flush(); write(0)"][..]),
        ([2, 2, 1], &["write(0); flush(); read(1)", "write(0); overwrite(2); read(0)"]),
        ([1, 1, 1], &["write(0); read(1)", "write(0); flush()", "overwrite(1)"]),
        ([2, 2, 0], &["write(0)", "write(1); flush()", "write(2)"]),
    ] {
        assert_eq!(search("cache", &cache(shape, threads, "RIGHT"), SAFETY), None, "{threads:?}");
    }
}

#[test]
fn threads_that_evict_each_other_do_not_go_round_for_ever() {
    let threads = ["write(0); read(1)", "write(0); flush(); read(2)"];
    for ways in [1, 2] {
        assert_eq!(search("cache", &cache([ways, 1, 1], &threads, "RIGHT"), LIVELOCK), None);
    }
}

#[test]
fn a_thread_that_holds_its_slot_while_it_waits_deadlocks() {
    let searched = |first, variant| search("cache", &cache([2, 1, 0], &[first, "read(2)"], variant), SAFETY);
    assert_caught(searched("prefetch(0); read(1); read(0)", "HOLDS_SLOT"), DEADLOCK);
    assert_eq!(searched("prefetch(0); read(1); read(0)", "RIGHT"), None);
    // It is the request under way that does it: the same variant is sound for synchronous I/O.
    assert_eq!(searched("read(1); read(0)", "HOLDS_SLOT"), None);
}

#[test]
fn variants_that_lose_an_update_are_caught() {
    let threads = ["write(0); flush(); read(1)", "write(0); overwrite(2)"];
    for (variant, kind) in
        [("IGNORES_PINS", LOST_UPDATE), ("NO_SYNC", LOST_UPDATE), ("NO_VERSION", "assertion violated")]
    {
        assert_caught(search("cache", &cache([2, 2, 0], &threads, variant), SAFETY), kind);
    }
}

#[test]
fn each_command_completes_once_as_the_rings_wrap() {
    assert_eq!(search("rings", &["DEPTH 2", "REQUESTS 10"], SAFETY), None);
    assert_eq!(search("rings", &["DEPTH 3", "REQUESTS 6"], SAFETY), None);
    for variant in ["NO_SPARE_ENTRY", "KEEPS_PHASE"] {
        assert_caught(search("rings", &["DEPTH 2", "REQUESTS 10", variant], SAFETY), DEADLOCK);
    }
}

#[test]
fn warps_that_share_a_send_queue_post_each_request_once_and_finish() {
    for shape in [["WARPS 3", "BATCHES 1"], ["WARPS 2", "BATCHES 3"]] {
        assert_eq!(search("send_queue", &shape, SAFETY), None);
    }
    assert_eq!(search("send_queue", &["WARPS 2", "BATCHES 2"], LIVELOCK), None);
    for (variant, kind) in [
        ("NO_ROOM_CHECK", "assertion violated (ring["),
        ("NO_SECOND_LOOK", DEADLOCK),
        ("ALL_RING", "assertion violated (mark>record)"),
        ("KEEPS_CQ_RECORD", "assertion violated ((produced-completion_record)"),
    ] {
        assert_caught(search("send_queue", &["WARPS 2", "BATCHES 2", variant], SAFETY), kind);
    }
}
