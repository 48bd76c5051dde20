//! Whether the ranks have the memory that a row needs, of each kind.

use std::collections::{HashMap, HashSet};

use railgauge_transfer::{Error, ErrorKind, Job, Result, Transport, Verbs};

use super::Topology;
use super::memory_limits::{MemoryLimit, Scope};
use crate::model::{Mem, human_size, reworded, unavailable};

/// By machine and device: the bytes that are free, and all that there are.
pub(super) type NicMemory = HashMap<(String, String), [usize; 2]>;

/// Collective: finds the free NIC memory. One rank probes each adapter, since a probe allocates all that is free.
pub(super) fn nic_memory(job: &mut Job, topology: Option<&Topology>, verbs: &Verbs) -> Result<NicMemory> {
    let adapters =
        Vec::from_iter(topology.iter().flat_map(|it| (0..it.ranks()).map(|rank| it.adapter_key(rank))));
    let mut seen = HashSet::new();
    let looks = job.scatter(adapters.iter().map(|adapter| seen.insert(adapter)).collect())?;
    let found = job.gather(looks.then(|| [verbs.free_nic_memory(), verbs.limits().nic_memory]))?;
    Ok(adapters.into_iter().zip(found).filter_map(|(adapter, bytes)| Some((adapter, bytes?))).collect())
}

/// Memory that several ranks may draw on.
#[derive(PartialEq, Eq, Hash)]
enum Pool<'a> {
    /// A machine, or a control group on it.
    Host(&'a str, Scope),
    /// The address space of one rank.
    AddressSpace(usize),
    Huge(&'a str),
    Gpu(&'a str, [u8; 16]),
    Nic((String, String)),
}

/// A pool that an allocation draws on.
struct Supply<'a> {
    pool: Pool<'a>,
    free: u64,
    /// The size in which it is handed out.
    granule: u128,
    /// For host memory, the limit that it stands for.
    limit: Option<&'a MemoryLimit>,
}

/// One allocation, as many times as `count`.
pub struct Allocation {
    pub rank: usize,
    pub mem: Mem,
    pub bytes: u128,
    pub count: usize,
}

impl Topology {
    fn adapter_key(&self, rank: usize) -> (String, String) {
        (self.hosts[rank].machine.clone(), self.adapters[rank].record.device.clone())
    }

    /// Fails if the allocations cannot all be made at once. The message has no size, so that skipped rows share it.
    pub fn check_memory(&self, allocations: impl IntoIterator<Item = Allocation>) -> Result<()> {
        self.check_room(allocations, true)
    }

    /// As [`check_memory`](Self::check_memory). Unless they `are_registered`, no adapter has to reach them.
    pub fn check_room(
        &self,
        allocations: impl IntoIterator<Item = Allocation>,
        are_registered: bool,
    ) -> Result<()> {
        let mut needs = HashMap::<_, u128>::new();
        for Allocation { rank, mem, bytes, count } in allocations {
            for supply in
                self.supplies(rank, mem, are_registered).map_err(|error| self.name_rank(rank, error))?
            {
                // On shared memory, a rank maps its peer's buffers as well as its own.
                let is_doubled = matches!(supply.pool, Pool::AddressSpace(_)) && self.adapters.is_empty();
                let copies = count as u128 * if is_doubled { 2 } else { 1 };
                let needed = needs.entry(supply.pool).or_default();
                *needed += bytes.next_multiple_of(supply.granule) * copies;
                if *needed > supply.free.into() {
                    let room = match supply.limit {
                        Some(limit) => limit.describe(&self.hosts[rank].host),
                        None => self.describe_free(rank, mem, supply.free),
                    };
                    return Err(unavailable(format!("buffers and queues need more than {room}")));
                }
            }
        }
        Ok(())
    }

    /// Adds the rank's name to an error. Rank 0 gets only its host, since it is named later as the rank that fails.
    pub(super) fn name_rank(&self, rank: usize, error: Error) -> Error {
        match (rank, &self.hosts[rank].host) {
            (0, host) => reworded(&error, ErrorKind::Unavailable, format!("{host} {error}")),
            (_, host) => error.at_rank(rank, host),
        }
    }

    fn supplies(&self, rank: usize, mem: Mem, is_registered: bool) -> Result<Vec<Supply<'_>>> {
        let host_info = &self.hosts[rank];
        let (pool, free, granule) = match mem {
            Mem::Host => {
                let supply = |limit| {
                    let &MemoryLimit { scope, free_bytes } = limit;
                    let pool = match scope {
                        Scope::Process => Pool::AddressSpace(rank),
                        _ => Pool::Host(&host_info.machine, scope),
                    };
                    Supply { pool, free: free_bytes, granule: 1, limit: Some(limit) }
                };
                return Ok(host_info.memory_limits.iter().map(supply).collect());
            }
            Mem::Huge => (
                Pool::Huge(&host_info.machine),
                host_info.free_huge_bytes,
                host_info.huge_page_bytes.max(1).into(),
            ),
            Mem::Gpu | Mem::GpuStaged => {
                let gpu = self.gpus[rank].as_ref().map_err(Error::clone)?;
                if let (Mem::Gpu, Some(Err(error)), true) = (mem, &gpu.direct, is_registered) {
                    let remedy = error.remedy().map(|remedy| format!("{remedy}; or, ")).unwrap_or_default();
                    let remedy = remedy + "for lat and bw through the host, --mem gpu-staged";
                    return Err(error.clone().with_remedy(remedy));
                }
                (Pool::Gpu(&host_info.machine, gpu.uuid), gpu.free_bytes as u64, 2 << 20)
            }
            Mem::Nic if self.adapters.is_empty() => {
                return Err(unavailable("has no NIC memory, since it uses no adapter"));
            }
            Mem::Nic => match self.nic_memory[&self.adapter_key(rank)] {
                [_, 0] => {
                    let message = format!("has no NIC memory on {}", self.adapters[rank].record.device);
                    return Err(unavailable(message).with_remedy("a ConnectX-5 or later"));
                }
                [free, _] => (Pool::Nic(self.adapter_key(rank)), free as u64, 64),
            },
        };
        Ok(vec![Supply { pool, free, granule, limit: None }])
    }

    fn describe_free(&self, rank: usize, mem: Mem, free: u64) -> String {
        let kind = match mem {
            Mem::Host => "memory".into(),
            Mem::Huge => "huge pages (reserve more with `sysctl vm.nr_hugepages=N`)".into(),
            Mem::Gpu | Mem::GpuStaged => "GPU memory".into(),
            Mem::Nic => format!(
                "NIC memory, of which all users of {} share {}",
                self.adapters[rank].record.device,
                human_size(self.nic_memory[&self.adapter_key(rank)][1])
            ),
        };
        format!("the {} that {} has free of {kind}", human_size(free), self.hosts[rank].host)
    }
}
