//! The statistics of a row's latency samples.

use serde::{Deserialize, Serialize};

/// All are in µs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub min: f64,
    pub p50: f64,
    pub mean: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
    pub stdev: f64,
}

impl Latency {
    /// Each rank's own figures, averaged. The extremes are those of all ranks.
    pub fn of_ranks(ranks: impl ExactSizeIterator<Item = Self> + Clone) -> Self {
        let each = |figure: fn(Self) -> f64| ranks.clone().map(figure);
        let mean = |figure| each(figure).sum::<f64>() / ranks.len() as f64;
        Self {
            min: each(|it| it.min).fold(f64::INFINITY, f64::min),
            p50: mean(|it| it.p50),
            mean: mean(|it| it.mean),
            p99: mean(|it| it.p99),
            p999: mean(|it| it.p999),
            max: each(|it| it.max).fold(0.0, f64::max),
            stdev: mean(|it| it.stdev),
        }
    }
}
