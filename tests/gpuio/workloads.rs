//! Each workload's sweep, and the figures of its rows.

use serde_json::Value;

use crate::harness::{column, run, verified_rows};
use crate::{folder, line};

fn rows_on_a_file(arguments: &str) -> Vec<Value> {
    verified_rows(&line(&folder(), "", &format!("{arguments} --file \"$D\"")))
}

fn figure(row: &Value, pointer: &str) -> f64 {
    row.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("no {pointer} in {row}"))
}

/// The lines that one run moved.
fn requests(row: &Value, mode: &str) -> f64 {
    (figure(&row[mode], "/requests_per_s") * figure(&row[mode], "/seconds")).round()
}

#[test]
fn ctc_reads_each_line_once_at_every_ratio() {
    let rows = rows_on_a_file("ctc --ratios 0,1 --threads 64 --steps 4 --size 1M --cache 256K");
    assert_eq!([column(&rows, "ratio"), column(&rows, "store_bytes")], ["0.0 1.0", "131072 131072"]);
    for row in &rows {
        let [sync, asynchronous, compute] =
            ["/sync/seconds", "/async/seconds", "/compute_seconds"].map(|pointer| figure(row, pointer));
        assert_eq!([requests(row, "sync"), requests(row, "async")], [32.0; 2]);
        assert!((figure(row, "/speedup") - sync / asynchronous).abs() < 1e-9);
        let ideal = (sync / compute.max(sync - compute)).max(1.0);
        assert!((figure(row, "/ideal_speedup") - ideal).abs() < 1e-9);
        assert!(figure(row, "/async/registers") > 0.0 && figure(row, "/service_registers") > 0.0);
    }
}

#[test]
fn random_sweeps_operations_depths_and_threads() {
    let rows =
        rows_on_a_file("random --threads 3,40 --depth 1,2 --requests 100 --size 1M --cache 32K --ways 4");
    assert_eq!(column(&rows, "op"), "read read read read write write write write");
    assert_eq!(
        [column(&rows, "depth"), column(&rows, "threads")],
        ["1 1 2 2 1 1 2 2", "3 40 3 40 3 40 3 40"]
    );
    for row in &rows {
        // No block is asked for twice, so nothing can hit.
        assert!(requests(row, "sync") == 100.0 && requests(row, "async") >= 100.0, "{row}");
        assert_eq!([figure(row, "/sync/hit_rate"), figure(row, "/async/hit_rate")], [0.0; 2]);
    }
}

#[test]
fn embed_hits_more_in_a_larger_cache() {
    let model = "--tables 3 --layers 2 --width 6 --batches 3";
    let rows =
        rows_on_a_file(&format!("embed {model} --batch 5,16 --size 256K --cache 16K,256K --policy LRU"));
    assert_eq!([column(&rows, "batch"), column(&rows, "policy")], ["5 5 16 16", "lru lru lru lru"]);
    assert_eq!(column(&rows, "cache_bytes"), "16384 262144 16384 262144");
    assert!(figure(&rows[3], "/sync/hit_rate") > figure(&rows[2], "/sync/hit_rate"), "{rows:?}");
    assert_eq!(requests(&rows[3], "sync"), requests(&rows[3], "async"));
}

#[test]
fn a_graphs_time_is_split_into_kernel_cache_and_io() {
    for arguments in ["bfs", "spmv --graph uniform"] {
        let rows = rows_on_a_file(&format!("{arguments} --scale 8 --degree 16 --threads 128 --ways 2"));
        assert!(column(&rows, "input").ends_with("256 rows, 4096 entries"));
        assert_eq!(figure(&rows[0], "/cache_bytes") * 4.0, figure(&rows[0], "/store_bytes"));
        for mode in [&rows[0]["sync"], &rows[0]["async"]] {
            let parts = figure(mode, "/cache_seconds") + figure(mode, "/io_seconds");
            assert!((figure(&rows[0], "/compute_seconds") + parts - figure(mode, "/seconds")).abs() < 1e-9);
        }
    }
}

#[test]
fn a_matrix_market_file_is_run_or_refused_by_line() {
    let folder = folder();
    let with = |workload: &str, text: &str| {
        let text = format!("%%MatrixMarket matrix coordinate {text}");
        std::fs::write(folder.path().join("a b.mtx"), text).unwrap();
        line(&folder, "", &format!("{workload} --matrix \"$D/a b.mtx\" --file \"$D\""))
    };
    let (path, wide) =
        ("pattern symmetric\n4 4 3\n2 1\n3 2\n3 3\n", "real general\n2 3 2\n1 3 0.5\n2 1 -4\n");
    assert_eq!(column(&verified_rows(&with("bfs", path)), "input"), "a b.mtx, 4 rows, 5 entries");
    assert_eq!(column(&verified_rows(&with("spmv", wide)), "input"), "a b.mtx, 2 rows, 2 entries");
    run(&with("bfs", wide)).expect(2, "a b.mtx is no graph: it has 2 rows and 3 columns");
    run(&with("spmv", &wide.replace("-4", "x"))).expect(2, "a b.mtx: line 4 has `x`");
}

#[test]
fn every_format_has_the_row() {
    let arguments = "random --op read --threads 8 --depth 2 --size 64K --file \"$D\" --format";
    for (format, words) in [("table", "speed-up"), ("markdown", "speed-up"), ("csv", "speedup")] {
        let ended = run(&line(&folder(), "", &format!("{arguments} {format}")));
        assert!(ended.expect(0, "").stdout.contains(words), "{ended:?}");
    }
}

#[test]
fn with_no_gpu_it_exits_1_with_the_cause_and_leaves_no_file() {
    let folder = folder();
    for workload in ["ctc", "random", "embed", "bfs --scale 4", "spmv --scale 4"] {
        let path = folder.path().display();
        run(&format!("CUDA_VISIBLE_DEVICES= railgauge gpuio {workload} --file '{path}'"))
            .expect(1, "has no GPU");
    }
    run("CUDA_VISIBLE_DEVICES= railgauge gpuio ctc --remote").expect(1, "has no GPU");
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), 0);
}

#[test]
fn settings_that_cannot_work_are_bad_usage() {
    for (arguments, cause) in [
        ("ctc --line 1000", "a line is a power of two"),
        ("ctc --cache 1K", "1024 bytes are 0 of 4096"),
        ("ctc --size 1M --file \"$D\"", "fewer --threads"),
        ("ctc --ratios -1", "-1"),
        ("ctc --np 3", "add --remote"),
        ("ctc --remote --np 3", "takes 2 ranks, not 3"),
        ("ctc --staged", "--remote"),
        ("random --depth 70000", "1 to 65535 deep"),
        ("embed --size 4K --file \"$D\"", "26 tables cannot have 8 rows"),
        ("bfs --scale 31 --degree 65536", "a lower --scale"),
        ("bfs --matrix /nowhere.mtx", "could not read /nowhere.mtx"),
    ] {
        run(&line(&folder(), "", arguments)).expect(2, cause);
    }
}
