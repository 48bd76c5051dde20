//! Rank 0's decisions within a row: when warm-up is over, how long a round lasts, and when to stop.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::{Round, Tally};
use crate::plan::{Case, Effort, Shape, Test};
use crate::stats::Steadiness;

/// Long enough that filling and draining a queue, a few microseconds, does not show.
const SHORTEST_ROUND: f64 = 0.005;
const LONGEST_ROUND: f64 = 0.2;
const WARM_UP: Duration = Duration::from_millis(10);
/// Streams that run together may start and stop up to this share of a round apart.
const RAGGED_SHARE: f64 = 0.01;
const ROUNDS_FOR_STEADY: u64 = 8;
const ROUNDS_FOR_AN_INTERVAL: u64 = 3;
/// The share of its budget that a row gets before it may be given up as too noisy.
const FAIR_TRIAL: f64 = 0.125;
/// Fewer have no 99.9th percentile.
const SAMPLES_FOR_STEADY: u64 = 1000;

pub struct Conductor<'a> {
    case: &'a Case,
    shape: &'a Shape,
    /// For each rank, whose clock it reads.
    machines: &'a [usize],
    on_round: &'a dyn Fn(u64),
    round: Round,
    round_began: Instant,
    phase_began: Instant,
    /// The least that calling a round and gathering its tallies has taken.
    coordination: f64,
    steadiness: Steadiness,
    total: Tally,
    peak_messages_per_s: f64,
}

/// A row as a whole.
pub struct Verdict {
    /// The rounds' time, each from its first post to its last completion.
    pub seconds: f64,
    pub uncertainty_percent: Option<f64>,
    pub is_steady: bool,
    /// Of the fastest round.
    pub peak_messages_per_s: f64,
}

impl<'a> Conductor<'a> {
    /// `on_round` is told the iterations so far.
    pub fn new(case: &'a Case, shape: &'a Shape, machines: &'a [usize], on_round: &'a dyn Fn(u64)) -> Self {
        let (round, now) =
            (Round { duration: Duration::from_secs_f64(SHORTEST_ROUND), is_warm_up: true }, Instant::now());
        let (steadiness, total) = Default::default();
        Self {
            case,
            shape,
            machines,
            on_round,
            round,
            round_began: now,
            phase_began: now,
            coordination: f64::INFINITY,
            steadiness,
            total,
            peak_messages_per_s: 0.0,
        }
    }

    pub(super) fn next_round(&mut self) -> Option<Round> {
        self.round_began = Instant::now();
        if self.coordination.is_infinite() {
            self.phase_began = self.round_began;
        }
        (self.round.is_warm_up || !self.has_enough()).then_some(self.round)
    }

    fn has_enough(&self) -> bool {
        if let Some(count) = self.case.effort.iterations {
            return self.iterations() >= count;
        }
        let has_tail = self.case.test == Test::Bw || self.iterations() >= SAMPLES_FOR_STEADY;
        let is_overdue = self.phase_began.elapsed() >= self.case.effort.budget;
        match self.steadiness.rounds() {
            ..ROUNDS_FOR_AN_INTERVAL => false,
            ROUNDS_FOR_AN_INTERVAL..ROUNDS_FOR_STEADY => is_overdue,
            _ => is_overdue || has_tail && (self.verdict().is_steady || self.is_hopeless()),
        }
    }

    /// Whether noise that falls with the square root of the time would outlast the budget.
    fn is_hopeless(&self) -> bool {
        let Effort { precision_percent, budget, .. } = self.case.effort;
        let spent = self.phase_began.elapsed().div_duration_f64(budget);
        let is_beyond_reach = |percent: f64| percent * spent.sqrt() > precision_percent;
        precision_percent > 0.0
            && spent >= FAIR_TRIAL
            && self.steadiness.pervasive_uncertainty_percent().is_some_and(is_beyond_reach)
    }

    fn iterations(&self) -> u64 {
        self.total.iterations / self.case.streams() as u64
    }

    /// Takes the last round's tallies, by rank.
    pub(super) fn record(&mut self, tallies: &[Vec<Tally>]) {
        let mut round = Tally::default();
        tallies.iter().flatten().for_each(|tally| round.add(tally));
        round.seconds = span(tallies, self.machines);
        if self.round.is_warm_up {
            self.coordination =
                self.coordination.min(self.round_began.elapsed().as_secs_f64() - round.seconds);
            if self.phase_began.elapsed() >= WARM_UP {
                self.round = Round { duration: self.round_duration(tallies), is_warm_up: false };
                self.phase_began = Instant::now();
            }
            return;
        }
        match self.case.test {
            Test::Lat => self.steadiness.add(round.sum_of_medians, round.iterations as f64),
            Test::Bw => self.steadiness.add(round.messages as f64, round.seconds),
        }
        self.total.add(&round);
        self.peak_messages_per_s = self.peak_messages_per_s.max(round.messages as f64 / round.seconds);
        (self.on_round)(self.iterations());
    }

    /// Several streams need rounds so long that all of them are running for nearly all of the time.
    fn round_duration(&self, tallies: &[Vec<Tally>]) -> Duration {
        if self.case.streams() == 1 {
            return self.round.duration;
        }
        let pace = tallies
            .iter()
            .flatten()
            .map(|tally| tally.seconds / tally.messages.max(1) as f64)
            .fold(0.0, f64::max);
        let ragged = self.coordination.max(pace * self.shape.chain as f64);
        let full_queues = pace * (self.shape.depth * self.case.qps) as f64;
        let at_least = if self.case.test == Test::Bw { 2.0 * full_queues } else { 0.0 };
        Duration::from_secs_f64((ragged / RAGGED_SHARE).clamp(SHORTEST_ROUND, LONGEST_ROUND).max(at_least))
    }

    pub fn verdict(&self) -> Verdict {
        let uncertainty_percent = self.steadiness.uncertainty_percent();
        let is_steady =
            uncertainty_percent.is_some_and(|percent| percent <= self.case.effort.precision_percent);
        Verdict {
            seconds: self.total.seconds,
            uncertainty_percent,
            is_steady,
            peak_messages_per_s: self.peak_messages_per_s,
        }
    }
}

/// From the first start to the last end on one host, for the host where that is longest. Adding the
/// streams' own rates would count a link twice wherever they took turns on it.
fn span(tallies: &[Vec<Tally>], machines: &[usize]) -> f64 {
    let mut spans = HashMap::new();
    for (tallies, machine) in tallies.iter().zip(machines) {
        for tally in tallies.iter().filter(|tally| tally.seconds > 0.0) {
            let end = tally.start + Duration::from_secs_f64(tally.seconds);
            let span = spans.entry(machine).or_insert((tally.start, end));
            *span = (span.0.min(tally.start), span.1.max(end));
        }
    }
    spans.values().map(|(start, end)| (*end - *start).as_secs_f64()).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_that_take_turns_are_not_counted_as_running_together() {
        let tally = |start, seconds| Tally {
            iterations: 1,
            start: Duration::from_secs(start),
            seconds,
            ..Tally::default()
        };
        let tallies = [vec![tally(10, 2.0)], vec![tally(12, 3.0), Tally::default()], vec![tally(9000, 4.0)]];
        assert_eq!(span(&tallies, &[0, 0, 1]), 5.0);
        assert_eq!(span(&tallies, &[0, 1, 2]), 4.0);
    }
}
