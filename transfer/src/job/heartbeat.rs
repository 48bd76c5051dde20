//! The thread that sends heartbeats, names ranks that end or fall silent, spreads the first failure, and
//! carries the values of the [`Relay`].

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use serde::{Deserialize, Serialize};

use super::relay::{self, Relay, Relayed};
use super::{Peer, framing};
use crate::{Error, ErrorKind, Result, Watch};

/// Heartbeats are rare, because each one interrupts a core that may be measuring.
const BEATS_PER_TIMEOUT: u32 = 12;
/// A peer counts as stalled after this many missed beats. The rest of the timeout is left for the job to report and
/// end.
const MISSED_BEATS: u32 = 9;
/// Launchers kill a job when its first rank fails, so the others wait this long for rank 0 to report.
const LINGER: Duration = Duration::from_secs(5);

const OWNER: u64 = u64::MAX;
/// Has the thread check the watch for a failure, and send the relay's values.
pub(super) const WAKE: u8 = 0;
const GOODBYE: u8 = 1;

#[derive(Serialize, Deserialize)]
enum Notice {
    Beat { progressed: bool },
    Failed(Error),
    Goodbye,
    Relayed(Relayed),
}

/// The ranks that were lost, in a job that goes on without them.
#[derive(Default)]
pub(super) struct LostRanks {
    pub outlived: AtomicBool,
    causes: Mutex<BTreeMap<usize, Error>>,
}

impl LostRanks {
    pub fn are_outlived(&self) -> bool {
        self.outlived.load(Relaxed)
    }

    pub fn of(&self, rank: usize) -> Option<Error> {
        self.causes.lock().unwrap_or_else(PoisonError::into_inner).get(&rank).cloned()
    }

    /// Records the loss of `peer`. If the job goes on without it, returns `Ok` with that rank's first failure.
    /// Otherwise returns `Err`, and the job fails.
    pub fn note(&self, peer: &Peer, cause: Error) -> Result<Error> {
        if !self.are_outlived() || cause.kind() == ErrorKind::Interrupted {
            return Err(cause);
        }
        let mut causes = self.causes.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(causes.entry(peer.rank).or_insert(cause.at_rank(peer.rank, &peer.host)).clone())
    }
}

pub(super) struct Heartbeat {
    pub relay: Relay,
    thread: Option<JoinHandle<()>>,
}

impl Heartbeat {
    pub(super) fn start(
        rank: usize,
        host: &str,
        streams: Vec<(Peer, TcpStream)>,
        watch: &Watch,
        lost_ranks: &Arc<LostRanks>,
    ) -> Result<Self> {
        let start = || {
            let (commands, from_owner) = UnixStream::pair()?;
            let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            epoll.add(&from_owner, EpollEvent::new(EpollFlags::EPOLLIN, OWNER))?;
            let (beat_every, mut peers) = (watch.timeout() / BEATS_PER_TIMEOUT, BTreeMap::new());
            for (peer, stream) in streams {
                stream.set_read_timeout(Some(beat_every))?;
                stream.set_write_timeout(Some(beat_every))?;
                epoll.add(&stream, EpollEvent::new(EpollFlags::EPOLLIN, peer.rank as u64))?;
                peers.insert(peer.rank as u64, PeerState { peer, stream, last_heard: Instant::now() });
            }
            let me = Peer { rank, host: host.to_owned() };
            let (commands, queues) = (Arc::new(commands), Arc::default());
            let relay = Relay { me: me.clone(), watch: watch.clone(), commands, queues };
            let monitor = Monitor {
                me,
                queues: relay.queues.clone(),
                peers,
                epoll,
                from_owner,
                watch: watch.clone(),
                lost_ranks: lost_ranks.clone(),
                beat_every,
                relays_progress: false,
                leave_by: None,
            };
            let thread = std::thread::Builder::new().name("heartbeat".into()).spawn(|| monitor.run())?;
            io::Result::Ok(Self { relay, thread: Some(thread) })
        };
        start().map_err(|cause| Error::system("watch the other ranks", cause))
    }

