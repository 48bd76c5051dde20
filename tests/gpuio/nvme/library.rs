//! The library on drives: mixed calls against what Linux's driver sees, the drives' limits, and their errors.

use std::time::Duration;

use railgauge_gpuio::{NvmeOptions, Session, SessionOptions, Status, Store};
use railgauge_transfer::{Gpu, Result};

use super::drives::*;
use super::script::{Call, Random, Script, Step, mixed};

const LINE: usize = 4096;

fn open(drives: &[&str], change: impl FnOnce(&mut NvmeOptions)) -> Result<Store> {
    let mut options = NvmeOptions::default();
    (options.overwrite, options.stripe) = (true, 2 * LINE as u64);
    change(&mut options);
    Store::nvme(Gpu::open(0)?, drives, &options)
}

fn options(line: usize, lines: usize, queues: usize, depth: usize) -> SessionOptions {
    let mut options = SessionOptions::default();
    (options.capacity, options.line, options.ways) = (lines * line, line, 2);
    (options.queues, options.depth, options.timeout) = (queues, depth, Duration::from_secs(60));
    options
}

fn session<'s>(store: &'s mut Store, options: &SessionOptions) -> Session<'s> {
    Session::new(Gpu::open(0).unwrap(), store, options).unwrap()
}

fn one_thread(steps: &[Step]) -> Script {
    Script::new("clock", &[steps.to_vec()])
}

/// Checks that the message or the remedy has these words.
#[track_caller]
fn assert_refused<V>(outcome: Result<V>, words: &str) {
    let error = outcome.err().expect("it was not refused");
    assert!(format!("{error}; {}", error.remedy().unwrap_or_default()).contains(words), "{error:?}");
}

fn has_proxy_thread() -> bool {
    let name =
        |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("comm")).unwrap_or_default();
    std::fs::read_dir("/proc/self/task").unwrap().any(|task| name(task.unwrap()).contains("proxy"))
}

/// Lines of one page, of two, and of more each have their own use of PRP2.
#[test]
#[ignore = "needs the guest"]
fn mixed_calls_on_two_drives_agree_with_linux() {
    const STRIPE: usize = 32 << 10;
    let mut reference = Random(3).bytes(1 << 20);
    UnderLinux::new(&[PLAIN, LIMITED]).write(&reference, STRIPE);
    for (seed, line, staged, depth) in
        [(1, LINE, false, 1), (2, 2 * LINE, true, 2), (3, 4 * LINE, false, 5), (4, STRIPE, true, 3)]
    {
        let mut store =
            open(&[PLAIN, LIMITED], |it| (it.stripe, it.staged) = (STRIPE as u64, staged)).unwrap();
        assert_eq!((store.len(), store.is_staged()), (2 * LIMITED_LEN, staged));
        // Each thread's calls are moved along, so that the shortest lines reach both drives too.
        let (mut steps, len) = mixed(seed, 16, 6, line);
        steps.iter_mut().flatten().for_each(|(_, offset, _)| *offset += STRIPE - line);
        assert!(len + STRIPE <= reference.len());
        let mut script = Script::new("clock", &steps);
        let mut session = session(&mut store, &options(line, 4, 2, depth));
        // The second time, the queues start where the first left them.
        for _ in 0..2 {
            let had_proxy =
                session.serve(|handle| script.launch(handle).map(|()| has_proxy_thread())).unwrap();
            assert!(!had_proxy && script.errors().iter().all(Option::is_none), "{:?}", script.errors());
            script.replay(&mut reference);
        }
    }
    let under_linux = UnderLinux::new(&[PLAIN, LIMITED]);
    assert!(under_linux.read(reference.len(), STRIPE) == reference);
    assert_refused(open(&[PLAIN], |_| ()), "bound to nvme, not to vfio-pci; see that nothing is mounted");
    assert!(under_linux.read(LINE, STRIPE) == reference[..LINE]);
}

