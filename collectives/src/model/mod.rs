//! The cost model. It estimates a schedule's time, called its price, at any scale.
//!
//! Outside a pipeline, rounds run one after another. Each takes as long as on the slowest of a few representative nodes. On a node,
//! the busiest core, the busiest adapter or the memory bandwidth sets that time. Long loops and large nodes are
//! sampled, so pricing takes time linear in the ranks, even for a schedule with ranks² steps.

mod gpu;
mod load;
mod machine;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use railgauge_transfer::Result;

use self::load::{NodeLoad, RankPricer, RoundTime, microseconds};
pub use self::machine::{GpuMachine, Machine};
use crate::executor::{RING_LEN, rings_per_link};
use crate::schedule::{Detail, Program, Space};
use crate::thresholds::MAX_RING_BYTES;
use crate::{Algorithm, Call, Layout};

/// The most ranks of one node that are priced.
const MAX_PRICED_RANKS: usize = 8;

impl Machine {
    /// The microseconds until the last rank has finished `call` by `algorithm`, on its own buffers.
    ///
    /// # Errors
    /// The algorithm does not [fit](Algorithm::fits).
    pub fn price(&self, layout: &Layout, call: &Call, algorithm: Algorithm) -> Result<f64> {
        algorithm.fits(call, layout)?;
        let ends = [
            0,
            layout.nodes() / 2,
            layout.nodes() - 1,
            layout.node_of(call.root),
            layout.node_of(call.receiver),
        ];
        let widest = (0..layout.nodes()).find(|&node| layout.members(node).len() == layout.ranks_per_node());
        Ok(self.price_on(ends.into_iter().chain(widest).collect(), layout, call, algorithm, Detail::Sampled))
    }

    /// The algorithm that `call` names, or else the one with the lowest price. An algorithm whose
    /// [rings](crate::Demand::ring_bytes) take over 256 MiB on a rank is skipped if another needs less memory.
    ///
    /// # Errors
    /// The call does not suit the layout.
    pub fn choose(&self, layout: &Layout, call: &Call) -> Result<Algorithm> {
        self.choose_for(layout, call, [false; 2])
    }

    /// As [`choose`](Self::choose), where the input or the output is a slice.
    pub(crate) fn choose_for(
        &self,
        layout: &Layout,
        call: &Call,
        are_slices: [bool; 2],
    ) -> Result<Algorithm> {
        if let Some(algorithm) = call.algorithm {
            return algorithm.fits(call, layout).map(|()| algorithm);
        }
        call.check(layout.ranks())?;
        let algorithms = affordable(layout, call);
        let mut best = (algorithms[0], f64::INFINITY);
        for algorithm in algorithms {
            // On a tie the earlier algorithm wins, because the list starts with the simplest.
            let price =
                self.price(layout, call, algorithm)? + self.staging(layout, call, algorithm, are_slices);
            if price < best.1 * 0.999 {
                best = (algorithm, price);
            }
        }
        Ok(best.0)
    }

    /// The time to copy slices to and from registered buffers, which is needed if a peer or an adapter accesses them.
    /// The root and the rank before it represent all ranks.
    fn staging(&self, layout: &Layout, call: &Call, algorithm: Algorithm, are_slices: [bool; 2]) -> f64 {
        if are_slices == [false; 2] {
            return 0.0;
        }
        let ranks = layout.ranks();
        let plain = self.copy_factor(2 * (call.input_len(0, ranks) + call.output_len(ranks)));
        let of_rank = |rank| {
            let rounds = algorithm.rounds(call, layout, rank, Detail::Sampled);
            if rounds.iter().any(|round| round.bounce.is_some()) {
                return 0.0;
            }
            let is_exposed = Program::lower(&rounds, layout, rank).is_exposed;
            let operands = [
                (Space::Input, call.input_len(rank, ranks) as f64 * plain.max(self.push_factor)),
                (Space::Output, call.result_len(rank, ranks) as f64 * plain.max(self.pull_factor)),
            ];
            let is_staged = |space: Space| are_slices[space as usize] && is_exposed[space as usize];
            operands.iter().filter(|(space, _)| is_staged(*space)).map(|(_, bytes)| bytes).sum::<f64>()
        };
        let bytes = of_rank(call.root).max(of_rank((call.root + ranks - 1) % ranks));
        microseconds(bytes, self.core_gbit_per_s)
    }

