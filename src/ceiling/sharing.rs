//! Flows that share ports and PCIe links.

use std::collections::HashMap;
use std::hash::Hash;

use super::Ceiling;

/// The channels that a flow passes through, each with what it would allow that flow alone.
pub type Flow<C> = Vec<(C, Ceiling)>;

/// Raises all flows together, and holds each where one of its channels is full (max-min fairness). Returns their
/// total, and the channel that filled first.
pub fn fill<C: Hash + Eq>(flows: &[Flow<C>]) -> (f64, Ceiling) {
    const FULL: f64 = 1.0 - 1e-9;
    let (mut rising, mut used) = (Vec::from_iter(flows), HashMap::<&C, f64>::new());
    let (mut total, mut first) = (0.0, None);
    while !rising.is_empty() {
        // The share of each channel that one more Gb/s for every rising flow takes.
        let mut cost = HashMap::<&C, f64>::new();
        let passes = rising.iter().copied().flatten();
        passes
            .clone()
            .for_each(|(channel, alone)| *cost.entry(channel).or_default() += 1.0 / alone.gbit_per_s);
        let room = |channel: &C| (1.0 - used.get(channel).unwrap_or(&0.0)) / cost[channel];
        let (step, tightest) = passes
            .map(|(channel, alone)| (room(channel), *alone))
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .expect("a flow has a port");
        first.get_or_insert(tightest);
        total += step * rising.len() as f64;
        cost.into_iter().for_each(|(channel, cost)| *used.entry(channel).or_default() += step * cost);
        rising.retain(|flow| flow.iter().all(|(channel, _)| used[channel] < FULL));
    }
    (total, first.expect("a row has a flow"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ceiling::Bound;

    fn filled(flows: &[&[(char, f64)]]) -> (f64, usize) {
        let pass = |&(name, gbit_per_s): &(char, f64)| {
            (name, Ceiling { gbit_per_s, by: Bound::Link, rank: name as usize - 'a' as usize })
        };
        let (total, first) = fill(&Vec::from_iter(flows.iter().map(|flow| flow.iter().map(pass).collect())));
        (total.round(), first.rank)
    }

    #[test]
    fn a_shared_channel_counts_once_and_separate_ones_add_up() {
        assert_eq!(filled(&[&[('a', 100.0), ('b', 200.0)], &[('a', 100.0), ('c', 200.0)]]), (100.0, 0));
        assert_eq!(filled(&[&[('a', 200.0)], &[('b', 100.0)]]), (300.0, 1));
        assert_eq!(filled(&[&[('a', 200.0), ('b', 30.0)], &[('a', 200.0), ('c', 400.0)]]), (200.0, 1));
    }
}
