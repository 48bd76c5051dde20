//! The ranks of a job: how they meet, swap set-up data, and learn that one of them is gone.
//!
//! Every rank holds two TCP connections, both to rank 0, so set-up grows linearly. One carries the calls of
//! [`Job`] and is read by the caller alone. The other is a lifeline that a thread watches. Calls that
//! would burden rank 0 with the square of the ranks go between the ranks themselves.

mod door;
mod handshake;
mod invitation;
mod launcher;
mod lifeline;
mod line;
mod listener;
mod local;
mod meeting;
#[cfg(feature = "mpi")]
mod mpi;
mod open_files;
mod overlay;
mod pmi;
mod pmix;
mod routing;
mod slurm;
mod visit;
mod wire;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::handshake::Key;
use self::launcher::Launcher;
use self::lifeline::{Lifeline, Losses};
use self::line::Line;
pub use self::local::LocalRanks;
use self::meeting::{Contact, Meeting, Place};
use self::overlay::Hop;
use crate::{Error, ErrorKind, Result, Watch};

/// Settings for [`Job::join`]. Change the fields of the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobOptions {
    /// The longest wait without progress. Rank 0's holds for all, once they have met. Default: 30 seconds.
    pub timeout: Duration,
    /// `HOST:PORT` to meet at, in place of asking the launcher. With no launcher, the process that can listen
    /// there becomes rank 0, and the others are numbered by host.
    pub rendezvous: Option<String>,
    /// How many ranks meet at `rendezvous`, where no launcher says. Default: 2.
    pub ranks: usize,
    /// Only ranks with the same name are admitted. The variable `RAILGAUGE_SECRET` has to match too.
    pub name: String,
}

impl Default for JobOptions {
    fn default() -> Self {
        Self { timeout: Watch::default().timeout(), rendezvous: None, ranks: 2, name: String::new() }
    }
}

/// This process's place among the ranks.
///
/// The calls that move values are collective, apart from [`send_to`](Self::send_to) and
/// [`receive_from`](Self::receive_from): every rank makes the same ones in the same order. They are
/// for set-up, and a value may take up to 16 MiB. Each fails once any rank has failed, ended or stalled.
/// Dropping a job without [`finish`](Self::finish) counts as ending.
pub struct Job {
    rank: usize,
    size: usize,
    host: String,
    /// On rank 0, to ranks 1, 2, ...; elsewhere, to rank 0.
    lines: Vec<Line>,
    /// To the ranks at doubling distances, once a call has needed them.
    hops: Vec<Hop>,
    key: Key,
    /// How long a call waits while no rank makes progress.
    patience: Duration,
    lifeline: Lifeline,
    watch: Watch,
    losses: Arc<Losses>,
}

impl Job {
    /// The most ranks in a job.
    pub const MAX_RANKS: usize = 1 << 16;

    /// The rank that a launcher gave this process, if one started it.
    pub fn launched_rank() -> Option<usize> {
        Launcher::detect().ok()?.map(|launcher| launcher.rank)
    }

    /// Meets the other ranks that Open MPI, MPICH, Slurm or [`LocalRanks`] started, or those at
    /// [`JobOptions::rendezvous`]. Call it once in a process.
    ///
    /// # Errors
    /// There is neither launcher nor rendezvous, or some ranks did not arrive in time.
    pub fn join(options: &JobOptions) -> Result<Self> {
        Self::meet(meeting::arrange(options)?, options)
    }

    /// Becomes rank 0 of [`JobOptions::ranks`], whatever launcher there is. The others [`connect`](Self::connect).
    ///
    /// # Errors
    /// Some ranks did not arrive in time.
    pub fn listen(listener: TcpListener, options: &JobOptions) -> Result<Self> {
        Self::meet(meeting::arrange_at(Place::Here(listener), options)?, options)
    }

    /// Joins the rank 0 that [listens](Self::listen) at `address`, whatever launcher there is.
    ///
    /// # Errors
    /// It does not answer in time, or is of another job.
    pub fn connect(address: SocketAddr, options: &JobOptions) -> Result<Self> {
        Self::meet(meeting::arrange_at(Place::Among(vec![address]), options)?, options)
    }

