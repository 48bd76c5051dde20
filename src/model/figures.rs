//! The figures of a row that ran in rounds.

use serde::{Deserialize, Serialize};

use super::{Cell, Latency, significant};

/// What the rounds of a row add up to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Estimate {
    pub iterations: u64,
    pub seconds: f64,
    /// Half the width of the 95% confidence interval.
    pub uncertainty_percent: Option<f64>,
    pub is_steady: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figures {
    pub iterations: u64,
    pub verified: Option<bool>,
    pub gbit_per_s: f64,
    pub mmsg_per_s: f64,
    pub latency_us: Option<Latency>,
    pub seconds: f64,
    pub steady: bool,
    pub uncertainty_percent: Option<f64>,
}

impl Figures {
    /// Computes the rates, where each iteration moved `messages` messages of `bytes` each.
    pub fn new(estimate: &Estimate, messages: usize, bytes: usize) -> Self {
        let messages_per_s = estimate.iterations as f64 * messages as f64 / estimate.seconds;
        Self {
            iterations: estimate.iterations,
            verified: None,
            gbit_per_s: messages_per_s * bytes as f64 * 8.0 / 1e9,
            mmsg_per_s: messages_per_s / 1e6,
            latency_us: None,
            seconds: estimate.seconds,
            steady: estimate.is_steady,
            uncertainty_percent: estimate.uncertainty_percent,
        }
    }

    /// The cells of the figures. The caller's own, `more`, go before the uncertainty.
    pub fn cells(&self, more: impl IntoIterator<Item = Cell>) -> impl Iterator<Item = Cell> {
        let cells =
            |Latency { p50, mean, p99, .. }| Cell::figures(["p50 µs", "mean µs", "p99 µs"], [p50, mean, p99]);
        let latency = self.latency_us.into_iter().flat_map(cells);
        let last = [Cell::uncertainty(self.uncertainty_percent, self.steady), Cell::verified(self.verified)];
        [Cell::new("iterations", 11, self.iterations)].into_iter().chain(latency).chain(more).chain(last)
    }
}

/// The pairs of one rail: the sum of their rates, and the highest of their medians.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RailRecord {
    pub device: String,
    pub pairs: usize,
    pub gbit_per_s: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p50_us: Option<f64>,
}

impl RailRecord {
    /// Adds one pair's figures to the record of its `device`.
    pub fn add(rails: &mut Vec<Self>, device: String, gbit_per_s: f64, p50_us: Option<f64>) {
        let Some(rail) = rails.iter_mut().find(|rail| rail.device == device) else {
            return rails.push(Self { device, pairs: 1, gbit_per_s, p50_us });
        };
        rail.pairs += 1;
        rail.gbit_per_s += gbit_per_s;
        rail.p50_us = rail.p50_us.into_iter().chain(p50_us).reduce(f64::max);
    }

    /// The remark that lists the rails' figures, if there are several.
    pub fn cell(rails: &[Self], unit: &str) -> Option<Cell> {
        let each = Vec::from_iter(
            rails.iter().map(|rail| format!("{} {}", rail.device, significant(rail.figure()))),
        );
        (rails.len() > 1).then(|| Cell::remark("by rail", format!("{} {unit}", each.join(", "))))
    }

    /// The figure that the row is measured for.
    pub fn figure(&self) -> f64 {
        self.p50_us.unwrap_or(self.gbit_per_s)
    }
}
