//! What a rank sees of its node. Reading it changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::statfs::{SYSFS_MAGIC, statfs};
use railgauge_transfer::{Error, Result, Verbs};
use serde::{Deserialize, Serialize};

use super::card::Card;
use super::port_state::{self, PortState};
use crate::model::{Device, NodeRecord};
use crate::topology::rails::{NodePorts, Role, gpu_folders};
use crate::topology::sysfs::{names_in, text};
use crate::topology::{HostInfo, kernel_release};

#[derive(Serialize, Deserialize)]
pub struct Node {
    /// The host's name, or the name of the folder that holds a copy of its sysfs.
    pub name: String,
    /// The CPUs and memory of the process that read the node.
    pub host_info: HostInfo,
    pub record: NodeRecord,
    /// None for a copy of sysfs, since the reader's kernel and limits say nothing of that node.
    pub live: Option<Live>,
    pub governors: BTreeSet<String>,
    /// The loaded kernel modules, each with its version. That is empty for one that came with the kernel.
    pub modules: Vec<(String, String)>,
    pub has_open_gpu_module: bool,
    /// Whether the GPUs' driver lets any user's kernels ring an adapter's doorbells, if its settings can be read.
    pub maps_doorbells: Option<bool>,
    /// Whether a ConnectX-8 has a second PCIe function beside a GPU.
    pub has_data_direct: bool,
    pub ports: Vec<PortState>,
    /// Whether the user chose the ports, so that each is meant to work.
    pub are_ports_named: bool,
    /// The devices that were asked for, and are not there.
    pub missing: Vec<String>,
    /// Why libibverbs has no port.
    pub verbs_failure: Option<Error>,
    pub gpus: Vec<Card>,
    /// The traffic class that jobs ask for.
    pub tclass: Option<u8>,
}

/// What only a process on the node itself can know.
#[derive(Serialize, Deserialize)]
pub struct Live {
    pub kernel: String,
    /// The limit on locked memory, if there is one.
    pub locked_memory: Option<u64>,
    pub may_exceed_locked_memory: bool,
    /// The variables of NCCL and UCX that concern the adapters.
    pub variables: BTreeMap<String, String>,
}

const MODULES: [&str; 4] = ["mlx5_core", "nvidia", "nvidia_peermem", "nv_peer_mem"];

impl Node {
    /// Reads the node with the ports that `devices` names, or with all its ports if that is empty.
    pub fn read(host: &str, sysfs: &Path, devices: &[Device], tclass: Option<u8>) -> Result<Self> {
        let is_default = sysfs == Path::new("/sys");
        // A container may have the host's sysfs mounted elsewhere, which is no copy.
        let is_live = is_default || statfs(sysfs).is_ok_and(|found| found.filesystem_type() == SYSFS_MAGIC);
        // Another tree than /sys is not what libibverbs would see.
        let verbs = if is_default { Verbs::ports() } else { Ok(Vec::new()) };
        let mut ports = port_state::read_all(sysfs, verbs.as_deref().unwrap_or_default());
        ports.iter_mut().for_each(|port| port.read_qos(sysfs, is_live));
        let missing = devices.iter().filter(|device| !ports.iter().any(|port| port.is_named_by(device)));
        let missing = missing.map(Device::to_string).collect();
        ports.retain(|port| devices.is_empty() || devices.iter().any(|device| port.is_named_by(device)));
        let cpus = sysfs.join("devices/system/cpu");
        let governor = |cpu: String| text(cpus.join(cpu).join("cpufreq/scaling_governor"));
        let module = |name: &&str| {
            let folder = Some(sysfs.join("module").join(name)).filter(|folder| folder.exists())?;
            Some((name.to_string(), text(folder.join("version")).unwrap_or_default()))
        };
        let host_info = HostInfo::read(host, sysfs)?;
        let name = if is_live { host_info.host.clone() } else { name_of_copy(sysfs) };
        let listed = NodePorts {
            ports: ports.iter().map(|port| port.info.clone()).collect(),
            gpus: gpu_folders(sysfs).count(),
        };
        let live = is_live.then(Live::read);
        Ok(Self {
            tclass: tclass.or_else(|| live.as_ref()?.variables.get("NCCL_IB_TC")?.trim().parse().ok()),
            record: listed.record(&name, sysfs, kernel_release().filter(|_| is_live)),
            name,
            host_info,
            live,
            governors: names_in(&cpus).into_iter().filter_map(governor).collect(),
            modules: MODULES.iter().filter_map(module).collect(),
            has_open_gpu_module: text(sysfs.join("module/nvidia/taint"))
                .is_none_or(|taint| !taint.contains('P')),
            // Sysfs shows this parameter as empty. A support bundle keeps `proc` beside `sys`.
            maps_doorbells: text(sysfs.join("../proc/driver/nvidia/params"))
                .map(|it| overrides_peer_mapping(&it)),
            has_data_direct: has_data_direct(sysfs),
            ports,
            are_ports_named: !devices.is_empty(),
            missing,
            verbs_failure: verbs.err(),
            gpus: gpu_folders(sysfs).map(|folder| Card::read(&folder)).collect(),
        })
    }

