//! The one rule for when a row has been measured enough.

use std::time::Duration;

use super::BatchMeans;
use crate::model::{Estimate, StopRule};

/// A confidence interval needs at least so many rounds.
const MIN_ROUNDS: u64 = 3;
/// With fewer rounds than this, a narrow interval may be luck.
const MIN_ROUNDS_FOR_STEADY: u64 = 8;
/// A row gets this share of its budget before it may be given up as too noisy.
const MIN_SHARE_OF_BUDGET: f64 = 0.125;

/// Adds up a row's rounds, and says when to stop. `C` tells the time.
pub struct Sampler<C = fn() -> Duration> {
    rule: StopRule,
    clock: C,
    started: Duration,
    min_iterations: u64,
    batch_means: BatchMeans,
    iterations: u64,
    seconds: f64,
}

impl<C: Fn() -> Duration> Sampler<C> {
    /// The budget starts now.
    pub fn new(rule: StopRule, clock: C) -> Self {
        let batch_means = BatchMeans::default();
        Self { rule, started: clock(), clock, min_iterations: 0, batch_means, iterations: 0, seconds: 0.0 }
    }

    /// Only the end of its budget stops a row that has fewer iterations than this.
    pub fn with_min_iterations(self, min_iterations: u64) -> Self {
        Self { min_iterations, ..self }
    }

    /// Starts the budget again, as at the end of a warm-up.
    pub fn restart(&mut self) {
        self.started = (self.clock)();
    }

    pub fn elapsed(&self) -> Duration {
        (self.clock)() - self.started
    }

    /// Records a round. The figure that has to become steady is the sum of the amounts over the sum of the weights.
    pub fn record(&mut self, iterations: u64, seconds: f64, (amount, weight): (f64, f64)) {
        self.iterations += iterations;
        self.seconds += seconds;
        self.batch_means.add(amount, weight);
    }

    pub fn has_enough(&self) -> bool {
        if let Some(count) = self.rule.iterations {
            return self.iterations >= count;
        }
        let rounds = self.batch_means.rounds();
        let may_stop_early = rounds >= MIN_ROUNDS_FOR_STEADY && self.iterations >= self.min_iterations;
        rounds >= MIN_ROUNDS && self.elapsed() >= self.rule.budget
            || may_stop_early && (self.estimate().is_steady || self.is_too_noisy())
    }

    /// Whether noise that falls with the square root of the time would outlast the budget.
    fn is_too_noisy(&self) -> bool {
        let StopRule { precision_percent, budget, .. } = self.rule;
        let spent = self.elapsed().div_duration_f64(budget);
        let is_beyond_reach = |percent: f64| percent * spent.sqrt() > precision_percent;
        precision_percent > 0.0
            && spent >= MIN_SHARE_OF_BUDGET
            && self.batch_means.pervasive_uncertainty_percent().is_some_and(is_beyond_reach)
    }

    pub fn estimate(&self) -> Estimate {
        let uncertainty_percent = self.batch_means.uncertainty_percent();
        let is_steady = uncertainty_percent.is_some_and(|percent| percent <= self.rule.precision_percent);
        Estimate { iterations: self.iterations, seconds: self.seconds, uncertainty_percent, is_steady }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const RULE: StopRule =
        StopRule { iterations: None, precision_percent: 1.0, budget: Duration::from_secs(1) };

    /// Runs rounds of one iteration on a made-up clock. `millis` gives each round's length from its number.
    fn run(rule: StopRule, min_iterations: u64, millis: impl Fn(u64) -> u64) -> (u64, bool) {
        let now = Cell::new(Duration::ZERO);
        let mut sampler = Sampler::new(rule, || now.get()).with_min_iterations(min_iterations);
        while !sampler.has_enough() {
            let length = Duration::from_millis(millis(sampler.iterations));
            now.set(now.get() + length);
            sampler.record(1, length.as_secs_f64(), (length.as_secs_f64(), 1.0));
        }
        (sampler.iterations, sampler.estimate().is_steady)
    }

    #[test]
    fn a_steady_row_ends_after_eight_rounds_or_its_least_iterations() {
        assert_eq!(run(RULE, 0, |_| 5), (8, true));
        assert_eq!(run(RULE, 50, |_| 5), (50, true));
    }

    #[test]
    fn the_budget_ends_a_row_once_it_has_an_interval() {
        assert_eq!(run(RULE, 0, |_| 2000), (3, true));
        assert_eq!(run(RULE, 1000, |_| 10), (100, true));
    }

    #[test]
    fn noise_in_every_round_ends_a_row_after_an_eighth_of_its_budget() {
        assert_eq!(run(RULE, 0, |round| 1 + 8 * (round % 3 / 2)), (36, false));
        assert!(run(StopRule { precision_percent: 0.0, ..RULE }, 0, |round| 1 + 8 * (round % 3 / 2)).0 > 270);
    }

    #[test]
    fn a_fixed_count_ignores_the_budget() {
        assert_eq!(run(StopRule { iterations: Some(20), ..RULE }, 0, |_| 2000).0, 20);
    }
}
