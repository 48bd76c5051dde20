//! The figures of a row that ran in laps.

use serde::{Deserialize, Serialize};

use super::Latency;
use crate::report::Cell;
use crate::stats::Pace;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figures {
    pub iterations: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<bool>,
    pub gbit_per_s: f64,
    pub mmsg_per_s: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_us: Option<Latency>,
    pub seconds: f64,
    pub steady: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uncertainty_percent: Option<f64>,
}

impl Figures {
    /// Each of `pace`'s iterations moved so many `messages` of `bytes`.
    pub fn new(pace: &Pace, messages: usize, bytes: usize) -> Self {
        let messages_per_s = pace.iterations as f64 * messages as f64 / pace.seconds;
        Self {
            iterations: pace.iterations,
            verified: None,
            gbit_per_s: messages_per_s * bytes as f64 * 8.0 / 1e9,
            mmsg_per_s: messages_per_s / 1e6,
            latency_us: None,
            seconds: pace.seconds,
            steady: pace.is_steady(),
            uncertainty_percent: pace.uncertainty_percent(),
        }
    }

    /// With `more` before the uncertainty.
    pub fn cells(&self, more: impl IntoIterator<Item = Cell>) -> impl Iterator<Item = Cell> {
        let latency = self.latency_us.into_iter().flat_map(|latency| {
            [
                Cell::figure("p50 µs", latency.p50),
                Cell::figure("mean µs", latency.mean),
                Cell::figure("p99 µs", latency.p99),
            ]
        });
        let last = [Cell::uncertainty(self.uncertainty_percent, self.steady), Cell::verified(self.verified)];
        [Cell::new("iterations", 11, self.iterations)].into_iter().chain(latency).chain(more).chain(last)
    }
}
