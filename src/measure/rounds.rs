//! Running an action in rounds of a fixed count: first to warm up, then until the [sampler](Sampler) has enough.

use railgauge_transfer::{Job, Result, Watch};
use serde::{Deserialize, Serialize};

use super::{Distribution, Sampler, Stopwatch, host_time, report_progress};
use crate::model::{Estimate, StopRule};

/// This is long enough that starting and draining a queue, some ten microseconds, does not show.
const ROUND_SECONDS: f64 = 0.01;
/// A round's samples are kept until it is over, so its count is bounded.
const MAX_COUNT: u64 = 1 << 20;
/// A fixed number of iterations is spread over so many rounds, to have an uncertainty.
pub const ROUNDS_OF_A_FIXED_COUNT: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Round {
    pub count: u64,
    pub is_warm_up: bool,
}

/// Chooses the count of each round.
pub struct CountedRounds {
    sampler: Sampler,
    fixed_count: Option<u64>,
    round: Round,
    /// A first round may be slow for other reasons than its count, so it takes two long ones to end the warm-up.
    was_long: bool,
}

impl CountedRounds {
    pub fn new(rule: StopRule) -> Self {
        let round = Round { count: 1, is_warm_up: true };
        Self { sampler: Sampler::new(rule, host_time), fixed_count: rule.iterations, round, was_long: false }
    }

    /// Returns None when there have been enough rounds.
    pub fn next_round(&self) -> Option<Round> {
        match self.fixed_count {
            _ if self.round.is_warm_up => Some(self.round),
            _ if self.sampler.has_enough() => None,
            Some(all) => {
                let left = all - self.estimate().iterations;
                let count = self.round.count.min(all.div_ceil(ROUNDS_OF_A_FIXED_COUNT)).min(left);
                Some(Round { count, ..self.round })
            }
            None => Some(self.round),
        }
    }

    /// Records a round that took `whole_seconds`, of which `seconds` were timed.
    pub fn record(&mut self, round: Round, seconds: f64, whole_seconds: f64) {
        if !round.is_warm_up {
            return self.sampler.record(round.count, seconds, (seconds, round.count as f64));
        }
        let is_long = whole_seconds >= ROUND_SECONDS || round.count == MAX_COUNT;
        if !is_long {
            let growth = (1.1 * ROUND_SECONDS / whole_seconds).min(8.0);
            self.round.count = ((round.count as f64 * growth).ceil() as u64).min(MAX_COUNT);
        }
        self.round.is_warm_up = !(is_long && self.was_long);
        self.was_long = is_long;
        self.sampler.restart();
    }

    pub fn estimate(&self) -> Estimate {
        self.sampler.estimate()
    }
}

/// Times rounds in this process, for a bandwidth. `run` does as many iterations as it is told, and waits for them.
pub fn time_rounds(
    rule: StopRule,
    watch: &Watch,
    mut run: impl FnMut(u64) -> Result<()>,
) -> Result<Estimate> {
    let mut rounds = CountedRounds::new(rule);
    while let Some(round) = rounds.next_round() {
        report_progress(watch)?;
        let start = host_time();
        run(round.count)?;
        let seconds = (host_time() - start).as_secs_f64();
        rounds.record(round, seconds, seconds);
    }
    Ok(rounds.estimate())
}

/// What a rank does in each round of [`time_each`].
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Timed,
    /// It runs the action to answer a rank that is timed.
    Answering,
    Idle,
}

/// Collective: times each call of `action`, for a latency. A round lasts as long as its slowest rank.
/// Returns the estimate, which only rank 0 has, and this rank's samples.
pub fn time_each(
    job: &mut Job,
    rule: StopRule,
    part: Part,
    mut action: impl FnMut() -> Result<()>,
) -> Result<(Estimate, Distribution)> {
    let mut rounds = CountedRounds::new(rule);
    let mut stopwatch = Stopwatch::new();
    let mut distribution = Distribution::new();
    job.barrier()?;
    while let Some(round) = job.broadcast(Some(rounds.next_round()))? {
        let mut seconds = 0.0;
        if part != Part::Idle {
            // The ranks hear of a round at different times. One untimed call brings them into step.
            action()?;
            seconds = stopwatch.time_each(round.count, &mut action)?;
        }
        if part == Part::Timed && !round.is_warm_up {
            distribution.record(stopwatch.picoseconds());
        }
        job.watch().note_progress();
        let each_rank = job.gather(if part == Part::Timed { seconds } else { 0.0 })?;
        if let Some(longest) = each_rank.into_iter().reduce(f64::max) {
            rounds.record(round, longest, longest);
        }
    }
    Ok((rounds.estimate(), distribution))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(iterations: Option<u64>, mut seconds: impl FnMut(u64) -> f64) -> Estimate {
        let budget = std::time::Duration::MAX;
        let mut rounds = CountedRounds::new(StopRule { iterations, precision_percent: 1.0, budget });
        while let Some(round) = rounds.next_round() {
            let seconds = seconds(round.count);
            rounds.record(round, seconds, seconds);
        }
        rounds.estimate()
    }

    #[test]
    fn a_fixed_count_is_met_exactly() {
        for count in [1, 7, 1000, 123_457] {
            assert_eq!(run(Some(count), |count| count as f64 * 3e-6).iterations, count);
        }
    }

    #[test]
    fn a_slow_start_neither_counts_nor_shortens_the_rounds() {
        let mut start_up = Some(0.5);
        let estimate = run(None, |count| start_up.take().unwrap_or(0.0) + 1e-5 + count as f64 * 1e-6);
        assert!(estimate.is_steady);
        assert!((estimate.seconds / estimate.iterations as f64 / 1e-6 - 1.0).abs() < 0.002);
    }
}
