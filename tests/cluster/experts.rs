//! `experts`, posted in each way.

use crate::harness::{column, run, verified_rows};

#[test]
fn uneven_tokens_arrive_however_they_are_posted() {
    // With so few experts one rank has none, and another gets more than its queue holds.
    let job = "railgauge experts --np 3 --experts 2 --top-k 1 --skew 3 --tokens 1,400 --hidden 100 --iters 2";
    for settings in ["REFMLX5_DOORBELL=trap", "REFMLX5_DOORBELL=poll REFGPU_SANITIZE=1 REFGPU_SMS=1"] {
        let rows = verified_rows(&format!("{settings} $REFMLX5/run refgpu {job} --post verbs,direct,gpu"));
        assert_eq!(column(&rows[..6], "post"), "null null direct direct gpu gpu");
        assert_eq!(
            column(&rows[5..7], "op") + " " + &column(&rows[5..7], "bytes"),
            "dispatch combine 120 200"
        );
        assert!(rows[1]["imbalance"].as_f64() > Some(2.0) && rows[1]["imbalance"] == rows[11]["imbalance"]);
    }
    assert_eq!(column(&verified_rows(job)[..1], "transport"), "shm");
    verified_rows(&format!("$REFMLX5/run refgpu {job} --post gpu --mem host --doorbell host"));
}

#[test]
fn a_call_is_no_faster_than_its_busiest_port_and_faults_show() {
    let on_cluster = |faults: &str, post: &str| {
        let job = format!(
            "srun -N3 railgauge experts --post {post} --op combine --tokens 32 --iters 2 --format json"
        );
        run(&format!("refgpu $REFMLX5/cluster --nodes 3 --gbit 0.2 --reorder {faults} {job}"))
    };
    // The ports state ten times the rate of this wire.
    for row in on_cluster("", "direct,gpu").expect(0, "").rows() {
        assert!(
            row["verified"] == true && (5.0..10.3).contains(&row["ceiling_percent"].as_f64().unwrap()),
            "{row}"
        );
    }
    let corrupt = on_cluster("--fault corrupt,gpu03:mlx5_0,20", "gpu");
    assert_eq!(corrupt.expect(3, "from rank 2 (gpu03) at rank 0").blames("error"), ["wrong-data"; 2]);
    on_cluster("--fault dead,gpu02:mlx5_0", "gpu --timeout 3").expect(1, "");
}

#[test]
fn saved_rows_are_read_back_and_bad_settings_refused() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("r.json").display().to_string();
    run(&format!("railgauge experts --tokens 2 --iters 2 --max-latency 0.001 --out {file}"))
        .expect(3, "max-latency is");
    assert!(run(&format!("railgauge report {file}")).stdout.contains("to 8 of 256 experts with skew 0.5"));
    run("railgauge experts --experts 4").expect(2, "a token cannot go to 8 of 4 experts");
    run("railgauge experts --tokens 20000").expect(2, "the most tokens is 16384");
    run("railgauge experts --tokens 16384 --hidden 1048576 --top-k 32").expect(1, "need more than");
}
