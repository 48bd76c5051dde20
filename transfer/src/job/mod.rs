//! The ranks of a job: how they meet, swap set-up data, and learn that one of them is gone.
//!
//! Every rank holds two TCP connections, both to rank 0, so set-up grows linearly. One carries the calls of [`Job`]
//! and is read by the caller alone. The other carries heartbeats, which a thread watches. Calls whose traffic grows
//! with the square of the ranks use direct connections between the ranks, to spare rank 0.

mod bootstrap;
mod bootstrap_id;
mod client;
mod connection;
pub(crate) mod framing;
pub(crate) mod handshake;
mod heartbeat;
mod launcher;
pub(crate) mod listener;
mod local;
#[cfg(feature = "mpi")]
mod mpi;
mod open_files;
mod options;
mod overlay;
mod peer;
mod pmi;
mod pmix;
mod relay;
mod routing;
mod server;
mod slurm;
mod split;
mod torchrun;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::bootstrap::{PeerStreams, Role, RootAddress};
use self::connection::Connection;
use self::handshake::Key;
use self::heartbeat::{Heartbeat, LostRanks};
use self::launcher::Launcher;
pub use self::local::LocalRanks;
pub use self::options::JobOptions;
use self::overlay::Hop;
use self::peer::Peer;
pub use self::relay::Relay;
use crate::{Error, ErrorKind, Result, Watch};

/// This process's membership of a job: its rank, and its connections to the other ranks.
///
/// The calls that move values are collective, apart from [`send_to`](Self::send_to) and
/// [`receive_from`](Self::receive_from): every rank makes the same ones in the same order. They are
/// for set-up, and a value may take up to 16 MiB. Each fails once any rank has failed, ended or stalled.
/// Dropping a job without [`finish`](Self::finish) counts as ending.
pub struct Job {
    rank: usize,
    size: usize,
    host: String,
    /// Rank 0 has connections to ranks 1, 2, ... Every other rank has one, to rank 0.
    connections: Vec<Connection>,
    /// The overlay's connections, to the ranks at doubling distances. They are made when a call first needs them.
    hops: Vec<Hop>,
    key: Key,
    /// How long a call waits while no rank makes progress.
    max_wait: Duration,
    heartbeat: Heartbeat,
    watch: Watch,
    lost_ranks: Arc<LostRanks>,
    /// Whether it was [split](Self::split) from another job, which outlasts it.
    #[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "only MPI has to be ended"))]
    is_part: bool,
}

// The key is left out, because it is a secret.
impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("rank", &self.rank)
            .field("size", &self.size)
            .field("host", &self.host)
            .field("watch", &self.watch)
            .finish_non_exhaustive()
    }
}

impl Job {
    /// The most ranks in a job.
    pub const MAX_RANKS: usize = 1 << 16;

    /// The rank that a launcher gave this process, if one started it.
    pub fn launched_rank() -> Option<usize> {
        Launcher::detect().ok()?.map(|launcher| launcher.rank)
    }

    /// Meets the other ranks that Open MPI, MPICH, Slurm, torchrun or [`LocalRanks`] started, or those at
    /// [`JobOptions::rendezvous`]. Call it once in a process.
    ///
    /// # Errors
    /// There is neither launcher nor rendezvous, or some ranks did not arrive in time.
    pub fn join(options: &JobOptions) -> Result<Self> {
        Self::establish(bootstrap::choose_role(options)?, options)
    }

    /// Becomes rank 0 of [`JobOptions::ranks`], whatever launcher there is. The others [`connect`](Self::connect).
    ///
    /// # Errors
    /// Some ranks did not arrive in time.
    pub fn listen(listener: TcpListener, options: &JobOptions) -> Result<Self> {
        Self::establish(bootstrap::choose_role_at(RootAddress::Listening(listener), options)?, options)
    }

    /// Joins the rank 0 that [listens](Self::listen) at `address`, whatever launcher there is.
    ///
    /// # Errors
    /// Rank 0 does not answer in time, or belongs to another job.
    pub fn connect(address: SocketAddr, options: &JobOptions) -> Result<Self> {
        Self::establish(bootstrap::choose_role_at(RootAddress::Candidates(vec![address]), options)?, options)
    }

