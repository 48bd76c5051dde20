//! `doctor` on copies of the sysfs trees of real kinds of server, and on the simulated cluster.

use crate::doctor::{examine, findings};
use crate::harness::{Ended, column, run};
use crate::messages;
use crate::server::Server;

/// GT/s and lanes.
type Link = (f64, u32);
const GEN1_X1: Link = (2.5, 1);
const GEN5_X16: Link = (32.0, 16);
/// A PCI function's vendor, device and class.
type Ids = [&'static str; 3];
const CONNECTX_7: Ids = ["0x15b3", "0x1021", "0x020700"];
const NDR: &str = "rate=400 Gb/sec (4X NDR)";
const ROCE: &str = "link_layer=Ethernet;gids/0=::ffff:192.0.2.1;gid_attrs/types/0=RoCE v2";

impl Server {
    fn function(&self, route: &str, (speed, width): Link, [vendor, device, class]: Ids) -> String {
        let folder = format!("devices/{route}");
        self.set(&folder, &format!("vendor={vendor};device={device};class={class}"));
        for which in ["current", "max"] {
            self.set(&folder, &format!("{which}_link_speed={speed} GT/s PCIe;{which}_link_width={width}"));
        }
        self.link(&format!("bus/pci/devices/{}", route.rsplit('/').next().unwrap()), &folder);
        folder
    }

    /// A card under a root port of its own.
    fn slot(&self, bus: u32, link: Link, ids: Ids) -> String {
        let bridge = format!("pci0000:{bus}0/0000:{bus}0:01.0");
        self.function(&bridge, link, ["0x8086", "0x352a", "0x060400"]);
        self.function(&format!("{bridge}/0000:{bus}1:00.0"), link, ids)
    }

    /// An active InfiniBand port, unless `files` say otherwise.
    fn port(&self, name: &str, card: Option<String>, files: &str) -> &Self {
        let adapter = format!("class/infiniband/{name}");
        self.set(&adapter, "fw_ver=28.43.1014;node_type=1: CA");
        card.into_iter().for_each(|card| self.link(&format!("{adapter}/device"), &card));
        let active = "state=4: ACTIVE;phys_state=5: LinkUp;link_layer=InfiniBand";
        self.set(&format!("{adapter}/ports/1"), &format!("{active};{files}"))
    }

    fn with_rail(files: &str) -> Self {
        let server = Self::empty();
        server.port("mlx5_0", Some(server.slot(1, GEN5_X16, CONNECTX_7)), &format!("{NDR};{files}"));
        server
    }
}

/// Checks that nothing is found wrong, and returns the roles of the ports.
#[track_caller]
fn roles_when_healthy(server: &Server) -> String {
    let ended = examine(server);
    assert!(findings(ended.expect(0, "")).iter().all(|finding| finding.starts_with("info")), "{ended:?}");
    column(&ended.rows()[1..], "role")
}

#[track_caller]
fn assert_fault(server: &Server, words: &str) {
    let errors = messages(examine(server).expect(3, ""), "error");
    assert!(matches!(&errors[..], [only] if only.contains(words)), "{errors:?}");
}

#[test]
fn a_dgx_spark_is_healthy_with_its_virtual_gpu_link_and_its_two_halves() {
    let server = Server::empty();
    server.set("module/nvidia", "taint=OE;version=580.95");
    let root_port = server.function("pci000f:00/000f:00:00.0", GEN5_X16, ["0x10de", "0x22d1", "0x060400"]);
    let gpu =
        server.function("pci000f:00/000f:00:00.0/000f:01:00.0", (2.5, 16), ["0x10de", "0x2e12", "0x030000"]);
    for end in [root_port, gpu] {
        server.set(&end, "current_link_speed=2.5 GT/s PCIe;current_link_width=1");
    }
    for (bus, name) in [(1, "rocep1s0f0"), (2, "roceP2p1s0f0")] {
        server.port(
            name,
            Some(server.slot(bus, (32.0, 4), CONNECTX_7)),
            &format!("rate=200 Gb/sec (2X NDR);{ROCE}"),
        );
    }
    assert_eq!(roles_when_healthy(&server), "rail rail");
    examine(&server).expect(0, "has no GPUDirect");
}

#[test]
fn qemus_switch_sets_no_ceiling() {
    let (server, mut route) = (Server::empty(), "pci0000:00".to_owned());
    for (address, vendor, device) in
        [("00:02.0", "0x1b36", "0x000c"), ("01:00.0", "0x104c", "0x8232"), ("02:00.0", "0x104c", "0x8233")]
    {
        route = format!("{route}/0000:{address}");
        server.function(&route, GEN1_X1, [vendor, device, "0x060400"]);
    }
    server.port("mlx5_0", Some(server.function(&format!("{route}/0000:03:00.0"), GEN5_X16, CONNECTX_7)), NDR);
    assert_eq!(roles_when_healthy(&server), "rail");
    let rows = examine(&server).rows();
    assert_eq!([column(&rows[1..], "pcie"), column(&rows[1..], "ceiling_by")], ["Gen5 x16", "link"]);
}

#[test]
fn the_ports_that_manage_nvswitches_are_no_slow_rails() {
    let server = Server::empty();
    for number in 0..4 {
        let card = server.slot(number + 1, (8.0, 2), CONNECTX_7);
        server.set(&card, "vpd=SMDL=SW_MNG").port(
            &format!("mlx5_{number}"),
            Some(card),
            "rate=100 Gb/sec (2X HDR)",
        );
    }
    server.port("mlx5_4", Some(server.slot(5, GEN5_X16, CONNECTX_7)), &format!("{NDR};{ROCE}"));
    assert_eq!(roles_when_healthy(&server), "nvswitch-management ".repeat(4) + "rail");
    // Only root may be able to read the VPD.
    (0..4).for_each(|number| _ = server.set(&format!("class/infiniband/mlx5_{number}/device"), "vpd="));
    assert_eq!(roles_when_healthy(&server), "slower ".repeat(4) + "rail");
}

#[test]
fn a_port_that_is_hidden_from_a_pod_is_a_fault_only_if_it_is_needed() {
    let server = Server::with_rail("link_layer=Ethernet;gids/0=::");
    assert_fault(&server, "mlx5_0:1 cannot carry RDMA traffic to other nodes: it is hidden");
    server.port("mlx5_1", Some(server.slot(2, GEN5_X16, CONNECTX_7)), &format!("{NDR};{ROCE}"));
    assert_eq!(roles_when_healthy(&server), "hidden rail");
}

#[test]
fn iwarp_and_efa_are_neither_roce_nor_infiniband() {
    let server = Server::with_rail(NDR);
    let iwarp = "rate=10 Gb/sec (1X FDR10);link_layer=Ethernet;gids/0=200:0:1::;gid_attrs/types/0=IB/RoCE v1";
    server.port("irdma0", Some(server.slot(2, GEN5_X16, ["0x8086", "0x37d2", "0x020000"])), iwarp);
    let efa = "rate=100 Gb/sec (4X EDR);link_layer=Unknown";
    server.port("rdmap0s6", Some(server.slot(3, GEN5_X16, ["0x1d0f", "0xefa1", "0x020000"])), efa);
    server.set("class/infiniband", "irdma0/node_type=4: RNIC;rdmap0s6/node_type=7: unspecified");
    assert_eq!(roles_when_healthy(&server), "unsupported rail unsupported");
    assert_eq!(column(&examine(&server).rows()[1..], "link_layer"), "ethernet infiniband unknown");
}

#[test]
fn a_link_that_keeps_going_down_is_a_fault() {
    assert_fault(&Server::with_rail("counters/link_downed=255"), "link_downed is 255");
}

#[test]
fn a_copy_of_the_class_alone_still_shows_a_link_of_one_lane() {
    assert_fault(
        Server::empty().port("mlx5_0", None, "rate=2.5 Gb/sec (1X SDR)"),
        "runs at 2.5 Gb/s (1X SDR)",
    );
}

#[test]
fn management_ethernet_does_not_make_up_for_infiniband_that_is_down() {
    let server = Server::with_rail("state=1: DOWN;phys_state=2: Polling;rate=10 Gb/sec (4X SDR)");
    let card = server.slot(2, GEN5_X16, ["0x15b3", "0x1015", "0x020000"]);
    server.port("mlx5_1", Some(card), &format!("rate=25 Gb/sec (1X EDR);{ROCE}"));
    assert_fault(&server, "mlx5_0:1 is down");
}

#[test]
fn a_slow_virtual_function_is_held_against_its_card() {
    let server = Server::empty();
    server.port(
        "mlx5_0",
        Some(server.slot(1, GEN5_X16, ["0x15b3", "0x101e", "0x020700"])),
        "rate=100 Gb/sec (4X EDR)",
    );
    assert!(messages(&examine(&server), "warning")[0].contains("a ConnectX-7 can do 400"));
}

/// The errors and warnings of `doctor` on four nodes, with no limit on locked memory to be told of.
fn on_cluster(options: &str) -> (Ended, Vec<String>) {
    let ended = run(&format!("$REFMLX5/cluster {options} srun -N4 railgauge doctor --format json"));
    let found =
        findings(&ended).into_iter().filter(|it| !it.starts_with("info") && !it.contains("CPU governor"));
    let found = found.collect();
    (ended, found)
}

#[test]
fn a_healthy_cluster_has_no_fault_and_each_port_has_its_role() {
    let rails = |count| ["rail"; 8][..count].join(" ");
    let dgx = format!("rail other-fabric down {} other-fabric down {}", rails(4), rails(3));
    for (server, roles) in [("dgx-h100", dgx), ("hgx-b200", "nvswitch-management ".repeat(4) + &rails(8))] {
        let (ended, found) = on_cluster(&format!("--server {server}"));
        assert_eq!(found, [""; 0]);
        assert_eq!(column(&ended.expect(0, "").rows()[4..16], "role"), roles);
    }
}

#[test]
fn each_planted_fault_is_named_once_and_nothing_else_is() {
    let faults = "--fault down,gpu01:mlx5_4 --fault missing,gpu02:mlx5_9 --fault missing-gpu,gpu03 --fault down,gpu04:mlx5_1";
    for server in ["dgx-h100", "hgx-b200"] {
        let (ended, mut found) = on_cluster(&format!("--server {server} {faults}"));
        ended.expect(3, "");
        found.sort();
        assert_eq!(
            found,
            [
                "error: gpu01: mlx5_4:1 is down",
                "error: gpu02: mlx5_9:1 is missing, and active on gpu01, gpu03, gpu04",
                "error: gpu03: the number of GPUs is 7, and 8 on gpu01, gpu02, gpu04",
                "error: gpu04: mlx5_1:1 is down, and active on gpu01, gpu02, gpu03",
            ]
        );
    }
}