    /// A job of this process alone, whatever launcher there is. It opens no port, and fails when `watch` does.
    ///
    /// # Errors
    /// The system has no thread or file descriptor to spare.
    pub fn alone(watch: &Watch) -> Result<Self> {
        let (host, watch, losses) = (host_name(), watch.clone(), Arc::default());
        let lifeline = Lifeline::start(0, &host, Vec::new(), &watch, &losses)?;
        let (lines, hops, key) = (Vec::new(), Vec::new(), Key::new(&[]));
        Ok(Self {
            rank: 0,
            size: 1,
            host,
            lines,
            hops,
            key,
            patience: watch.timeout(),
            lifeline,
            watch,
            losses,
        })
    }

    fn meet(meeting: Meeting, options: &JobOptions) -> Result<Self> {
        let host = host_name();
        let (key, party) = match meeting {
            Meeting::Host(door) => (door.key.clone(), door.admit_all(&host, options.timeout)?),
            Meeting::Guest(visit) => (visit.key.clone(), visit.enter(&host, options.timeout)?),
        };
        let watch = Watch::new(party.timeout);
        // A rank that waits on the data path knows more about a hang, and rank 0 more than the others.
        // Each of them gets the time to speak first.
        let patience = party.timeout + party.timeout / if party.rank == 0 { 8 } else { 4 };
        let (mut lines, mut lifelines, losses) = (Vec::new(), Vec::new(), Arc::default());
        for Contact { peer, messages, lifeline } in party.contacts {
            lines.push(Line::new(peer.clone(), messages, &watch, &losses, patience)?);
            lifelines.push((peer, lifeline));
        }
        let lifeline = Lifeline::start(party.rank, &host, lifelines, &watch, &losses)?;
        let (rank, size, hops) = (party.rank, party.size, Vec::new());
        Ok(Self { rank, size, host, lines, hops, key, patience, lifeline, watch, losses })
    }

    /// From 0.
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

    /// Ends waits when any rank fails, ends or stalls.
    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    /// Gives rank 0 every rank's value, in the order of the ranks, and the others nothing.
    ///
    /// # Errors
    /// The job has failed.
    pub fn gather<V: Serialize + DeserializeOwned>(&mut self, value: V) -> Result<Vec<V>> {
        let watch = self.watch.clone();
        let receive = |line: &mut Line| line.receive().inspect(|_| watch.note_progress());
        self.call(|rank, lines| match rank {
            0 => std::iter::once(Ok(value)).chain(lines.iter_mut().map(receive)).collect(),
            _ => lines[0].send(&value).map(|()| Vec::new()),
        })
    }

    /// From now on the job goes on when a rank other than 0 fails, ends or stalls. Rank 0 sends such a rank nothing
    /// more, and barriers do not wait for it. Use [`gather_each`](Self::gather_each): the other calls that need
    /// every rank's value still fail. The launcher has to leave the others running too.
    pub fn outlive_losses(&mut self) {
        self.losses.outlived.store(self.rank == 0, Relaxed);
    }

    /// As [`gather`](Self::gather), with the cause in place of the value of each rank that the job has
    /// [outlived](Self::outlive_losses).
    ///
    /// # Errors
    /// The job has failed.
    pub fn gather_each<V: Serialize + DeserializeOwned>(&mut self, value: V) -> Result<Vec<Result<V>>> {
        let watch = self.watch.clone();
        // The ranks that have answered wait for as long as rank 0 does, for one lost rank after another.
        let receive = |line: &mut Line| line.outliving(Line::receive).inspect(|_| watch.note_progress());
        self.call(|rank, lines| match rank {
            0 => std::iter::once(Ok(Ok(value))).chain(lines.iter_mut().map(receive)).collect(),
            _ => lines[0].send(&value).map(|()| Vec::new()),
        })
    }