    /// Makes a job whose only rank is this process, ignoring any launcher. It opens no port, and fails when `watch`
    /// does.
    ///
    /// # Errors
    /// The system has no thread or file descriptor to spare.
    pub fn alone(watch: &Watch) -> Result<Self> {
        let host = host_name();
        let watch = watch.clone();
        let lost_ranks = Arc::default();
        let heartbeat = Heartbeat::start(0, &host, Vec::new(), &watch, &lost_ranks)?;
        Ok(Self {
            rank: 0,
            size: 1,
            host,
            connections: Vec::new(),
            hops: Vec::new(),
            key: Key::new(&[]),
            max_wait: watch.timeout(),
            heartbeat,
            watch,
            lost_ranks,
            is_part: false,
        })
    }

    /// The address from which this rank reaches rank 0, or at which rank 0 was reached. It suits a listener for other
    /// ranks, unless it is a loopback address and they are on other hosts.
    pub fn ip_address(&self) -> IpAddr {
        self.connections.first().map_or(Ipv4Addr::LOCALHOST.into(), Connection::own_address)
    }

    fn establish(role: Role, options: &JobOptions) -> Result<Self> {
        let host = host_name();
        let (key, membership) = match role {
            Role::Server(server) => (server.key.clone(), server.admit_all(&host, options.timeout)?),
            Role::Client(client) => (client.key.clone(), client.join(&host, options.timeout)?),
        };
        let watch = Watch::new(membership.timeout);
        // A wait on the data path gives the best error for a hang, and rank 0's the next best. The timeouts are
        // staggered so that they expire in that order.
        let max_wait = membership.timeout + membership.timeout / if membership.rank == 0 { 8 } else { 4 };
        let mut connections = Vec::new();
        let mut heartbeats = Vec::new();
        let lost_ranks = Arc::default();
        for PeerStreams { peer, messages, heartbeat } in membership.peers {
            connections.push(Connection::new(peer.clone(), messages, &watch, &lost_ranks, max_wait)?);
            heartbeats.push((peer, heartbeat));
        }
        let heartbeat = Heartbeat::start(membership.rank, &host, heartbeats, &watch, &lost_ranks)?;
        Ok(Self {
            rank: membership.rank,
            size: membership.size,
            host,
            connections,
            hops: Vec::new(),
            key,
            max_wait,
            heartbeat,
            watch,
            lost_ranks,
            is_part: false,
        })
    }

    /// This process's rank, counted from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The name of this rank's host.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The job's watch, which ends waits when any rank fails, ends or stalls.
    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    /// Gives rank 0 every rank's value, in the order of the ranks, and the others nothing.
    ///
    /// # Errors
    /// The job has failed.
    pub fn gather<V: Serialize + DeserializeOwned>(&mut self, value: V) -> Result<Vec<V>> {
        let watch = self.watch.clone();
        let receive = |connection: &mut Connection| connection.receive().inspect(|_| watch.note_progress());
        self.call(|rank, connections| match rank {
            0 => std::iter::once(Ok(value)).chain(connections.iter_mut().map(receive)).collect(),
            _ => connections[0].send(&value).map(|()| Vec::new()),
        })
    }

    /// From now on the job goes on when a rank other than 0 fails, ends or stalls. Rank 0 sends such a rank nothing
    /// more, and barriers do not wait for it. Use [`gather_each`](Self::gather_each): the other calls that need
    /// every rank's value still fail. The launcher has to leave the others running too.
    pub fn outlive_losses(&mut self) {
        self.lost_ranks.outlived.store(self.rank == 0, Relaxed);
    }

    /// As [`gather`](Self::gather), with the cause in place of the value of each rank that the job has
    /// [outlived](Self::outlive_losses).
    ///
    /// # Errors
    /// The job has failed.
    pub fn gather_each<V: Serialize + DeserializeOwned>(&mut self, value: V) -> Result<Vec<Result<V>>> {
        let watch = self.watch.clone();
        // Each answer or loss counts as progress. Otherwise the ranks that have answered would time out while rank 0
        // waits for several lost ranks in turn.
        let receive = |connection: &mut Connection| {
            connection.outliving(Connection::receive).inspect(|_| watch.note_progress())
        };
        self.call(|rank, connections| match rank {
            0 => std::iter::once(Ok(Ok(value))).chain(connections.iter_mut().map(receive)).collect(),
            _ => connections[0].send(&value).map(|()| Vec::new()),
        })
    }

