//! Thresholds, and ports that answer nothing.

use crate::harness::{column, run};
use crate::{messages, on_cluster};

#[test]
fn a_threshold_hears_from_the_second_half_of_the_nodes() {
    let job = "srun -N4 railgauge bw --sizes 256K --iters 20 --min-share 30";
    assert_eq!(column(&on_cluster("", job).expect(0, "").rows(), "reversed"), "null true");
    let ended = on_cluster("--fault slow,gpu04:mlx5_0,0.2,send", job);
    let errors = messages(ended.expect(3, ""), "error");
    assert!(
        matches!(&errors[..], [only] if only.contains("from gpu04:mlx5_0 to gpu02:mlx5_0")),
        "{errors:?}"
    );
}

#[test]
fn a_silent_port_is_named_within_the_timeout() {
    let job = "srun -N2 railgauge bw --sizes 64K --timeout 3";
    on_cluster("--nodes 2 --fault dead,gpu02:mlx5_0", job)
        .expect(1, "mlx5_0:1 on gpu02, LID 1 to LID 13, MTU 4096): the peer did not answer");
}

#[test]
fn the_ack_timeout_and_the_retry_count_reach_the_adapter() {
    // Without a retry, the patient timeout of the flag outlasts the job's, and that is all that can end the wait.
    let job = "srun -N2 railgauge bw --sizes 64K --timeout 2 --ack-timeout 20";
    on_cluster("--nodes 2 --fault dead,gpu02:mlx5_0", job).expect(1, "waited 2s");
    let job = "srun -N2 railgauge bw --sizes 64K --timeout 2 --ack-timeout 17 --retry-count 0";
    on_cluster("--nodes 2 --fault dead,gpu02:mlx5_0", job)
        .expect(1, "mlx5_0:1 on gpu02, LID 1 to LID 13, MTU 4096): the peer did not answer");
}

#[test]
fn rows_record_their_service_level_and_traffic_class() {
    let suite = "run --sizes 64 --iters 2 --ranks-per-node 1";
    for command in [suite, "scan --iters 2 --tolerance 90", "nicmem copy --sizes 64 --iters 2"] {
        let rows = run(&format!("$REFMLX5/run railgauge {command} --sl 3 --tclass 96 --format json")).rows();
        assert!(!rows.is_empty() && rows.iter().all(|row| row["sl"] == 3 && row["tclass"] == 96), "{rows:?}");
    }
}
