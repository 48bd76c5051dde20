//! The benchmarks on the reference adapter. Only bounds that hold on a busy machine are checked here.

use serde_json::json;

use crate::harness::{column, run, verified_rows};

#[test]
fn every_operation_runs_between_two_devices() {
    for test in ["lat", "bw"] {
        let line = "--device ref0,ref1 --ranks-per-node 1 --op all --direction all --sizes 3,5000 --qps 2 --depth 1,8 --iters 45";
        let rows = verified_rows(&format!("refwire railgauge {test} {line}"));
        assert_eq!(rows.len(), (4 * 2 + 2) * 2 * 2);
        for row in rows {
            let path = [&row["transport"], &row["link"], &row["path"], &row["mtu"], &row["iterations"]];
            assert_eq!(json!(path), json!(["verbs", "unknown", "inter-node", 4096, 45]));
        }
    }
}

#[test]
fn the_environment_is_recorded() {
    let document =
        run("refwire railgauge lat --sizes 8 --iters 10 --device ref1,ref0:1 --mtu 1K --format json")
            .document();
    let environment = &document["environment"];
    assert!(
        environment["command"].as_str().unwrap().starts_with("railgauge lat --sizes 8 --iters 10 --device")
    );
    let ranks = environment["ranks"].as_array().unwrap();
    assert_eq!(
        [column(ranks, "device"), column(ranks, "firmware"), column(ranks, "link_gbit_per_s")],
        ["ref1 ref0", "1.0 1.0", "100.0 100.0"]
    );
    assert_eq!(json!([ranks[0]["cpu"], ranks[1]["cpu"]]), document["results"][0]["streams"][0]["cpus"]);
    assert_eq!((&document["schema"], &document["results"][0]["mtu"]), (&json!(1), &json!(1024)));
}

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
    // 64 messages of 4 KiB take 2,097 µs at 1 Gb/s, and each waits for those before it.
    for row in
        verified_rows("REFWIRE_GBIT=1 refwire railgauge lat --op read,send --sizes 4K --depth 64 --iters 100")
    {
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

#[test]
fn pairs_cross_nodes_and_a_rank_without_partner_is_named() {
    let ended = run("refwire railgauge bw --np 7 --ranks-per-node 3 --sizes 4K --iters 50 --format json");
    let rows = ended.expect(0, "no partner is left for rank 6").rows();
    assert_eq!(
        [column(&rows, "peers"), column(&rows, "path"), column(&rows, "verified")],
        ["[0,3,1,4,2,5]", "inter-node", "true"]
    );
}

#[test]
fn no_verify_leaves_the_field_out() {
    let rows = run("REFWIRE_DISCARD=1 refwire railgauge bw --sizes 8 --no-verify --iters 1000 --format json")
        .expect(0, "")
        .rows();
    assert!(rows[0].get("verified").is_none());
}
