//! Giving each rank a GPU, and the adapter that is nearest to it.

use std::collections::{BTreeSet, HashMap};

use railgauge_collectives::Paths;
use railgauge_transfer::{Gpu, GpuDirect, Job, Memory, Result, Transport, Verbs};
use serde::{Deserialize, Serialize};

use super::host::HostInfo;
use super::pcie::Slot;
use super::{Topology, try_gpu_posting};
use crate::model::{Device, Distance, Finding, GpuRecord, Mem, spelled};
use crate::options::AdapterFlags;

/// The GPUs and ports that a rank may choose from.
#[derive(Default, Serialize, Deserialize)]
struct GpuOptions {
    gpus: Vec<Candidate>,
    ports: Vec<(Device, Slot)>,
}

#[derive(Serialize, Deserialize)]
struct Candidate {
    ordinal: usize,
    uuid: [u8; 16],
    slot: Slot,
}

#[derive(Clone, Serialize, Deserialize)]
struct Choice {
    ordinal: usize,
    port: Option<Device>,
}

/// Collective: returns this rank's GPU or why it has none, and the nearest of `ports`. Only rank 0 passes `hosts`.
pub fn choose(
    job: &mut Job,
    flags: &AdapterFlags,
    turn: usize,
    ports: Vec<Device>,
    hosts: &[HostInfo],
) -> Result<(Result<Gpu>, Option<Device>)> {
    let (options, lack) = match options(flags, turn, ports) {
        Ok(options) => (options, None),
        Err(lack) => (GpuOptions::default(), Some(lack)),
    };
    let all_options = job.gather(options)?;
    let gpu = match job.scatter(assign(&all_options, hosts))? {
        Some(Choice { ordinal, port }) => (Gpu::open(ordinal), port),
        None => (Err(lack.expect("a rank with GPUs is given one")), None),
    };
    job.watch().note_progress();
    Ok(gpu)
}

fn options(flags: &AdapterFlags, turn: usize, ports: Vec<Device>) -> Result<GpuOptions> {
    let mut gpus = Gpu::list()?;
    if let Some(ordinal) = turn.checked_rem(flags.gpu.len()).map(|index| flags.gpu[index]) {
        gpus = vec![Gpu::open(ordinal)?.info().clone()];
    }
    let gpus = gpus.iter().map(|info| Candidate {
        ordinal: info.ordinal,
        uuid: info.uuid,
        slot: Slot::of_gpu(&flags.sysfs, &info.pci_address),
    });
    let with_slot = |port: Device| (port.clone(), Slot::of_adapter(&flags.sysfs, &port.name));
    Ok(GpuOptions { gpus: gpus.collect(), ports: ports.into_iter().map(with_slot).collect() })
}

/// A GPU of its own matters most to a rank, then a short way to the adapter, then nearness to its cores.
fn assign(all_options: &[GpuOptions], hosts: &[HostInfo]) -> Vec<Option<Choice>> {
    let mut choices = vec![None; all_options.len()];
    let (mut gpu_users, mut port_users) = (HashMap::<_, usize>::new(), HashMap::<_, usize>::new());
    let mut least_choice_first: Vec<_> = (0..all_options.len()).collect();
    least_choice_first.sort_by_key(|&rank| all_options[rank].gpus.len());
    for rank in least_choice_first {
        let (GpuOptions { gpus, ports }, HostInfo { machine, cpus, .. }) = (&all_options[rank], &hosts[rank]);
        let ports = || ports.iter().map(Some).chain(ports.is_empty().then_some(None));
        let pairings = gpus.iter().flat_map(|gpu| ports().map(move |port| (gpu, port)));
        let best = pairings.min_by_key(|(gpu, port)| {
            (
                gpu_users.get(&(machine, gpu.uuid)).copied(),
                port.map(|(_, slot)| slot.distance(&gpu.slot)),
                !cpus.iter().any(|cpu| gpu.slot.near_cpus.contains(&cpu.id)),
                port.and_then(|(port, _)| port_users.get(&(machine, port)).copied()),
            )
        });
        let Some((gpu, port)) = best else { continue };
        *gpu_users.entry((machine, gpu.uuid)).or_default() += 1;
        if let Some((port, _)) = port {
            *port_users.entry((machine, port)).or_default() += 1;
        }
        choices[rank] = Some(Choice { ordinal: gpu.ordinal, port: port.map(|(port, _)| port.clone()) });
    }
    choices
}

/// Opens the GPU of each of one rank's `adapters`: the nearest, and of equally near ones the least used. With fewer
/// GPUs than adapters, some share one.
pub fn gpus_of_adapters(adapters: &[&Verbs], flags: &AdapterFlags) -> Vec<Result<GpuDetails>> {
    let mut gpus = match Gpu::list() {
        Ok(gpus) => gpus,
        Err(lack) => return adapters.iter().map(|_| Err(lack.clone())).collect(),
    };
    gpus.retain(|info| flags.gpu.is_empty() || flags.gpu.contains(&info.ordinal));
    let slots = Vec::from_iter(gpus.iter().map(|info| Slot::of_gpu(&flags.sysfs, &info.pci_address)));
    let mut users = vec![0; gpus.len()];
    let mut nearest = |verbs: &Verbs| {
        let slot = Slot::of_adapter(&flags.sysfs, &verbs.port().device);
        let Some(index) = (0..gpus.len()).min_by_key(|&index| (slot.distance(&slots[index]), users[index]))
        else {
            // Opening a GPU that is not there says what the host has.
            return flags.gpu.first().copied().unwrap_or(0);
        };
        users[index] += 1;
        gpus[index].ordinal
    };
    // Each GPU takes up to a second to open.
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(adapters.iter().map(|&verbs| {
            let ordinal = nearest(verbs);
            scope.spawn(move || GpuDetails::new(Gpu::open(ordinal)?, Some(verbs), flags))
        }));
        threads.into_iter().map(|thread| thread.join().expect("a panic ends the rank")).collect()
    })
}

