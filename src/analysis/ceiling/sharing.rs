//! Flows that share ports and PCIe links.

use std::collections::HashMap;
use std::hash::Hash;

use super::Ceiling;

/// The channels that a flow passes through, each with what it would allow that flow alone.
pub type Flow<C> = Vec<(C, Ceiling)>;

/// Raises all flows together, and holds each where one of its channels is full (max-min fairness). Returns each
/// one's rate, with the channel that held it.
pub fn fill<C: Hash + Eq>(flows: &[Flow<C>]) -> Vec<Ceiling> {
    const FULL: f64 = 1.0 - 1e-9;
    let (mut rising, mut used) = (Vec::from_iter(0..flows.len()), HashMap::<&C, f64>::new());
    let (mut held, mut level) = (Vec::from_iter(flows.iter().map(|flow| flow[0].1)), 0.0);
    while !rising.is_empty() {
        // The share of each channel that one more Gb/s for every rising flow takes.
        let mut cost = HashMap::<&C, f64>::new();
        let passes = rising.iter().flat_map(|&index| &flows[index]);
        passes
            .clone()
            .for_each(|(channel, alone)| *cost.entry(channel).or_default() += 1.0 / alone.gbit_per_s);
        let room = |channel: &C| (1.0 - used.get(channel).unwrap_or(&0.0)) / cost[channel];
        let step = passes.map(|(channel, _)| room(channel)).fold(f64::INFINITY, f64::min);
        level += step;
        cost.into_iter().for_each(|(channel, cost)| *used.entry(channel).or_default() += step * cost);
        rising.retain(|&index| {
            let full = flows[index].iter().find(|(channel, _)| used[channel] >= FULL);
            full.inspect(|(_, alone)| held[index] = Ceiling { gbit_per_s: level, ..*alone }).is_none()
        });
    }
    held
}

/// The sum of the flows' ceilings. Its cause and rank are those of the lowest.
pub fn total(flows: impl Iterator<Item = Ceiling> + Clone) -> Ceiling {
    let lowest =
        flows.clone().min_by(|a, b| a.gbit_per_s.total_cmp(&b.gbit_per_s)).expect("a row has a flow");
    Ceiling { gbit_per_s: flows.map(|flow| flow.gbit_per_s).sum(), ..lowest }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::ceiling::Bound;

    fn filled(flows: &[&[(char, f64)]]) -> (f64, usize) {
        let pass = |&(name, gbit_per_s): &(char, f64)| {
            (name, Ceiling { gbit_per_s, by: Bound::Link, rank: name as usize - 'a' as usize })
        };
        let flows = Vec::from_iter(flows.iter().map(|flow| flow.iter().map(pass).collect()));
        let all = total(fill(&flows).into_iter());
        (all.gbit_per_s.round(), all.rank)
    }

    #[test]
    fn a_shared_channel_counts_once_and_separate_ones_add_up() {
        assert_eq!(filled(&[&[('a', 100.0), ('b', 200.0)], &[('a', 100.0), ('c', 200.0)]]), (100.0, 0));
        assert_eq!(filled(&[&[('a', 200.0)], &[('b', 100.0)]]), (300.0, 1));
        assert_eq!(filled(&[&[('a', 200.0), ('b', 30.0)], &[('a', 200.0), ('c', 400.0)]]), (200.0, 1));
    }
}
