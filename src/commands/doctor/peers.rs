//! Checks that compare the nodes with each other.

use std::collections::{BTreeMap, BTreeSet};

use super::node::Node;
use super::port_state::PortState;
use super::{Nodes, ports, row};
use crate::model::{Finding, Severity};
use crate::topology::wire::Wire;

struct Setting {
    name: String,
    value: String,
    /// Whether the lower of two values is a fault, where they are numbers.
    is_capacity: bool,
    remedy: &'static str,
    /// The host or the port that has the setting, as a finding blames it.
    part: String,
}

fn settings(node: &Node) -> Vec<Setting> {
    const CONFIGURE: &str = "give all nodes the same image and settings";
    const FIND_GPU: &str = "`lspci` and `dmesg`, for one that fell off the bus";
    let setting = |name: &str, value: String, remedy| Setting {
        name: name.into(),
        value,
        is_capacity: false,
        remedy,
        part: node.name.clone(),
    };
    let mut all = vec![
        setting("the kernel", row::kernel(node), CONFIGURE),
        setting("the CPU governor", row::governor(node), CONFIGURE),
        setting("the limit on locked memory", row::locked_memory(node), CONFIGURE),
        setting("the IOMMU", row::iommu(node), CONFIGURE),
        Setting { is_capacity: true, ..setting("the number of GPUs", node.gpus.len().to_string(), FIND_GPU) },
    ];
    let modules = node.modules.iter().map(|(name, version)| format!("{name} {version}").trim().to_owned());
    all.push(setting("the set of drivers", Vec::from_iter(modules).join(" + "), CONFIGURE));
    let is_on = |is_set| if is_set { "on" } else { "off" }.into();
    all.extend(node.maps_doorbells.map(|is_set| setting("PeerMappingOverride", is_on(is_set), CONFIGURE)));
    for port in node.active_ports().filter(|port| port.role.is_usable()) {
        let wire = port.wire.as_ref().map(Wire::to_string);
        let pcie = port.card.uplink.narrowest().map(|hop| hop.current.to_string());
        let gid = port.gids.iter().flatten().find(|(_, address)| address.to_ipv4_mapped().is_some());
        let gid_remedy = "Railgauge finds it, but leave NCCL_IB_GID_INDEX and perftest's -x unset";
        for (what, value, remedy) in [
            ("firmware", Some(port.firmware.clone()), "burn one version on all: `mlxfwmanager`"),
            ("board", Some(port.board.clone()), "check that this is the card that was ordered"),
            ("rate", wire, "check its cable and its switch port"),
            ("PCIe", pcie, "use the same slot in all"),
            ("MTU", port.mtu.map(|mtu| mtu.to_string()), CONFIGURE),
            ("quality of service", port.qos.as_ref().and_then(|qos| qos.summary()), CONFIGURE),
            ("IPv4 GID index", gid.map(|(index, _)| index.to_string()), gid_remedy),
        ] {
            let Some(value) = value else { continue };
            let name = format!("the {what} of {port}");
            all.push(Setting { name, value, is_capacity: what == "rate", remedy, part: port.part_of(node) });
        }
    }
    all
}

pub fn check(nodes: &Nodes) -> Vec<Finding> {
    absent_ports(nodes).into_iter().chain(odd_settings(nodes)).collect()
}

