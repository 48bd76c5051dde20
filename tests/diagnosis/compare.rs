//! Telling a change from noise.

use serde_json::{Value, json};

use crate::harness::{Ended, column};
use crate::{Folder, assert_near, logs, scan};

fn document(rows: Value) -> String {
    json!({"schema": 1, "results": rows}).to_string()
}

fn compare(old: &str, new: &str, flags: &str) -> Ended {
    Folder::with(&[("old", old), ("new", new)])
        .run(&format!("railgauge compare old new --format json {flags}"))
}

fn bw(bytes: u32, gbit_per_s: f64, uncertainty: f64) -> Value {
    json!({"test": "bw", "op": "read", "bytes": bytes, "qps": 2, "gbit_per_s": gbit_per_s, "uncertainty_percent": uncertainty})
}

fn lat(p50: f64) -> Value {
    json!({"test": "lat", "op": "send", "bytes": 8, "gbit_per_s": 1.0, "latency_us": {"p50": p50, "mean": 9.0}})
}

#[test]
fn each_row_gets_its_verdict_whatever_the_order() {
    let old = document(json!([
        bw(1, 100.0, 1.0),
        bw(2, 100.0, 1.0),
        bw(3, 100.0, 9.0),
        bw(4, 100.0, 0.1),
        bw(5, 1.0, 1.0),
        lat(2.0)
    ]));
    let new = document(json!([
        lat(2.5),
        bw(4, 97.0, 0.1),
        bw(3, 90.0, 9.0),
        bw(2, 110.0, 1.0),
        bw(1, 90.0, 1.0),
        bw(6, 1.0, 1.0)
    ]));
    let ended = compare(&old, &new, "");
    let rows = ended
        .expect(3, "latency_us_p50 went from 2.000 to 2.500 (+25.0%)")
        .expect(3, "rows of old with no partner: 1")
        .rows();
    assert_eq!(column(&rows, "verdict"), "regression same noise improvement regression only-new only-old");
    assert_near(&rows[4], "/change_percent", -10.0);
    assert_eq!(compare(&old, &new, "--tolerance 2").rows()[1]["verdict"], "regression");
    compare(&old, &new, "--tolerance 30").expect(0, "0 worse");
}

#[test]
fn repeats_of_a_row_show_its_noise() {
    let runs = |rates: [f64; 3]| document(json!(rates.map(|rate| bw(1, rate, 0.0))));
    compare(&runs([100.0, 80.0, 120.0]), &runs([90.0, 70.0, 110.0]), "")
        .expect(0, "1 within their noise")
        .expect(0, "too unsure to tell");
    compare(&runs([100.0, 99.0, 101.0]), &runs([90.0, 89.0, 91.0]), "").expect(3, "1 worse");
}

#[test]
fn a_real_run_is_its_own_partner_in_every_row() {
    let ended = Folder::with(&[])
        .run("railgauge run --iters 5 --out r.json >&2; railgauge compare r.json r.json --format json");
    assert_eq!(column(&ended.expect(0, "").rows(), "verdict"), ["same"; 37].join(" "));
}

#[test]
fn another_tools_rows_pair_by_the_settings_that_both_state() {
    let ours = document(json!([bw(4096, 60.0, 1.0), bw(65536, 92.0, 1.0)]));
    assert_eq!(
        column(&compare(logs::PERFTEST, &ours, "").expect(3, "").rows(), "verdict"),
        "regression same"
    );
    compare(&logs::PERFTEST.replace("qps   : 2", "qps   : 4"), &ours, "").expect(2, "no row has a partner");
}

#[test]
fn scans_are_compared_by_their_endpoints() {
    let ended =
        compare(&scan::matrix(|_, _| 1.0), &scan::matrix(|from, _| if from == 2 { 0.93 } else { 1.0 }), "");
    ended.expect(3, "send_gbit_per_s went from").expect(3, "in scan n2").expect(3, "1 worse");
}

