//! Plans, and the simple ones that a launcher makes by itself.

use crate::Machine;

/// Where each rank runs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// `slots[r]` is rank r's slot.
    pub slots: Vec<u32>,
    /// The sum over all pairs of ranks of their bytes times their distance.
    pub cost: f64,
    /// No plan costs less. It equals `cost` when the plan is known to be the best.
    pub lower_bound: f64,
    /// The effort that the search was given.
    pub effort: f64,
}

/// A placement that ignores the traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Baseline {
    /// Fills one host after another.
    Block,
    /// Deals the ranks to the hosts in turn.
    RoundRobin,
    /// Draws the slots at random.
    Random,
}

impl Baseline {
    pub(crate) const ALL: [Self; 3] = [Self::Block, Self::RoundRobin, Self::Random];

    /// Each rank's slot, for as many of `ranks` as the machine has room for.
    pub fn slots(self, ranks: usize, machine: &Machine, seed: u64) -> Vec<u32> {
        let mut slots = Vec::from_iter(0..machine.slots() as u32);
        match self {
            Self::Block => {}
            Self::RoundRobin => slots.sort_by_key(|&slot| machine.locate(slot).index),
            Self::Random => fastrand::Rng::with_seed(seed).shuffle(&mut slots),
        }
        slots.truncate(ranks);
        slots
    }
}
