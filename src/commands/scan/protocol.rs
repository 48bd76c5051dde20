//! What rank 0 and the ranks that drive adapters say to each other during a scan.

use std::collections::BTreeMap;

use railgauge_transfer::{Address, RemoteWindow, Result};
use serde::{Deserialize, Serialize};

use crate::measure::Length;
use crate::model::Latency;

#[derive(Serialize, Deserialize)]
pub enum Control {
    /// It is answered with [`Answers`].
    Work(Work),
    /// What the document has gained, for the backup rank. It has no answer.
    Backup(String),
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
        repeats: usize,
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

#[derive(Serialize, Deserialize)]
pub struct Item {
    /// Which of the rank's adapters. Shared memory counts as one.
    pub adapter: usize,
    pub queue_pair: usize,
    /// The other end's address, for [`Action::Connect`].
    pub peer: Option<Box<ConnectionInfo>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ConnectionInfo {
    pub address: Address,
    pub landing: RemoteWindow,
}

/// The answer to each item of a [`Work`].
pub type Answers = Vec<Result<Answer>>;

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    Opened(Box<ConnectionInfo>),
    Latency(Latency),
    /// The median of the repeats.
    Written {
        messages: u64,
        seconds: f64,
        uncertainty_percent: Option<f64>,
    },
    Wrong(String),
    Counters(BTreeMap<String, u64>),
}
