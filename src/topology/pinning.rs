//! Which CPU each thread takes, among those that the launcher allows its rank.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::host::Cpu;
use crate::model::{Pinning, Sharing};

pub struct Demand<'a> {
    pub rank: usize,
    pub machine: &'a str,
    pub allowed: &'a [Cpu],
    /// The CPUs near its adapter, if they are known.
    pub near: &'a [usize],
    /// Whether its threads poll. A passive target needs a CPU only to allocate on, and may share it.
    pub is_busy: bool,
}

#[derive(Debug)]
pub struct CpuAssignment {
    /// For each rank, the CPU of each thread.
    pub cpus: HashMap<usize, Vec<usize>>,
    /// The physical cores that are busy, on all hosts.
    pub cores: usize,
    pub sharing: Sharing,
    pub crowded_ranks: Vec<usize>,
    pub far_ranks: Vec<usize>,
}

pub fn place(mut demands: Vec<Demand>, threads: usize, pinning: Pinning) -> CpuAssignment {
    demands.sort_by_key(|demand| (!demand.is_busy, demand.allowed.len(), demand.rank));
    let mut on_cpu: HashMap<(&str, usize), Vec<usize>> = HashMap::new();
    let mut on_core: HashMap<(&str, usize), usize> = HashMap::new();
    let (mut cpus, mut far_ranks) = (HashMap::new(), BTreeSet::new());
    for Demand { rank, machine, allowed, near, is_busy } in demands {
        let is_far = |cpu: &Cpu| !near.is_empty() && !near.contains(&cpu.id);
        let take = |_| {
            let cost = |cpu: &&Cpu| {
                let cpu_load = on_cpu.get(&(machine, cpu.id)).map_or(0, Vec::len);
                let core_load = on_core.get(&(machine, cpu.core)).copied().unwrap_or(0);
                match pinning {
                    _ if !is_busy => (is_far(cpu).into(), cpu_load, core_load),
                    Pinning::Siblings => (cpu_load, is_far(cpu).into(), (core_load == 0).into()),
                    Pinning::Cores | Pinning::None => (cpu_load, core_load, is_far(cpu).into()),
                }
            };
            let cpu = allowed.iter().min_by_key(cost).expect("a rank has a CPU");
            if is_busy {
                on_cpu.entry((machine, cpu.id)).or_default().push(rank);
                *on_core.entry((machine, cpu.core)).or_default() += 1;
            }
            if is_far(cpu) {
                far_ranks.insert(rank);
            }
            cpu.id
        };
        cpus.insert(rank, (0..threads).map(take).collect());
    }
    let crowded = on_cpu.values().filter(|ranks| ranks.len() > 1).flatten().copied();
    let crowded_ranks = Vec::from_iter(BTreeSet::from_iter(crowded));
    let sharing = match () {
        () if !crowded_ranks.is_empty() => Sharing::Cpu,
        () if on_core.len() < on_cpu.len() => Sharing::Siblings,
        () => Sharing::None,
    };
    CpuAssignment { cpus, cores: on_core.len(), sharing, crowded_ranks, far_ranks: Vec::from_iter(far_ranks) }
}

/// The most threads that each rank can run with a CPU to itself, and at least 1.
pub fn max_threads(demands: &[Demand]) -> usize {
    let mut hosts: HashMap<&str, (HashSet<usize>, usize)> = HashMap::new();
    let busy = demands.iter().filter(|demand| demand.is_busy);
    for demand in busy.clone() {
        let (cpus, ranks) = hosts.entry(demand.machine).or_default();
        cpus.extend(demand.allowed.iter().map(|cpu| cpu.id));
        *ranks += 1;
    }
    let shares = hosts.values().map(|(cpus, ranks)| cpus.len() / ranks);
    shares.chain(busy.map(|demand| demand.allowed.len())).min().unwrap_or(1).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of two cores; CPU n + 4 is the sibling of CPU n.
    fn server() -> Vec<Cpu> {
        (0..8).map(|id| Cpu { id, core: id % 4 }).collect()
    }

    const SECOND_SOCKET: [usize; 4] = [2, 3, 6, 7];

    fn demand(rank: usize, allowed: &[Cpu], is_busy: bool) -> Demand<'_> {
        Demand { rank, machine: "a", allowed, near: &SECOND_SOCKET, is_busy }
    }

    #[test]
    fn cores_fill_before_siblings_and_near_ones_first() {
        let server = server();
        let placed = |threads, pinning| {
            let CpuAssignment { cpus, cores, sharing, far_ranks, .. } =
                place(vec![demand(0, &server, true)], threads, pinning);
            (cpus[&0].clone(), cores, sharing, !far_ranks.is_empty())
        };
        assert_eq!(placed(2, Pinning::Cores), (vec![2, 3], 2, Sharing::None, false));
        assert_eq!(placed(5, Pinning::Cores), (vec![2, 3, 0, 1, 6], 4, Sharing::Siblings, true));
        assert_eq!(placed(3, Pinning::Siblings), (vec![2, 6, 3], 2, Sharing::Siblings, false));
        assert_eq!(placed(9, Pinning::Cores).2, Sharing::Cpu);
    }

    #[test]
    fn a_bound_rank_keeps_its_cpu_and_an_idle_target_crowds_nobody() {
        let server = server();
        let assignment =
            place(vec![demand(0, &server, true), demand(1, &server[2..3], true)], 1, Pinning::Cores);
        assert_eq!((assignment.cpus[&0][0], assignment.cpus[&1][0]), (3, 2));

        let demands = || vec![demand(0, &server, true), demand(1, &server, false)];
        assert_eq!(max_threads(&demands()), 8);
        assert!(place(demands(), 8, Pinning::Cores).crowded_ranks.is_empty());
        assert_eq!(max_threads(&[demand(0, &server, true), demand(1, &server, true)]), 4);
    }
}
