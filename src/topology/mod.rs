//! The hosts, cores and adapters that the job has, and who runs where.

pub mod adapter;
mod capabilities;
mod capacity;
mod counters;
mod discovery;
mod gpu;
mod host;
mod inventory;
mod memory_limits;
mod needs;
mod pairing;
pub mod pcie;
pub mod pcie_link;
mod pinning;
mod posting;
pub mod rails;
pub mod subnet;
pub mod sysfs;
pub mod wire;

use std::collections::HashMap;

use railgauge_transfer::{ErrorKind, Result, Shm};

pub use self::adapter::{AdapterInfo, LocalDevices};
pub use self::capabilities::Capabilities;
pub use self::capacity::Allocation;
pub use self::counters::Counters;
pub use self::discovery::discover;
pub use self::gpu::{GpuDetails, gpus_of_adapters};
pub use self::host::{HostInfo, parse_cpu_list, pin_to};
pub use self::inventory::kernel_release;
pub use self::memory_limits::resident_bytes;
pub use self::needs::{AdapterUse, Needs};
pub use self::pinning::CpuAssignment;
use self::pinning::Demand;
pub use self::posting::{gpu_pair_options, name_doorbell_flag, try_gpu_posting};
use crate::model::{
    Device, Finding, Link, Path, Pinning, RankRecord, Severity, distinct, invalid, listed, unavailable,
};

/// What rank 0 knows of the job.
pub struct Topology {
    pub hosts: Vec<HostInfo>,
    /// For each rank, the number of its node.
    pub nodes: Vec<usize>,
    /// Each rank's adapter. It is empty where the data goes through shared memory.
    pub adapters: Vec<AdapterInfo>,
    /// Each rank's GPU. It is empty where no row needs one.
    gpus: Vec<Result<GpuDetails>>,
    nic_memory: capacity::NicMemory,
    /// The pairs of ranks, each with its initiator first.
    pub pairs: Vec<[usize; 2]>,
    /// How many times the pairs run, each time on other rails.
    pub passes: usize,
    /// For each rank, the devices that its collectives use.
    pub rails: Vec<Vec<Device>>,
    pub path: Path,
    pub capabilities: Capabilities,
    pub findings: Vec<Finding>,
}

/// Numbers the distinct values in the order in which they first appear.
fn numbered<V: std::hash::Hash + Eq>(values: impl Iterator<Item = V>) -> Vec<usize> {
    let mut numbers = HashMap::new();
    let number = |value| {
        let next = numbers.len();
        *numbers.entry(value).or_insert(next)
    };
    values.map(number).collect()
}

impl Topology {
    /// A topology with no adapter and no GPU.
    fn of_hosts(hosts: Vec<HostInfo>, nodes: &[usize]) -> Self {
        Self {
            hosts,
            nodes: nodes.to_vec(),
            adapters: Vec::new(),
            gpus: Vec::new(),
            nic_memory: HashMap::new(),
            pairs: pairing::pairs(nodes),
            passes: 1,
            rails: Vec::new(),
            path: Path::IntraNode,
            capabilities: Capabilities::of(&Shm::new()),
            findings: Vec::new(),
        }
    }

