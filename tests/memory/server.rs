//! Which GPU and adapter each rank takes, on a server with eight of each.

use std::os::unix::fs::symlink;

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{column, run, verified_rows};

const EIGHT: &str = "REFGPU_COUNT=8 REFWIRE_DEVICES=8 refwire refgpu";

/// Two GPUs and two adapters share each of four switches. The adapters are numbered the other way round, so
/// GPUs 0 and 1 belong with ref6 and ref7. The last four GPUs are near the CPUs that the tests run on.
fn server() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for gpu in 0..8 {
        let switch =
            root.path().join(format!("devices/pci0000:{0}0/0000:{0}0:01.0/0000:{0}1:00.0", gpu / 2 * 2 + 1));
        let address = format!("0000:{}3:00.0", gpu + 1);
        let devices = [
            (format!("0000:02:{gpu}0.0/{address}"), format!("bus/pci/devices/{address}")),
            (
                format!("0000:02:{gpu}8.0/0000:{}4:00.0", gpu + 1),
                format!("class/infiniband/ref{}/device", 7 - gpu),
            ),
        ];
        for (folder, link) in devices.map(|(folder, link)| (switch.join(folder), root.path().join(link))) {
            std::fs::create_dir_all(&folder)
                .and_then(|()| std::fs::create_dir_all(link.parent().unwrap()))
                .unwrap();
            std::fs::write(folder.join("local_cpulist"), if gpu < 4 { "1000-1020\n" } else { "0-999\n" })
                .unwrap();
            symlink(folder, link).unwrap();
        }
    }
    root
}

/// Each rank as `PCI bus of its GPU/adapter/distance`, and the job's warnings.
fn pairings(launch: &str, flags: &str) -> (String, String) {
    let server = server();
    let ended = run(&format!(
        "{EIGHT} {launch} railgauge bw --mem gpu --sizes 8 --iters 4 --format json --sysfs {} {flags}",
        server.path().display()
    ));
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let rank = |rank: &Value| {
        format!(
            "{}/{}/{}",
            &text(&rank["gpu"]["pci_address"])[5..7],
            text(&rank["device"]),
            text(&rank["gpu"]["distance"])
        )
    };
    let ranks = ended.expect(0, "").document()["environment"]["ranks"]
        .as_array()
        .unwrap()
        .iter()
        .map(rank)
        .collect::<Vec<_>>();
    (ranks.join(" ").replace("/switch", ""), ended.stderr)
}

#[test]
fn each_rank_takes_its_own_gpu_and_adapter_on_one_switch_near_ones_first() {
    assert_eq!(pairings("", "--np 8").0, "53/ref2 63/ref3 73/ref0 83/ref1 13/ref6 23/ref7 33/ref4 43/ref5");
}

#[test]
fn only_visible_gpus_are_taken() {
    assert_eq!(pairings("env CUDA_VISIBLE_DEVICES=2,0", "").0, "33/ref4 13/ref6");
    let (ranks, warnings) = pairings("env CUDA_VISIBLE_DEVICES=7", "");
    assert!(ranks == "83/ref0 83/ref1" && warnings.contains("ranks share a GPU"), "{ranks} {warnings}");
}

#[test]
fn a_gpu_that_the_launcher_binds_to_a_rank_is_that_ranks() {
    // As Slurm's --gpu-bind does it: each rank sees one GPU, and to each it is number 0.
    let bind = r#"mpirun.openmpi -np 2 bash -c 'CUDA_VISIBLE_DEVICES=$((3 + 3 * OMPI_COMM_WORLD_RANK)) exec "$@"' -"#;
    let (ranks, warnings) = pairings(bind, "");
    assert!(ranks == "43/ref4 73/ref0" && !warnings.contains("share a GPU"), "{ranks} {warnings}");
}

#[test]
fn a_named_gpu_gets_its_adapter_and_a_named_adapter_its_gpu() {
    assert_eq!(pairings("", "--gpu 0,5").0, "13/ref6 63/ref2");
    assert_eq!(pairings("", "--device ref5,ref0").0, "33/ref5 73/ref0");
    let (ranks, warnings) = pairings("", "--gpu 0,4 --device ref0");
    assert_eq!(ranks, "13/ref0/across-numa-nodes 53/ref0/numa-node");
    assert!(warnings.contains("different NUMA nodes, which slows GPUDirect: rank 0"), "{warnings}");
}

#[test]
fn the_matrix_has_every_gpu_with_every_adapter() {
    let server = server();
    let rows = verified_rows(&format!(
        "{EIGHT} railgauge gpu matrix --sizes 4K --iters 2 --sysfs {}",
        server.path().display()
    ));
    assert_eq!(rows.len(), 2 * 9 * 8);
    let distances = [["across-numa-nodes"; 4].as_slice(), &["numa-node"; 2], &["switch"; 2]].concat();
    assert_eq!(column(&rows[..8], "distance"), distances.join(" "));
}
