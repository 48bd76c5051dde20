//! The thread that sends heartbeats, names ranks that end or fall silent, and spreads the first failure.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use serde::{Deserialize, Serialize};

use super::{Peer, wire};
use crate::{Error, ErrorKind, Result, Watch};

/// Few, because each one interrupts a core that may be measuring.
const BEATS_PER_TIMEOUT: u32 = 12;
/// Leaves the rest of the timeout for the job to report and end.
const MISSED_BEATS: u32 = 9;
/// Launchers kill a job when its first rank fails, so the others wait this long for rank 0 to report.
const LINGER: Duration = Duration::from_secs(5);

const OWNER: u64 = u64::MAX;
const NUDGE: u8 = 0;
const GOODBYE: u8 = 1;

#[derive(Serialize, Deserialize)]
enum Notice {
    Beat { progressed: bool },
    Failed(Error),
    Goodbye,
}

/// The ranks that a job goes on without.
#[derive(Default)]
pub(super) struct Losses {
    pub outlived: AtomicBool,
    causes: Mutex<BTreeMap<usize, Error>>,
}

impl Losses {
    pub fn are_outlived(&self) -> bool {
        self.outlived.load(Relaxed)
    }

    pub fn of(&self, rank: usize) -> Option<Error> {
        self.causes.lock().unwrap_or_else(PoisonError::into_inner).get(&rank).cloned()
    }

    /// The rank's first failure if the job goes on, and otherwise the job's.
    pub fn note(&self, peer: &Peer, cause: Error) -> Result<Error> {
        if !self.are_outlived() || cause.kind() == ErrorKind::Interrupted {
            return Err(cause);
        }
        let mut causes = self.causes.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(causes.entry(peer.rank).or_insert(cause.at_rank(peer.rank, &peer.host)).clone())
    }
}

pub(super) struct Lifeline {
    orders: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl Lifeline {
    pub(super) fn start(
        rank: usize,
        host: &str,
        streams: Vec<(Peer, TcpStream)>,
        watch: &Watch,
        losses: &Arc<Losses>,
    ) -> Result<Self> {
        let start = || {
            let (orders, from_owner) = UnixStream::pair()?;
            let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            epoll.add(&from_owner, EpollEvent::new(EpollFlags::EPOLLIN, OWNER))?;
            let (beat_every, mut ends) = (watch.timeout() / BEATS_PER_TIMEOUT, BTreeMap::new());
            for (peer, stream) in streams {
                stream.set_read_timeout(Some(beat_every))?;
                stream.set_write_timeout(Some(beat_every))?;
                epoll.add(&stream, EpollEvent::new(EpollFlags::EPOLLIN, peer.rank as u64))?;
                ends.insert(peer.rank as u64, End { peer, stream, heard: Instant::now() });
            }
            let me = Peer { rank, host: host.to_owned() };
            let keeper = Keeper {
                me,
                ends,
                epoll,
                from_owner,
                watch: watch.clone(),
                losses: losses.clone(),
                beat_every,
                relays_progress: false,
                leave_by: None,
            };
            let thread = std::thread::Builder::new().name("lifeline".into()).spawn(|| keeper.run())?;
            io::Result::Ok(Self { orders, thread: Some(thread) })
        };
        start().map_err(|cause| Error::system("watch the other ranks", cause))
    }

    /// Makes the thread look at the watch now.
    pub(super) fn nudge(&self) {
        let _ = (&self.orders).write(&[NUDGE]);
    }

    pub(super) fn say_goodbye(&self) {
        let _ = (&self.orders).write(&[GOODBYE]);
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        let _ = self.orders.shutdown(Shutdown::Write);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct End {
    peer: Peer,
    stream: TcpStream,
    heard: Instant,
}

struct Keeper {
    me: Peer,
    ends: BTreeMap<u64, End>,
    epoll: Epoll,
    from_owner: UnixStream,
    watch: Watch,
    losses: Arc<Losses>,
    beat_every: Duration,
    relays_progress: bool,
    leave_by: Option<Instant>,
}

impl Keeper {
    fn run(mut self) {
        let (mut next_beat, mut has_spread_failure) = (Instant::now() + self.beat_every, false);
        let mut events = [EpollEvent::empty(); 256];
        loop {
            let wake = self.leave_by.map_or(next_beat, |leave_by| leave_by.min(next_beat));
            let pause = wake.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
            let count = self
                .epoll
                .wait(&mut events, EpollTimeout::try_from(pause).unwrap_or(EpollTimeout::MAX))
                .unwrap_or(0);
            for event in &events[..count] {
                if event.data() == OWNER { self.obey() } else { self.listen(event.data()) }
            }
            if Instant::now() >= next_beat && count < events.len() {
                self.beat();
                next_beat = Instant::now() + self.beat_every;
            }
            if !has_spread_failure && let Err(error) = self.watch.check() {
                self.tell_all(&Notice::Failed(error.at_rank(self.me.rank, &self.me.host)));
                has_spread_failure = true;
            }
            if self.leave_by.is_some_and(|leave_by| self.ends.is_empty() || Instant::now() >= leave_by) {
                return;
            }
        }
    }

    fn obey(&mut self) {
        let mut order = [NUDGE];
        match self.from_owner.read(&mut order) {
            Ok(1) if order == [GOODBYE] => {
                self.tell_all(&Notice::Goodbye);
                self.ends.clear();
            }
            Ok(1) => {}
            _ => {
                let _ = self.epoll.delete(&self.from_owner);
                let lingers = self.me.rank != 0 && self.watch.check().is_err();
                self.leave_by = Some(Instant::now() + if lingers { LINGER } else { Duration::ZERO });
            }
        }
    }

    fn listen(&mut self, rank: u64) {
        let Some(end) = self.ends.get_mut(&rank) else { return };
        end.heard = Instant::now();
        match wire::read(&mut end.stream, wire::LONGEST_NOTICE) {
            Ok(Notice::Beat { progressed: false }) => {}
            Ok(Notice::Beat { progressed: true }) => {
                self.watch.news().fetch_add(1, Relaxed);
                self.relays_progress = self.me.rank == 0;
            }
            Ok(Notice::Failed(error)) => match self.losses.note(&end.peer, error) {
                // It waits for this end to close, and a launcher for it to end.
                Ok(_) => _ = self.ends.remove(&rank),
                Err(error) => self.watch.raise(error),
            },
            Ok(Notice::Goodbye) => _ = self.ends.remove(&rank),
            Err(_) => {
                _ = self.losses.note(&end.peer, end.peer.ended()).map_err(|error| self.watch.raise(error));
                self.ends.remove(&rank);
            }
        }
    }

    fn beat(&mut self) {
        let progressed = self.watch.take_progress() | std::mem::take(&mut self.relays_progress);
        self.tell_all(&Notice::Beat { progressed });
        self.ends.retain(|_, end| {
            let is_silent = end.heard.elapsed() > self.beat_every * MISSED_BEATS;
            if is_silent {
                let stalled = end.peer.stalled(end.heard.elapsed());
                _ = self.losses.note(&end.peer, stalled).map_err(|error| self.watch.raise(error));
            }
            !is_silent
        });
    }

    fn tell_all(&mut self, notice: &Notice) {
        for end in self.ends.values_mut() {
            // A broken connection shows up as the end of its input.
            let _ = wire::write(&mut end.stream, notice);
        }
    }
}