    fn new(hosts: Vec<HostInfo>, nodes: &[usize], opened: Vec<Result<AdapterInfo>>) -> Result<Self> {
        let pairs = pairing::pairs(nodes);
        let Some(&[first, second]) = pairs.first() else {
            let error = invalid("is the job's only rank, and a benchmark needs two");
            return Err(error.with_remedy("`mpirun -np 2`, `srun -n 2`, or no launcher"));
        };
        let spans_hosts = pairs.iter().any(|&[a, b]| hosts[a].node() != hosts[b].node());
        let mut findings = Vec::new();
        let mut failures = opened.iter().map(|opened| opened.as_ref().err()).enumerate();
        if let Some((rank, Some(error))) = failures.find(|(_, failure)| failure.is_some()) {
            if spans_hosts || opened.iter().any(Result::is_ok) {
                return Err(error.clone().at_rank(rank, &hosts[rank].host));
            }
            let severity =
                if error.kind() == ErrorKind::PortDown { Severity::Warning } else { Severity::Info };
            let message = format!("all rows use shared memory, because {} {error}", hosts[rank].host);
            findings.push(Finding::new("shared-memory-used", severity, message).with_remedy_of(error));
        }
        let adapters: Vec<_> = opened.into_iter().flatten().collect();
        if adapters.is_empty() && spans_hosts {
            let error = unavailable("could not use shared memory: the ranks are on several hosts");
            return Err(error.with_remedy("--transport verbs, or one host"));
        }
        let crosses_nodes = nodes[first] != nodes[second] && !adapters.is_empty();
        if crosses_nodes && pairs.iter().any(|&[a, b]| hosts[a].node() == hosts[b].node()) {
            let message = "--ranks-per-node splits a host: its inter-node rows may never leave the adapter";
            findings.push(Finding::info("split-host", message));
        }
        let base = Self::of_hosts(hosts, nodes);
        let capabilities = adapters.iter().map(|adapter| adapter.capabilities).reduce(Capabilities::common);
        let capabilities = capabilities.unwrap_or(base.capabilities);
        let path = if crosses_nodes { Path::InterNode } else { Path::IntraNode };
        Ok(Self { adapters, path, capabilities, findings, ..base })
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.hosts.len()
    }

    /// A warning that names the ranks that are in no pair.
    pub fn unpaired_ranks(&self) -> Option<Finding> {
        let mut is_idle = vec![true; self.hosts.len()];
        self.pairs.iter().flatten().for_each(|&rank| is_idle[rank] = false);
        let idle: Vec<_> = (0..self.ranks()).filter(|&rank| is_idle[rank]).collect();
        let message = format!("no partner is left for {}", name_ranks(&idle, &self.hosts));
        let remedy = "an even number of ranks, with at most half on any one of several nodes";
        (!idle.is_empty()).then(|| Finding::warning("unpaired-ranks", message).on(idle).remedy(remedy))
    }

    /// Completes `finding` with the names of the `ranks` that it holds for, if there are any.
    fn on_ranks(&self, finding: Finding, ranks: &[usize]) -> Option<Finding> {
        let message = format!("{}: {}", finding.message, name_ranks(ranks, &self.hosts));
        (!ranks.is_empty()).then(|| Finding { message, ..finding }.on(ranks.to_vec()))
    }

    /// The ranks' ports, as a finding blames them. On shared memory there are only their hosts.
    pub fn parts(&self, ranks: &[usize]) -> Vec<String> {
        let part = |&rank: &usize| {
            let host = &self.hosts[rank].host;
            self.device_of(rank).map_or(host.clone(), |device| device.part_of(host))
        };
        ranks.iter().map(part).collect()
    }

    /// For each rank, a number that it shares with the ranks whose clock it shares.
    pub fn machines(&self) -> Vec<usize> {
        numbered(self.hosts.iter().map(HostInfo::node))
    }

    /// A key that is equal for the ranks that share a port. It is None on shared memory.
    pub fn port_of(&self, rank: usize) -> Option<(&str, &str, u8)> {
        let record = &self.adapters.get(rank)?.record;
        Some((&self.hosts[rank].machine, &record.device, record.port))
    }

    /// The rank's own port. None on shared memory.
    pub fn device_of(&self, rank: usize) -> Option<Device> {
        Some(self.adapters.get(rank)?.record.as_device())
    }

    /// The distinct devices of these ranks.
    pub fn name_devices(&self, ranks: impl IntoIterator<Item = usize>) -> Vec<String> {
        distinct(ranks.into_iter().filter_map(|rank| Some(self.device_of(rank)?.short_name())))
    }

    /// Names a pair, as in `gpu01:mlx5_0 to gpu02:mlx5_0`.
    pub fn name_pair(&self, pair: [usize; 2]) -> String {
        let name = |rank: usize| match self.device_of(rank) {
            Some(device) => device.part_of(&self.hosts[rank].host),
            None => name_ranks(&[rank], &self.hosts),
        };
        pair.map(name).join(" to ")
    }

