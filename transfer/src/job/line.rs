//! The connection that carries a job's calls. Its waits last while any rank makes progress.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lifeline::Losses;
use super::{Peer, wire};
use crate::{Error, Result, Watch};

/// How soon a blocked call notices that the job has failed.
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// A wait that starts again whenever another rank reports progress.
pub(super) struct Wait<'a> {
    watch: &'a Watch,
    since: Instant,
    news: u64,
}

impl<'a> Wait<'a> {
    pub fn new(watch: &'a Watch) -> Self {
        Self { watch, since: Instant::now(), news: watch.news().load(Relaxed) }
    }

    pub fn has_lasted(&mut self, patience: Duration) -> bool {
        if self.watch.news().load(Relaxed) != self.news {
            *self = Self::new(self.watch);
        }
        self.since.elapsed() > patience
    }
}

pub(super) struct Line {
    peer: Peer,
    stream: TcpStream,
    watch: Watch,
    losses: Arc<Losses>,
    patience: Duration,
}

impl Line {
    pub(super) fn new(
        peer: Peer,
        stream: TcpStream,
        watch: &Watch,
        losses: &Arc<Losses>,
        patience: Duration,
    ) -> Result<Self> {
        stream
            .set_read_timeout(Some(LOOK_EVERY))
            .and_then(|()| stream.set_write_timeout(Some(LOOK_EVERY)))
            .map_err(|cause| Error::system("set a socket's timeout", cause))?;
        Ok(Self { peer, stream, watch: watch.clone(), losses: losses.clone(), patience })
    }

    pub(super) fn peer(&self) -> &Peer {
        &self.peer
    }

    /// Of the other end. A connection that has broken has none, and fails at its next use.
    pub(super) fn address(&self) -> IpAddr {
        self.stream.peer_addr().map_or(Ipv4Addr::LOCALHOST.into(), |address| address.ip().to_canonical())
    }

    pub(super) fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        wire::write_bytes(self, bytes).map_err(|cause| self.explain(&cause))
    }

    pub(super) fn receive_bytes(&mut self) -> Result<Vec<u8>> {
        wire::read_bytes(self, wire::LONGEST_VALUE).map_err(|cause| self.explain(&cause))
    }

    /// A rank that the job outlives is passed over.
    pub(super) fn send(&mut self, value: &impl Serialize) -> Result<()> {
        self.outliving(|line| wire::write(line, value).map_err(|cause| line.explain(&cause))).map(drop)
    }

    /// The inner error is the loss of the peer, where the job outlives it.
    pub(super) fn outliving<R>(&mut self, call: impl FnOnce(&mut Self) -> Result<R>) -> Result<Result<R>> {
        match self.losses.of(self.peer.rank).map_or_else(|| call(self), Err) {
            Ok(value) => Ok(Ok(value)),
            Err(cause) if self.watch.check().is_err() => Err(cause),
            Err(cause) => self.losses.note(&self.peer, cause).map(Err),
        }
    }

    pub(super) fn receive<V: DeserializeOwned>(&mut self) -> Result<V> {
        wire::read(self, wire::LONGEST_VALUE).map_err(|cause| self.explain(&cause))
    }

    fn explain(&self, cause: &io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::TimedOut => self.peer.stalled(self.patience),
            io::ErrorKind::InvalidData => {
                Error::invalid(format!("could not pass a value with rank {}: {cause}", self.peer.rank))
            }
            _ => {
                // A rank that failed said why on its lifeline, before it closed this connection.
                std::thread::sleep(LOOK_EVERY);
                self.peer.ended()
            }
        }
    }

    fn persist(&mut self, mut attempt: impl FnMut(&mut TcpStream) -> io::Result<usize>) -> io::Result<usize> {
        let mut wait = Wait::new(&self.watch);
        loop {
            match attempt(&mut self.stream) {
                Err(cause)
                    if matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                outcome => return outcome,
            }
            if self.watch.check().is_err()
                || self.losses.of(self.peer.rank).is_some()
                || wait.has_lasted(self.patience)
            {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }
}

impl Read for Line {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.persist(|stream| stream.read(bytes))
    }
}

impl Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.persist(|stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
