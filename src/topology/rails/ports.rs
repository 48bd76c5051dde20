//! The properties of a node's ports that tell its compute rails from the rest.

use std::path::{Path, PathBuf};

use railgauge_transfer::{Link, Port, Verbs};
use serde::{Deserialize, Serialize};

use crate::model::{Device, Distance};
use crate::topology::pcie::Slot;
use crate::topology::pcie_link::is_gpu;
use crate::topology::sysfs::{adapter_folder, names_in, number, port_folder, text};

/// Among ports of equal rate, the first kind is preferred.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    InfiniBand,
    Roce,
    Unknown,
    /// Soft-RoCE, whose stated rate is made up.
    Emulated,
    /// iWARP, or another transport that is not InfiniBand's, such as EFA.
    Unsupported,
}

/// Two ports whose values differ are on different fabrics. Equal values prove nothing, since many subnets have the
/// default prefix and a manager at LID 1, and RoCE has neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fabric {
    pub kind: Kind,
    pub subnet_manager_lid: Option<u16>,
    pub subnet_prefix: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PortInfo {
    pub device: String,
    pub number: u8,
    pub is_active: bool,
    pub fabric: Fabric,
    /// The stated rate, or 0 where there is none.
    pub gbit_per_s: f64,
    /// The PCI device id.
    pub chip: Option<String>,
    pub pci_address: Option<String>,
    /// How many folders lie above the device in sysfs. Slots of one design have the same depth.
    pub pci_depth: usize,
    /// Whether the adapter shares a PCIe switch with a GPU.
    pub is_beside_gpu: bool,
    pub manages_nvswitches: bool,
    /// Whether all its GIDs belong to another network namespace, as those of a host's other ports do in a pod.
    pub is_hidden: bool,
    /// The CPUs on its NUMA node, in the kernel's form such as `0-55`. It is empty if they are not known.
    pub near_cpu_list: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodePorts {
    /// The ports in the order of their names, with `mlx5_2` before `mlx5_10`.
    pub ports: Vec<PortInfo>,
    pub gpus: usize,
}

impl NodePorts {
    /// The ports that this process can open. If there are none, the error comes when a port is opened.
    pub fn of_verbs(sysfs: &Path) -> Self {
        Self::located(Verbs::ports().unwrap_or_default().iter().map(PortInfo::of).collect(), sysfs)
    }

    /// The ports of a sysfs tree, which may be a copy of another node's.
    pub fn of_sysfs(sysfs: &Path) -> Self {
        let mut ports = Vec::new();
        for device in names_in(sysfs.join("class/infiniband")) {
            let numbers = names_in(adapter_folder(sysfs, &device).join("ports"));
            let numbers = numbers.iter().filter_map(|number| number.parse().ok());
            ports.extend(numbers.map(|number| PortInfo::read(sysfs, &device, number)));
        }
        Self::located(ports, sysfs)
    }

    fn located(mut ports: Vec<PortInfo>, sysfs: &Path) -> Self {
        let slot = |folder: PathBuf| Some(Slot::of_gpu(sysfs, folder.file_name()?.to_str()?));
        let gpus = Vec::from_iter(gpu_folders(sysfs).filter_map(slot));
        ports.sort_by_key(|port| (port.device.len(), port.device.clone(), port.number));
        ports.iter_mut().for_each(|port| port.locate(sysfs, &gpus));
        Self { ports, gpus: gpus.len() }
    }

    /// The port that a name stands for. A name with no number means the device's first active port.
    pub fn find(&self, device: &Device) -> Option<&PortInfo> {
        let is_named =
            |port: &&PortInfo| port.device == device.name && device.port.is_none_or(|it| it == port.number);
        self.ports.iter().filter(is_named).min_by_key(|port| !port.is_active)
    }
}

impl PortInfo {
    fn of(port: &Port) -> Self {
        let Port { subnet_manager_lid, subnet_prefix, .. } = *port;
        let kind = match port.link {
            _ if port.is_iwarp => Kind::Unsupported,
            Link::InfiniBand => Kind::InfiniBand,
            Link::Roce => Kind::Roce,
            Link::SoftRoce => Kind::Emulated,
            _ => Kind::Unknown,
        };
        Self {
            device: port.device.clone(),
            number: port.number,
            is_active: port.is_active,
            fabric: Fabric { kind, subnet_manager_lid, subnet_prefix },
            gbit_per_s: port.gbit_per_s.unwrap_or(0.0),
            is_hidden: !port.has_usable_gid,
            ..Self::default()
        }
    }

    fn read(sysfs: &Path, device: &str, port: u8) -> Self {
        let folder = port_folder(sysfs, device, port);
        let node_type = text(adapter_folder(sysfs, device).join("node_type"));
        let kind = match text(folder.join("link_layer")).as_deref() {
            _ if node_type.is_some_and(|it| !it.starts_with("1:")) => Kind::Unsupported,
            _ if device.starts_with("rxe") => Kind::Emulated,
            Some("InfiniBand") => Kind::InfiniBand,
            Some("Ethernet") => Kind::Roce,
            _ => Kind::Unknown,
        };
        let mut fabric = Fabric { kind, ..Fabric::default() };
        let gid = |index: &str| text(folder.join("gids").join(index))?.parse::<std::net::Ipv6Addr>().ok();
        if kind == Kind::InfiniBand {
            let lid = text(folder.join("sm_lid"));
            fabric.subnet_manager_lid =
                lid.and_then(|lid| u16::from_str_radix(lid.trim_start_matches("0x"), 16).ok());
            fabric.subnet_prefix = gid("0").map(|gid| (gid.to_bits() >> 64) as u64);
        }
        let indexes = names_in(folder.join("gids"));
        let has_a_gid = indexes.iter().filter_map(|index| gid(index)).any(|gid| !gid.is_unspecified());
        Self {
            device: device.into(),
            number: port,
            is_active: text(folder.join("state")).is_some_and(|state| state.ends_with("ACTIVE")),
            fabric,
            gbit_per_s: number(folder.join("rate")).unwrap_or(0.0),
            is_hidden: kind == Kind::Roce && !indexes.is_empty() && !has_a_gid,
            ..Self::default()
        }
    }

    fn locate(&mut self, sysfs: &Path, gpus: &[Slot]) {
        const NVSWITCH_MARK: &[u8] = b"SMDL=SW_MNG";
        let card = adapter_folder(sysfs, &self.device).join("device");
        if let Ok(folder) = card.canonicalize() {
            self.pci_address = folder.file_name().map(|name| name.to_string_lossy().into_owned());
            self.pci_depth = folder.iter().count();
        }
        let slot = Slot::of_adapter(sysfs, &self.device);
        self.is_beside_gpu = gpus.iter().any(|gpu| slot.distance(gpu).0 == Distance::Switch);
        self.chip = text(card.join("device"));
        self.near_cpu_list = text(card.join("local_cpulist")).unwrap_or_default();
        // Reading the VPD is slow and may need root. Without it, such ports are left out for their rate or fabric.
        if self.fabric.kind == Kind::InfiniBand && !self.is_beside_gpu {
            let vpd = std::fs::read(card.join("vpd")).unwrap_or_default();
            self.manages_nvswitches = vpd.windows(NVSWITCH_MARK.len()).any(|bytes| bytes == NVSWITCH_MARK);
        }
    }

    pub fn as_device(&self) -> Device {
        Device { name: self.device.clone(), port: Some(self.number) }
    }

    /// The PCI address without its function, which the ports of one card share.
    pub fn card(&self) -> Option<&str> {
        Some(self.pci_address.as_ref()?.rsplit_once('.')?.0)
    }
}

/// Prints the name that users know, which has no number for a device's first port.
impl std::fmt::Display for PortInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.as_device().short_name())
    }
}

/// The sysfs folders of NVIDIA's GPUs.
pub fn gpu_folders(sysfs: &Path) -> impl Iterator<Item = PathBuf> {
    let devices = sysfs.join("bus/pci/devices");
    names_in(&devices).into_iter().map(move |name| devices.join(name)).filter(|folder| is_gpu(folder))
}
