//! A GPU's or an adapter's place on PCIe.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::topology::pcie_link::{ConfigSpace, Uplink, is_coherent_gpu, is_emulated_port};
use crate::topology::sysfs::text;

#[derive(Default, Serialize, Deserialize)]
pub struct Card {
    pub address: String,
    /// Its PCI vendor and device numbers.
    pub chip: [String; 2],
    pub uplink: Uplink,
    pub is_translated: bool,
    pub is_coherent_gpu: bool,
    /// The ports of the real switches above it, from the top down.
    switch_ports: Vec<SwitchPort>,
}

#[derive(Serialize, Deserialize)]
pub struct SwitchPort {
    pub address: String,
    /// Whether ACS sends peer-to-peer traffic up to the root. None if that cannot be read.
    pub redirects: Option<bool>,
}

impl Card {
    pub fn read(link: &Path) -> Self {
        let Ok(folder) = link.canonicalize() else { return Self::default() };
        let name = |folder: &Path| folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let above = Vec::from_iter(folder.ancestors().skip(1).take_while(|it| it.join("config").exists()));
        // The topmost is the root's port, where such traffic has nowhere else to go.
        let switch_ports = above.into_iter().rev().skip(1).filter(|port| !is_emulated_port(port));
        let read_port =
            |port| SwitchPort { address: name(port), redirects: ConfigSpace::read(port).redirects_peers() };
        // A virtual function has a number of its own, and the host can see its card's.
        let physical = folder.join("physfn").canonicalize().unwrap_or_else(|_| folder.clone());
        Self {
            address: name(&folder),
            chip: ["vendor", "device"].map(|file| text(physical.join(file)).unwrap_or_default()),
            uplink: Uplink::read(&folder),
            is_translated: text(folder.join("iommu_group/type")).is_some_and(|kind| kind.starts_with("DMA")),
            is_coherent_gpu: is_coherent_gpu(&folder),
            switch_ports: switch_ports.map(read_port).collect(),
        }
    }

    /// The switch ports on the direct path to `other`. There are none unless the two meet in a switch.
    pub fn ports_towards<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a SwitchPort> {
        let (ours, theirs) = (&self.switch_ports, &other.switch_ports);
        let shared =
            ours.iter().zip(theirs).take_while(|(ours, theirs)| ours.address == theirs.address).count();
        ours[shared..].iter().chain(&theirs[shared..]).filter(move |_| shared > 0)
    }
}
