//! What is wrong with a node's ports, their links and their slots.

use super::node::{Node, PortState};
use super::{error, info, warning};
use crate::results::Finding;

const MELLANOX: &str = "0x15b3";
/// Each chip's PCI device number, its name, and the Gb/s of its fastest InfiniBand port.
const CHIPS: [(&str, &str, f64); 8] = [
    ("0x1003", "ConnectX-3", 56.0),
    ("0x1007", "ConnectX-3 Pro", 56.0),
    ("0x1013", "ConnectX-4", 100.0),
    ("0x1017", "ConnectX-5", 100.0),
    ("0x1019", "ConnectX-5 Ex", 100.0),
    ("0x101b", "ConnectX-6", 200.0),
    ("0x1021", "ConnectX-7", 400.0),
    ("0x1023", "ConnectX-8", 800.0),
];
const RECABLE: &str =
    "reseat or replace the cable, and check the switch port; `mlxlink -d DEVICE` shows what each end can do";

/// `are_named` is whether the user chose the ports, so that each is meant to work.
pub fn check(node: &Node, are_named: bool) -> Vec<Finding> {
    let mut findings = Vec::from_iter(
        node.missing
            .iter()
            .map(|name| error(format!("there is no RDMA port {name}"), "`ibv_devices` lists them")),
    );
    findings.extend(match &node.verbs_failure {
        Some(failure) => Some(error(
            failure.to_string().trim_start_matches("has "),
            failure.remedy().unwrap_or("`ibv_devinfo`"),
        )),
        None => (node.ports.is_empty() && !are_named)
            .then(|| error("no RDMA adapter", "`lspci`, and load its driver, such as mlx5_ib")),
    });
    let is_needed = are_named || node.active_ports().next().is_none();
    findings.extend(node.ports.iter().filter(|port| !port.is_active()).map(|port| inactive(port, is_needed)));
    for port in node.active_ports() {
        findings.extend([link(port), mtu(port), gids(port)].into_iter().flatten().chain(pcie(port)));
        findings.extend(port.link_errors.as_ref().map(|counts| {
            let remedy =
                "`perfquery -R` resets them; if they rise again under load, reseat or replace the cable";
            warning(format!("{port} has counted link errors: {counts}"), remedy)
        }));
    }
    findings
}

fn inactive(port: &PortState, is_needed: bool) -> Finding {
    let (how, remedy) = match (&port.state[..], &port.physical_state[..]) {
        ("INIT" | "ARMED", _) => {
            return error(
                format!("{port} is up, but no subnet manager has set it up"),
                "start one, such as opensm",
            );
        }
        (_, "Disabled") => {
            ("down and disabled", "`ip link set INTERFACE up` or `ibportstate`, and check its cable")
        }
        _ => ("down", "check its cable and its switch port; if it is unused, name the others with --device"),
    };
    (if is_needed { error } else { warning })(format!("{port} is {how}"), remedy)
}

/// The kernel does not tell what a port could do, so its chip has to.
fn link(port: &PortState) -> Option<Finding> {
    if port.is_emulated {
        return Some(info(format!("{port} is Soft-RoCE, which is as fast as the CPU"), "a real adapter"));
    }
    let wire = port.wire.as_ref().filter(|wire| !wire.is_ethernet)?;
    let chip = CHIPS.iter().find(|chip| port.chip == [MELLANOX, chip.0]);
    let beside = chip.map(|(_, name, most)| format!(", and a {name} can do {most} Gb/s")).unwrap_or_default();
    let message = format!("{port} runs at {wire}{beside}");
    match chip.map(|chip| wire.nominal_gbit_per_s / chip.2) {
        _ if wire.mode.starts_with("1X") || wire.mode.ends_with("SDR") => Some(error(message, RECABLE)),
        Some(..0.5) => Some(warning(message, RECABLE)),
        Some(..1.0) => Some(info(message, "nothing, if the card or the switch was bought for that rate")),
        _ => None,
    }
}

fn pcie(port: &PortState) -> Vec<Finding> {
    let uplink = &port.card.uplink;
    let mut findings = Vec::from_iter(uplink.hops.iter().filter_map(|hop| {
        let message = format!(
            "the PCIe link {} of {port} runs at {} in place of {}",
            hop.address,
            hop.current,
            hop.missed()?
        );
        Some(error(message, "reseat the card and its riser, and check the slot's settings in the BIOS"))
    }));
    let Some(narrowest) = uplink.narrowest().filter(|_| findings.is_empty()) else { return findings };
    let (lanes, rate) = (narrowest.current, narrowest.current.gbit_per_s());
    let limits = port.wire.as_ref().filter(|wire| rate < wire.gbit_per_s());
    let own = &uplink.hops[0];
    let could = own.device_max.filter(|&most| own.current.within(most) != most);
    let could = could.map(|most| format!("; the card can do {most}")).unwrap_or_default();
    let remedy = "a slot that is as fast as the card";
    findings.extend(match limits {
        Some(wire) => Some(warning(
            format!("PCIe {lanes} carries {rate:.0} Gb/s, less than the {wire} of {port}{could}"),
            remedy,
        )),
        None => (!could.is_empty()).then(|| {
            info(
                format!("the slot of {port} has PCIe {}, which is enough for this link{could}", own.current),
                remedy,
            )
        }),
    });
    findings
}

fn mtu(port: &PortState) -> Option<Finding> {
    let mtu = port.mtu.filter(|&mtu| mtu < 4096)?;
    let remedy = match port.is_ethernet {
        true => format!(
            "`ip link set {} mtu 4200` or more, and on the switches too",
            port.interface.as_deref().unwrap_or("INTERFACE")
        ),
        false => "an MTU of 4096 on the switch port, and mtu=5 in the subnet manager's partitions".into(),
    };
    Some(warning(format!("{port} has an MTU of {mtu}, where 4096 would carry more"), &remedy))
}

fn gids(port: &PortState) -> Option<Finding> {
    let gids = port.gids.as_ref()?;
    let remedy = format!("give {} an IP address", port.interface.as_deref().unwrap_or("its interface"));
    if gids.is_empty() {
        return Some(error(format!("{port} has no GID of RoCE v2"), &remedy));
    }
    let is_local = gids.iter().all(|(_, address)| address.is_unicast_link_local());
    is_local.then(|| warning(format!("{port} has only a link-local GID, which no router passes"), &remedy))
}
