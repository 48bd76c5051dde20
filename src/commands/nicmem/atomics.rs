//! All other ranks contend for a word of rank 0's: they add to it, or take and release it as a lock.

use std::time::Instant;

use railgauge_transfer::{
    Batch, Error, ErrorKind, Job, QueuePair, RemoteWindow, Request, Result, Transport, Watch, Window,
};

use super::experiment::{Experiment, Extras};
use super::{Task, Variant};
use crate::measure::payload::word;
use crate::measure::{Connection, connect};

/// The offset of a count that is only ever changed under the lock.
const GUARDED: usize = 8;
const GUARDED_INCREMENTS: u64 = 32;

pub(super) enum Atomics<T: Transport> {
    Owner { words: Window, _connections: Vec<Connection<T>> },
    Client(Box<Client<T>>),
}

pub(super) struct Client<T: Transport> {
    pair: QueuePair<T>,
    /// Where each answer lands.
    answer: Window,
    words: RemoteWindow,
    /// The batch that adds, or the two that take and release the lock.
    idle: [Option<Batch<T>>; 2],
    /// What the lock holds while this rank has it.
    name: u64,
    watch: Watch,
    iterations: u64,
    failed_swaps: u64,
    stolen: u64,
}

impl<T: Transport> Atomics<T> {
    pub(super) fn new(job: &mut Job, transport: &T, task: &Task) -> Result<Self> {
        let own = transport.window(16, task.case.mem[usize::from(job.rank() == 0)].memory(None))?;
        let mut connections =
            connect::star(job, transport, job.size(), &connect::options(job.watch()), Some(&own))?;
        if job.rank() == 0 {
            return Ok(Self::Owner { words: own, _connections: connections });
        }
        let (Some((pair, Some(words))), name) = (connections.pop(), job.rank() as u64) else {
            unreachable!("rank 0 sends its window")
        };
        let batch = |request| pair.batch(own.clone(), [request]).map(Some);
        let idle = match task.case.variant {
            Variant::Lock => [
                batch(Request::compare_swap(0, words, 0, name))?,
                batch(Request::compare_swap(0, words, name, 0))?,
            ],
            _ => [batch(Request::fetch_add(0, words, 1))?, None],
        };
        let watch = job.watch().clone();
        Ok(Self::Client(Box::new(Client {
            pair,
            answer: own,
            words,
            idle,
            name,
            watch,
            iterations: 0,
            failed_swaps: 0,
            stolen: 0,
        })))
    }
}

impl<T: Transport> Client<T> {
    /// Returns what the word held.
    fn run(&mut self, batch: usize) -> Result<u64> {
        self.pair.post(self.idle[batch].take().expect("the last post was waited for"))?;
        self.idle[batch] = Some(self.pair.wait()?);
        word(&self.answer, 0)
    }

    fn with_lock(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut since = None;
        while self.run(0)? != 0 {
            self.failed_swaps += 1;
            self.watch.check()?;
            if since.get_or_insert_with(Instant::now).elapsed() > self.watch.timeout() {
                let message = format!("waited {:?} for rank 0's lock", self.watch.timeout());
                return Err(Error::new(ErrorKind::Timeout, message));
            }
        }
        work(self)?;
        self.stolen += u64::from(self.run(1)? != self.name);
        Ok(())
    }

    /// A read and then a write, which lose counts unless the lock keeps the other ranks out.
    fn increment_guarded(&mut self) -> Result<()> {
        let (local, remote) = (GUARDED..GUARDED + 8, self.words.at(GUARDED));
        let mut run = |request| {
            self.pair.post(self.pair.batch(self.answer.clone(), [request])?).and_then(|()| self.pair.wait())
        };
        run(Request::read(local.clone(), remote))?;
        self.answer.write(GUARDED, &word(&self.answer, GUARDED)?.wrapping_add(1).to_ne_bytes())?;
        run(Request::write(local, remote)).map(drop)
    }
}

impl<T: Transport> Experiment for Atomics<T> {
    fn once(&mut self) -> Result<()> {
        let Self::Client(client) = self else { unreachable!("rank 0 is not busy") };
        client.iterations += 1;
        if client.idle[1].is_some() { client.with_lock(|_| Ok(())) } else { client.run(0).map(drop) }
    }

    fn extras(&mut self) -> Extras {
        let Self::Client(client) = self else { return Extras::default() };
        let failed_swaps = client.failed_swaps as f64 / client.iterations as f64;
        Extras { failed_swaps, ..Extras::default() }
    }

    fn check(&mut self, job: &mut Job, task: &Task) -> Result<Option<String>> {
        let is_lock = task.case.variant == Variant::Lock;
        match self {
            Self::Client(client) => {
                if is_lock {
                    (0..GUARDED_INCREMENTS).try_for_each(|_| client.with_lock(Client::increment_guarded))?;
                }
                job.gather(if is_lock { GUARDED_INCREMENTS } else { client.iterations })?;
                Ok((client.stolen > 0)
                    .then(|| format!("the lock was another rank's at {} releases", client.stolen)))
            }
            Self::Owner { words, .. } => {
                let expected: u64 = job.gather(0)?.into_iter().sum();
                let found = word(words, if is_lock { GUARDED } else { 0 })?;
                Ok((found != expected).then(|| format!("the count is {found}, and should be {expected}")))
            }
        }
    }
}