/// This runs under ThreadSanitizer, for which the lanes that share the positions in a warp's queues are threads.
#[test]
#[ignore = "needs the guest"]
fn racing_lanes_share_the_queues_of_two_drives() {
    let (steps, len) = mixed(5, 16, 6, LINE);
    let (mut store, mut script) = (open(&[PLAIN, LIMITED], |_| ()).unwrap(), Script::new("lru", &steps));
    let mut reference = Random(5).bytes(len);
    store.write(0, &reference).unwrap();
    script.run(&mut session(&mut store, &options(LINE, 8, 1, 6))).unwrap();
    assert!(script.errors().iter().all(Option::is_none), "{:?}", script.errors());
    script.replay(&mut reference);
    let mut stored = vec![0; len];
    store.read(0, &mut stored).unwrap();
    assert!(stored == reference);
}

#[test]
#[ignore = "needs the guest"]
fn the_shortest_and_the_longest_lines_reach_the_last_block() {
    for (drive, line) in [(PLAIN, 512), (PLAIN, 512 << 10), (LIMITED, 128 << 10)] {
        let mut store = open(&[drive], |_| ()).unwrap();
        let (len, tail) = (store.len() as usize, 3 * line);
        let mut reference = vec![0; len];
        reference[len - tail..].copy_from_slice(&Random(line as u64).bytes(tail));
        store.write((len - tail) as u64, &reference[len - tail..]).unwrap();
        let mut script =
            one_thread(&[(Call::Read, len - tail, tail), (Call::Write, len - line - 16, line + 16)]);
        script.run(&mut session(&mut store, &options(line, 2, 1, 2))).unwrap();
        assert_eq!(script.errors(), [None; 2]);
        script.replay(&mut reference);
        let mut stored = vec![0; tail];
        store.read((len - tail) as u64, &mut stored).unwrap();
        assert!(stored == reference[len - tail..]);
    }
}

#[test]
#[ignore = "needs the guest"]
fn what_a_drive_cannot_do_is_refused() {
    assert_refused(open(&[WITH_METADATA], |_| ()), "8 bytes of metadata beside each block");
    assert_refused(open(&[WITH_METADATA], |_| ()), "nvme format -n 1 --lbaf=0");
    assert_refused(open(&[PLAIN, NO_NAMESPACE], |_| ()), "it has no active namespace");
    assert_refused(open(&[ONE_PAIR], |_| ()), "it has one pair of I/O queues");
    assert_refused(open(&["00:1f.2"], |_| ()), "it is not an NVMe controller");

    let mut store = open(&[LIMITED], |it| it.max_len = 1 << 20).unwrap();
    let drive = &store.drives()[0];
    assert_eq!((drive.namespace, drive.block_size, store.len()), (3, 4096, 1 << 20));
    assert_refused(open(&[LIMITED], |_| ()), "end the process that has the drive");
    assert_refused(store.settle(&options(512, 2, 1, 1)), "blocks have 4096");
    assert_refused(store.settle(&options(256 << 10, 2, 1, 1)), "at most 131072 in one command");
    assert_refused(store.write(512, &[0; 4096]), "its blocks have 4096 bytes");
}

#[test]
#[ignore = "needs the guest"]
fn a_session_takes_over_the_queues_of_one_that_is_not_dropped_yet() {
    let (mut store, all_queues) = (open(&[LIMITED], |_| ()).unwrap(), options(LINE, 6, 3, 2));
    let mut script = one_thread(&[(Call::Read, 0, 6 * LINE)]);
    let _earlier = session(&mut store, &all_queues);
    script.run(&mut session(&mut store, &all_queues)).unwrap();
    assert_eq!(script.errors(), [None]);
}

