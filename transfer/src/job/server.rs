//! Rank 0's side of the bootstrap: it listens until all other ranks have connected.

use std::collections::{HashMap, HashSet};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};

use super::bootstrap::{Membership, PeerStreams};
use super::handshake::{Admission, Hello, Key, Nonce};
use super::listener::{Admitter, Listener};
use super::{Peer, could_not_meet, framing, open_files};
use crate::{Error, Result};

pub(super) struct Server {
    pub listener: TcpListener,
    pub key: Key,
    pub size: usize,
}

#[derive(Default)]
struct Registry {
    size: usize,
    /// The clients that have made only the first of their two connections.
    half_connected: HashMap<Nonce, TcpStream>,
    joined: Vec<(Hello, TcpStream, TcpStream)>,
    ranks_taken: HashSet<usize>,
}

impl Server {
    pub(super) fn admit_all(self, host: &str, timeout: Duration) -> Result<Membership> {
        let mut registry = Registry { size: self.size, ..Registry::default() };
        if let Err(error) =
            Listener::new(self.listener, self.key).and_then(|it| registry.fill(it, host, timeout))
        {
            let error = error.at_rank(0, host);
            registry.send_to_all(&Admission::Failed(error.clone()));
            return Err(error);
        }
        // Clients that came without a rank are numbered by host, starting with the host of rank 0.
        registry
            .joined
            .sort_by_cached_key(|(hello, ..)| (hello.rank, hello.host != host, hello.host.clone()));
        let mut peers = Vec::new();
        for ((hello, mut messages, heartbeat), rank) in registry.joined.into_iter().zip(1..) {
            // A failed write is ignored here, because the heartbeat thread reports a client that has gone.
            let _ = framing::write(
                &mut messages,
                &Admission::Welcome { rank, host_of_rank_0: host.to_owned(), timeout },
            );
            peers.push(PeerStreams { peer: Peer { rank, host: hello.host }, messages, heartbeat });
        }
        Ok(Membership { rank: 0, size: self.size, timeout, peers })
    }
}

impl Registry {
    fn is_full(&self) -> bool {
        self.joined.len() + 1 == self.size
    }

    fn fill(&mut self, mut listener: Listener, host: &str, timeout: Duration) -> Result<()> {
        if let Err(shortage) = open_files::reserve_for(self.size) {
            self.refuse_all(&mut listener, &shortage.clone().at_rank(0, host), timeout);
            return Err(shortage);
        }
        let (mut last_arrival, mut last_notice) = (Instant::now(), Instant::now());
        while !self.is_full() {
            let joined = self.joined.len();
            listener.serve(timeout / 16, self)?;
            if self.joined.len() > joined {
                last_arrival = Instant::now();
            } else if last_arrival.elapsed() > timeout - timeout / 8 {
                return Err(self.missing_ranks_error(&listener));
            }
            let is_notice_due = last_notice.elapsed() > timeout / 8;
            if is_notice_due || self.is_full() {
                self.drop_disconnected()?;
            }
            if is_notice_due {
                self.send_to_all(&Admission::Waiting);
                last_notice = Instant::now();
            }
        }
        Ok(())
    }

    /// Tells each client why the job cannot start, and disconnects it. A client that got no answer would blame the
    /// network.
    fn refuse_all(&mut self, listener: &mut Listener, cause: &Error, timeout: Duration) {
        let (mut remaining, deadline) = (self.size - 1, Instant::now() + timeout / 2);
        while remaining > 0 && Instant::now() < deadline && listener.serve(timeout / 16, self).is_ok() {
            self.send_to_all(&Admission::Failed(cause.clone()));
            remaining = remaining.saturating_sub(self.joined.len());
            self.joined.clear();
        }
    }

    fn missing_ranks_error(&self, listener: &Listener) -> Error {
        let count = self.size - 1 - self.joined.len();
        let mut cause = if self.joined.iter().any(|(hello, ..)| hello.rank.is_none()) {
            format!("{count} of {} did not arrive", self.size)
        } else {
            let absent = (1..self.size).filter(|rank| !self.ranks_taken.contains(rank));
            let absent: Vec<_> = absent.take(16).map(|rank| format!("rank {rank}")).collect();
            format!(
                "{}{} did not arrive",
                absent.join(", "),
                if count > absent.len() { " and more" } else { "" }
            )
        };
        if listener.rejected > 0 {
            cause += &format!(
                "; {} connections of another job or with other settings were turned away",
                listener.rejected
            );
        }
        let address = listener.socket.local_addr().map(|address| address.to_string()).unwrap_or_default();
        could_not_meet(cause)
            .with_remedy(format!("check that they started and can reach {address}, or raise the timeout"))
    }

    /// Forgets the clients that have disconnected. One that was started by hand may be started again. One that a
    /// launcher started will not be, so its loss is an error.
    fn drop_disconnected(&mut self) -> Result<()> {
        let has_left = |(_, _, heartbeat): &mut (Hello, TcpStream, TcpStream)| {
            recv(heartbeat.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT)
                != Err(Errno::EAGAIN)
        };
        let departed: Vec<_> = self.joined.extract_if(.., has_left).collect();
        let mut ranks =
            departed.into_iter().filter_map(|(hello, ..)| Some(Peer { rank: hello.rank?, host: hello.host }));
        ranks.next().map_or(Ok(()), |peer| Err(peer.ended()))
    }

    fn send_to_all(&mut self, admission: &Admission) {
        for (_, messages, _) in &mut self.joined {
            let _ = framing::write(messages, admission);
        }
    }
}

impl Admitter for Registry {
    fn wants(&self, hello: &Hello) -> bool {
        let is_free = |rank| (1..self.size).contains(&rank) && !self.ranks_taken.contains(&rank);
        !self.is_full() && hello.rank.is_none_or(is_free)
    }

    fn admit(&mut self, hello: Hello, stream: TcpStream) {
        if !hello.is_heartbeat {
            self.half_connected.insert(hello.client_id, stream);
        } else if let Some(messages) = self.half_connected.remove(&hello.client_id) {
            self.ranks_taken.extend(hello.rank);
            self.joined.push((hello, messages, stream));
        }
    }
}
