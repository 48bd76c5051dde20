//! How long a run of requests lasts.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Length {
    Count(u64),
    Time(Duration),
}

impl Length {
    /// How many more requests may start.
    pub fn left(self, done: u64, start: Instant) -> u64 {
        match self {
            Self::Count(count) => count - done,
            Self::Time(time) if done == 0 || start.elapsed() < time => u64::MAX,
            Self::Time(_) => 0,
        }
    }
}