    fn price_on(
        &self,
        nodes: BTreeSet<usize>,
        layout: &Layout,
        call: &Call,
        algorithm: Algorithm,
        detail: Detail,
    ) -> f64 {
        let (mut slowest, mut near_handshakes) = (BTreeMap::<_, RoundTime>::new(), 0.0_f64);
        let copy_factor =
            self.copy_factor(call.input_len(0, layout.ranks()) + call.output_len(layout.ranks()));
        for node in nodes {
            let mut loads = BTreeMap::<_, NodeLoad>::new();
            for (rank, peers) in representatives(layout.members(node), call.root, detail) {
                let rounds = algorithm.rounds(call, layout, rank, detail);
                let pricer = RankPricer { machine: self, layout, rank, peers, copy_factor };
                rounds.iter().for_each(|round| pricer.add(round, loads.entry(round.key).or_default()));
                near_handshakes = near_handshakes.max(pricer.near_handshakes(&rounds));
            }
            for (key, load) in loads {
                slowest.entry(key).or_default().raise_to(load.time(self, layout));
            }
        }
        let (clear, flush) =
            (self.far_handshake(slowest.values()), self.far_handshake(slowest.values().rev()));
        let call_us = if layout.is_on_host() { self.call_us } else { self.gpu.launch_us + self.gpu.wait_us };
        call_us
            + self.total_us(slowest.values())
            + near_handshakes.max(clear + flush)
            + self.division_us(layout, call)
    }

    /// The pass over the output that turns sums into averages.
    fn division_us(&self, layout: &Layout, call: &Call) -> f64 {
        match (call.is_average(), layout.is_on_host()) {
            (false, _) => 0.0,
            (true, true) => microseconds(call.bytes as f64, self.core_gbit_per_s),
            (true, false) => self.gpu.phase_us + microseconds(call.bytes as f64, self.gpu.copy_gbit_per_s),
        }
    }

    /// The time of all `rounds`. They follow each other, unless they are the stages of a pipeline.
    fn total_us<'a>(&self, rounds: impl Iterator<Item = &'a RoundTime> + Clone) -> f64 {
        let cores: f64 = rounds.clone().map(|round| round.us).sum();
        let wire: f64 = rounds.clone().map(|round| round.overlapped_wire_us).sum();
        let Some(slices) = rounds.filter_map(|round| round.slices).max().filter(|_| wire > 0.0) else {
            return cores;
        };
        // A slice crosses the network twice, and two slices are under way at a time. So if a crossing is shorter than
        // the latency, the wire idles between every two slices.
        let (slices, latency) = (slices as f64, self.overhead_us + self.latency_us);
        let crossing = wire / (2.0 * slices);
        let network = (wire + latency).max((slices / 2.0 + 1.0) * (latency + crossing) + crossing);
        // The work on the first and the last slice overlaps nothing.
        (network + cores / slices).max(cores + 2.0 * (latency + crossing))
    }

    /// The wait for the "clear" before the first write of an adapter. The `rounds` before that write hide it. With
    /// the rounds in reverse, it is the wait for the last write's completion.
    fn far_handshake<'a>(&self, rounds: impl Iterator<Item = &'a RoundTime>) -> f64 {
        let mut hidden = 0.0;
        for round in rounds {
            if round.writes {
                return (self.overhead_us + self.latency_us - hidden).max(0.0);
            }
            hidden += round.us;
        }
        0.0
    }
}

/// The collective's algorithms, without those whose connections need too much memory for rings.
fn affordable(layout: &Layout, call: &Call) -> Vec<Algorithm> {
    let mut algorithms = call.collective.algorithms().to_vec();
    let most_links = layout.ranks() * layout.adapters();
    if most_links * rings_per_link(false) * RING_LEN > MAX_RING_BYTES {
        let footprints = BTreeMap::from_iter(algorithms.iter().map(|&it| (it, it.footprint(call, layout))));
        let modest = footprints.values().filter(|it| it.ring_bytes <= MAX_RING_BYTES);
        let least = modest.map(|it| it.total()).min().unwrap_or(usize::MAX);
        algorithms
            .retain(|it| footprints[it].ring_bytes <= MAX_RING_BYTES || footprints[it].total() <= least);
    }
    algorithms
}

/// A sample of a node's ranks, each with the number of ranks that it represents. The first, the middle, the last and
/// the root are always included, because they often have special roles.
fn representatives(members: &[usize], root: usize, detail: Detail) -> Vec<(usize, f64)> {
    if members.len() <= MAX_PRICED_RANKS || detail == Detail::Exact {
        return members.iter().map(|&rank| (rank, 1.0)).collect();
    }
    let special = [0, members.len() - 1, members.len() / 2].map(|local_rank| members[local_rank]);
    let special: BTreeSet<_> = special.into_iter().chain(members.contains(&root).then_some(root)).collect();
    let others: Vec<_> = members.iter().filter(|rank| !special.contains(rank)).collect();
    let count = MAX_PRICED_RANKS - special.len();
    let sample = |index: usize| (*others[index * others.len() / count], others.len() as f64 / count as f64);
    special.iter().map(|&rank| (rank, 1.0)).chain((0..count).map(sample)).collect()
}
