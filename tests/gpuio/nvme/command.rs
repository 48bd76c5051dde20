//! `railgauge gpuio --nvme`: its workloads, its rows, its refusals, and the state that it leaves a controller in.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::drives::*;
use crate::harness::{Ended, column, run, shell, verified_rows};

const RANDOM: &str = "random --threads 8 --depth 2 --size 128K --cache 32K --ways 4";
const STRIPE: usize = 8192;

fn line(drives: &[&str], arguments: &str) -> String {
    format!("railgauge gpuio {arguments} --nvme {} --stripe {STRIPE} --queues 2 --iters 1", drives.join(","))
}

fn striped(arguments: &str) -> String {
    line(&[PLAIN, LIMITED], arguments)
}

#[test]
#[ignore = "needs the guest"]
fn the_workloads_that_can_only_read_send_no_write() {
    let writes = traced("write");
    let rows = verified_rows(&striped(RANDOM));
    assert_eq!(column(&rows, "op"), "read");
    let expected = json!({
        "transport": "vfio", "link": "nvme", "gpu_access": "dma-buf", "experimental": true, "proxies": 0, "files": 2,
        "drives": [format!("{PLAIN} QEMU NVMe Ctrl"), format!("{LIMITED} QEMU NVMe Ctrl")],
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&rows[0][field], value, "{field}");
    }
    let table = run(&striped("ctc --threads 32 --steps 2 --ratios 0 --size 64K --cache 64K"));
    assert!(table.expect(0, "").stdout.contains("experimental"), "{table:?}");
    assert_eq!(traced("write"), writes);
}

#[test]
#[ignore = "needs the guest"]
fn every_workload_is_verified_on_two_drives() {
    for workload in [
        "ctc --threads 32 --steps 3 --ratios 0 --size 64K --cache 32K",
        "embed --tables 2 --layers 1 --width 4 --batches 2 --batch 4 --size 64K --cache 32K --ways 4",
        "bfs --scale 7 --degree 32 --threads 32 --cache 8K --ways 1",
        "spmv --scale 7 --degree 32 --threads 32 --cache 8K --ways 1 --staged",
    ] {
        verified_rows(&striped(&format!("{workload} --overwrite")));
    }
    let rows = verified_rows(&striped(&format!("{RANDOM} --overwrite")));
    assert_eq!(column(&rows, "op"), "read write");

    // The last run gave each block ascending words, from a multiple of its number and the run's salt.
    let bytes = UnderLinux::new(&[PLAIN, LIMITED]).read(128 << 10, STRIPE);
    let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)));
    let salt = words[0];
    let written =
        |nth: u32| (nth / 1024).wrapping_mul(0x9e37_79b9).wrapping_add(salt).wrapping_add(nth % 1024);
    assert!(words.iter().copied().eq((0..words.len() as u32).map(written)));
    assert_eq!(traced("ub_"), 0, "a register was written in a way that the specification leaves undefined");
}

#[test]
#[ignore = "needs the guest"]
fn rows_and_findings_tell_what_the_drives_and_the_gpu_allowed() {
    let arguments =
        "random --threads 4 --requests 4 --size 64K --cache 32K --ways 1 --queues 5 --depth 3000,4000";
    let ended = run(&format!(
        "CPU_GPU_NO_DMABUF=1 railgauge gpuio {arguments} --nvme {LIMITED} --iters 1 --format json"
    ));
    let rows = ended.expect(0, "").rows();
    let fields = ["queues", "depth", "gpu_access", "verified"].map(|field| column(&rows, field));
    assert_eq!(fields, ["3", "2047", "staging", "true"]);
    let findings = ended.document()["findings"].as_array().unwrap().clone();
    let message = |code: &str| findings.iter().find(|it| it["code"] == code).map(|it| it["message"].clone());
    let says =
        |code, words| message(code).as_ref().and_then(Value::as_str).is_some_and(|it| it.contains(words));
    assert!(
        says("nvme-staged", "dma-buf") && says("queues-lowered", "3 queues of depth 2047"),
        "{findings:?}"
    );
}

#[test]
#[ignore = "needs the guest"]
fn a_failure_names_the_drive_and_leaves_it_reset() {
    let failed_read =
        format!("read 4096 bytes at {BAD_READ} of the drive {BAD_BLOCKS}: unrecovered read error");
    let shutdowns = traced("mmio_shutdown_set");
    run(&line(&[PLAIN, BAD_BLOCKS], RANDOM)).expect(1, &failed_read);
    assert_eq!([PLAIN, BAD_BLOCKS].map(configuration_and_status), [[0; 2]; 2]);
    assert_eq!(traced("mmio_shutdown_set"), shutdowns + 2);

    run(&format!("CPU_GPU_NO_PEER_MAPPING=1 {}", striped(RANDOM))).expect(1, "PeerMappingOverride=1");
    assert_eq!(configuration_and_status(PLAIN), [0; 2]);
}

#[test]
#[ignore = "needs the guest"]
fn a_signal_leaves_the_controller_reset() {
    for (signal, shutdowns) in [(Signal::SIGKILL, 0), (Signal::SIGTERM, 1)] {
        let before = ["create_sq", "mmio_shutdown_set"].map(traced);
        let endless = line(&[PLAIN], RANDOM).replace("--iters 1", "--iters 1000000");
        let child = shell(&format!("exec {endless}")).spawn().unwrap();
        // These are the host's queue, and the two of the first session.
        wait_for("the kernel's queues", || (traced("create_sq") >= before[0] + 3).then_some(()));
        assert_eq!(configuration_and_status(PLAIN).map(|register| register & 1), [1; 2]);
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        let ended = Ended::from(child);
        assert_ne!(ended.status, Some(0));
        // Linux may close a killed process's files just after its parent has heard of its end.
        wait_for("the reset", || (configuration_and_status(PLAIN) == [0; 2]).then_some(()));
        assert_eq!(traced("mmio_shutdown_set"), before[1] + shutdowns, "{ended:?}");
    }
}
