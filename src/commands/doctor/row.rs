//! The rows of `doctor`: one for each node, and one for each port.

use serde::{Deserialize, Serialize};

use super::node::Node;
use super::port_state::PortState;
use crate::analysis::ceiling;
use crate::analysis::ceiling::Bound;
use crate::model::{Cell, Tabular, human_size, spelled};
use crate::topology::rails::{Kind, Role};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DoctorRow {
    node: String,
    /// The node's first rank.
    peers: [usize; 1],
    #[serde(flatten)]
    subject: Subject,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Subject {
    Node {
        kernel: String,
        governor: String,
        locked_memory: String,
        iommu: String,
        gpu_count: usize,
    },
    Port {
        device: String,
        port: u8,
        state: String,
        link_layer: String,
        firmware: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        link_gbit_per_s: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        mtu: Option<usize>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pcie: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        numa_node: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        ceiling_gbit_per_s: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        ceiling_by: Option<Bound>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        role: Option<Role>,
    },
}

pub fn governor(node: &Node) -> String {
    Some(Vec::from_iter(node.governors.iter().cloned()).join(" "))
        .filter(|it| !it.is_empty())
        .unwrap_or("none".into())
}

pub fn kernel(node: &Node) -> String {
    node.live.as_ref().map_or("unknown".into(), |live| live.kernel.clone())
}

pub fn locked_memory(node: &Node) -> String {
    node.live
        .as_ref()
        .map_or("unknown".into(), |live| live.locked_memory.map_or("unlimited".into(), human_size))
}

pub fn iommu(node: &Node) -> String {
    if node.is_translated() { "translating" } else { "not translating" }.into()
}

impl DoctorRow {
    pub fn of_node(name: &str, rank: usize, node: &Node) -> Self {
        let subject = Subject::Node {
            kernel: kernel(node),
            governor: governor(node),
            locked_memory: locked_memory(node),
            iommu: iommu(node),
            gpu_count: node.gpus.len(),
        };
        Self { node: name.into(), peers: [rank], subject }
    }

    pub fn of_port(name: &str, rank: usize, port: &PortState) -> Self {
        let wire = port.wire.as_ref().filter(|_| port.is_active() && !port.is_emulated());
        let ceiling = wire
            .filter(|_| port.role != Role::Unsupported)
            .map(|wire| ceiling::of_port(wire, &port.card.uplink, port.mtu.unwrap_or(4096), 1 << 20));
        let subject = Subject::Port {
            device: port.info.device.clone(),
            port: port.info.number,
            state: port.state.to_lowercase(),
            link_layer: match port.info.fabric.kind {
                _ if port.is_ethernet => "ethernet",
                Kind::InfiniBand => "infiniband",
                _ => "unknown",
            }
            .into(),
            firmware: port.firmware.clone(),
            link_gbit_per_s: wire.map(|wire| wire.nominal_gbit_per_s),
            mtu: port.mtu,
            pcie: port.card.uplink.narrowest().map(|hop| hop.current.to_string()),
            numa_node: port.numa_node,
            ceiling_gbit_per_s: ceiling.map(|it| it.0),
            ceiling_by: ceiling.map(|it| it.1),
            role: Some(port.role),
        };
        Self { node: name.into(), peers: [rank], subject }
    }
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

impl Tabular for DoctorRow {
    fn heading(&self) -> String {
        if matches!(self.subject, Subject::Node { .. }) { "nodes" } else { "ports" }.into()
    }

    fn cells(&self) -> Vec<Cell> {
        let own = match &self.subject {
            Subject::Node { kernel, governor, locked_memory, iommu, gpu_count } => vec![
                Cell::new("kernel", 28, kernel),
                Cell::new("governor", 12, governor),
                Cell::new("locked memory", 13, locked_memory),
                Cell::new("IOMMU", 16, iommu),
                Cell::new("GPUs", 4, gpu_count),
            ],
            Subject::Port {
                device,
                port,
                state,
                link_layer,
                firmware,
                link_gbit_per_s,
                mtu,
                pcie,
                numa_node,
                ceiling_gbit_per_s,
                ceiling_by,
                role,
            } => vec![
                Cell::new("port", 10, format!("{device}:{port}")),
                Cell::new("state", 7, state),
                Cell::new("link", 10, link_layer),
                Cell::new("Gb/s", 5, or_dash(*link_gbit_per_s)),
                Cell::new("MTU", 5, or_dash(*mtu)),
                Cell::new("PCIe", 9, or_dash(pcie.as_ref())),
                Cell::new("NUMA", 4, or_dash(*numa_node)),
                Cell::new("firmware", 11, firmware),
                Cell::new(
                    "ceiling Gb/s",
                    13,
                    or_dash(
                        ceiling_gbit_per_s
                            .zip(*ceiling_by)
                            .map(|(rate, by)| format!("{rate:.1} {}", spelled(by))),
                    ),
                ),
                Cell::new("role", 19, or_dash(role.map(spelled))),
            ],
        };
        [Cell::new("node", 16, &self.node)].into_iter().chain(own).collect()
    }

    fn ranks(&self) -> Option<&[usize]> {
        Some(&self.peers)
    }
}
