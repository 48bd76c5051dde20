//! A built-in launcher, which starts ranks on this host.

use std::collections::BTreeSet;
use std::fmt;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::bootstrap::RootAddress;
use super::bootstrap_error;
use super::bootstrap_id::BootstrapId;
use super::launcher::{LOCAL_RANK, LOCAL_SIZE};
use crate::{Error, ErrorKind, Result};

const BOOTSTRAP_ID: &str = "RAILGAUGE_LOCAL_BOOTSTRAP_ID";
const LISTENER: &str = "RAILGAUGE_LOCAL_LISTENER";
/// How long the other ranks get to report, once one has ended badly.
const GRACE: Duration = Duration::from_secs(2);
/// The grace after an interrupt is longer, because rank 0 may be in the middle of a transfer and has yet to report.
const GRACE_AFTER_INTERRUPT: Duration = Duration::from_secs(10);

enum Event {
    Ended(usize),
    Interrupted,
}

/// Copies of this program, with its arguments, in which [`Job::join`](crate::Job::join) succeeds.
///
/// They are killed when this is dropped, and get `SIGTERM` if the thread that started them ends.
pub struct LocalRanks {
    children: Vec<Child>,
    events: (Sender<Event>, Receiver<Event>),
    outlives_losses: bool,
}

impl fmt::Debug for LocalRanks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalRanks")
            .field("pids", &Vec::from_iter(self.children.iter().map(Child::id)))
            .field("outlives_losses", &self.outlives_losses)
            .finish_non_exhaustive()
    }
}

impl LocalRanks {
    /// Starts `count` ranks. Call it only where [`Job::launched_rank`](crate::Job::launched_rank) is `None`.
    ///
    /// # Errors
    /// A process could not be started.
    pub fn start(count: usize) -> Result<Self> {
        let (listener, bootstrap_id) = BootstrapId::open(true)?;
        let mut ranks = Self { children: Vec::new(), events: channel(), outlives_losses: false };
        for rank in 0..count {
            let listener = (rank == 0).then(|| listener.as_raw_fd());
            let child = spawn(rank, count, &bootstrap_id, listener);
            ranks
                .children
                .push(child.map_err(|cause| Error::system(format_args!("start rank {rank}"), cause))?);
        }
        // The threads start after all the ranks, because each thread would make every later fork slower.
        (0..count)
            .try_for_each(|rank| ranks.await_in_thread(rank))
            .map_err(|cause| Error::system("start a thread", cause))?;
        Ok(ranks)
    }

    fn await_in_thread(&self, rank: usize) -> io::Result<()> {
        let (id, events) = (pid(&self.children[rank]), self.events.0.clone());
        // `WNOWAIT` leaves the child for `wait` to reap, so that its process id cannot be reused before a signal is
        // sent to it.
        std::thread::Builder::new().spawn(move || {
            while waitid(Id::Pid(id), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) == Err(Errno::EINTR) {}
            let _ = events.send(Event::Ended(rank));
        })?;
        Ok(())
    }

    /// A function that sends every rank `SIGTERM`, for another thread to call during [`wait`](Self::wait).
    /// Ranks that are left ten seconds later are killed.
    pub fn interrupter(&self) -> impl Fn() + Send + use<> {
        let events = self.events.0.clone();
        move || _ = events.send(Event::Interrupted)
    }

    /// For a job that [outlives its losses](crate::Job::outlive_losses): only the end of rank 0 ends the others.
    #[must_use]
    pub fn outlive_losses(mut self) -> Self {
        self.outlives_losses = true;
        self
    }

