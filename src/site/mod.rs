//! The hosts, cores and adapters that the job has, and who runs where.

pub mod adapter;
mod capacity;
mod gpu;
mod host;
mod memory_limits;
mod pairing;
pub mod pcie;
pub mod pcie_link;
mod pinning;
pub mod rails;
mod survey;
pub mod sysfs;
pub mod wire;

use std::collections::{HashMap, HashSet};

use railgauge_transfer::{Error, ErrorKind, Result, Shm};

use self::adapter::Offer;
pub use self::adapter::Station;
pub use self::capacity::{Allocation, Needs};
use self::gpu::GpuOffer;
pub use self::host::{Facts, parse_cpu_list, pin_to};
use self::pinning::Demand;
pub use self::pinning::Placement;
pub use self::survey::{Survey, survey, survey_by, survey_pass};
use crate::cli::values::Device;
use crate::plan::{Abilities, Case, Mem, Pinning};
use crate::results::{Finding, Link, Path, RankRecord, Severity, listed};

/// What rank 0 knows of the job.
pub struct Site {
    pub facts: Vec<Facts>,
    /// For each rank, the number of its node.
    pub nodes: Vec<usize>,
    /// One for each rank, or none where the data goes through shared memory.
    pub adapters: Vec<Offer>,
    /// One for each rank, or none where no row needs a GPU.
    gpus: Vec<Result<GpuOffer>>,
    nic_memory: capacity::NicMemory,
    /// Initiator, then target.
    pub pairs: Vec<[usize; 2]>,
    /// How many times the pairs run, each time on other rails.
    pub passes: usize,
    /// For each rank, the devices that its collectives use.
    pub rails: Vec<Vec<Device>>,
    pub path: Path,
    pub abilities: Abilities,
    pub findings: Vec<Finding>,
}

/// Numbers the distinct values in the order in which they first appear.
fn numbered<V: std::hash::Hash + Eq>(values: impl Iterator<Item = V>) -> Vec<usize> {
    let mut numbers = HashMap::new();
    values
        .map(|value| {
            let next = numbers.len();
            *numbers.entry(value).or_insert(next)
        })
        .collect()
}

