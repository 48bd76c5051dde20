//! What the runner gives every measuring command: a place in suites, thresholds, counters and an uncertainty.

use crate::harness::{Ended, column, run};
use crate::messages;

const SUITE: &str = "[defaults]
budget = 0.05
sizes = '4K'

[[benchmark]]
test = 'scan'
tolerance = 90

[[benchmark]]
test = 'gpu'
study = 'matrix'

[[benchmark]]
test = 'nicmem'
study = 'fanout'

[[benchmark]]
test = 'allgather'

[[benchmark]]
test = 'bw'
";

fn on_two_nodes(faults: &str, command: &str) -> Ended {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("suite.toml"), SUITE).unwrap();
    let cluster = format!("refgpu $REFMLX5/cluster --gbit 1 --nodes 2 {faults}");
    run(&format!("cd {} && {cluster} srun -N2 railgauge {command} --format json", folder.path().display()))
}

#[test]
fn a_suite_holds_every_kind_and_each_row_has_an_uncertainty() {
    let ended = on_two_nodes("", "run suite.toml");
    let rows = ended.expect(0, "").rows();
    let tests = column(&rows, "test");
    let mut kinds = Vec::from_iter(tests.split(' '));
    kinds.dedup();
    assert_eq!(kinds, ["bw", "nicmem", "coll", "scan", "gpu"]);
    assert!(
        rows.iter().all(|row| row["uncertainty_percent"].is_f64() && row["verified"] == true),
        "{rows:?}"
    );
    assert!(ended.document()["scan"]["endpoints"][0]["send_uncertainty_percent"].is_f64());
}

#[test]
fn each_command_fails_a_threshold_that_it_misses_and_reads_the_counters() {
    for command in ["scan --tolerance 90", "gpu matrix", "nicmem fanout", "coll allgather", "bw"] {
        let job = format!("{command} --sizes 4K --iters 12 --min-gbit 5000");
        let ended = on_two_nodes("--fault 'counter,*:*,symbol_error,50,0'", &job);
        ended.expect(3, "and min-gbit is 5000").expect(3, "symbol_error +50");
    }
}

#[test]
fn a_threshold_that_meets_no_figure_is_missed() {
    let ended = run("refgpu railgauge gpu reduce --sizes 4K --iters 2 --max-latency 100000 --format json");
    assert_eq!(
        messages(ended.expect(3, ""), "error"),
        ["max-latency is not met, since no row has a figure for it"]
    );
}

#[test]
fn gpuio_takes_its_workload_and_its_thresholds_from_a_suite() {
    let folder = tempfile::tempdir().unwrap();
    let suite = "[[benchmark]]\ntest = 'gpuio'\nworkload = 'random'\nop = 'read'\nthreads = 32\ndepth = 4\nqueues = 1\n\
                 requests = 64\nsize = '1M'\ncache = '256K'\niters = 1\nmin-gbit = 5000";
    std::fs::write(folder.path().join("suite.toml"), suite).unwrap();
    let gpu = concat!(env!("CARGO_MANIFEST_DIR"), "/gpuio/tests/cpu/cpu-gpu");
    let ended =
        run(&format!("cd {} && {gpu} railgauge run suite.toml --format json", folder.path().display()));
    assert_eq!(column(&ended.expect(3, "min-gbit is 5000").rows(), "workload"), "random");
}
