//! The hosts, cores and adapters that the job has, and who runs where.

mod adapter;
mod host;
mod pairing;
mod pinning;

use std::collections::HashMap;

use railgauge_transfer::{Error, ErrorKind, Job, Result, Shm, Verbs};

use self::adapter::Offer;
use self::host::Facts;
pub use self::host::pin_to;
use self::pinning::Demand;
pub use self::pinning::Placement;
use crate::cli::{Invocation, TransportChoice};
use crate::plan::{Abilities, Case, Mem, Pinning, Shape};
use crate::results::{Finding, Link, Path, RankRecord, Severity, human_size};

/// What rank 0 knows of the job.
pub struct Site {
    pub facts: Vec<Facts>,
    /// One for each rank, or none where the data goes through shared memory.
    adapters: Vec<Offer>,
    /// Initiator, then target.
    pub pairs: Vec<[usize; 2]>,
    pub path: Path,
    pub abilities: Abilities,
    pub findings: Vec<Finding>,
}

/// This rank's part of the survey.
pub struct Survey {
    /// None where the data goes through shared memory.
    pub verbs: Option<Verbs>,
    /// On rank 0.
    pub site: Option<Site>,
}

/// Collective: opens each rank's adapter, and settles the transport and the pairs.
pub fn survey(job: &mut Job, invocation: &Invocation) -> Result<Survey> {
    let flags = &invocation.adapter;
    let own = Facts::read(job.host(), &flags.sysfs)?;
    let facts = job.gather(own.clone())?;
    let nodes: Vec<_> = match invocation.job.ranks_per_node {
        Some(ranks) => (0..facts.len()).map(|rank| rank / ranks as usize).collect(),
        None => numbered(facts.iter().map(Facts::node)),
    };
    let turn = job.scatter(pairing::positions(&nodes))?;
    let verbs = (flags.transport != TransportChoice::Shm).then(|| adapter::open(flags, turn, &own));
    let offer = verbs
        .as_ref()
        .map(|verbs| verbs.as_ref().map(|verbs| Offer::new(verbs, &flags.sysfs)).map_err(Error::clone));
    // Without an adapter, `auto` falls back to shared memory. That is for rank 0 to decide.
    if let Some(Err(error)) = &offer {
        let may_do_without = flags.transport == TransportChoice::Auto && !flags.configures_adapter();
        if !may_do_without || !matches!(error.kind(), ErrorKind::NoAdapter | ErrorKind::PortDown) {
            return Err(error.clone());
        }
    }
    let offers = job.gather(offer)?;
    let site = (job.rank() == 0)
        .then(|| Site::new(facts, &nodes, offers.into_iter().flatten().collect()))
        .transpose()?;
    let uses_verbs = job.broadcast(site.as_ref().map(|site| !site.adapters.is_empty()))?;
    Ok(Survey { verbs: verbs.and_then(Result::ok).filter(|_| uses_verbs), site })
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
        let mut is_idle = vec![true; facts.len()];
        pairs.iter().flatten().for_each(|&rank| is_idle[rank] = false);
        let idle: Vec<_> = (0..facts.len()).filter(|&rank| is_idle[rank]).collect();
        if !idle.is_empty() {
            let message = format!("no partner is left for {}", name_ranks(&idle, &facts));
            findings.push(
                Finding::new(Severity::Warning, message)
                    .on(idle)
                    .remedy("an even number of ranks, with at most half on any one of several nodes"),
            );
        }
        let abilities = adapters.iter().map(|offer| offer.abilities).reduce(Abilities::common);
        Ok(Self {
            facts,
            adapters,
            pairs,
            path: if crosses_nodes { Path::InterNode } else { Path::IntraNode },
            abilities: abilities.unwrap_or_else(|| Abilities::of(&Shm::new())),
            findings,
        })
    }

    /// For each rank, a number that it shares with the ranks whose clock it shares.
    pub fn machines(&self) -> Vec<usize> {
        numbered(self.facts.iter().map(Facts::node))
    }

    pub fn link(&self, pairs: usize) -> Link {
        let links = self.pairs[..pairs]
            .iter()
            .flatten()
            .filter_map(|&rank| Some(self.adapters.get(rank)?.record.link));
        links.max().unwrap_or(Link::SharedMemory)
    }

    /// Each rank, with the core that it takes when all pairs run one thread each.
    pub fn records(&self) -> Vec<RankRecord> {
        let placement = self.place(self.pairs.len(), 1, true, Pinning::Cores);
        let record = |(rank, facts): (usize, &Facts)| RankRecord {
            host: facts.host.clone(),
            cpu: placement.cpus.get(&rank).map_or(facts.cpus[0].id, |cpus| cpus[0]),
            adapter: self.adapters.get(rank).map(|offer| offer.record.clone()),
            link_gbit_per_s: self.adapters.get(rank).and_then(|offer| offer.gbit_per_s),
        };
        self.facts.iter().enumerate().map(record).collect()
    }

    fn demands(&self, pairs: usize, target_is_busy: bool) -> Vec<Demand<'_>> {
        let demand = |rank: usize, is_busy| {
            let near = self.adapters.get(rank).map_or(&[][..], |offer| &offer.near_cpus);
            Demand {
                rank,
                machine: &self.facts[rank].machine,
                allowed: &self.facts[rank].cpus,
                near,
                is_busy,
            }
        };
        self.pairs
            .iter()
            .take(pairs)
            .flat_map(|&[a, b]| [demand(a, true), demand(b, target_is_busy)])
            .collect()
    }

    pub fn place(&self, pairs: usize, threads: usize, target_is_busy: bool, pinning: Pinning) -> Placement {
        pinning::place(self.demands(pairs, target_is_busy), threads, pinning)
    }

    pub fn max_threads(&self, pairs: usize, target_is_busy: bool) -> usize {
        pinning::max_threads(&self.demands(pairs, target_is_busy))
    }

    /// What makes a placement's figures lower than they need be.
    pub fn judge(&self, placement: &Placement, pinning: Pinning) -> impl Iterator<Item = Finding> + use<> {
        let warn = |ranks: &[usize], trouble: &str, remedy: &str| {
            let message = format!("{trouble}: {}", name_ranks(ranks, &self.facts));
            (!ranks.is_empty())
                .then(|| Finding::new(Severity::Warning, message).on(ranks.to_vec()).remedy(remedy))
        };
        let far = placement.far_ranks.first().filter(|_| pinning != Pinning::None).map(|&rank| &self.adapters[rank]).and_then(|offer| {
            let remedy = format!(
                "bind the rank to CPUs near {} ({}), or leave it unbound: `mpirun --bind-to none`, `srun --cpu-bind=none`",
                offer.record.device, offer.near_cpu_list
            );
            warn(&placement.far_ranks, "threads run far from their adapter, so their data crosses between sockets", &remedy)
        });
        let crowded = warn(
            &placement.crowded_ranks,
            "busy threads share a CPU, so those rows measure the scheduler",
            "fewer threads or pairs, or more CPUs for each rank: `mpirun --bind-to none`, `srun --cpus-per-task N`",
        );
        far.into_iter().chain(crowded)
    }

    /// The row's shape, or why it cannot run here.
    pub fn fit(&self, case: &Case) -> Result<Shape, String> {
        if case.pairs > self.pairs.len() {
            return Err(format!(
                "the job's {} ranks make no more pairs than {}",
                self.facts.len(),
                self.pairs.len()
            ));
        }
        let transport = if self.adapters.is_empty() { "shared memory" } else { "the adapter" };
        let shape = Shape::new(case, &self.abilities).map_err(|lack| format!("on {transport}, {lack}"))?;
        let [initiating, targeted] = shape.footprint(case);
        let per_thread =
            if case.is_both_ways() { [initiating + targeted; 2] } else { [initiating, targeted] };
        let mut needs = HashMap::new();
        for (end, &rank) in self.pairs[..case.pairs].iter().flat_map(|pair| pair.iter().enumerate()) {
            let facts = &self.facts[rank];
            for (mem, bytes) in [(case.mem[end], per_thread[end]), (Mem::Host, shape.overhead(case))] {
                let needed: &mut u128 = needs.entry((&facts.machine, mem == Mem::Huge)).or_default();
                *needed += bytes * case.threads as u128;
                let (free, kind) = match mem {
                    Mem::Huge => {
                        (facts.free_huge_bytes, "huge pages (reserve more with `sysctl vm.nr_hugepages=N`)")
                    }
                    Mem::Host => (facts.free_bytes, "memory"),
                };
                if *needed > free.into() {
                    let (free, host) = (human_size(free), &facts.host);
                    return Err(format!(
                        "buffers and queues need more than the {free} that {host} has free of {kind}"
                    ));
                }
            }
        }
        Ok(shape)
    }
}

fn name_ranks(ranks: &[usize], facts: &[Facts]) -> String {
    const NAMED: usize = 4;
    let names: Vec<_> =
        ranks.iter().take(NAMED).map(|&rank| format!("rank {rank} ({})", facts[rank].host)).collect();
    let more = ranks.len().checked_sub(NAMED + 1).map(|more| format!(" and {} more", more + 1));
    names.join(", ") + &more.unwrap_or_default()
}