impl Site {
    fn new(facts: Vec<Facts>, nodes: &[usize], offers: Vec<Result<Offer>>) -> Result<Self> {
        let pairs = pairing::pairs(nodes);
        let Some(&[first, second]) = pairs.first() else {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "is the job's only rank, and a benchmark needs two",
            )
            .with_remedy("`mpirun -np 2`, `srun -n 2`, or no launcher"));
        };
        let spans_hosts = pairs.iter().any(|&[a, b]| facts[a].node() != facts[b].node());
        let mut findings = Vec::new();
        if let Some((rank, error)) =
            offers.iter().enumerate().find_map(|(rank, offer)| Some((rank, offer.as_ref().err()?)))
        {
            if spans_hosts || offers.iter().any(Result::is_ok) {
                return Err(error.clone().at_rank(rank, &facts[rank].host));
            }
            let severity =
                if error.kind() == ErrorKind::PortDown { Severity::Warning } else { Severity::Info };
            let message = format!("all rows use shared memory, because {} {error}", facts[rank].host);
            findings.push(Finding { severity, message, ranks: Vec::new(), ..Finding::from(error) });
        }
        let adapters: Vec<_> = offers.into_iter().flatten().collect();
        if adapters.is_empty() && spans_hosts {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "could not use shared memory: the ranks are on several hosts",
            )
            .with_remedy("--transport verbs, or one host"));
        }
        let crosses_nodes = nodes[first] != nodes[second] && !adapters.is_empty();
        if crosses_nodes && pairs.iter().any(|&[a, b]| facts[a].node() == facts[b].node()) {
            findings.push(Finding::new(
                Severity::Info,
                "--ranks-per-node splits a host: its inter-node rows may never leave the adapter",
            ));
        }
        let abilities = adapters.iter().map(|offer| offer.abilities).reduce(Abilities::common);
        Ok(Self {
            facts,
            nodes: nodes.to_vec(),
            adapters,
            gpus: Vec::new(),
            nic_memory: HashMap::new(),
            pairs,
            passes: 1,
            rails: Vec::new(),
            path: if crosses_nodes { Path::InterNode } else { Path::IntraNode },
            abilities: abilities.unwrap_or_else(|| Abilities::of(&Shm::new())),
            findings,
        })
    }

    /// Ranks that are in no pair.
    pub fn judge_pairs(&self) -> Option<Finding> {
        let mut is_idle = vec![true; self.facts.len()];
        self.pairs.iter().flatten().for_each(|&rank| is_idle[rank] = false);
        let idle: Vec<_> = (0..self.facts.len()).filter(|&rank| is_idle[rank]).collect();
        let message = format!("no partner is left for {}", name_ranks(&idle, &self.facts));
        let remedy = "an even number of ranks, with at most half on any one of several nodes";
        (!idle.is_empty()).then(|| Finding::new(Severity::Warning, message).on(idle).remedy(remedy))
    }

    fn warning(&self, ranks: &[usize], trouble: &str, remedy: &str) -> Option<Finding> {
        let message = format!("{trouble}: {}", name_ranks(ranks, &self.facts));
        (!ranks.is_empty())
            .then(|| Finding::new(Severity::Warning, message).on(ranks.to_vec()).remedy(remedy))
    }

    /// For each rank, a number that it shares with the ranks whose clock it shares.
    pub fn machines(&self) -> Vec<usize> {
        numbered(self.facts.iter().map(Facts::node))
    }

    /// The ranks of a row, each with its kind of memory.
    pub fn ends(&self, case: &Case) -> impl Iterator<Item = (usize, Mem)> {
        self.pairs[..case.pairs].iter().flat_map(|pair| pair.iter().copied().zip(case.mem))
    }

    /// The same for ranks that share a port. None on shared memory.
    pub fn port_of(&self, rank: usize) -> Option<(&str, &str, u8)> {
        let record = &self.adapters.get(rank)?.record;
        Some((&self.facts[rank].machine, &record.device, record.port))
    }

    /// For a `command` that has only one pass, a warning if the user asked for more rails than that covers.
    pub fn unmeasured_passes(&self, command: &str) -> Option<Finding> {
        let device = self.device_of(0).filter(|_| self.passes > 1)?.short_name();
        let message =
            format!("{command} measures only {device} of rank 0, and not every rail that was named");
        Some(Finding::new(Severity::Warning, message).remedy("run it once for each `--device`"))
    }

    /// The rank's own port. None on shared memory.
    pub fn device_of(&self, rank: usize) -> Option<Device> {
        self.port_of(rank).map(|(_, name, port)| Device { name: name.into(), port: Some(port) })
    }

    /// The distinct devices of these ranks.
    pub fn name_devices(&self, ranks: impl IntoIterator<Item = usize>) -> Vec<String> {
        let mut seen = HashSet::new();
        let names = ranks.into_iter().filter_map(|rank| Some(self.device_of(rank)?.short_name()));
        names.filter(|name| seen.insert(name.clone())).collect()
    }

    /// Such as `gpu01:mlx5_0 to gpu02:mlx5_0`.
    pub fn name_pair(&self, pair: [usize; 2]) -> String {
        let name = |rank: usize| match self.device_of(rank) {
            Some(device) => format!("{}:{}", self.facts[rank].host, device.short_name()),
            None => name_ranks(&[rank], &self.facts),
        };
        pair.map(name).join(" to ")
    }

    pub fn name_port(&self, rank: usize) -> String {
        let port = self.port_of(rank).map(|(_, device, port)| format!("{device}:{port} on "));
        port.unwrap_or_default() + &name_ranks(&[rank], &self.facts)
    }

    pub fn link(&self, pairs: usize) -> Link {
        self.link_among(self.pairs[..pairs].iter().flatten().copied())
    }

    pub fn link_among(&self, ranks: impl Iterator<Item = usize>) -> Link {
        ranks
            .filter_map(|rank| Some(self.adapters.get(rank)?.record.link))
            .max()
            .unwrap_or(Link::SharedMemory)
    }

    /// Each rank, with the first core that `placement` gives it.
    pub fn records(&self, placement: &Placement) -> Vec<RankRecord> {
        let record = |(rank, facts): (usize, &Facts)| {
            let cpu = placement.cpus.get(&rank).map_or(facts.cpus[0].id, |cpus| cpus[0]);
            RankRecord {
                gpu: self.gpu(rank),
                ..RankRecord::new(facts.host.clone(), cpu, self.adapters.get(rank))
            }
        };
        self.facts.iter().enumerate().map(record).collect()
    }

    fn demand(&self, rank: usize, is_busy: bool) -> Demand<'_> {
        let near = self.adapters.get(rank).map_or(&[][..], |offer| &offer.near_cpus);
        Demand { rank, machine: &self.facts[rank].machine, allowed: &self.facts[rank].cpus, near, is_busy }
    }

    fn demands(&self, pairs: usize, target_is_busy: bool) -> Vec<Demand<'_>> {
        self.pairs
            .iter()
            .take(pairs)
            .flat_map(|&[a, b]| [self.demand(a, true), self.demand(b, target_is_busy)])
            .collect()
    }

    /// One CPU for every rank, paired or not.
    pub fn place_each(&self, is_busy: impl Fn(usize) -> bool) -> Placement {
        pinning::place(
            (0..self.facts.len()).map(|rank| self.demand(rank, is_busy(rank))).collect(),
            1,
            Pinning::Cores,
        )
    }

    pub fn place(&self, pairs: usize, threads: usize, target_is_busy: bool, pinning: Pinning) -> Placement {
        pinning::place(self.demands(pairs, target_is_busy), threads, pinning)
    }

    pub fn max_threads(&self, pairs: usize, target_is_busy: bool) -> usize {
        pinning::max_threads(&self.demands(pairs, target_is_busy))
    }

    /// What makes a placement's figures lower than they need be.
    pub fn judge(&self, placement: &Placement, pinning: Pinning) -> impl Iterator<Item = Finding> + use<> {
        let far = placement.far_ranks.first().filter(|_| pinning != Pinning::None).map(|&rank| &self.adapters[rank]).and_then(|offer| {
            let remedy = format!(
                "bind the rank to CPUs near {} ({}), or leave it unbound: `mpirun --bind-to none`, `srun --cpu-bind=none`",
                offer.record.device, offer.near_cpu_list
            );
            self.warning(&placement.far_ranks, "threads run far from their adapter, so their data crosses between sockets", &remedy)
        });
        let crowded = self.warning(
            &placement.crowded_ranks,
            "busy threads share a CPU, so those rows measure the scheduler",
            "fewer threads or pairs, or more CPUs for each rank: `mpirun --bind-to none`, `srun --cpus-per-task N`",
        );
        far.into_iter().chain(crowded)
    }
}

pub fn name_ranks(ranks: &[usize], facts: &[Facts]) -> String {
    const NAMED: usize = 4;
    listed(ranks.iter().map(|&rank| format!("rank {rank} ({})", facts[rank].host)), NAMED)
}