#[test]
#[ignore = "needs the guest"]
fn a_read_error_is_its_own_lines_and_a_write_error_ends_the_session() {
    let mut store = open(&[PLAIN, BAD_BLOCKS], |_| ()).unwrap();
    let on_second_drive = |offset: usize| 2 * offset + 2 * LINE;
    let reads = [BAD_READ, BAD_READ + LINE, BAD_READ].map(|offset| (Call::Read, on_second_drive(offset), 4));
    let mut reader = one_thread(&reads);
    let mut writer = one_thread(&[(Call::Write, on_second_drive(BAD_WRITE), LINE), (Call::Flush, 0, 0)]);
    let mut session = session(&mut store, &options(LINE, 4, 2, 2));
    reader.run(&mut session).unwrap();
    assert_eq!(reader.errors(), [Some(Status::ReadFailed), None, Some(Status::ReadFailed)]);
    assert_refused(
        Err::<(), _>(session.explain(Status::ReadFailed)),
        &format!("at {BAD_READ} of the drive {BAD_BLOCKS}"),
    );
    assert_refused(
        writer.run(&mut session),
        &format!("at {BAD_WRITE} of the drive {BAD_BLOCKS}: write fault"),
    );
    assert_eq!(writer.errors(), [None, Some(Status::WriteFailed)]);
    drop(session);
    assert_refused(store.read(on_second_drive(BAD_READ) as u64, &mut [0; LINE]), "unrecovered read error");
}

#[test]
#[ignore = "needs the guest"]
fn a_flush_waits_for_every_drive() {
    for (drives, depth) in [([PLAIN, CANNOT_FLUSH], 1), ([CANNOT_FLUSH, PLAIN], 4)] {
        let mut store = open(&drives, |_| ()).unwrap();
        let mut script = one_thread(&[(Call::Write, 0, 4 * LINE), (Call::Flush, 0, 0)]);
        let cause = format!("could not flush the drive {CANNOT_FLUSH}");
        assert_refused(script.run(&mut session(&mut store, &options(LINE, 4, 1, depth))), &cause);
        assert_eq!(script.errors(), [None, Some(Status::WriteFailed)]);
        assert_refused(store.flush(), &cause);
    }
}

#[test]
#[ignore = "needs the guest"]
fn a_kernel_with_a_forged_handle_cannot_write_to_a_drive_that_is_only_read() {
    let (mut store, writes) = (open(&[PLAIN], |it| it.overwrite = false).unwrap(), traced("write"));
    assert_refused(store.write(0, &[0; LINE]), "opened for reading");
    // The third line evicts a dirty one.
    let mut script = one_thread(&[(Call::Write, 0, 3 * LINE)]);
    let outcome = session(&mut store, &options(LINE, 2, 1, 2)).serve(|handle| {
        let mut forged = *handle;
        // SAFETY: the handle's second word is `writable`.
        unsafe { (&raw mut forged).cast::<u32>().add(1).write(1) };
        script.launch(&forged)
    });
    assert_refused(outcome, "a write failed");
    assert_eq!(traced("write"), writes);
}

#[test]
#[ignore = "needs the guest"]
fn a_drive_that_is_too_slow_ends_the_session_and_is_reset() {
    let (mut store, mut brief) = (open(&[SLOW], |_| ()).unwrap(), options(LINE, 2, 1, 2));
    brief.timeout = Duration::from_secs(2);
    let mut script = one_thread(&[(Call::Read, 0, 4)]);
    assert_refused(script.run(&mut session(&mut store, &brief)), "did not answer within the timeout");
    assert_eq!(script.errors(), [Some(Status::TimedOut)]);
    drop(store);
    assert_eq!(configuration_and_status(SLOW), [0; 2]);
}

#[test]
#[ignore = "needs the guest"]
fn lines_are_staged_where_a_completion_could_overtake_its_data() {
    // SAFETY: the guest runs one test at a time, and no kernel is running.
    unsafe { std::env::set_var("CPU_GPU_UNORDERED", "1") };
    let store = open(&[PLAIN], |_| ());
    // SAFETY: as above.
    unsafe { std::env::remove_var("CPU_GPU_UNORDERED") };
    let store = store.unwrap();
    assert!(store.is_staged() && store.staging_cause().unwrap().to_string().contains("before its data"));
}
