//! `railgauge gpuio`, with its kernels on CPU threads, against the real proxy, real files, the software ConnectX
//! and QEMU's NVMe controller.

#[path = "../cli/harness.rs"]
#[expect(dead_code, reason = "it serves other tests too")]
mod harness;
mod nvme;
mod stores;
mod workloads;

use tempfile::TempDir;

/// A folder on a file system that is on a drive.
fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// A shell line that runs the workload briefly. `$D` in it is `folder`.
fn line(folder: &TempDir, launcher: &str, arguments: &str) -> String {
    let (folder, gpu) = (folder.path().display(), "gpuio/tests/cpu/cpu-gpu");
    format!("D='{folder}'; {launcher} {gpu} railgauge gpuio {arguments} --queues 2 --iters 1")
}
