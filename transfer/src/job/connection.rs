//! The TCP connection that carries a job's calls. A wait on it times out only when no rank makes progress.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::heartbeat::LostRanks;
use super::{Peer, framing};
use crate::{Error, Result, Watch};

/// How soon a blocked call notices that the job has failed, with the default timeout or a shorter one.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// A job with a longer timeout checks less often, because each check wakes a core.
const CHECKS_PER_TIMEOUT: u32 = 600;
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// A wait that starts again whenever another rank reports progress.
pub(super) struct Wait<'a> {
    watch: &'a Watch,
    since: Instant,
    progress_reports: u64,
}

impl<'a> Wait<'a> {
    pub fn new(watch: &'a Watch) -> Self {
        Self { watch, since: Instant::now(), progress_reports: watch.progress_reports().load(Relaxed) }
    }

    pub fn has_lasted(&mut self, max_wait: Duration) -> bool {
        if self.watch.progress_reports().load(Relaxed) != self.progress_reports {
            *self = Self::new(self.watch);
        }
        self.since.elapsed() > max_wait
    }
}

pub(super) struct Connection {
    peer: Peer,
    stream: TcpStream,
    watch: Watch,
    lost_ranks: Arc<LostRanks>,
    max_wait: Duration,
}

impl Connection {
    pub(super) fn new(
        peer: Peer,
        stream: TcpStream,
        watch: &Watch,
        lost_ranks: &Arc<LostRanks>,
        max_wait: Duration,
    ) -> Result<Self> {
        let interval = (watch.timeout() / CHECKS_PER_TIMEOUT).clamp(CHECK_INTERVAL, MAX_CHECK_INTERVAL);
        stream
            .set_read_timeout(Some(interval))
            .and_then(|()| stream.set_write_timeout(Some(interval)))
            .map_err(|cause| Error::system("set a socket's timeout", cause))?;
        Ok(Self { peer, stream, watch: watch.clone(), lost_ranks: lost_ranks.clone(), max_wait })
    }

    pub(super) fn peer(&self) -> &Peer {
        &self.peer
    }

    /// The peer's IP address. A broken connection gives loopback instead, and fails at its next use.
    pub(super) fn address(&self) -> IpAddr {
        self.stream.peer_addr().map_or(Ipv4Addr::LOCALHOST.into(), |address| address.ip().to_canonical())
    }

    /// As [`address`](Self::address), for this end.
    pub(super) fn own_address(&self) -> IpAddr {
        self.stream.local_addr().map_or(Ipv4Addr::LOCALHOST.into(), |address| address.ip().to_canonical())
    }

    pub(super) fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        framing::write_bytes(self, bytes).map_err(|cause| self.explain(&cause))
    }

    pub(super) fn receive_bytes(&mut self) -> Result<Vec<u8>> {
        framing::read_bytes(self, framing::MAX_VALUE_LEN).map_err(|cause| self.explain(&cause))
    }

    /// Sends `value`. If the peer is lost and the job goes on without it, this does nothing.
    pub(super) fn send(&mut self, value: &impl Serialize) -> Result<()> {
        self.outliving(|connection| {
            framing::write(connection, value).map_err(|cause| connection.explain(&cause))
        })
        .map(drop)
    }

    /// Makes `call`. If the peer is lost and the job goes on without it, that loss is the inner error.
    pub(super) fn outliving<R>(&mut self, call: impl FnOnce(&mut Self) -> Result<R>) -> Result<Result<R>> {
        match self.lost_ranks.of(self.peer.rank).map_or_else(|| call(self), Err) {
            Ok(value) => Ok(Ok(value)),
            Err(cause) if self.watch.check().is_err() => Err(cause),
            Err(cause) => self.lost_ranks.note(&self.peer, cause).map(Err),
        }
    }

    pub(super) fn receive<V: DeserializeOwned>(&mut self) -> Result<V> {
        framing::read(self, framing::MAX_VALUE_LEN).map_err(|cause| self.explain(&cause))
    }

    fn explain(&self, cause: &io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::TimedOut => self.peer.stalled(self.max_wait),
            io::ErrorKind::InvalidData => {
                Error::invalid(format!("could not pass a value with rank {}: {cause}", self.peer.rank))
            }
            _ => {
                // A rank that fails sends the cause on its heartbeat connection before it closes this one. The pause
                // lets that cause arrive.
                std::thread::sleep(CHECK_INTERVAL);
                self.peer.ended()
            }
        }
    }

    fn retry(&mut self, mut attempt: impl FnMut(&mut TcpStream) -> io::Result<usize>) -> io::Result<usize> {
        let mut wait = Wait::new(&self.watch);
        loop {
            match attempt(&mut self.stream) {
                Err(cause)
                    if matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                outcome => return outcome,
            }
            if self.watch.check().is_err()
                || self.lost_ranks.of(self.peer.rank).is_some()
                || wait.has_lasted(self.max_wait)
            {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }
}

impl Read for Connection {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.retry(|stream| stream.read(bytes))
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(|stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