    pub(super) fn say_goodbye(&self) {
        self.relay.command(GOODBYE);
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        let _ = self.relay.commands.shutdown(Shutdown::Write);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct PeerState {
    peer: Peer,
    stream: TcpStream,
    last_heard: Instant,
}

struct Monitor {
    me: Peer,
    queues: Arc<Mutex<relay::Queues>>,
    peers: BTreeMap<u64, PeerState>,
    epoll: Epoll,
    from_owner: UnixStream,
    watch: Watch,
    lost_ranks: Arc<LostRanks>,
    beat_every: Duration,
    relays_progress: bool,
    leave_by: Option<Instant>,
}

impl Monitor {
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
                if event.data() == OWNER { self.handle_command() } else { self.handle_notice(event.data()) }
            }
            if Instant::now() >= next_beat && count < events.len() {
                self.beat();
                next_beat = Instant::now() + self.beat_every;
            }
            if !has_spread_failure && let Err(error) = self.watch.check() {
                self.send_to_all(&Notice::Failed(error.at_rank(self.me.rank, &self.me.host)));
                has_spread_failure = true;
            }
            if self.leave_by.is_some_and(|leave_by| self.peers.is_empty() || Instant::now() >= leave_by) {
                return;
            }
        }
    }

    fn handle_command(&mut self) {
        let mut command = [WAKE];
        match self.from_owner.read(&mut command) {
            Ok(1) if command == [GOODBYE] => {
                self.send_to_all(&Notice::Goodbye);
                self.peers.clear();
            }
            Ok(1) => {
                let outgoing = std::mem::take(&mut relay::lock(&self.queues).outgoing);
                outgoing.into_iter().for_each(|relayed| self.pass_on(relayed));
            }
            _ => {
                let _ = self.epoll.delete(&self.from_owner);
                let lingers = self.me.rank != 0 && self.watch.check().is_err();
                self.leave_by = Some(Instant::now() + if lingers { LINGER } else { Duration::ZERO });
            }
        }
    }

    fn handle_notice(&mut self, rank: u64) {
        let Some(state) = self.peers.get_mut(&rank) else { return };
        state.last_heard = Instant::now();
        match framing::read(&mut state.stream, framing::MAX_NOTICE_LEN) {
            Ok(Notice::Beat { progressed: false }) => {}
            Ok(Notice::Beat { progressed: true }) => {
                self.watch.progress_reports().fetch_add(1, Relaxed);
                self.relays_progress = self.me.rank == 0;
            }
            Ok(Notice::Failed(error)) => match self.lost_ranks.note(&state.peer, error) {
                // Closing the connection lets the failed rank exit, which its launcher is waiting for.
                Ok(_) => _ = self.peers.remove(&rank),
                Err(error) => self.watch.raise(error),
            },
            Ok(Notice::Goodbye) => _ = self.peers.remove(&rank),
            Ok(Notice::Relayed(relayed)) => self.pass_on(relayed),
            Err(_) => {
                if let Err(error) = self.lost_ranks.note(&state.peer, state.peer.ended()) {
                    self.watch.raise(error);
                }
                self.peers.remove(&rank);
            }
        }
    }

    fn pass_on(&mut self, relayed: Relayed) {
        if relayed.receiver == self.me.rank {
            return relay::lock(&self.queues).arrived.push_back(relayed);
        }
        let next = if self.me.rank == 0 { relayed.receiver as u64 } else { 0 };
        if let Some(state) = self.peers.get_mut(&next) {
            // A failed write is ignored, because the next read of a broken connection reports it.
            let _ = framing::write(&mut state.stream, &Notice::Relayed(relayed));
        }
    }

    fn beat(&mut self) {
        let progressed = self.watch.take_progress() | std::mem::take(&mut self.relays_progress);
        self.send_to_all(&Notice::Beat { progressed });
        self.peers.retain(|_, state| {
            let is_silent = state.last_heard.elapsed() > self.beat_every * MISSED_BEATS;
            if is_silent {
                let stalled = state.peer.stalled(state.last_heard.elapsed());
                if let Err(error) = self.lost_ranks.note(&state.peer, stalled) {
                    self.watch.raise(error);
                }
            }
            !is_silent
        });
    }

    fn send_to_all(&mut self, notice: &Notice) {
        for state in self.peers.values_mut() {
            // A failed write is ignored, because the next read of a broken connection reports it.
            let _ = framing::write(&mut state.stream, notice);
        }
    }
}
