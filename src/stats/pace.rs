//! Running an action in laps: first to warm up, then until its mean time is steady.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::Steadiness;
use crate::plan::Effort;

/// Long enough that starting and draining a queue, some ten microseconds, does not show.
const LAP_SECONDS: f64 = 0.01;
/// Its samples are kept until the lap is over.
const LONGEST_LAP: u64 = 1 << 20;
const LAPS_FOR_AN_INTERVAL: u64 = 3;
const LAPS_FOR_STEADY: u64 = 8;
const LAPS_OF_A_FIXED_COUNT: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lap {
    pub count: u64,
    pub is_warm_up: bool,
}

pub struct Pace {
    effort: Effort,
    lap: Lap,
    /// A first lap may be slow for other reasons than its length, so it takes two in a row to end the warm-up.
    was_long: bool,
    began: Instant,
    steadiness: Steadiness,
    /// Of the laps after the warm-up.
    pub iterations: u64,
    pub seconds: f64,
}

impl Pace {
    pub fn new(effort: Effort) -> Self {
        let lap = Lap { count: 1, is_warm_up: true };
        Self {
            effort,
            lap,
            was_long: false,
            began: Instant::now(),
            steadiness: Steadiness::default(),
            iterations: 0,
            seconds: 0.0,
        }
    }

    /// None when there have been enough.
    pub fn next_lap(&self) -> Option<Lap> {
        let (laps, is_overdue) = (self.steadiness.rounds(), self.began.elapsed() >= self.effort.budget);
        let count = match self.effort.iterations {
            _ if self.lap.is_warm_up => self.lap.count,
            Some(all) => self.lap.count.min(all.div_ceil(LAPS_OF_A_FIXED_COUNT)).min(all - self.iterations),
            None if laps >= LAPS_FOR_AN_INTERVAL && is_overdue
                || laps >= LAPS_FOR_STEADY && self.is_steady() =>
            {
                0
            }
            None => self.lap.count,
        };
        (count > 0).then_some(Lap { count, ..self.lap })
    }

    pub fn record(&mut self, lap: Lap, seconds: f64) {
        self.record_within(lap, seconds, seconds);
    }

    /// For a lap that took `whole_seconds`, of which only `seconds` count.
    pub fn record_within(&mut self, lap: Lap, seconds: f64, whole_seconds: f64) {
        if !lap.is_warm_up {
            self.steadiness.add(seconds, lap.count as f64);
            (self.iterations, self.seconds) = (self.iterations + lap.count, self.seconds + seconds);
            return;
        }
        let is_long = whole_seconds >= LAP_SECONDS || lap.count == LONGEST_LAP;
        if !is_long {
            let growth = (1.1 * LAP_SECONDS / whole_seconds).min(8.0);
            self.lap.count = ((lap.count as f64 * growth).ceil() as u64).min(LONGEST_LAP);
        }
        self.lap.is_warm_up = !(is_long && self.was_long);
        (self.was_long, self.began) = (is_long, Instant::now());
    }

    pub fn uncertainty_percent(&self) -> Option<f64> {
        self.steadiness.uncertainty_percent()
    }

    pub fn is_steady(&self) -> bool {
        self.uncertainty_percent().is_some_and(|percent| percent <= self.effort.precision_percent)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn paced(iterations: Option<u64>, mut seconds: impl FnMut(u64) -> f64) -> Pace {
        let mut pace = Pace::new(Effort { iterations, precision_percent: 1.0, budget: Duration::MAX });
        while let Some(lap) = pace.next_lap() {
            pace.record(lap, seconds(lap.count));
        }
        pace
    }

    #[test]
    fn a_fixed_count_is_met_exactly() {
        for count in [1, 7, 1000, 123_457] {
            assert_eq!(paced(Some(count), |count| count as f64 * 3e-6).iterations, count);
        }
    }

    #[test]
    fn a_slow_start_neither_counts_nor_shortens_the_laps() {
        let mut start_up = Some(0.5);
        let pace = paced(None, |count| start_up.take().unwrap_or(0.0) + 1e-5 + count as f64 * 1e-6);
        assert!(pace.is_steady() && (pace.seconds / pace.iterations as f64 / 1e-6 - 1.0).abs() < 0.002);
    }
}