    /// Gives each rank its own one of rank 0's `values`. The other ranks' `values` are ignored.
    ///
    /// # Errors
    /// Rank 0 does not have one value for each rank, or the job has failed.
    pub fn scatter<V: Serialize + DeserializeOwned>(&mut self, mut values: Vec<V>) -> Result<V> {
        self.call(|rank, lines| match rank {
            0 if values.len() != lines.len() + 1 => {
                Err(Error::invalid("could not scatter: give one value for each rank"))
            }
            0 => {
                lines.iter_mut().zip(&values[1..]).try_for_each(|(line, value)| line.send(value))?;
                Ok(values.swap_remove(0))
            }
            _ => lines[0].receive(),
        })
    }

    /// Sends `value` to `rank` alone, which takes it with [`receive_from`](Self::receive_from). On rank 0, `rank`
    /// is any other; elsewhere it is 0. A rank that the job has [outlived](Self::outlive_losses) is passed over.
    ///
    /// # Errors
    /// This rank has no connection to `rank`, or the job has failed.
    pub fn send_to<V: Serialize>(&mut self, rank: usize, value: &V) -> Result<()> {
        self.call_with(rank, |line| line.send(value))
    }

    /// Waits for the next value that `rank` [sends](Self::send_to) to this one, for as long as any rank makes
    /// progress. Each value that two other ranks pass counts as progress. The inner error is the loss of `rank`,
    /// where the job [outlives](Self::outlive_losses) it.
    ///
    /// # Errors
    /// This rank has no connection to `rank`, or the job has failed.
    pub fn receive_from<V: DeserializeOwned>(&mut self, rank: usize) -> Result<Result<V>> {
        self.call_with(rank, |line| line.outliving(Line::receive))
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
        const NEWS_TRAVELS_IN: Duration = Duration::from_millis(300);
        let since = Instant::now();
        while error.kind() == ErrorKind::Transfer
            && self.watch.check().is_ok()
            && since.elapsed() < NEWS_TRAVELS_IN
        {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.watch.raise(error.clone());
        self.lifeline.nudge();
        self.watch.check().err().unwrap_or(error).at_rank(self.rank, &self.host)
    }

    /// Leaves the job together with all other ranks.
    ///
    /// # Errors
    /// The job has failed.
    pub fn finish(mut self) -> Result<()> {
        self.barrier()?;
        self.lifeline.say_goodbye();
        #[cfg(feature = "mpi")]
        mpi::finalize();
        Ok(())
    }

    /// Makes a call on the connection to `peer`, and reports progress to the ranks that are left out.
    fn call_with<R>(&mut self, peer: usize, exchange: impl FnOnce(&mut Line) -> Result<R>) -> Result<R> {
        let outcome = self.call(|rank, lines| match (rank, peer) {
            (0, 1..) if peer <= lines.len() => exchange(&mut lines[peer - 1]),
            (1.., 0) => exchange(&mut lines[0]),
            _ => Err(Error::invalid(format!("has no connection to rank {peer}"))),
        });
        outcome.inspect(|_| self.watch.note_progress())
    }

    fn call<R>(&mut self, exchange: impl FnOnce(usize, &mut [Line]) -> Result<R>) -> Result<R> {
        self.watch
            .check()
            .and_then(|()| exchange(self.rank, &mut self.lines))
            .map_err(|error| self.fail(error))
    }
}

/// The rank at the other end of a connection.
#[derive(Clone, Debug)]
struct Peer {
    rank: usize,
    host: String,
}

impl Peer {
    fn ended(&self) -> Error {
        self.lost(
            "ended unexpectedly",
            "look in that host's log for a crash, the out-of-memory killer or a time limit",
        )
    }

    fn stalled(&self, silence: Duration) -> Error {
        self.lost(
            &format!("stalled: nothing came from it for {:.1} s", silence.as_secs_f64()),
            "check that the process is not stopped or swapping, and that its host is reachable; or raise the timeout",
        )
    }

    fn lost(&self, how: &str, remedy: &str) -> Error {
        Error::new(ErrorKind::RankLost, how).with_remedy(remedy).at_rank(self.rank, &self.host)
    }
}

fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

fn could_not_meet(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Bootstrap, format!("could not meet the other ranks: {cause}"))
}