    pub fn active_ports(&self) -> impl Iterator<Item = &PortState> + Clone {
        self.ports.iter().filter(|port| port.is_active())
    }

    /// The active ports that a job would use.
    pub fn rails(&self) -> impl Iterator<Item = &PortState> + Clone {
        self.active_ports().filter(|port| self.are_ports_named || port.role == Role::Rail)
    }

    pub fn has_module(&self, name: &str) -> bool {
        self.modules.iter().any(|module| module.0 == name)
    }

    pub fn is_translated(&self) -> bool {
        self.rails().map(|port| &port.card).chain(&self.gpus).any(|card| card.is_translated)
    }

    /// A DGX Spark's GPU shares the CPU's memory and has no GPUDirect. Its adapter is two PCIe devices of four lanes.
    pub fn is_dgx_spark(&self) -> bool {
        const GB10: [&str; 2] = ["0x10de", "0x2e12"];
        self.gpus.iter().any(|gpu| gpu.chip == GB10)
    }
}

impl Live {
    fn read() -> Self {
        let limit = getrlimit(Resource::RLIMIT_MEMLOCK).map(|(soft, _)| soft);
        Self {
            kernel: kernel_release().unwrap_or_default(),
            locked_memory: limit.ok().filter(|&limit| limit != RLIM_INFINITY),
            may_exceed_locked_memory: may_lock_any_memory().unwrap_or(false),
            variables: super::variables::read(),
        }
    }
}

/// Support bundles keep the tree as `NODE/sys`.
fn name_of_copy(sysfs: &Path) -> String {
    let folder = sysfs.canonicalize().unwrap_or_else(|_| sysfs.into());
    folder.iter().rfind(|name| *name != "sys").unwrap_or_default().to_string_lossy().into_owned()
}

/// The line reads `RegistryDwords: "A=1;PeerMappingOverride=1;"`.
fn overrides_peer_mapping(parameters: &str) -> bool {
    let lists = parameters.lines().filter_map(|line| line.strip_prefix("RegistryDwords:"));
    let mut settings = lists.flat_map(|list| list.split([';', '"'])).filter_map(|it| it.split_once('='));
    settings.any(|(key, value)| {
        key.trim().eq_ignore_ascii_case("PeerMappingOverride")
            && value.contains(|digit| ('1'..='9').contains(&digit))
    })
}

fn has_data_direct(sysfs: &Path) -> bool {
    const DATA_DIRECT: [(&str, &str); 2] = [("device", "0x2100"), ("vendor", "0x15b3")];
    let devices = sysfs.join("bus/pci/devices");
    let has = |address: &str, (file, id): (&str, &str)| {
        text(devices.join(address).join(file)).is_some_and(|it| it == id)
    };
    names_in(&devices).iter().any(|address| DATA_DIRECT.into_iter().all(|id| has(address, id)))
}

fn may_lock_any_memory() -> Option<bool> {
    const CAP_IPC_LOCK: u32 = 14;
    let status = text("/proc/self/status")?;
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"))?;
    Some(u64::from_str_radix(effective.trim(), 16).ok()? >> CAP_IPC_LOCK & 1 == 1)
}