    /// Waits for the ranks, and returns the highest of their exit statuses. Once one has failed, those that
    /// do not follow it within two seconds are killed.
    ///
    /// # Errors
    /// A signal ended a rank, and no other rank exited with a failure. A rank that does has usually printed the
    /// cause.
    pub fn wait(mut self) -> Result<ExitCode> {
        let mut running: BTreeSet<_> = (0..self.children.len()).collect();
        let mut worst = 0;
        let mut killed = None;
        let mut deadline = None::<Instant>;
        while !running.is_empty() {
            let max_wait =
                deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
            match self.events.1.recv_timeout(max_wait) {
                Ok(Event::Ended(rank)) => {
                    running.remove(&rank);
                    let status = self.children[rank]
                        .wait()
                        .map_err(|cause| Error::system("wait for a rank", cause))?;
                    match status.code() {
                        Some(code) => worst = worst.max(code),
                        None => _ = killed.get_or_insert((rank, status)),
                    }
                    if !status.success() && (rank == 0 || !self.outlives_losses) {
                        deadline.get_or_insert(Instant::now() + GRACE);
                    }
                    // A stopped process will never exit by itself, so there is no point in waiting for it.
                    if running.iter().all(|&rank| is_stopped(&self.children[rank])) && deadline.is_some() {
                        break;
                    }
                }
                Ok(Event::Interrupted) => {
                    running.iter().for_each(|&rank| _ = kill(pid(&self.children[rank]), Signal::SIGTERM));
                    deadline.get_or_insert(Instant::now() + GRACE_AFTER_INTERRUPT);
                }
                Err(_) => {
                    // Ranks that have to be killed are a failure, even if none has ended with one.
                    if killed.is_none() {
                        worst = worst.max(1);
                    }
                    break;
                }
            }
        }
        match killed {
            Some((rank, status)) if worst == 0 => {
                Err(Error::new(ErrorKind::RankLost, format!("ended with {status}"))
                    .at_rank(rank, &super::host_name()))
            }
            _ => Ok(ExitCode::from(worst as u8)),
        }
    }
}

impl Drop for LocalRanks {
    fn drop(&mut self) {
        self.children.iter_mut().for_each(|child| _ = child.kill());
        self.children.iter_mut().for_each(|child| _ = child.wait());
    }
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id() as i32)
}

fn is_stopped(child: &Child) -> bool {
    let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    matches!(waitid(Id::Pid(pid(child)), flags), Ok(nix::sys::wait::WaitStatus::Stopped(..)))
}

fn spawn(rank: usize, count: usize, bootstrap_id: &BootstrapId, listener: Option<i32>) -> io::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1));
    command.arg0(std::env::args_os().next().unwrap_or_default());
    command
        .env(LOCAL_RANK, rank.to_string())
        .env(LOCAL_SIZE, count.to_string())
        .env(BOOTSTRAP_ID, bootstrap_id.to_string());
    match listener {
        Some(listener) => command.env(LISTENER, listener.to_string()),
        None => command.stdin(Stdio::null()),
    };
    // SAFETY: both calls are single system calls, and the listener is open until the child has started.
    unsafe {
        command.pre_exec(move || {
            if let Some(listener) = listener {
                fcntl(BorrowedFd::borrow_raw(listener), FcntlArg::F_SETFD(FdFlag::empty()))?;
            }
            Ok(set_pdeathsig(Signal::SIGTERM)?)
        });
    }
    command.spawn()
}

pub(super) fn root_address(rank: usize) -> Result<(RootAddress, String)> {
    let bootstrap_id: BootstrapId = std::env::var(BOOTSTRAP_ID).unwrap_or_default().parse()?;
    let root = match rank {
        0 => RootAddress::Listening(inherited(LISTENER).map_err(bootstrap_error)?.into()),
        _ => RootAddress::Candidates(bootstrap_id.candidates()),
    };
    Ok((root, bootstrap_id.secret))
}

/// A duplicate of the descriptor whose number a launcher left in `variable`.
pub(super) fn inherited(variable: &str) -> io::Result<OwnedFd> {
    let number = std::env::var(variable).ok().and_then(|number| number.parse::<u16>().ok());
    let number = number.ok_or_else(|| io::Error::other(format!("{variable} is not set")))?;
    // SAFETY: it is only duplicated, which fails if it is not open.
    unsafe { BorrowedFd::borrow_raw(number.into()) }.try_clone_to_owned()
}