    /// Gives each rank its own one of rank 0's `values`. The other ranks' `values` are ignored.
    ///
    /// # Errors
    /// Rank 0 does not have one value for each rank, or the job has failed.
    pub fn scatter<V: Serialize + DeserializeOwned>(&mut self, mut values: Vec<V>) -> Result<V> {
        self.call(|rank, connections| match rank {
            0 if values.len() != connections.len() + 1 => {
                Err(Error::invalid("could not scatter: give one value for each rank"))
            }
            0 => {
                connections
                    .iter_mut()
                    .zip(&values[1..])
                    .try_for_each(|(connection, value)| connection.send(value))?;
                Ok(values.swap_remove(0))
            }
            _ => connections[0].receive(),
        })
    }

    /// Sends `value` to `rank` alone, which takes it with [`receive_from`](Self::receive_from). On rank 0, `rank`
    /// is any other; elsewhere it is 0. A rank that the job has [outlived](Self::outlive_losses) is passed over.
    ///
    /// # Errors
    /// This rank has no connection to `rank`, or the job has failed.
    pub fn send_to<V: Serialize>(&mut self, rank: usize, value: &V) -> Result<()> {
        self.call_with(rank, |connection| connection.send(value))
    }

    /// Waits for the next value that `rank` [sends](Self::send_to) to this one, for as long as any rank makes
    /// progress. Each value that two other ranks pass counts as progress. The inner error is the loss of `rank`,
    /// where the job [outlives](Self::outlive_losses) it.
    ///
    /// # Errors
    /// This rank has no connection to `rank`, or the job has failed.
    pub fn receive_from<V: DeserializeOwned>(&mut self, rank: usize) -> Result<Result<V>> {
        self.call_with(rank, |connection| connection.outliving(Connection::receive))
    }

    /// Returns the `value` of `peer`. A rank that needs nothing names itself.
    ///
    /// # Errors
    /// There is no such peer, or the job has failed.
    pub fn swap<V: Serialize + DeserializeOwned + Clone>(&mut self, peer: usize, value: V) -> Result<V> {
        if peer >= self.size {
            return Err(self.fail(Error::invalid(format!("could not reach rank {peer} of {}", self.size))));
        }
        let offers = self.gather((peer, value))?;
        self.scatter(offers.iter().map(|(peer, _)| offers[*peer].1.clone()).collect())
    }

    /// Returns once every rank has called it.
    ///
    /// # Errors
    /// The job has failed.
    pub fn barrier(&mut self) -> Result<()> {
        self.gather_each(())?;
        self.broadcast(Some(()))
    }

    /// Fails the job on every rank. Returns its first failure, with the name of the rank at fault: another
    /// rank's death may be the cause of `error`.
    pub fn fail(&self, error: Error) -> Error {
        self.relay().fail(error)
    }

    #[doc(hidden)]
    pub fn relay(&self) -> &Relay {
        &self.heartbeat.relay
    }

    /// Leaves the job together with all other ranks.
    ///
    /// # Errors
    /// The job has failed.
    pub fn finish(mut self) -> Result<()> {
        self.barrier()?;
        self.heartbeat.say_goodbye();
        #[cfg(feature = "mpi")]
        if !self.is_part {
            mpi::finalize();
        }
        Ok(())
    }

    /// Makes a call on the connection to `peer`, and reports progress so that the other ranks do not time out.
    fn call_with<R>(
        &mut self,
        peer: usize,
        exchange: impl FnOnce(&mut Connection) -> Result<R>,
    ) -> Result<R> {
        let outcome = self.call(|rank, connections| match (rank, peer) {
            (0, 1..) if peer <= connections.len() => exchange(&mut connections[peer - 1]),
            (1.., 0) => exchange(&mut connections[0]),
            _ => Err(Error::invalid(format!("has no connection to rank {peer}"))),
        });
        outcome.inspect(|_| self.watch.note_progress())
    }

    fn call<R>(&mut self, exchange: impl FnOnce(usize, &mut [Connection]) -> Result<R>) -> Result<R> {
        self.watch
            .check()
            .and_then(|()| exchange(self.rank, &mut self.connections))
            .map_err(|error| self.fail(error))
    }
}

fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

fn could_not_meet(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Bootstrap, format!("could not meet the other ranks: {cause}"))
}

/// Like [`could_not_meet`], and keeps `cause` as the error's source.
fn bootstrap_error(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    could_not_meet(&cause).with_source(cause)
}
