//! Direct connections between the ranks, for data that is too large to pass through rank 0.
//!
//! Each rank is connected to those that are 1, 2, 4, ... ahead of it and behind it, round a ring. Any rank then
//! reaches any other in one hop for each bit of their distance, and all carry an equal share.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::connection::{Connection, Wait};
use super::handshake::Hello;
use super::listener::{Admitter, Listener};
use super::{Job, Peer, bootstrap_error, bootstrap_id, could_not_meet, open_files};
use crate::{Error, Result, random};

/// The connections of one rank to the two that are `distance` away.
pub(super) struct Hop {
    pub distance: usize,
    pub ahead: Connection,
    pub behind: Connection,
}

/// Whether `rank` sends before it receives, in a round in which all send `distance` ahead. Some ranks of each
/// cycle do each, so that full socket buffers cannot deadlock.
pub(super) fn sends_first(rank: usize, distance: usize) -> bool {
    (rank / distance).is_multiple_of(2)
}

/// Where another rank listens.
#[derive(Serialize, Deserialize)]
pub(super) struct Neighbour {
    rank: usize,
    host: String,
    /// `None` means the host of rank 0. Each rank then uses the address at which it reached rank 0.
    address: Option<IpAddr>,
    port: u16,
}

/// The ranks behind this one: those that have yet to connect, and those that have.
struct Arrivals {
    expected: Vec<usize>,
    connected: HashMap<usize, (Peer, TcpStream)>,
}

impl Admitter for Arrivals {
    fn wants(&self, hello: &Hello) -> bool {
        hello.rank.is_some_and(|rank| self.expected.contains(&rank))
    }

    fn admit(&mut self, hello: Hello, stream: TcpStream) {
        let rank = hello.rank.expect("it was wanted");
        self.expected.retain(|&expected| expected != rank);
        self.connected.insert(rank, (Peer { rank, host: hello.host }, stream));
    }
}

impl Job {
    /// Connects the overlay, unless an earlier call has. All ranks have to call it. The connections last as long as
    /// the job.
    pub(super) fn connect_overlay(&mut self) -> Result<()> {
        if self.hops.is_empty() {
            self.hops = self.make_hops().map_err(|error| self.fail(error))?;
        }
        Ok(())
    }

    fn distances(&self) -> impl Iterator<Item = usize> + use<> {
        let size = self.size;
        (0..).map(|bit| 1 << bit).take_while(move |&distance| distance < size)
    }

    fn make_hops(&mut self) -> Result<Vec<Hop>> {
        let all_local = self.are_all_local()?;
        let socket = bootstrap_id::listen(all_local, 0).map_err(bootstrap_error)?;
        let ports = self.gather(socket.local_addr().map_err(bootstrap_error)?.port())?;
        let neighbours = self.scatter((0..ports.len()).map(|rank| self.ahead_of(rank, &ports)).collect())?;

        let (rank, size) = (self.rank, self.size);
        let behind = |distance| (rank + size - distance) % size;
        let mut listener = Listener::new(socket, self.key.clone())?;
        let mut arrivals =
            Arrivals { expected: self.distances().map(behind).collect(), connected: HashMap::new() };
        let mut hops = Vec::new();
        for (distance, neighbour) in self.distances().zip(neighbours) {
            let mut accept = || self.accept(&mut listener, &mut arrivals, behind(distance));
            let (ahead, behind) = if sends_first(rank, distance) {
                let ahead = self.dial(neighbour, all_local)?;
                (ahead, accept()?)
            } else {
                let behind = accept()?;
                (self.dial(neighbour, all_local)?, behind)
            };
            hops.push(Hop { distance, ahead, behind });
            self.watch.note_progress();
        }
        Ok(hops)
    }

    /// Whether all ranks reach rank 0 on loopback. All ranks have to call it.
    pub(super) fn are_all_local(&mut self) -> Result<bool> {
        self.broadcast(Some(self.connections.iter().all(|connection| connection.address().is_loopback())))
    }

    /// The ranks that `rank` connects to.
    fn ahead_of(&self, rank: usize, ports: &[u16]) -> Vec<Neighbour> {
        let ahead = self.distances().map(|distance| (rank + distance) % self.size);
        ahead.map(|other| self.neighbour(other, ports[other])).collect()
    }

    /// Only rank 0 can call this, because only it knows every rank's address.
    pub(super) fn neighbour(&self, rank: usize, port: u16) -> Neighbour {
        let connection = rank.checked_sub(1).map(|index| &self.connections[index]);
        Neighbour {
            rank,
            host: connection.map_or(&self.host, |connection| &connection.peer().host).clone(),
            address: connection.map(Connection::address).filter(|address| !address.is_loopback()),
            port,
        }
    }

    pub(super) fn address_of(&self, neighbour: &Neighbour, all_local: bool) -> SocketAddr {
        let is_on_first_host = all_local || self.rank == 0;
        let first_host =
            if is_on_first_host { Ipv4Addr::LOCALHOST.into() } else { self.connections[0].address() };
        SocketAddr::new(neighbour.address.unwrap_or(first_host), neighbour.port)
    }

    fn dial(&self, neighbour: Neighbour, all_local: bool) -> Result<Connection> {
        let address = self.address_of(&neighbour, all_local);
        let peer = Peer { rank: neighbour.rank, host: neighbour.host };
        // This timeout is shorter than the peer's wait for the connection, because this end can give the better
        // error.
        let stream = TcpStream::connect_timeout(&address, self.watch.timeout() / 2)
            .and_then(|stream| stream.set_nodelay(true).map(|()| stream))
            .map_err(|cause| self.unreachable(&peer, address, cause))?;
        let mut connection = self.connection_to(peer.clone(), stream)?;
        let hello = Hello {
            client_id: random()?,
            is_heartbeat: false,
            rank: Some(self.rank),
            host: self.host.clone(),
        };
        self.key
            .authenticate(&mut connection, &hello)
            .map_err(|cause| self.unreachable(&peer, address, cause))?;
        Ok(connection)
    }

    fn unreachable(&self, Peer { rank, host }: &Peer, address: SocketAddr, cause: io::Error) -> Error {
        if open_files::have_run_out(&cause) {
            return open_files::shortage();
        }
        could_not_meet(format!("rank {rank} ({host}) did not answer at {address}: {cause}"))
            .with_source(cause)
            .with_remedy(
                "let the hosts reach each other on any TCP port: the ranks of a large job connect directly",
            )
    }

    fn accept(&self, listener: &mut Listener, arrivals: &mut Arrivals, rank: usize) -> Result<Connection> {
        let mut wait = Wait::new(&self.watch);
        loop {
            if let Some((peer, stream)) = arrivals.connected.remove(&rank) {
                return self.connection_to(peer, stream);
            }
            self.watch.check()?;
            if wait.has_lasted(self.max_wait) {
                return Err(could_not_meet(format!("rank {rank} did not connect to it")));
            }
            listener.serve(Duration::from_millis(50), arrivals)?;
        }
    }

    fn connection_to(&self, peer: Peer, stream: TcpStream) -> Result<Connection> {
        Connection::new(peer, stream, &self.watch, &self.lost_ranks, self.max_wait)
    }
}