    pub fn name_port(&self, rank: usize) -> String {
        let port = self.port_of(rank).map(|(_, device, port)| format!("{device}:{port} on "));
        port.unwrap_or_default() + &name_ranks(&[rank], &self.hosts)
    }

    pub fn link_among(&self, ranks: impl IntoIterator<Item = usize>) -> Link {
        let links = ranks.into_iter().filter_map(|rank| Some(self.adapters.get(rank)?.record.link));
        links.max().unwrap_or(Link::SharedMemory)
    }

    /// Each rank, with the first core that `assignment` gives it.
    pub fn records(&self, assignment: &CpuAssignment) -> Vec<RankRecord> {
        let record = |(rank, host_info): (usize, &HostInfo)| {
            let cpu = assignment.cpus.get(&rank).map_or(host_info.cpus[0].id, |cpus| cpus[0]);
            RankRecord { gpu: self.gpu(rank), ..host_info.record(cpu, self.adapters.get(rank)) }
        };
        self.hosts.iter().enumerate().map(record).collect()
    }

    fn demand(&self, rank: usize, is_busy: bool) -> Demand<'_> {
        let near = self.adapters.get(rank).map_or(&[][..], |adapter| &adapter.near_cpus);
        let HostInfo { machine, cpus, .. } = &self.hosts[rank];
        Demand { rank, machine, allowed: cpus, near, is_busy }
    }

    fn demands(&self, pairs: &[[usize; 2]], target_is_busy: bool) -> Vec<Demand<'_>> {
        pairs.iter().flat_map(|&[a, b]| [self.demand(a, true), self.demand(b, target_is_busy)]).collect()
    }

    /// Assigns one CPU to every rank, paired or not.
    pub fn place_each(&self, is_busy: impl Fn(usize) -> bool) -> CpuAssignment {
        let demands = (0..self.ranks()).map(|rank| self.demand(rank, is_busy(rank)));
        pinning::place(demands.collect(), 1, Pinning::Cores)
    }

    pub fn place(
        &self,
        pairs: &[[usize; 2]],
        threads: usize,
        target_is_busy: bool,
        pin: Pinning,
    ) -> CpuAssignment {
        pinning::place(self.demands(pairs, target_is_busy), threads, pin)
    }

    pub fn max_threads(&self, pairs: &[[usize; 2]], target_is_busy: bool) -> usize {
        pinning::max_threads(&self.demands(pairs, target_is_busy))
    }

    /// Warns of CPU assignments that lower the figures.
    pub fn cpu_warnings(&self, assignment: &CpuAssignment, pinning: Pinning) -> Vec<Finding> {
        let first_far = assignment.far_ranks.first().filter(|_| pinning != Pinning::None);
        let far = first_far.and_then(|&rank| {
            let AdapterInfo { record, near_cpu_list, .. } = &self.adapters[rank];
            let message = "threads run far from their adapter, so their data crosses between sockets";
            let unbind = "leave it unbound: `mpirun --bind-to none`, `srun --cpu-bind=none`";
            let remedy =
                format!("bind the rank to CPUs near {} ({near_cpu_list}), or {unbind}", record.device);
            self.on_ranks(Finding::warning("bound-far", message).remedy(remedy), &assignment.far_ranks)
        });
        let message = "busy threads share a CPU, so those rows measure the scheduler";
        let remedy = "fewer threads or pairs, or more CPUs for each rank: `mpirun --bind-to none`, `srun --cpus-per-task N`";
        let crowded = Finding::warning("shared-cpu", message).remedy(remedy);
        far.into_iter().chain(self.on_ranks(crowded, &assignment.crowded_ranks)).collect()
    }
}

pub fn name_ranks(ranks: &[usize], hosts: &[HostInfo]) -> String {
    const NAMED: usize = 4;
    listed(ranks.iter().map(|&rank| format!("rank {rank} ({})", hosts[rank].host)), NAMED)
}
