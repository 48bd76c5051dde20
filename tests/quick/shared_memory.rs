//! The benchmarks on a machine with no adapter.

use serde_json::json;

use crate::harness::{column, run, verified_rows};

#[test]
fn the_main_job_prints_verified_tables_and_names_its_path() {
    // An empty file in the library's place is a host without rdma-core.
    let ended = run(
        "d=$(mktemp -d); trap 'rm -r $d' EXIT; touch $d/libibverbs.so.1; LD_LIBRARY_PATH=$d railgauge run --budget 0.01",
    );
    ended.expect(0, "all rows use shared memory, because");
    for heading in [
        "write latency in µs, half a round trip (one-way, shared memory",
        "read latency in µs, whole",
        "send bandwidth",
    ] {
        assert!(ended.stdout.contains(heading), "{ended:?}");
    }
    assert_eq!(ended.stdout.lines().filter(|line| line.ends_with(" yes")).count(), 37, "{ended:?}");
}

#[test]
fn every_operation_runs_in_both_directions_with_exact_counts() {
    for test in ["lat", "bw"] {
        let line =
            "--transport shm --op all --direction all --sizes 1,8,33,5000 --qps 1,3 --depth 1,6 --iters 77";
        let rows = verified_rows(&format!("railgauge {test} {line}"));
        assert_eq!(rows.len(), (4 * 4 + 2) * 2 * 2 * 2);
        for row in rows {
            assert_eq!(
                (&row["iterations"], &row["link"], &row["peers"]),
                (&json!(77), &json!("shared-memory"), &json!([0, 1]))
            );
            assert_eq!(
                row["streams"].as_array().unwrap().len(),
                if row["direction"] == "both-ways" { 2 } else { 1 }
            );
            assert_eq!(row["latency_us"].is_object(), test == "lat");
        }
    }
}

#[test]
fn shared_receive_queues_serve_several_pairs() {
    for test in ["lat", "bw"] {
        let rows = verified_rows(&format!(
            "railgauge {test} --transport shm --op send,write-imm --srq --qps 4 --depth 5 --sizes 100 --iters 3000"
        ));
        assert_eq!(column(&rows, "srq"), "true true");
    }
}

#[test]
fn threads_and_pairs_are_swept_and_each_stream_is_reported() {
    let rows = verified_rows(
        "railgauge bw --transport shm --np 5 --pairs 1..max --threads 1,2 --sizes 64 --iters 1000",
    );
    assert_eq!(
        [column(&rows, "pairs"), column(&rows, "threads"), column(&rows, "ranks")],
        ["1 1 2 2", "1 2 1 2", "2 2 4 4"]
    );
    assert_eq!(rows[3]["peers"], json!([0, 2, 1, 3]));
    let rates: Vec<_> = rows[3]["streams"]
        .as_array()
        .unwrap()
        .iter()
        .map(|stream| stream["mmsg_per_s"].as_f64().unwrap())
        .collect();
    assert_eq!(rates.len(), 4);
    assert!(rows[3]["mmsg_per_s"].as_f64().unwrap() <= rates.iter().sum(), "{}", rows[3]);
    assert!(
        (0.25..=1.0).contains(&rows[3]["fairness"].as_f64().unwrap()) && rows[0].get("fairness").is_none()
    );
}

#[test]
fn ranks_that_share_one_cpu_finish_and_are_warned() {
    let ended = run("taskset -c 0 railgauge lat --transport shm --sizes 8 --iters 50 --format json");
    assert_eq!(column(&ended.expect(0, "busy threads share a CPU").rows(), "sharing"), "cpu");
}

#[test]
fn a_row_says_how_sure_it_is() {
    let rows = |precision| {
        verified_rows(&format!(
            "railgauge lat --transport shm --sizes 8 --precision {precision} --budget 0.1"
        ))
    };
    let (lenient, strict) = (&rows(100)[0], &rows(0)[0]);
    assert!(lenient["uncertainty_percent"].is_number(), "{lenient}");
    assert_eq!(lenient["steady"], lenient["uncertainty_percent"].as_f64().unwrap() <= 100.0);
    assert_eq!(strict["steady"], strict["uncertainty_percent"] == 0.0);
    let figures =
        ["min", "p50", "p99", "p999", "max"].map(|name| strict["latency_us"][name].as_f64().unwrap());
    assert!(figures[0] > 0.0 && figures.is_sorted(), "{strict}");
}

#[test]
fn memory_does_not_follow_the_iterations() {
    // 20 million samples would take 160 MB.
    let rows =
        verified_rows("ulimit -d 60000; railgauge lat --transport shm --op read --sizes 8 --iters 20000000");
    assert_eq!(column(&rows, "iterations"), "20000000");
}

#[test]
fn the_thorough_suite_runs_and_skips_what_is_not_there() {
    let ended = run("railgauge run configs/thorough.toml --transport shm --iters 10 --format json");
    let rows = ended
        .expect(0, "skipped lat write of 8 B over uc and 11 more rows: on shared memory, it has no UC")
        .rows();
    assert!(rows.len() > 300 && rows.iter().all(|row| row["verified"] == true));
}
