//! The search's random numbers and its count of work. The count replaces a clock, so that a run can be repeated
//! exactly.

use fastrand::Rng;
use rayon::prelude::*;

pub struct Search {
    pub rng: Rng,
    /// Roughly, the edges visited so far.
    pub work: u64,
}

impl Search {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), work: 0 }
    }

    /// Runs `count` tasks on all cores. Each has its own generator, so the number of cores changes nothing.
    pub fn each<T: Send>(&mut self, count: usize, task: impl Fn(usize, &mut Self) -> T + Sync) -> Vec<T> {
        let seeds: Vec<_> = (0..count).map(|_| self.rng.u64(..)).collect();
        let run = |(index, seed)| {
            let mut search = Self::new(seed);
            (task(index, &mut search), search.work)
        };
        let (outcomes, work): (Vec<T>, Vec<u64>) = seeds.into_par_iter().enumerate().map(run).unzip();
        self.work += work.iter().sum::<u64>();
        outcomes
    }
}
