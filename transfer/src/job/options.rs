//! The settings with which a rank joins a job.

use std::net::IpAddr;
use std::time::Duration;

use crate::Watch;

/// Settings for [`Job::join`](super::Job::join). Change the fields of the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobOptions {
    /// The longest wait without progress. Once the ranks have met, all use rank 0's value. Default: 30 seconds.
    pub timeout: Duration,
    /// `HOST:PORT` to meet at, in place of asking the launcher. With no launcher, the process that can listen
    /// there becomes rank 0, and the others are numbered by host.
    pub rendezvous: Option<String>,
    /// How many ranks meet at `rendezvous`, where no launcher says. Default: 2.
    pub ranks: usize,
    /// Only ranks with the same name are admitted. The variable `RAILGAUGE_SECRET` has to match too.
    pub name: String,
    /// The local address from which to connect to rank 0. Default: that of the route to it.
    pub source_address: Option<IpAddr>,
}

impl Default for JobOptions {
    fn default() -> Self {
        Self {
            timeout: Watch::default().timeout(),
            rendezvous: None,
            ranks: 2,
            name: String::new(),
            source_address: None,
        }
    }
}
