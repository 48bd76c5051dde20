//! What rank 0 and the ranks that drive adapters say to each other during a scan.

use std::collections::BTreeMap;
use std::time::Duration;

use railgauge_transfer::{Address, RemoteWindow, Result};
use serde::{Deserialize, Serialize};

use crate::results::Latency;

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// It is answered with [`Answers`].
    Work(Work),
    /// For the deputy: what the document has gained. It has no answer.
    News(String),
    /// It is answered with a unit, which shows that the rank is still there.
    End,
}

/// One action, on several of a rank's queue pairs.
#[derive(Serialize, Deserialize)]
pub struct Work {
    pub action: Action,
    pub items: Vec<Item>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Action {
    /// Makes the queue pairs, which replace all earlier ones. Those of each adapter are numbered from 0.
    Open(Setup),
    Connect,
    /// Times reads on one queue pair after another.
    Read(Length),
    /// Times writes on all the queue pairs at once.
    Write {
        length: Length,
        laps: usize,
    },
    /// Compares what has landed with the payload.
    Check,
    /// Reads the counters of the items' adapters.
    Count,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Setup {
    pub seed: u64,
    pub bytes: usize,
    pub verifies: bool,
    /// Whether the connections are measured one pair at a time, and not as a load. Each then has its own place for
    /// messages to land, and soon gives up on a silent peer.
    pub is_for_pairs: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Length {
    Count(u64),
    Time(Duration),
}

#[derive(Serialize, Deserialize)]
pub struct Item {
    /// Which of the rank's adapters. Shared memory counts as one.
    pub adapter: usize,
    pub queue_pair: usize,
    /// For [`Action::Connect`].
    pub peer: Option<Box<ConnectionInfo>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ConnectionInfo {
    pub address: Address,
    pub landing: RemoteWindow,
}

/// One for each item.
pub type Answers = Vec<Result<Answer>>;

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    Opened(Box<ConnectionInfo>),
    Latency(Latency),
    /// The median lap.
    Lap {
        messages: u64,
        seconds: f64,
    },
    Wrong(String),
    Counters(BTreeMap<String, u64>),
}
