//! Which of one node's ports are compute rails, and why the others are not. docs/launching.md has the rules.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ports::{Kind, NodePorts, PortInfo};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Rail,
    /// It is down, and sits where a GPU that lacks a rail would have one.
    DownRail,
    OtherFabric,
    FarFromGpus,
    Slower,
    #[serde(rename = "nvswitch-management")]
    NvSwitchManagement,
    Unsupported,
    Hidden,
    Down,
}

impl Role {
    /// Whether the port can carry traffic between nodes, as a rail or not.
    pub fn is_usable(self) -> bool {
        matches!(self, Self::Rail | Self::OtherFabric | Self::FarFromGpus | Self::Slower)
    }
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Rail => "a compute rail",
            Self::DownRail | Self::Down => "down",
            Self::OtherFabric => "on another fabric, such as storage",
            Self::FarFromGpus => "beside no GPU, as storage ports are",
            Self::Slower => "slower than the rails",
            Self::NvSwitchManagement => "NVSwitch management",
            Self::Unsupported => "iWARP or another unsupported transport",
            Self::Hidden => "hidden from this network namespace",
        })
    }
}

impl NodePorts {
    /// The role of each port, in the order of the ports.
    pub fn roles(&self) -> Vec<Role> {
        let usable = Vec::from_iter(self.ports.iter().filter(|port| unusable_as(port).is_none()));
        let sure = self.sure_rails(usable);
        let role = |port: &PortInfo| match unusable_as(port) {
            Some(Role::Down) if self.is_missed_by_a_gpu(port, &sure) => Role::DownRail,
            Some(role) => role,
            None => self.role_beside(port, &sure),
        };
        self.ports.iter().map(role).collect()
    }

    pub fn rails(&self) -> Vec<&PortInfo> {
        let with_roles = self.ports.iter().zip(self.roles());
        with_roles.filter(|(_, role)| *role == Role::Rail).map(|(port, _)| port).collect()
    }

    /// Describes the unused ports, as in `mlx5_1, mlx5_7 (on another fabric, such as storage); mlx5_2 (down)`. Ports
    /// that are down are common, so it returns None unless an active one was left out.
    pub fn describe_left_out(&self, is_used: impl Fn(&PortInfo) -> bool) -> Option<String> {
        let mut by_role = BTreeMap::<_, Vec<_>>::new();
        for (port, role) in self.ports.iter().zip(self.roles()).filter(|(port, _)| !is_used(port)) {
            let role = if role == Role::DownRail { Role::Down } else { role };
            by_role.entry(role).or_default().push(port.to_string());
        }
        by_role.remove(&Role::Rail);
        let groups = by_role.iter().map(|(role, names)| format!("{} ({role})", names.join(", ")));
        by_role.keys().any(|&role| role != Role::Down).then(|| Vec::from_iter(groups).join("; "))
    }

    /// Narrows the usable ports down to those that are rails beyond doubt.
    fn sure_rails<'a>(&self, mut ports: Vec<&'a PortInfo>) -> Vec<&'a PortInfo> {
        prefer(&mut ports, |port| port.fabric.kind != Kind::Emulated);
        // A lone management port that happens to share a GPU's switch must not displace a fast one.
        let beside_gpus: f64 = ports.iter().filter(|it| it.is_beside_gpu).map(|it| it.gbit_per_s).sum();
        if beside_gpus >= best_rate(&ports) {
            prefer(&mut ports, |port| port.is_beside_gpu);
        }
        let best = best_rate(&ports);
        let fastest = ports.iter().filter(|port| port.gbit_per_s == best);
        let kind = fastest.map(|port| port.fabric.kind).min();
        prefer(&mut ports, |port| Some(port.fabric.kind) == kind && !is_slower(port, best));
        // Each rail may be a subnet of its own, so a fabric wins only with two thirds of the ports.
        if ports.len() > self.gpus || !ports.iter().all(|port| port.is_beside_gpu) {
            let all = ports.clone();
            let count_like = |port: &PortInfo| all.iter().filter(|it| it.fabric == port.fabric).count();
            prefer(&mut ports, |port| 3 * count_like(port) >= 2 * all.len());
        }
        ports
    }

    /// A rail whose link trained slowly, or whose GPU is missing, has to stay a rail, or its fault would go unseen.
    fn role_beside(&self, port: &PortInfo, sure: &[&PortInfo]) -> Role {
        let on_its_fabric = Vec::from_iter(sure.iter().filter(|rail| rail.fabric == port.fabric));
        if is_slower(port, best_rate(sure)) {
            let has_the_same_chip = on_its_fabric.iter().any(|rail| rail.chip == port.chip);
            // RoCE's fabric is not known, and its management ports often have the same chip.
            let is_a_peer = port.is_beside_gpu || port.fabric.kind == Kind::InfiniBand;
            if !has_the_same_chip || !is_a_peer {
                return Role::Slower;
            }
        }
        let each_gpu_has_a_rail = sure.iter().filter(|rail| rail.is_beside_gpu).count() >= self.gpus.max(2);
        let has_a_rails_slot = port.is_beside_gpu || sure.iter().any(|rail| rail.pci_depth == port.pci_depth);
        if on_its_fabric.is_empty() {
            Role::OtherFabric
        } else if each_gpu_has_a_rail && !has_a_rails_slot {
            Role::FarFromGpus
        } else {
            Role::Rail
        }
    }

    fn is_missed_by_a_gpu(&self, port: &PortInfo, sure: &[&PortInfo]) -> bool {
        let is_a_spare_port = sure.iter().any(|rail| rail.card() == port.card());
        port.is_beside_gpu && sure.len() < self.gpus && !is_a_spare_port
    }
}

fn unusable_as(port: &PortInfo) -> Option<Role> {
    if port.manages_nvswitches {
        Some(Role::NvSwitchManagement)
    } else if !port.is_active {
        Some(Role::Down)
    } else if port.fabric.kind == Kind::Unsupported {
        Some(Role::Unsupported)
    } else {
        port.is_hidden.then_some(Role::Hidden)
    }
}

/// Keeps the ports that are preferred, unless none is.
fn prefer(ports: &mut Vec<&PortInfo>, is_preferred: impl Fn(&PortInfo) -> bool) {
    if ports.iter().any(|port| is_preferred(port)) {
        ports.retain(|port| is_preferred(port));
    }
}

pub fn best_rate(ports: &[&PortInfo]) -> f64 {
    ports.iter().map(|port| port.gbit_per_s).fold(0.0, f64::max)
}

/// A port that states no rate is not taken for a slow one.
pub fn is_slower(port: &PortInfo, best: f64) -> bool {
    port.gbit_per_s > 0.0 && port.gbit_per_s <= best / 2.0
}
