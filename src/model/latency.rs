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
