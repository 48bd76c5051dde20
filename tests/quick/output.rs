//! The formats, and where they go.

use crate::harness::{column, run};

const SWEEP: &str = "railgauge lat --transport shm --sizes 8..64 --iters 100";

#[test]
fn the_json_of_a_sweep_is_valid_and_whole() {
    let ended = run(&format!("{SWEEP} --format json"));
    assert_eq!(column(&ended.expect(0, "").rows(), "bytes"), "8 16 32 64");
    assert!(!ended.stdout.contains("null") && ended.stderr.is_empty(), "{ended:?}");
}

#[test]
fn csv_has_each_row_with_its_context_and_no_formula() {
    let ended = run(&format!("exec -a =1+1 {SWEEP} --format csv"));
    let mut reader = csv::Reader::from_reader(ended.expect(0, "").stdout.as_bytes());
    let rows: Vec<std::collections::HashMap<String, String>> =
        reader.deserialize().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 4);
    assert_eq!(
        ["bytes", "mem", "peers", "verified", "mtu", "partial"].map(|field| &rows[3][field]),
        ["64", "host,host", "0 1", "true", "", "false"]
    );
    assert!(rows[3]["latency_us_p999"].parse::<f64>().unwrap() > 0.0 && !rows[3]["hosts"].is_empty());
    assert!(rows[3]["command"].starts_with('\''), "{rows:?}");
}

#[test]
fn a_file_takes_its_format_from_its_name_and_the_table_is_still_shown() {
    let folder = tempfile::tempdir().unwrap();
    for (name, start, rows) in [
        ("r.json", "{", "\"bytes\""),
        ("r.CSV", "test,op", "lat,write"),
        ("r.md", "# Rail", "yes |"),
        ("r.txt", "railgauge", " yes"),
    ] {
        let path = folder.path().join(name);
        assert_eq!(
            run(&format!("{SWEEP} --out {}", path.display())).expect(0, "").stdout.matches(" yes\n").count(),
            4
        );
        let text = std::fs::read_to_string(path).unwrap();
        assert!(
            text.starts_with(start) && text.matches(rows).count() == 4 && !text.contains("not finished"),
            "{text}"
        );
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 4);
    assert_eq!(run(&format!("{SWEEP} --out /dev/stdout --format json")).rows().len(), 4);
}

#[test]
fn a_slow_reader_gets_the_whole_document() {
    let job =
        "railgauge lat --transport shm --sizes 1..4K --op all --qps 1,2 --iters 10 --format json --timeout 1";
    let ended = run(&format!("set -o pipefail; {job} | {{ dd bs=1 count=1 status=none; sleep 3; cat; }}"));
    assert!(ended.expect(0, "").rows().len() == 108 && ended.stdout.len() > 1 << 16);
}

#[test]
fn a_log_behind_a_descriptor_is_added_to() {
    let log = tempfile::NamedTempFile::new().unwrap();
    run(&format!("echo earlier >{0}; {SWEEP} --format csv --out /dev/stderr 2>>{0}", log.path().display()))
        .expect(0, "");
    assert!(std::fs::read_to_string(log).unwrap().starts_with("earlier\ntest,op,"));
}

#[test]
fn a_full_disk_is_an_error() {
    run(&format!("{SWEEP} --format json >/dev/full")).expect(1, "could not write the results: No space left");
}

#[test]
fn progress_is_drawn_on_a_terminal() {
    let ended = run(&format!("TERM=xterm script -qec 'stty cols 100; {SWEEP}' /dev/null"));
    assert!(ended.expect(0, "").stdout.contains("0/4 lat write of 8 B"), "{ended:?}");
}

#[test]
fn drafts_of_a_file_take_a_linear_number_of_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("r.json");
    let sizes = Vec::from_iter((1..=600).map(|bytes| bytes.to_string())).join(",");
    // The shell's count takes in that of each child that has ended.
    let job = format!("railgauge coll allgather --model 2x2 --sizes {sizes} --out {}", file.display());
    let ended = run(&format!("{job} >/dev/null; sed -n 's/^wchar: //p' /proc/$$/io; true"));
    let (written, size) = (ended.stdout.trim().parse::<u64>().unwrap(), file.metadata().unwrap().len());
    assert!((size..40 * size).contains(&written), "{written} bytes for a file of {size}");
}
