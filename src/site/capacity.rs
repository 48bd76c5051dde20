//! Whether the ranks have the memory that a row needs, of each kind.

use std::collections::{HashMap, HashSet};

use railgauge_transfer::{Error, ErrorKind, Job, Result, Transport, Verbs};
use serde::{Deserialize, Serialize};

use super::Site;
use super::memory_limits::{MemoryLimit, Scope};
use crate::plan::{Case, Mem, Shape};
use crate::results::human_size;

/// The kinds of memory that a job's rows ask for. Looking for them takes time, so it is done only then.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Needs {
    pub gpu: bool,
    pub nic: bool,
    /// Whether a node's ranks take the adapters that are equally near in turn, as in a collective.
    pub spreads: bool,
}

impl FromIterator<Mem> for Needs {
    fn from_iter<I: IntoIterator<Item = Mem>>(kinds: I) -> Self {
        kinds.into_iter().fold(Self::default(), |needs, mem| Self {
            gpu: needs.gpu || mem.is_on_gpu(),
            nic: needs.nic || mem == Mem::Nic,
            ..needs
        })
    }
}

/// By machine and device: the bytes that are free, and all that there are.
pub(super) type NicMemory = HashMap<(String, String), [usize; 2]>;

/// Collective. One rank on each adapter looks, since looking takes the memory away from the others.
pub(super) fn survey_nic_memory(job: &mut Job, site: Option<&Site>, verbs: &Verbs) -> Result<NicMemory> {
    let adapters: Vec<_> =
        site.iter().flat_map(|site| (0..site.facts.len()).map(|rank| site.adapter_key(rank))).collect();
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
    /// That of one rank.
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

fn lack(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, cause)
}

impl Site {
    fn adapter_key(&self, rank: usize) -> (String, String) {
        (self.facts[rank].machine.clone(), self.adapters[rank].record.device.clone())
    }

    /// The row's shape, or why it cannot run here.
    pub fn fit(&self, case: &Case) -> Result<Shape> {
        if case.pairs > self.pairs.len() {
            let (ranks, pairs) = (self.facts.len(), self.pairs.len());
            return Err(lack(format!("the job's {ranks} ranks make no more pairs than {pairs}")));
        }
        let transport = if self.adapters.is_empty() { "shared memory" } else { "the adapter" };
        if self.adapters.is_empty() && case.op.is_atomic() && case.mem.contains(&Mem::Gpu) {
            return Err(lack("on shared memory, GPU memory has no atomics"));
        }
        let shape =
            Shape::new(case, &self.abilities).map_err(|cause| lack(format!("on {transport}, {cause}")))?;
        let ends = self.pairs[..case.pairs].iter().flat_map(|pair| pair.iter().enumerate());
        self.check_memory(ends.flat_map(|(end, &rank)| {
            let buffers = shape.buffers(case, end).map(move |bytes| (case.mem[end], bytes));
            let all = buffers.chain([(Mem::Host, shape.overhead(case))]);
            all.map(move |(mem, bytes)| Allocation { rank, mem, bytes, count: case.threads })
        }))?;
        Ok(shape)
    }

    /// Says why these cannot all be made at once, in the same words for every size.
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
            for supply in self.supplies(rank, mem, are_registered).map_err(|error| self.blame(rank, error))? {
                // On shared memory, a rank maps its peer's buffers as well as its own.
                let is_doubled = matches!(supply.pool, Pool::AddressSpace(_)) && self.adapters.is_empty();
                let copies = count as u128 * if is_doubled { 2 } else { 1 };
                let needed = needs.entry(supply.pool).or_default();
                *needed += bytes.next_multiple_of(supply.granule) * copies;
                if *needed > supply.free.into() {
                    let room = match supply.limit {
                        Some(limit) => limit.describe(&self.facts[rank].host),
                        None => self.describe_free(rank, mem, supply.free),
                    };
                    return Err(lack(format!("buffers and queues need more than {room}")));
                }
            }
        }
        Ok(())
    }

    /// Rank 0 is named anyway, as the one that gives up.
    fn blame(&self, rank: usize, error: Error) -> Error {
        match (rank, &self.facts[rank].host) {
            (0, host) => error.remedy().into_iter().fold(lack(format!("{host} {error}")), Error::with_remedy),
            (_, host) => error.at_rank(rank, host),
        }
    }

    fn supplies(&self, rank: usize, mem: Mem, is_registered: bool) -> Result<Vec<Supply<'_>>> {
        let facts = &self.facts[rank];
        let (pool, free, granule) = match mem {
            Mem::Host => {
                let supply = |limit| {
                    let &MemoryLimit { scope, free_bytes } = limit;
                    let pool = if scope == Scope::Process {
                        Pool::AddressSpace(rank)
                    } else {
                        Pool::Host(&facts.machine, scope)
                    };
                    Supply { pool, free: free_bytes, granule: 1, limit: Some(limit) }
                };
                return Ok(facts.memory_limits.iter().map(supply).collect());
            }
            Mem::Huge => {
                (Pool::Huge(&facts.machine), facts.free_huge_bytes, facts.huge_page_bytes.max(1).into())
            }
            Mem::Gpu | Mem::GpuStaged => {
                let gpu = self.gpus[rank].as_ref().map_err(Error::clone)?;
                if let (Mem::Gpu, Some(Err(error)), true) = (mem, &gpu.direct, is_registered) {
                    let remedy = error.remedy().map(|remedy| format!("{remedy}; or, ")).unwrap_or_default();
                    return Err(error
                        .clone()
                        .with_remedy(remedy + "for lat and bw through the host, --mem gpu-staged"));
                }
                (Pool::Gpu(&facts.machine, gpu.uuid), gpu.free_bytes as u64, 2 << 20)
            }
            Mem::Nic if self.adapters.is_empty() => {
                return Err(lack("has no NIC memory, since it uses no adapter"));
            }
            Mem::Nic => match self.nic_memory[&self.adapter_key(rank)] {
                [_, 0] => {
                    return Err(lack(format!("has no NIC memory on {}", self.adapters[rank].record.device))
                        .with_remedy("a ConnectX-5 or later"));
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
        format!("the {} that {} has free of {kind}", human_size(free), self.facts[rank].host)
    }
}
