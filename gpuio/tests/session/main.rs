//! The header, the service kernel and the proxy together.
//!
//! The ignored tests need a GPU. The others run them on CPU threads, through `tests/cpu/cpu-gpu`. On a host
//! with a GPU, `--ignored --test-threads 1 on_files` runs them there; `on_adapter` needs an adapter too.

mod costs;
mod on_adapter;
mod on_files;
mod posting;
mod script;
mod stores;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use railgauge_gpuio::{Session, SessionOptions, Store};
use railgauge_transfer::{Gpu, Result};

/// `shape` is lines, ways, queues and depth.
fn options(line: usize, [lines, ways, queues, depth]: [usize; 4]) -> SessionOptions {
    let mut options = SessionOptions::default();
    (options.capacity, options.line, options.ways) = (lines * line, line, ways);
    (options.queues, options.depth, options.timeout) = (queues, depth, Duration::from_secs(60));
    options
}

fn session<'s>(store: &'s mut Store, options: &SessionOptions) -> Session<'s> {
    Session::new(Gpu::open(0).unwrap(), store, options).unwrap()
}

#[track_caller]
fn assert_refused<V>(outcome: Result<V>, cause: &str) {
    let error = outcome.err().expect("it was not refused");
    assert!(error.to_string().contains(cause), "{error}");
}

/// Whether the ignored tests that match `filter` pass on CPU threads and the software ConnectX, and what they print.
fn run_ignored(filter: &str, variables: &[(&str, &str)]) -> (bool, String) {
    run_ignored_under(&["refmlx5/run"], filter, variables)
}

/// `launcher` is one of the yardsticks, with its options.
fn run_ignored_under(launcher: &[&str], filter: &str, variables: &[(&str, &str)]) -> (bool, String) {
    // Their threads spin, so only one such test at a time may run, of this program or another.
    let turn = std::env::temp_dir().join(format!("railgauge-tests-{}.lock", nix::unistd::getuid()));
    let turn = std::fs::File::create(turn).unwrap();
    turn.lock().unwrap();
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let output = Command::new(here.join("../yardsticks").join(launcher[0]))
        .args(&launcher[1..])
        .args([here.join("tests/cpu/cpu-gpu"), std::env::current_exe().unwrap()])
        .args(["--ignored", "--test-threads=1", filter])
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    (output.status.success() && log.contains("test result: ok.") && !log.contains("ok. 0 passed"), log.into())
}

#[track_caller]
fn assert_passes(filter: &str, variables: &[(&str, &str)]) {
    let (has_passed, log) = run_ignored(filter, variables);
    assert!(has_passed, "{log}");
}

#[test]
fn files_on_cpu_threads() {
    assert_passes("on_files::", &[]);
    assert_passes("costs::", &[]);
}

#[test]
fn kernels_that_cannot_run_side_by_side_are_refused() {
    assert_passes("on_a_blocking_gpu", &[("CUDA_LAUNCH_BLOCKING", "1")]);
}

#[test]
#[ignore = "needs a GPU, and CUDA_LAUNCH_BLOCKING=1"]
fn on_a_blocking_gpu() {
    let (files, _) = stores::Files::filled(1, 1 << 16);
    let (gpu, mut store) = (Gpu::open(0).unwrap(), files.open(false, 1));
    assert_refused(Session::new(gpu, &mut store, &options(4096, [4, 2, 2, 2])), "side by side");
}

#[test]
fn remote_memory_on_cpu_threads() {
    for doorbell in ["trap", "poll"] {
        assert_passes("on_adapter::working", &[("REFMLX5_DOORBELL", doorbell)]);
    }
    assert_passes("on_adapter::without_gpudirect", &[("CPU_GPU_NO_DMABUF", "1")]);
    // A line takes four seconds, for which the host waits and the kernel does not.
    let slow_link = ["refmlx5/cluster", "--nodes", "1", "--gbit", "0.000008"];
    let (has_passed, log) = run_ignored_under(&slow_link, "on_adapter::on_a_stalled_link", &[]);
    assert!(has_passed, "{log}");
}

const WHOLE_WARPS: [(&str, &str); 2] = [("CPU_GPU_LANES", "32"), ("WITHOUT_PROXY", "1")];

/// Runs the tests of posting kernels, and of remote memory with no proxy. The adapter must find no fault but the
/// planted ones.
#[track_caller]
fn assert_posts(launcher: &[&str], variables: &[(&str, &str)]) {
    let (has_passed, log) = run_ignored_under(launcher, "::working", &[&WHOLE_WARPS, variables].concat());
    let is_complaint = |line: &&str| line.contains("refmlx5[") && !line.contains("remote key does not allow");
    assert!(has_passed && !log.lines().any(|line| is_complaint(&line)), "{variables:?}: {log}");
}

#[test]
fn kernels_post_to_the_adapter() {
    for doorbell in ["trap", "poll"] {
        assert_posts(&["refmlx5/run"], &[("REFMLX5_DOORBELL", doorbell)]);
        assert_posts(&["refmlx5/run"], &[("REFMLX5_DOORBELL", doorbell), ("CPU_GPU_UNORDERED", "1")]);
    }
    assert_passes(
        "posting::working",
        &[WHOLE_WARPS[0], ("REFMLX5_DOORBELL", "poll"), ("POSTING_IN_HOST", "1")],
    );
    assert_passes("posting::without_peer_mapping", &[WHOLE_WARPS[0], ("CPU_GPU_NO_PEER_MAPPING", "1")]);
    let reordering = ["refmlx5/cluster", "--nodes", "1", "--reorder"];
    let (has_passed, log) = run_ignored_under(&reordering, "posting::working_signals", &WHOLE_WARPS);
    assert!(has_passed, "{log}");
}

#[test]
fn under_thread_sanitizer() {
    for filter in ["on_files::racing", "on_adapter::working"] {
        assert_passes(filter, &[("CPU_GPU_SANITIZE", "1")]);
    }
}

#[test]
fn kernels_post_under_thread_sanitizer() {
    for doorbell in ["trap", "poll"] {
        assert_posts(&["refmlx5/run"], &[("REFMLX5_DOORBELL", doorbell), ("CPU_GPU_SANITIZE", "1")]);
    }
    let edit = "s/^  load_acquire(&queue.progress);//";
    let variables = [WHOLE_WARPS[0], ("CPU_GPU_SANITIZE", "1"), ("CPU_GPU_EDIT", edit)];
    let (has_passed, log) = run_ignored("posting::working_past", &variables);
    assert!(!has_passed && log.contains("ThreadSanitizer: data race"), "{log}");
}

#[test]
fn thread_sanitizer_notices_a_pin_that_orders_nothing() {
    let edit = "s/word = add_consume(at/word = add_relaxed(at/";
    let (has_passed, log) =
        run_ignored("on_files::racing", &[("CPU_GPU_SANITIZE", "1"), ("CPU_GPU_EDIT", edit)]);
    assert!(!has_passed && log.contains("ThreadSanitizer: data race"), "{log}");
}
