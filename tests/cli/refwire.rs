//! The benchmarks against the known latency and rate of refwire. Only bounds that hold on a busy machine are checked here.

use crate::harness::verified_rows;

#[test]
fn no_latency_sample_is_under_the_truth() {
    let rows = verified_rows(
        "REFWIRE_LATENCY_US=10000 refwire railgauge lat --op all --direction all --sizes 8 --iters 8",
    );
    for row in rows {
        let is_whole_trip = ["read", "fadd", "cswap"].contains(&row["op"].as_str().unwrap());
        // The least sample, of a trip far longer than a time slice, so the upper bound is about halving and not about speed.
        let share = row["latency_us"]["min"].as_f64().unwrap() / if is_whole_trip { 2e4 } else { 1e4 };
        assert!((1.0..1.9).contains(&share), "{row}");
    }
}

#[test]
fn no_bandwidth_is_over_the_link() {
    let line = "REFWIRE_GBIT=2 refwire railgauge bw --op write,send,read --direction all --sizes 64K --depth 16 --qps 1,2 --budget 0.02";
    for row in verified_rows(line) {
        let (gbit, directions) =
            (row["gbit_per_s"].as_f64().unwrap(), if row["direction"] == "both-ways" { 2.0 } else { 1.0 });
        assert!(gbit <= 2.0 * directions, "{row}");
        assert!(
            (gbit * 1e3 / row["mmsg_per_s"].as_f64().unwrap() / (8.0 * 65536.0) - 1.0).abs() < 1e-9,
            "{row}"
        );
    }
}

#[test]
fn a_deep_latency_row_is_timed_with_its_pipeline_full() {
    // 64 messages of 4 KiB take 2,097 µs at 1 Gb/s, and each waits for those before it. A stalled core drains the
    // pipeline, so the row has to be long enough that one stall does not decide its mean.
    for row in verified_rows(
        "REFWIRE_GBIT=1 refwire railgauge lat --op read,send --sizes 4K --depth 64 --iters 2000",
    ) {
        let legs = if row["op"] == "send" { 2.0 } else { 1.0 };
        assert!(row["latency_us"]["mean"].as_f64().unwrap() * legs >= 2000.0, "{row}");
        assert!(row["gbit_per_s"].as_f64().unwrap() <= 1.05 * legs, "{row}");
    }
}

#[test]
fn streams_that_take_turns_on_a_link_do_not_add_up_to_more_than_it() {
    for test in ["lat", "bw"] {
        let job = format!("railgauge {test} --op read --sizes 64K --depth 1 --threads 4 --iters 20");
        let rows = verified_rows(&format!("REFWIRE_GBIT=1 refwire taskset -c 0 {job}"));
        assert!(
            rows[0]["gbit_per_s"].as_f64().unwrap() <= 1.05 && rows[0]["iterations"] == 20,
            "{}",
            rows[0]
        );
    }
}
