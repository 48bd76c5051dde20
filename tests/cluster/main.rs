//! Whole jobs on software clusters that are laid out like real servers, healthy and with planted faults.

mod accept;
mod experts;
mod gpu_posting;
#[path = "../cli/harness.rs"]
#[expect(dead_code, reason = "it serves other tests too")]
mod harness;
mod kubernetes;
mod nccl;
mod pages;
mod rails;
mod scan;
mod soak;
mod suites;
mod switches;
mod verdicts;

use serde_json::Value;

use self::harness::{Ended, run};

const DGX_RAILS: &str = "mlx5_0 mlx5_3 mlx5_4 mlx5_5 mlx5_6 mlx5_9 mlx5_10 mlx5_11";
const HGX_RAILS: &str = "mlx5_4 mlx5_5 mlx5_6 mlx5_7 mlx5_8 mlx5_9 mlx5_10 mlx5_11";

/// Runs `job`, which ends in a command of ours, on a cluster with these `options`.
fn on_cluster(options: &str, job: &str) -> Ended {
    run(&format!("$REFMLX5/cluster --gbit 1 {options} {job} --format json"))
}

/// The messages of the findings that have this severity.
fn messages(ended: &Ended, severity: &str) -> Vec<String> {
    let findings = ended.document()["findings"].as_array().unwrap().clone();
    let wanted = findings.iter().filter(|finding| finding["severity"] == severity);
    wanted.map(|finding| finding["message"].as_str().unwrap().into()).collect()
}

/// The texts of a list, with spaces between.
fn words(list: &Value) -> String {
    Vec::from_iter(list.as_array().unwrap().iter().map(|word| word.as_str().unwrap())).join(" ")
}
