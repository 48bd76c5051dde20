//! Where devices sit on PCIe, as sysfs shows it.

use std::fs::read_to_string;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::host::parse_cpu_list;
use super::sysfs::adapter_folder;
use crate::model::Distance;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Slot {
    /// The host bridge, then each port down to the device. Empty where that is not known.
    route: Vec<String>,
    /// The CPUs on the device's NUMA node. It is empty if they are not known.
    pub near_cpus: Vec<usize>,
}

impl Slot {
    pub fn of_gpu(sysfs: &Path, pci_address: &str) -> Self {
        Self::at(&sysfs.join("bus/pci/devices").join(pci_address))
    }

    pub fn of_adapter(sysfs: &Path, device: &str) -> Self {
        Self::at(&adapter_folder(sysfs, device).join("device"))
    }

    fn at(link: &Path) -> Self {
        let folder = link.canonicalize().unwrap_or_default();
        let names = folder.iter().map(|name| name.to_string_lossy().into_owned());
        let is_host_bridge = |name: &String| name.starts_with("pci") && name.contains(':');
        Self {
            route: names.skip_while(|name| !is_host_bridge(name)).collect(),
            near_cpus: parse_cpu_list(&read_to_string(link.join("local_cpulist")).unwrap_or_default()),
        }
    }

    /// Returns the distance, and the number of switch ports on the path, which tells one switch from several.
    pub fn distance(&self, other: &Self) -> (Distance, usize) {
        let shared = self.route.iter().zip(&other.route).take_while(|(ours, theirs)| ours == theirs).count();
        let distance = match shared {
            // Below one root port, two devices can only meet in a switch.
            2.. => return (Distance::Switch, self.route.len() + other.route.len() - 2 * shared),
            1 => Distance::HostBridge,
            0 if self.near_cpus.is_empty() || other.near_cpus.is_empty() => Distance::Unknown,
            0 if self.near_cpus == other.near_cpus => Distance::NumaNode,
            0 => Distance::AcrossNumaNodes,
        };
        (distance, 0)
    }
}
