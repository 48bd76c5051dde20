//! What a plan means at each level: the bytes that cross it, and a rough time.

use crate::error::refuse;
use crate::{Machine, Result, Traffic};

impl Machine {
    /// The bytes between ranks that meet at each level, outermost first. They add up to all the bytes.
    ///
    /// # Panics
    /// If a rank has no slot of this machine.
    pub fn bytes_by_level(&self, traffic: &Traffic, slots: &[u32]) -> Vec<f64> {
        let mut bytes = vec![0.0; self.levels().len()];
        for pair in traffic.pairs() {
            bytes[self.level_between(slots[pair.low as usize], slots[pair.high as usize])] += pair.bytes;
        }
        bytes
    }
}

/// A latency and an effective bandwidth for each level. It knows nothing of congestion or overlap, so its
/// times serve to compare plans, not to predict a run.
#[derive(Clone, Debug)]
pub struct TimeModel<'a> {
    machine: &'a Machine,
    /// For each level, the seconds per message and the seconds per byte.
    prices: Vec<(f64, f64)>,
}

impl<'a> TimeModel<'a> {
    /// Makes a model from one latency and one bandwidth for each level, outermost first.
    ///
    /// # Errors
    /// If a list has not one value for each level, a latency is negative, or a rate is not above 0.
    pub fn new(machine: &'a Machine, latency_us: &[f64], gbit_per_s: &[f64]) -> Result<Self> {
        let levels = machine.levels();
        if latency_us.len() != levels.len() || gbit_per_s.len() != levels.len() {
            let names = Vec::from_iter(levels.iter().map(|level| &*level.name)).join(", ");
            refuse!(
                "the estimate needs a latency and a bandwidth for each of {} levels: {names}",
                levels.len()
            );
        } else if !latency_us.iter().all(|latency| (0.0..=1e12).contains(latency)) {
            refuse!("a latency must be finite and not negative");
        } else if !gbit_per_s.iter().all(|rate| (1e-12..=1e12).contains(rate)) {
            refuse!("a bandwidth must be finite and above 0");
        }
        let prices =
            latency_us.iter().zip(gbit_per_s).map(|(latency, rate)| (latency / 1e6, 8.0 / (rate * 1e9)));
        Ok(Self { machine, prices: prices.collect() })
    }

    /// The time of the busiest rank, if it sends and receives its messages one after another.
    ///
    /// # Panics
    /// If a rank has no slot of the machine.
    pub fn seconds(&self, traffic: &Traffic, slots: &[u32]) -> f64 {
        let mut busy = vec![0.0; traffic.ranks()];
        for pair in traffic.pairs() {
            let ranks = [pair.low as usize, pair.high as usize];
            let (message, byte) = self.prices[self.machine.level_between(slots[ranks[0]], slots[ranks[1]])];
            ranks.into_iter().for_each(|rank| busy[rank] += pair.messages * message + pair.bytes * byte);
        }
        busy.into_iter().fold(0.0, f64::max)
    }
}
