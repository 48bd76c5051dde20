//! Short values between any two ranks. The heartbeat threads carry them through rank 0, so no third rank has to call.

use std::collections::VecDeque;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::heartbeat::WAKE;
use super::routing::garbled;
use super::{Peer, framing};
use crate::{Error, ErrorKind, Result, Watch};

/// A failed transfer waits this long for the news that its peer has died, which is the better error.
const NOTICE_DELAY: Duration = Duration::from_millis(300);

#[derive(Serialize, Deserialize)]
pub(super) struct Relayed {
    sender: usize,
    pub receiver: usize,
    value: Vec<u8>,
}

/// The values on their way between the callers and the heartbeat thread.
#[derive(Default)]
pub(super) struct Queues {
    pub outgoing: VecDeque<Relayed>,
    pub arrived: VecDeque<Relayed>,
}

/// The part of a job that any thread can use, and that waits for no other rank. Collectives connect two ranks through
/// it. It is no part of the API.
#[derive(Clone)]
pub struct Relay {
    pub(super) me: Peer,
    pub(super) watch: Watch,
    pub(super) commands: Arc<UnixStream>,
    pub(super) queues: Arc<Mutex<Queues>>,
}

impl Relay {
    /// Sends a `value` of a few hundred bytes to `rank`. The values between two ranks keep their order.
    ///
    /// # Errors
    /// The value cannot be serialised.
    pub fn send(&self, rank: usize, value: &impl Serialize) -> Result<()> {
        let value = postcard::to_stdvec(value).map_err(garbled)?;
        lock(&self.queues).outgoing.push_back(Relayed { sender: self.me.rank, receiver: rank, value });
        self.command(WAKE);
        Ok(())
    }

    /// The next value that has arrived, with its sender.
    ///
    /// # Errors
    /// The value is of another type.
    pub fn try_receive<V: DeserializeOwned>(&self) -> Result<Option<(usize, V)>> {
        let Some(relayed) = lock(&self.queues).arrived.pop_front() else { return Ok(None) };
        Ok(Some((relayed.sender, framing::decode(&relayed.value).map_err(garbled)?)))
    }

    /// As [`Job::watch`](super::Job::watch).
    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    /// As [`Job::fail`](super::Job::fail).
    pub fn fail(&self, error: Error) -> Error {
        let since = Instant::now();
        while matches!(error.kind(), ErrorKind::Transfer | ErrorKind::PeerLost)
            && self.watch.check().is_ok()
            && since.elapsed() < NOTICE_DELAY
        {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.watch.raise(error.clone());
        self.command(WAKE);
        self.watch.check().err().unwrap_or(error).at_rank(self.me.rank, &self.me.host)
    }

    pub(super) fn command(&self, command: u8) {
        // The write fails only once the job has been dropped.
        let _ = (&*self.commands).write(&[command]);
    }
}

pub(super) fn lock(queues: &Mutex<Queues>) -> MutexGuard<'_, Queues> {
    queues.lock().unwrap_or_else(PoisonError::into_inner)
}