/// What a rank tells rank 0 about its GPU. It holds no [`GpuRecord`], since the job's encoding cannot leave fields out.
#[derive(Serialize, Deserialize)]
pub struct GpuDetails {
    pub ordinal: usize,
    name: String,
    pci_address: String,
    pub uuid: [u8; 16],
    pub free_bytes: usize,
    /// The PCIe distance to the rank's adapter, if it uses one.
    pub distance: Option<Distance>,
    /// How that adapter reaches the GPU's memory, or why it cannot.
    pub direct: Option<Result<GpuDirect>>,
    /// Whether its kernels can post to that adapter, if the job asks for it.
    pub posting: Option<Result<()>>,
}

impl GpuDetails {
    pub fn new(gpu: Gpu, verbs: Option<&Verbs>, flags: &AdapterFlags) -> Result<Self> {
        let (info, sysfs) = (gpu.info(), &flags.sysfs);
        let slot = Slot::of_gpu(sysfs, &info.pci_address);
        let direct = |verbs: &Verbs| {
            Ok(verbs.window(1 << 16, Memory::Gpu(info.ordinal))?.gpu_direct().expect("it is GPU memory"))
        };
        Ok(Self {
            ordinal: info.ordinal,
            name: info.name.clone(),
            pci_address: info.pci_address.clone(),
            uuid: info.uuid,
            free_bytes: gpu.free_bytes()?,
            distance: verbs.map(|verbs| slot.distance(&Slot::of_adapter(sysfs, &verbs.port().device)).0),
            direct: verbs.map(direct),
            posting: verbs
                .filter(|_| flags.posts_from_gpu())
                .map(|verbs| try_gpu_posting(gpu, verbs, flags.doorbell())),
        })
    }

    pub fn record(&self) -> GpuRecord {
        let Self { ordinal, distance, .. } = *self;
        let gpu_direct = self.direct.clone().and_then(Result::ok);
        GpuRecord {
            ordinal,
            name: self.name.clone(),
            pci_address: self.pci_address.clone(),
            distance,
            gpu_direct,
        }
    }
}

impl Topology {
    pub fn gpu(&self, rank: usize) -> Option<GpuRecord> {
        self.gpus.get(rank)?.as_ref().ok().map(GpuDetails::record)
    }

    /// Each method by which these ranks' memory is reached, if any of it is a GPU's.
    pub fn gpu_access(&self, ends: impl Iterator<Item = (usize, Mem)>) -> Option<String> {
        let method = |(rank, mem)| match mem {
            Mem::GpuStaged => Some("staging".into()),
            Mem::Gpu => Some(self.gpu(rank)?.gpu_direct.map_or("cuda-ipc".into(), spelled)),
            Mem::Host | Mem::Huge | Mem::Nic => None,
        };
        let methods = Vec::from_iter(BTreeSet::<String>::from_iter(ends.filter_map(method)));
        (!methods.is_empty()).then(|| methods.join(","))
    }

    /// As [`gpu_access`](Self::gpu_access), for a collective.
    pub fn gpu_access_in(&self, paths: Paths) -> Option<String> {
        let by_adapter = || self.gpu_access((0..self.ranks()).map(|rank| (rank, Mem::Gpu)));
        match paths {
            Paths::SharedMemory => Some("cuda-ipc".into()),
            Paths::Adapters => by_adapter(),
            _ => Some(format!("cuda-ipc,{}", by_adapter()?)),
        }
    }

    /// Warns of GPU assignments that lower these ranks' figures.
    pub fn gpu_warnings(&self, ends: impl Iterator<Item = (usize, Mem)>) -> impl Iterator<Item = Finding> {
        let on_gpus = ends.filter(|(_, mem)| mem.is_on_gpu());
        let gpus = Vec::from_iter(
            on_gpus.filter_map(|(rank, mem)| Some((rank, mem, self.gpus[rank].as_ref().ok()?))),
        );
        let key = |rank: usize, gpu: &GpuDetails| (&self.hosts[rank].machine, gpu.uuid);
        let mut users = HashMap::<_, usize>::new();
        gpus.iter().for_each(|&(rank, _, gpu)| *users.entry(key(rank, gpu)).or_default() += 1);
        let (mut sharing, mut far) = (Vec::new(), Vec::new());
        for (rank, mem, gpu) in gpus {
            sharing.extend((users[&key(rank, gpu)] > 1).then_some(rank));
            let is_far = gpu.distance == Some(Distance::AcrossNumaNodes);
            far.extend((mem == Mem::Gpu && is_far).then_some(rank));
        }
        let shared = Finding::warning("shared-gpu", "ranks share a GPU, and take turns on it");
        let shared = self.on_ranks(shared.remedy("a GPU for each rank"), &sharing);
        let message = "the GPU and the adapter are on different NUMA nodes, which slows GPUDirect";
        let remedy = "`railgauge gpu matrix`, to find the pairings that are fast; then --gpu and --device";
        let distant = Finding::warning("gpu-far-from-adapter", message).remedy(remedy);
        shared.into_iter().chain(self.on_ranks(distant, &far))
    }
}
