//! The set-up of a communicator, in which the ranks agree on their layout, tuning and cost model.

use std::collections::{HashMap, HashSet};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use railgauge_transfer::{Error, ErrorKind, Job, Memory, Result, Verbs, VerbsOptions};
use serde::{Deserialize, Serialize};

use super::probe;
use crate::thresholds::{MAX_PLAN_BYTES, MAX_RC_CONNECTIONS};
use crate::{Layout, Machine, Paths, Tuning, invalid};

/// Settings for [`Communicator::new`](crate::Communicator::new). Change the fields of the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Where its buffers live. Default: the host.
    pub memory: Memory,
    /// Default: [`Paths::Mixed`].
    pub paths: Paths,
    /// Splits each host into nodes of this many consecutive ranks. Default: a host is one node.
    pub ranks_per_node: Option<usize>,
    /// One adapter for each rail. Both ends of a connection use the same index, and large messages may be striped
    /// over all. Default: the best one, if any is needed.
    pub adapters: Vec<Verbs>,
    /// The index in `adapters` of this rank's own adapter. Two ranks whose own rails differ use one of the two.
    /// Default: 0.
    pub own_rail: usize,
    /// The measured choices of algorithms. All ranks use rank 0's. Default: its [file](Tuning::default_path), if
    /// there is one.
    pub tuning: Option<Tuning>,
    /// What the cost model assumes, where it has to choose. All ranks use rank 0's. Default:
    /// [`Machine::of_this_host`], with shared memory and the network measured when the communicator starts. Any
    /// other value is taken as it is, and makes the choices the same in every run.
    pub machine: Machine,
    /// A call in which any rank has more links between nodes than this makes its new ones over DC, where all adapters
    /// have that. Several links then share one queue pair. All ranks use rank 0's. Default: 1,024.
    pub max_connections: usize,
    /// About the most memory for compiled calls. Beyond it, a random one makes room for a new one. Default: 128 MiB,
    /// which holds tens of thousands of short calls.
    pub max_plan_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            memory: Memory::Host,
            paths: Paths::Mixed,
            ranks_per_node: None,
            adapters: Vec::new(),
            own_rail: 0,
            tuning: None,
            machine: Machine::of_this_host(),
            max_connections: MAX_RC_CONNECTIONS,
            max_plan_bytes: MAX_PLAN_BYTES,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct RankInfo {
    host: String,
    /// The kernel's boot id. Host names cannot tell who shares CPUs: containers of one machine have different names,
    /// and different machines may have the same.
    machine: String,
    cpus: Vec<usize>,
    adapters: usize,
    own_rail: usize,
    /// The settings that have to be the same on all ranks.
    settings: String,
}

/// What rank 0 decides for all.
#[derive(Serialize, Deserialize)]
struct Decisions {
    /// Each rank's node.
    nodes: Vec<usize>,
    own_rails: Vec<usize>,
    /// The number of adapters that every rank has.
    rails: usize,
    tuning: Tuning,
    machine: Machine,
    measures_machine: bool,
    max_connections: usize,
}

pub(super) struct Setup {
    pub layout: Layout,
    pub adapters: Vec<Verbs>,
    pub tuning: Tuning,
    pub machine: Machine,
    /// Whether this rank's machine has more ranks than CPUs for them.
    pub is_oversubscribed: bool,
    pub max_connections: usize,
    pub max_plan_bytes: usize,
}

pub(super) fn negotiate(job: &mut Job, options: &Options) -> Result<Setup> {
    if options.own_rail >= options.adapters.len().max(1) {
        let (own_rail, count) = (options.own_rail, options.adapters.len());
        return Err(invalid(format!("could not use rail {own_rail} as its own: it has {count} adapters")));
    }
    let everyone = job.gather(rank_info(job, options))?;
    let decided = (job.rank() == 0).then(|| decide(&everyone, options)).transpose()?;
    let Decisions { nodes, own_rails, rails, tuning, mut machine, measures_machine, max_connections } =
        job.broadcast(decided)?;
    let oversubscribed = oversubscription(&everyone);
    // Ranks that take turns on a core would only measure the scheduler.
    let measures_node = job.broadcast(oversubscribed.first().map(|is_so| measures_machine && !is_so))?;
    let is_oversubscribed = job.scatter(oversubscribed)?;
    let layout = Layout::new(nodes)?.with_paths(options.paths).with_memory(options.memory);
    let layout = layout.with_adapters(rails).with_own_rails(own_rails);
    let adapters = match &options.adapters[..] {
        _ if layout.paths() == Paths::SharedMemory => Vec::new(),
        [] => vec![Verbs::open(&VerbsOptions::default())?],
        adapters => adapters[..layout.adapters()].to_vec(),
    };
    if measures_node && layout.is_on_host() {
        machine = probe::measure_node(job, &layout, machine)?;
    }
    if measures_machine {
        machine = probe::measure_network(job, &layout, &adapters, machine)?;
    }
    let max_plan_bytes = options.max_plan_bytes;
    Ok(Setup { layout, adapters, tuning, machine, is_oversubscribed, max_connections, max_plan_bytes })
}

