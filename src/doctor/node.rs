//! What a rank sees of its node. Reading it changes nothing, and needs no adapter to be opened.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;
use std::path::Path;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use railgauge_transfer::{Error, Link, Port, Result, Verbs};
use serde::{Deserialize, Serialize};

use crate::cli::values::Device;
use crate::counters::Counters;
use crate::site::pcie_link::{ConfigSpace, Uplink};
use crate::site::rails::gpu_folders;
use crate::site::sysfs::{adapter_folder, names_in, number, port_folder, text};
use crate::site::wire::Wire;
use crate::site::{Facts, parse_cpu_list};

#[derive(Serialize, Deserialize)]
pub struct Node {
    pub facts: Facts,
    pub kernel: String,
    pub governors: BTreeSet<String>,
    /// None if it has no limit.
    pub locked_memory: Option<u64>,
    pub may_exceed_locked_memory: bool,
    /// Each with its version, which is empty for one that came with the kernel.
    pub modules: Vec<(String, String)>,
    pub has_open_gpu_module: bool,
    pub ports: Vec<PortState>,
    /// The devices that were asked for, and are not there.
    pub missing: Vec<String>,
    /// Why libibverbs has no port.
    pub verbs_failure: Option<Error>,
    pub gpus: Vec<Card>,
}

/// A device's place on PCIe.
#[derive(Default, Serialize, Deserialize)]
pub struct Card {
    pub address: String,
    pub uplink: Uplink,
    pub is_translated: bool,
    /// The switch ports above it that send peer-to-peer traffic up to the root. None if that cannot be read.
    pub redirecting: Option<Vec<String>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PortState {
    pub device: String,
    pub number: u8,
    /// In the kernel's words, such as `ACTIVE` and `Polling`.
    pub state: String,
    pub physical_state: String,
    pub is_ethernet: bool,
    pub is_emulated: bool,
    pub wire: Option<Wire>,
    pub firmware: String,
    pub board: String,
    /// Its PCI vendor and device numbers.
    pub chip: [String; 2],
    pub mtu: Option<usize>,
    pub interface: Option<String>,
    /// On RoCE, those of version 2, each with its index. None if the table cannot be read.
    pub gids: Option<Vec<(u32, Ipv6Addr)>>,
    pub link_errors: Option<String>,
    pub numa_node: Option<u32>,
    pub near_cpus: String,
    pub card: Card,
}

const MODULES: [&str; 4] = ["mlx5_core", "nvidia", "nvidia_peermem", "nv_peer_mem"];

impl Node {
    /// With no `devices`, it has them all.
    pub fn read(host: &str, sysfs: &Path, devices: &[Device]) -> Result<Self> {
        // Another tree than the kernel's own is not what libibverbs would see.
        let verbs = if sysfs == Path::new("/sys") { Verbs::ports() } else { Ok(Vec::new()) };
        let mut ports = ports(sysfs, verbs.as_deref().unwrap_or_default());
        let is_named = |device: &Device, port: &PortState| {
            device.name == port.device && device.port.is_none_or(|number| number == port.number)
        };
        let missing = devices.iter().filter(|device| !ports.iter().any(|port| is_named(device, port)));
        let missing =
            missing.map(|it| it.port.map_or(it.name.clone(), |port| format!("{}:{port}", it.name))).collect();
        ports.retain(|port| devices.is_empty() || devices.iter().any(|device| is_named(device, port)));
        let cpus = sysfs.join("devices/system/cpu");
        let governor = |cpu: String| text(cpus.join(cpu).join("cpufreq/scaling_governor"));
        let module = |name: &&str| {
            let folder = Some(sysfs.join("module").join(name)).filter(|folder| folder.exists())?;
            Some((name.to_string(), text(folder.join("version")).unwrap_or_default()))
        };
        let limit = getrlimit(Resource::RLIMIT_MEMLOCK).map(|(soft, _)| soft);
        Ok(Self {
            facts: Facts::read(host, sysfs)?,
            kernel: text("/proc/sys/kernel/osrelease").unwrap_or_default(),
            governors: names_in(&cpus).into_iter().filter_map(governor).collect(),
            locked_memory: limit.ok().filter(|&limit| limit != RLIM_INFINITY),
            may_exceed_locked_memory: may_lock_any_memory().unwrap_or(false),
            modules: MODULES.iter().filter_map(module).collect(),
            has_open_gpu_module: text(sysfs.join("module/nvidia/taint"))
                .is_none_or(|taint| !taint.contains('P')),
            ports,
            missing,
            verbs_failure: verbs.err(),
            gpus: gpu_folders(sysfs).map(|folder| Card::read(&folder)).collect(),
        })
    }

    pub fn active_ports(&self) -> impl Iterator<Item = &PortState> + Clone {
        self.ports.iter().filter(|port| port.is_active())
    }

    pub fn has_module(&self, name: &str) -> bool {
        self.modules.iter().any(|module| module.0 == name)
    }

