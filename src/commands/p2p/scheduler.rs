//! Rank 0's decisions within a row: when warm-up is over, and how long a round lasts.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::{Report, RoundStats, StreamReport, Task, TimedRound};
use crate::measure::{Sampler, host_time};
use crate::model::{Estimate, Test};
use crate::output::Progress;

/// This is long enough that filling and draining a queue, a few microseconds, does not show.
const MIN_ROUND_SECONDS: f64 = 0.005;
const MAX_ROUND_SECONDS: f64 = 0.2;
const WARM_UP: Duration = Duration::from_millis(10);
/// Streams that run together may start and stop up to this share of a round apart.
const MAX_SKEW: f64 = 0.01;
/// The 99.9th percentile needs at least 1,000 samples.
const MIN_LATENCY_SAMPLES: u64 = 1000;

/// One rank's streams in one round, with the number of the clock that timed them.
pub type RankStats = (usize, Vec<RoundStats>);

pub struct RoundScheduler<'a> {
    task: &'a Task,
    progress: Progress,
    sampler: Sampler,
    round: TimedRound,
    round_began: Instant,
    /// The least time that calling a round and gathering its statistics has taken.
    coordination: f64,
    /// The iterations of all streams together.
    iterations: u64,
    peak_messages_per_s: f64,
}

impl<'a> RoundScheduler<'a> {
    pub fn new(task: &'a Task, progress: Progress) -> Self {
        let min_iterations = if task.case.test == Test::Lat { MIN_LATENCY_SAMPLES } else { 0 };
        let sampler: Sampler = Sampler::new(task.case.stop_rule, host_time);
        Self {
            task,
            progress,
            sampler: sampler.with_min_iterations(min_iterations),
            round: TimedRound { duration: Duration::from_secs_f64(MIN_ROUND_SECONDS), is_warm_up: true },
            round_began: Instant::now(),
            coordination: f64::INFINITY,
            iterations: 0,
            peak_messages_per_s: 0.0,
        }
    }

    pub(super) fn next_round(&mut self) -> Option<TimedRound> {
        self.round_began = Instant::now();
        if self.coordination.is_infinite() {
            self.sampler.restart();
        }
        (self.round.is_warm_up || !self.sampler.has_enough()).then_some(self.round)
    }

    pub(super) fn record(&mut self, ranks: &[RankStats]) {
        let mut round = RoundStats::default();
        ranks.iter().flat_map(|(_, streams)| streams).for_each(|stats| round.add(stats));
        let seconds = span(ranks);
        if self.round.is_warm_up {
            self.coordination = self.coordination.min(self.round_began.elapsed().as_secs_f64() - seconds);
            if self.sampler.elapsed() >= WARM_UP {
                self.round = TimedRound { duration: self.round_duration(ranks), is_warm_up: false };
                self.sampler.restart();
            }
            return;
        }
        let figure = match self.task.case.test {
            Test::Lat => (round.sum_of_medians, round.iterations as f64),
            Test::Bw => (round.messages as f64, seconds),
        };
        self.iterations += round.iterations;
        let of_each_stream = self.iterations / self.task.case.streams() as u64;
        self.sampler.record(of_each_stream - self.estimate().iterations, seconds, figure);
        self.peak_messages_per_s = self.peak_messages_per_s.max(round.messages as f64 / seconds);
        self.progress.show_iterations(of_each_stream);
    }

    /// Several streams need rounds so long that all of them are running for nearly all of the time.
    fn round_duration(&self, ranks: &[RankStats]) -> Duration {
        let Task { case, config, .. } = self.task;
        if case.streams() == 1 {
            return self.round.duration;
        }
        let streams = ranks.iter().flat_map(|(_, streams)| streams);
        let per_message =
            streams.map(|stats| stats.seconds / stats.messages.max(1) as f64).fold(0.0, f64::max);
        let skew = self.coordination.max(per_message * config.chain as f64);
        let full_queues = per_message * (config.depth * case.qps) as f64;
        let at_least = if case.test == Test::Bw { 2.0 * full_queues } else { 0.0 };
        Duration::from_secs_f64((skew / MAX_SKEW).clamp(MIN_ROUND_SECONDS, MAX_ROUND_SECONDS).max(at_least))
    }

    pub fn estimate(&self) -> Estimate {
        self.sampler.estimate()
    }

    pub fn into_report(self, streams: Vec<StreamReport>) -> Report {
        Report { streams, estimate: self.estimate(), peak_messages_per_s: self.peak_messages_per_s }
    }
}

/// The time from the first start to the last end on one host, for the host where that is longest. Adding the
/// streams' own rates would count a link twice wherever they took turns on it.
fn span(ranks: &[RankStats]) -> f64 {
    let mut spans = HashMap::new();
    for (machine, streams) in ranks {
        for stats in streams.iter().filter(|stats| stats.seconds > 0.0) {
            let end = stats.start + Duration::from_secs_f64(stats.seconds);
            let span = spans.entry(machine).or_insert((stats.start, end));
            *span = (span.0.min(stats.start), span.1.max(end));
        }
    }
    spans.values().map(|(start, end)| (*end - *start).as_secs_f64()).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_that_take_turns_are_not_counted_as_running_together() {
        let stats = |start, seconds| RoundStats {
            iterations: 1,
            start: Duration::from_secs(start),
            seconds,
            ..RoundStats::default()
        };
        let on_machines = |machines: [usize; 3]| {
            let streams =
                [vec![stats(10, 2.0)], vec![stats(12, 3.0), RoundStats::default()], vec![stats(9000, 4.0)]];
            span(&Vec::from_iter(machines.into_iter().zip(streams)))
        };
        assert_eq!(on_machines([0, 0, 1]), 5.0);
        assert_eq!(on_machines([0, 1, 2]), 4.0);
    }
}