#[test]
fn wrong_data_fails_even_at_the_same_speed() {
    let mut wrong = bw(1, 100.0, 1.0);
    wrong["verified"] = false.into();
    compare(&document(json!([bw(1, 100.0, 1.0)])), &document(json!([wrong])), "")
        .expect(3, "data arrived wrong");
}

#[test]
fn a_row_that_has_lost_its_figure_is_listed() {
    let mut blank = bw(1, 100.0, 1.0);
    blank["gbit_per_s"] = "n/a".into();
    let ended =
        compare(&document(json!([bw(1, 100.0, 1.0), lat(1.0)])), &document(json!([blank, lat(1.0)])), "");
    assert_eq!(column(&ended.rows(), "verdict"), "only-old same");
}

#[test]
fn a_logs_adapters_are_not_averaged() {
    let on = |device: &str| {
        logs::PERFTEST.replace(" TX depth", &format!(" Dual-port : OFF\t\tDevice : {device}\n TX depth"))
    };
    let both =
        |rate: &str| on("mlx5_0") + &on("mlx5_1").replace("8192.00", "8190.00").replace("11000.00", rate);
    compare(&both("11001.00"), &both("300.00"), "").expect(3, "device=mlx5_1").expect(3, "1 worse");
}

fn with(mut row: Value, fields: Value) -> Value {
    row.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    row
}

#[test]
fn a_halved_rate_is_a_regression_whatever_railgauge_chose() {
    for (name, old, new) in [
        ("chain", json!(4), json!(8)),
        ("depth", json!(256), json!(128)),
        ("mtu", json!(4096), json!(1024)),
        ("algorithm", json!("ring"), json!("bruck")),
        ("devices", json!(["mlx5_0"]), json!(["mlx5_3"])),
    ] {
        let [old, new] = [(100.0, old), (50.0, new)]
            .map(|(rate, chosen)| document(json!([with(bw(1, rate, 1.0), json!({name: chosen})), lat(1.0)])));
        compare(&old, &new, "").expect(3, "1 worse").expect(3, &format!("({name} was "));
    }
}

#[test]
fn a_sweep_of_depths_keeps_its_partners_when_the_chain_changes() {
    let sweep = |chain: u32, rates: [f64; 2]| {
        let row = |(depth, rate)| with(bw(1, rate, 1.0), json!({"depth": depth, "chain": chain}));
        document(Value::from_iter([1, 64].into_iter().zip(rates).map(row)))
    };
    let ended = compare(&sweep(1, [10.0, 100.0]), &sweep(2, [10.0, 50.0]), "");
    assert_eq!(column(&ended.rows(), "verdict"), "same regression");
}

#[test]
fn service_levels_and_traffic_classes_are_not_averaged() {
    for setting in ["sl", "tclass"] {
        let runs = |rate| document(json!([bw(1, 100.0, 1.0), with(bw(1, rate, 1.0), json!({setting: 3}))]));
        assert_eq!(column(&compare(&runs(20.0), &runs(10.0), "").rows(), "verdict"), "same regression");
        // A released run has the setting in its command alone.
        let on_adapter = |rate| with(bw(1, rate, 1.0), json!({"link": "roce"}));
        let command = format!("railgauge bw --{setting}=3");
        let released =
            json!({"schema": 1, "environment": {"command": command}, "results": [on_adapter(20.0)]});
        let today = document(json!([on_adapter(100.0), with(on_adapter(20.0), json!({setting: 3}))]));
        assert_eq!(column(&compare(&released.to_string(), &today, "").rows(), "verdict"), "only-new same");
    }
}

#[test]
fn one_step_of_the_clock_is_noise_and_two_are_not() {
    let median = |p50| document(json!([lat(p50)]));
    assert_eq!(compare(&median(0.06), &median(0.06504), "").expect(0, "").rows()[0]["verdict"], "noise");
    compare(&median(0.06), &median(0.07), "").expect(3, "1 worse");
    let coarse = json!({"schema": 1, "environment": {"clock_tick_ns": 40.0}, "results": [lat(0.08)]});
    compare(&median(0.06), &coarse.to_string(), "").expect(0, "0 worse");
}