    pub fn is_translated(&self) -> bool {
        self.active_ports().map(|port| &port.card).chain(&self.gpus).any(|card| card.is_translated)
    }
}

fn may_lock_any_memory() -> Option<bool> {
    const CAP_IPC_LOCK: u32 = 14;
    let status = text("/proc/self/status")?;
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"))?;
    Some(u64::from_str_radix(effective.trim(), 16).ok()? >> CAP_IPC_LOCK & 1 == 1)
}

/// Those of sysfs, and any more that libibverbs has.
fn ports(sysfs: &Path, opened: &[Port]) -> Vec<PortState> {
    let mut ports = Vec::new();
    for device in names_in(sysfs.join("class/infiniband")) {
        let numbers = names_in(adapter_folder(sysfs, &device).join("ports"));
        ports.extend(numbers.iter().filter_map(|it| Some(PortState::read(sysfs, &device, it.parse().ok()?))));
    }
    for port in opened {
        match ports.iter_mut().find(|known| (&known.device, known.number) == (&port.device, port.number)) {
            Some(known) => (known.mtu, known.is_emulated) = (Some(port.mtu), port.link == Link::SoftRoce),
            None => ports.push(PortState {
                device: port.device.clone(),
                number: port.number,
                state: if port.is_active { "ACTIVE" } else { "DOWN" }.into(),
                is_ethernet: matches!(port.link, Link::Roce | Link::SoftRoce),
                wire: Wire::of(port, sysfs),
                firmware: port.firmware.clone(),
                mtu: Some(port.mtu),
                ..PortState::default()
            }),
        }
    }
    ports
}

impl PortState {
    fn read(sysfs: &Path, device: &str, port: u8) -> Self {
        /// What RoCE's own headers take of an interface's MTU, at most.
        const HEADERS: usize = 96;
        let (adapter, folder) = (adapter_folder(sysfs, device), port_folder(sysfs, device, port));
        let of_adapter = |name: &str| text(adapter.join(name)).unwrap_or_default();
        let state = |name| text(folder.join(name)).and_then(|it| Some(it.split_once(": ")?.1.to_owned()));
        let is_ethernet = text(folder.join("link_layer")).is_some_and(|layer| layer == "Ethernet");
        let gid = |index: &String| {
            let address = text(folder.join("gids").join(index))?
                .parse()
                .ok()
                .filter(|it: &Ipv6Addr| !it.is_unspecified())?;
            text(folder.join("gid_attrs/types").join(index)).filter(|kind| kind.ends_with("v2"))?;
            Some((index.parse().ok()?, address))
        };
        let indexes = if is_ethernet { names_in(folder.join("gids")) } else { Vec::new() };
        let gids = (!indexes.is_empty()).then(|| Vec::from_iter(indexes.iter().filter_map(gid)));
        let index = gids.iter().flatten().next_back().map_or(0, |gid| gid.0);
        let interface = text(folder.join(format!("gid_attrs/ndevs/{index}"))).filter(|_| is_ethernet);
        let frame =
            interface.as_ref().and_then(|it| number::<usize>(sysfs.join("class/net").join(it).join("mtu")));
        Self {
            device: device.into(),
            number: port,
            state: state("state").unwrap_or("unknown".into()),
            physical_state: state("phys_state").unwrap_or_default(),
            is_ethernet,
            is_emulated: false,
            wire: Wire::read(sysfs, device, port),
            firmware: of_adapter("fw_ver"),
            board: of_adapter("board_id"),
            chip: ["device/vendor", "device/device"].map(of_adapter),
            mtu: frame.map(|frame| 1 << frame.saturating_sub(HEADERS).clamp(256, 4096).ilog2()),
            interface,
            gids,
            link_errors: Counters::of_link(&folder).above_zero(),
            numa_node: number(adapter.join("device/numa_node")),
            near_cpus: of_adapter("device/local_cpulist"),
            card: Card::read(&adapter.join("device")),
        }
    }

    pub fn is_active(&self) -> bool {
        self.state == "ACTIVE"
    }

    pub fn is_far_from(&self, facts: &Facts) -> bool {
        let near = parse_cpu_list(&self.near_cpus);
        !near.is_empty() && !facts.cpus.iter().any(|cpu| near.contains(&cpu.id))
    }
}

impl std::fmt::Display for PortState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.device, self.number)
    }
}

impl Card {
    fn read(link: &Path) -> Self {
        let Ok(folder) = link.canonicalize() else { return Self::default() };
        let name = |folder: &Path| folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        // The last of the ports above is the root's, where such traffic has nowhere else to go.
        let mut switches =
            Vec::from_iter(folder.ancestors().skip(1).take_while(|it| it.join("config").exists()));
        switches.pop();
        let redirects = |port: &Path| Some(ConfigSpace::read(port).redirects_peers()?.then(|| name(port)));
        let redirecting = switches.into_iter().map(redirects).collect::<Option<Vec<_>>>();
        Self {
            address: name(&folder),
            uplink: Uplink::read(&folder),
            is_translated: text(folder.join("iommu_group/type")).is_some_and(|kind| kind.starts_with("DMA")),
            redirecting: redirecting.map(|ports| ports.into_iter().flatten().collect()),
        }
    }
}
