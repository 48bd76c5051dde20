//! What rank 0 and the ranks that drive adapters say to each other during a scan.

use std::collections::BTreeMap;
use std::time::Duration;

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
    /// Streams changing payloads on all the queue pairs at once, for so long, and checks them as they arrive.
    Stream(Duration),
    /// Compares what has landed with the payload.
    Check,
    /// Reads the counters of the items' adapters.
    Count,
    /// Tries whether the GPUs of the items' adapters can post to them.
    TryGpuPosting,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Setup {
    pub seed: u64,
    pub bytes: usize,
    pub verifies: bool,
    pub is_on_gpu: bool,
    pub traffic: Traffic,
}

/// What the connections of a set-up are for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Traffic {
    /// They are measured one pair at a time. Each has its own place for messages to land, and soon gives up on a silent
    /// peer.
    Pairs,
    /// The same, with writes that each adapter's GPU posts, and no reads.
    PairsFromGpus,
    /// They load the fabric together.
    Load,
    /// They carry [`Action::Stream`], each into a ring of its own.
    Streams,
}

#[derive(Serialize, Deserialize)]
pub struct Item {
    /// Which of the rank's adapters. Shared memory counts as one.
    pub adapter: usize,
    pub queue_pair: usize,
    pub is_sender: bool,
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
    Streamed(Box<Streamed>),
    Wrong(String),
    Counters(BTreeMap<String, u64>),
}

/// What one end of a stream saw. Times are in seconds from the start of the action.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Streamed {
    /// The messages that have completed, or arrived.
    pub messages: u64,
    /// For a sender, the time from its first post to its last completion.
    pub seconds: f64,
    /// When the queue pair last worked, and how it then failed.
    pub failure: Option<(f64, String)>,
    pub checked: u64,
    pub wrong: u64,
    pub first_wrong: Option<(f64, String)>,
    /// For a receiver, the latency of its small reads from the sender.
    pub latency: Option<Latency>,
}
