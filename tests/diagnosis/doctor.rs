//! `doctor` on a healthy server, and on one with each fault.

use serde_json::{Value, json};

use crate::harness::{Ended, column, run};
use crate::server::{CARD, GPU, PORT, Server};
use crate::{assert_near, messages};

/// Each as `severity: message`. The limit on locked memory is this machine's own, and has a test of its own.
pub fn findings(ended: &Ended) -> Vec<String> {
    let document = ended.document();
    let line = |finding: &Value| {
        assert!(finding["remedy"].is_string(), "{finding}");
        format!("{}: {}", finding["severity"].as_str().unwrap(), finding["message"].as_str().unwrap())
    };
    document["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .filter(|it| !it.contains("locked memory"))
        .collect()
}

pub fn examine(server: &Server) -> Ended {
    run(&format!("railgauge doctor {} --format json", server.flag()))
}

#[track_caller]
fn assert_finds(server: &Server, severity: &str, words: &str) {
    let ended = examine(server);
    let found = findings(ended.expect(if severity == "error" { 3 } else { 0 }, ""));
    assert!(
        matches!(&found[..], [only] if only.starts_with(severity) && only.contains(words)),
        "{words}: {found:?}"
    );
}

#[test]
fn a_healthy_server_has_no_finding() {
    let ended = examine(&Server::healthy());
    assert_eq!(findings(ended.expect(0, "")), [""; 0]);
    let rows = ended.rows();
    assert_eq!((column(&rows[1..], "pcie"), &rows[0]["gpu_count"]), ("Gen4 x16 Gen4 x16".into(), &1.into()));
    assert_near(&rows[1], "/ceiling_gbit_per_s", 200.0 * 1048576.0 / (1048576.0 + 16.0 + 256.0 * 26.0));
}

#[test]
fn each_fault_is_one_finding_with_a_remedy() {
    const ROCE: &str = "link_layer=Ethernet;gids/0=fe80::1;gid_attrs/types/0=RoCE v2;gid_attrs/ndevs/0=eth0";
    let roce = |more: &str| format!("{ROCE};{more}");
    let routable = "gids/1=::ffff:10.0.0.1;gid_attrs/types/1=RoCE v2;gid_attrs/ndevs/1=eth0";
    for (folder, files, severity, words) in [
        (PORT, "state=1: DOWN;phys_state=2: Polling", "warning", "ref0:1 is down"),
        (PORT, "state=2: INIT", "error", "no subnet manager"),
        (PORT, "rate=50 Gb/sec (1X HDR)", "error", "50 Gb/s (1X HDR), and a ConnectX-6 can do 200"),
        (PORT, "rate=56 Gb/sec (4X FDR)", "warning", "runs at 56 Gb/s"),
        (PORT, "rate=100 Gb/sec (2X HDR)", "info", "runs at 100 Gb/s"),
        (PORT, "counters/symbol_error=7", "warning", "symbol_error 7"),
        (PORT, &roce("gid_attrs/types/0=IB/RoCE v1"), "error", "no GID of RoCE v2"),
        (PORT, ROCE, "warning", "only a link-local GID"),
        (PORT, &roce(&format!("{routable};../../../../net/eth0/mtu=1500")), "warning", "an MTU of 1024"),
        (CARD, "current_link_width=8", "error", "runs at Gen4 x8 in place of Gen4 x16"),
        (CARD, "current_link_speed=8.0 GT/s PCIe", "error", "runs at Gen3 x16 in place of Gen4 x16"),
        (
            CARD,
            "current_link_width=8;../max_link_width=8",
            "warning",
            "PCIe Gen4 x8 carries 126 Gb/s, less than the 200",
        ),
        (CARD, "iommu_group/type=DMA-FQ", "warning", "the IOMMU translates"),
        (
            GPU,
            "current_link_width=4;current_link_speed=2.5 GT/s PCIe",
            "error",
            "4 PCIe lanes in place of 16",
        ),
        ("devices/system/cpu", "cpu7/cpufreq/scaling_governor=powersave", "warning", "governor is powersave"),
        (PORT, "counters/link_downed=1", "warning", "link_downed is 1"),
        ("class", "infiniband", "error", "no RDMA adapter"),
        ("module", "nvidia_peermem;nvidia/taint=POE", "error", "dma-buf needs NVIDIA's open kernel modules"),
        ("module", "nvidia", "error", "the module nvidia is not loaded"),
    ] {
        assert_finds(Server::healthy().set(folder, files), severity, words);
    }
}

#[test]
fn a_port_is_blamed_for_its_own_fault_and_the_host_for_the_rest() {
    let server = Server::healthy();
    server.set(PORT, "state=2: INIT").set("module", "nvidia");
    let host = server.name();
    assert_eq!(
        examine(&server).blames("error"),
        [format!("gpu-driver-missing {host}"), format!("no-subnet-manager {host}:ref0")]
    );
}

#[test]
fn an_idle_gpus_slow_link_is_no_fault() {
    assert_eq!(findings(&examine(Server::healthy().set(GPU, "current_link_speed=2.5 GT/s PCIe"))), [""; 0]);
}

#[test]
fn acs_is_read_from_the_switch_or_said_to_be_unreadable() {
    let mut config = [0; 4096];
    (config[0x100], config[0x106]) = (0x0d, 0b1_1101);
    assert_finds(
        Server::healthy().write(&format!("{GPU}/../config"), &config),
        "warning",
        "through the CPU, at 0000:12:01.0",
    );
    assert_finds(
        Server::healthy().write(&format!("{GPU}/../config"), &config[..64]),
        "info",
        "only root can read it",
    );
}

#[test]
fn acs_is_no_fault_off_the_way_to_an_adapter_or_with_data_direct() {
    let mut config = [0; 4096];
    (config[0x100], config[0x106]) = (0x0d, 0b1_1101);
    let server = Server::healthy();
    server.write(&format!("{GPU}/../config"), &config);
    assert_eq!(
        findings(&run(&format!("railgauge doctor {} --device ref1 --format json", server.flag()))),
        [""; 0]
    );
    server.set("bus/pci/devices/0009:03:00.0", "vendor=0x15b3;device=0x2100");
    assert_finds(server.set(CARD, "iommu_group/type=DMA"), "info", "Data Direct needs bits set");
}

#[test]
fn a_copy_of_sysfs_is_not_described_with_the_facts_of_the_host_that_reads_it() {
    let server = Server::healthy();
    server.set("class/infiniband", "ref0/device/local_cpulist=1022;ref1/device/local_cpulist=1023");
    let ended = run(&format!("prlimit --memlock=65536 railgauge doctor {} --format json", server.flag()));
    let (document, node) = (ended.expect(0, "").document(), &ended.rows()[..1]);
    assert_eq!(
        ["node", "kernel", "locked_memory"].map(|field| column(node, field)),
        [&server.name(), "unknown", "unknown"]
    );
    assert_eq!(
        (&document["environment"]["ranks"][0]["host"], &document["findings"]),
        (&server.name().into(), &json!([]))
    );
}

#[test]
fn a_driver_that_lets_no_kernel_ring_a_doorbell_is_noted() {
    let (server, bundle) = (Server::healthy(), Server::empty());
    // The folders stay side by side, and the copy's links still lead into the server's tree.
    let copy = format!("cp -a {} {}", server.path("").display(), bundle.path("sys").display());
    run(&copy).expect(0, "");
    for (setting, is_noted) in [
        ("", true),
        ("PeerMappingOverride=0;", true),
        ("RMForceStaticBar1=1;PeerMappingOverride=1", false),
        ("PeerMappingOverride=0x1;", false),
    ] {
        let text =
            format!("EnableStreamMemOPs: 1\nRegistryDwords: \"{setting}\"\nRegistryDwordsPerDevice: \"\"\n");
        bundle.write("proc/driver/nvidia/params", text.as_bytes());
        let ended = run(&format!("railgauge doctor --sysfs {} --format json", bundle.path("sys").display()));
        let noted =
            ended.expect(0, "").blames("info").iter().any(|it| it.starts_with("gpu-doorbell-unmapped"));
        assert_eq!(noted, is_noted, "{setting}");
    }
}

#[test]
fn a_port_that_verbs_cannot_open_and_a_rank_far_from_the_rails_are_found() {
    let doctor_after =
        |change: &str| run(&format!("$REFMLX5/run sh -c 'cd $REFMLX5_ROOT && {change} && railgauge doctor'"));
    doctor_after("rm dev/infiniband/uverbs1").expect(3, "libibverbs cannot open mlx5_1:1");
    doctor_after("echo 1023 | tee sys/class/infiniband/*/device/local_cpulist")
        .expect(0, "bound far from mlx5_0:1");
}

#[test]
fn a_named_port_has_to_work() {
    let server = Server::healthy();
    let flag = server.set(PORT, "state=1: DOWN").flag();
    run(&format!("railgauge doctor {flag} --device ref0")).expect(3, "ref0:1 is down");
    run(&format!("railgauge doctor {flag} --device ref7:1")).expect(3, "there is no RDMA port ref7:1");
    run(&format!("railgauge doctor {flag} --device ref1")).expect(0, "");
}

#[test]
fn a_low_limit_on_locked_memory_is_an_error_for_a_user() {
    let line = "$REFMLX5/run railgauge doctor";
    run(&format!("prlimit --memlock=65536 setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock {line}"))
        .expect(3, "locked memory is limited to 64 KiB\n  try: `ulimit -l unlimited`");
}

#[test]
fn under_a_launcher_the_odd_node_is_named_and_a_common_fault_is_said_once() {
    let servers = [(); 3].map(|()| Server::healthy());
    servers.iter().for_each(|server| _ = server.set(CARD, "iommu_group/type=DMA"));
    servers[1].set("class/infiniband/ref1", "fw_ver=20.31.1014");
    servers[2].set(PORT, "rate=100 Gb/sec (4X EDR)");
    let ranks = servers
        .each_ref()
        .map(|it| format!("-np 1 railgauge doctor --ranks-per-node 1 --format json {}", it.flag()));
    let ended = run(&format!("mpirun.mpich {}", ranks.join(" : ")));
    let shorten = |finding: &String| {
        servers.iter().fold(finding.clone(), |text, server| text.replace(&format!("{}/", server.name()), "n"))
    };
    let found = Vec::from_iter(findings(ended.expect(3, "")).iter().map(shorten));
    assert_eq!(
        found[1..],
        [
            "warning: n0, n1, n2: the IOMMU translates the devices' addresses, which slows or breaks GPUDirect",
            "warning: n1: the firmware of ref1:1 is 20.31.1014, and 20.39.1002 on n0, n2",
            "error: n2: the rate of ref0:1 is 100 Gb/s (4X EDR), and 200 Gb/s (4X HDR) on n0, n1",
        ]
    );
    assert_eq!((ended.rows().len(), messages(&ended, "error").len()), (9, 1));
}

#[test]
fn where_most_links_are_slow_the_fast_one_is_not_blamed() {
    let servers = [(); 3].map(|()| Server::healthy());
    servers[1..].iter().for_each(|server| _ = server.set(PORT, "rate=100 Gb/sec (2X HDR)"));
    let ranks =
        servers.each_ref().map(|it| format!("-np 1 railgauge doctor --ranks-per-node 1 {}", it.flag()));
    run(&format!("mpirun.mpich {}", ranks.join(" : ")))
        .expect(0, "/2: the rate of ref0:1 is 100 Gb/s (2X HDR), and 200");
}