/// One finding for each port that is down or missing on some nodes, and active on others.
fn absent_ports(nodes: &Nodes) -> Vec<Finding> {
    let all = Vec::from_iter(nodes.firsts());
    let identity = identity_of_ports(&all);
    let mut active = BTreeMap::<_, (&PortState, BTreeSet<usize>)>::new();
    for &(rank, node) in &all {
        for port in node.active_ports() {
            active.entry(identity(port)).or_insert((port, BTreeSet::new())).1.insert(rank);
        }
    }
    let most_ports = all.iter().map(|(_, node)| node.active_ports().count()).max();
    let mut findings = Vec::new();
    for (id, (reference, having)) in &active {
        // A node of another design has as many ports, in other places.
        let has_a_substitute = |node: &Node| {
            Some(node.active_ports().count()) == most_ports
                && node.active_ports().any(|port| 2 * active[&identity(port)].1.len() <= all.len())
        };
        let mut lacking = BTreeMap::<_, BTreeMap<usize, String>>::new();
        for &(rank, node) in
            all.iter().filter(|(rank, node)| !having.contains(rank) && !has_a_substitute(node))
        {
            match node.ports.iter().find(|port| identity(port) == *id) {
                // The name of a missing port may have passed to a healthy adapter, so the host is blamed.
                None => _ = lacking.entry("missing").or_default().insert(rank, node.name.clone()),
                // The node's own findings name it already.
                Some(port) if ports::severity_of_down_port(node, port) == Some(Severity::Error) => {}
                Some(port) => _ = lacking.entry("down").or_default().insert(rank, port.part_of(node)),
            }
        }
        let severity = if 2 * having.len() >= all.len() { Severity::Error } else { Severity::Warning };
        findings.extend(lacking.into_iter().map(|(state, parts)| {
            let ranks = BTreeSet::from_iter(parts.keys().copied());
            let (here, others) = (nodes.name(&ranks), nodes.name(having));
            let message = format!("{here}: {reference} is {state}, and active on {others}");
            // A port that most nodes lack may be an extra one of the others.
            let parts = parts.into_values().filter(|_| severity == Severity::Error);
            let finding = Finding::new("port-missing", severity, message).on(ranks).blaming(parts);
            finding.remedy("check its cable, `lspci` and `dmesg`")
        }));
    }
    findings
}

/// The kernel renumbers the other adapters when one is missing, so ports are matched by PCI address, unless the
/// nodes agree better on their names, as guests do.
fn identity_of_ports(nodes: &[(usize, &Node)]) -> fn(&PortState) -> String {
    let by_address: fn(&PortState) -> String = |port| match &port.info.pci_address {
        Some(address) => format!("{address}:{}", port.info.number),
        None => port.to_string(),
    };
    let distinct = |identity: &fn(&PortState) -> String| {
        BTreeSet::from_iter(nodes.iter().flat_map(|(_, node)| &node.ports).map(identity)).len()
    };
    std::cmp::min_by_key(by_address, PortState::to_string, distinct)
}

/// One finding for each value that is not the best, or else the commonest.
fn odd_settings(nodes: &Nodes) -> Vec<Finding> {
    let mut by_name = BTreeMap::<_, BTreeMap<String, BTreeSet<usize>>>::new();
    let mut parts = BTreeMap::new();
    for (rank, node) in nodes.firsts() {
        for Setting { name, value, is_capacity, remedy, part } in settings(node) {
            parts.insert((name.clone(), rank), part);
            by_name.entry((name, is_capacity, remedy)).or_default().entry(value).or_default().insert(rank);
        }
    }
    let amount = |value: &str| value.split(' ').next().and_then(|it| it.parse::<f64>().ok()).unwrap_or(0.0);
    let shown = |value: &str| if value.is_empty() { "none".into() } else { value.to_owned() };
    let mut findings = Vec::new();
    for ((name, is_capacity, remedy), values) in by_name {
        let commonest = values.values().map(BTreeSet::len).max();
        // The best capacity is the one to have. Of two other values that are equally common, the higher is likelier.
        let merit =
            |value: &str, ranks: usize| (if is_capacity { 0 } else { ranks }, amount(value) as u64, ranks);
        let reference = values.iter().max_by_key(|(value, ranks)| merit(value, ranks.len()));
        let (usual, others) = reference.expect("a setting has a value");
        for (value, ranks) in values.iter().filter(|(value, _)| *value != usual) {
            let here = format!("{}: {name} is {}", nodes.name(ranks), shown(value));
            let message = format!("{here}, and {} on {}", shown(usual), nodes.name(others));
            let falls_short = is_capacity && amount(value) < amount(usual) && Some(others.len()) == commonest;
            let severity = if falls_short { Severity::Error } else { Severity::Warning };
            // Where the nodes are split evenly, nothing says which value is the wrong one.
            let is_at_fault = falls_short || ranks.len() < others.len();
            let blamed =
                ranks.iter().filter(|_| is_at_fault).map(|&rank| parts[&(name.clone(), rank)].clone());
            let finding = Finding::new("node-differs", severity, message).on(ranks.iter().copied());
            findings.push(finding.blaming(blamed).remedy(remedy));
        }
    }
    findings
}