fn rank_info(job: &Job, options: &Options) -> RankInfo {
    let allowed = sched_getaffinity(Pid::from_raw(0));
    let is_allowed = |&cpu: &usize| allowed.is_ok_and(|set| set.is_set(cpu) == Ok(true));
    let Options { paths, ranks_per_node, memory, .. } = options;
    RankInfo {
        host: job.host().into(),
        machine: std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or(job.host().into()),
        cpus: (0..CpuSet::count()).filter(is_allowed).collect(),
        adapters: options.adapters.len(),
        own_rail: options.own_rail,
        settings: format!(
            "version {}, paths {paths}, ranks per node {ranks_per_node:?}, buffers on the {}",
            env!("CARGO_PKG_VERSION"),
            if memory.is_in_host() { "host" } else { "GPU" }
        ),
    }
}

fn decide(everyone: &[RankInfo], options: &Options) -> Result<Decisions> {
    let first = &everyone[0];
    if let Some((rank, other)) =
        everyone.iter().enumerate().find(|(_, other)| other.settings != first.settings)
    {
        return Err(invalid(format!("has {}, and rank {rank} has {}", first.settings, other.settings)));
    }
    if options.ranks_per_node == Some(0) {
        return Err(invalid("could not make nodes of no ranks"));
    }
    if options.paths == Paths::SharedMemory
        && everyone.iter().any(|it| (&it.host, &it.machine) != (&first.host, &first.machine))
    {
        return Err(Error::new(
            ErrorKind::Unavailable,
            "could not use shared memory: the ranks are on several hosts",
        ));
    }
    let part = |rank: usize| options.ranks_per_node.map(|ranks| rank / ranks);
    let layout =
        Layout::new(everyone.iter().enumerate().map(|(rank, it)| (&it.host, &it.machine, part(rank))))?;
    Ok(Decisions {
        nodes: (0..everyone.len()).map(|rank| layout.node_of(rank)).collect(),
        own_rails: everyone.iter().map(|it| it.own_rail).collect(),
        rails: everyone.iter().map(|it| it.adapters).min().unwrap_or(0),
        tuning: options.tuning.clone().map_or_else(Tuning::load_default, Ok)?,
        machine: options.machine,
        measures_machine: options.machine == Machine::of_this_host(),
        max_connections: options.max_connections,
    })
}

fn oversubscription(everyone: &[RankInfo]) -> Vec<bool> {
    let mut machines = HashMap::<_, (usize, HashSet<usize>)>::new();
    let mut bindings = HashMap::<_, usize>::new();
    for RankInfo { machine, cpus, .. } in everyone {
        let (ranks, all_cpus) = machines.entry(machine).or_default();
        *ranks += 1;
        all_cpus.extend(cpus);
        *bindings.entry((machine, cpus)).or_default() += 1;
    }
    let is_oversubscribed = |RankInfo { machine, cpus, .. }: &RankInfo| {
        machines[machine].0 > machines[machine].1.len() || bindings[&(machine, cpus)] > cpus.len()
    };
    everyone.iter().map(is_oversubscribed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_crowded_where_they_outnumber_their_cpus() {
        let oversubscription = |ranks: &[(&str, &[usize])]| {
            let rank_info = |&(machine, cpus): &(&str, &[usize])| {
                let (host, settings, adapters, own_rail) = Default::default();
                RankInfo { host, machine: machine.into(), cpus: cpus.into(), adapters, own_rail, settings }
            };
            oversubscription(&Vec::from_iter(ranks.iter().map(rank_info)))
        };
        assert_eq!(oversubscription(&[("a", &[0]), ("a", &[1]), ("b", &[0, 1]), ("b", &[0, 1])]), [false; 4]);
        assert_eq!(
            oversubscription(&[("a", &[0]), ("a", &[1]), ("a", &[0, 1]), ("b", &[0])]),
            [true, true, true, false]
        );
        assert_eq!(oversubscription(&[("a", &[0]), ("a", &[0]), ("a", &[1, 2, 3])]), [true, true, false]);
    }
}
