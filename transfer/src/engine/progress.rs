//! Who moves an engine's links forward: a caller for as long as it spins, and otherwise the engine's thread.
//!
//! One lock guards all links. Outcomes are published after it is released, because that runs the callers' wakers and
//! drops their memory.

use std::collections::{HashMap, VecDeque};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::link::{Ended, Link};
use super::peer::Identity;
use super::region::Region;
use super::resources::Resources;
use crate::{CompletionEvents, Error, Result, Transport, random};

/// How long a waiting caller polls in vain before it sleeps. Sleeping and waking cost about as much.
const SPIN: Duration = Duration::from_micros(50);
/// The name of a link has this bit. Any other source of events is an adapter, by its index, or the wake-up.
const LINK_BIT: u64 = 1 << 63;
const WAKE_UP: u64 = LINK_BIT - 1;

pub(super) struct Shared {
    pub resources: Arc<Resources>,
    scratch: Region,
    channels: Vec<CompletionEvents>,
    epoll: Epoll,
    wake_up: EventFd,
    state: Mutex<State>,
    /// Notified whenever the links may have changed.
    changed: Condvar,
    /// Notified when a peer has connected.
    arrived: Condvar,
}

#[derive(Default)]
struct State {
    links: HashMap<u64, Link>,
    /// The peers that have connected, and that `accept` has not returned.
    unaccepted: VecDeque<Arc<Identity>>,
    ended: Vec<Ended>,
    /// The callers that poll now. While there are any, completions raise no events.
    spinners: usize,
    /// When the engine's thread wakes by itself, if ever.
    alarm: Option<Instant>,
    closure: Option<Error>,
}

/// Sleeps on `condition` for as long as `goes_on`, up to the deadline if there is one.
pub(super) fn wait_while<T>(
    condition: &Condvar,
    guard: &mut MutexGuard<T>,
    deadline: Option<Instant>,
    goes_on: impl FnMut(&mut T) -> bool,
) {
    match deadline {
        Some(deadline) => _ = condition.wait_while_until(guard, goes_on, deadline),
        None => condition.wait_while(guard, goes_on),
    }
}

fn failed(cause: Errno) -> Error {
    Error::system("wait for an engine's events", cause)
}

impl Shared {
    pub fn new(resources: Resources) -> Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map_err(failed)?;
        let wake_up = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).map_err(failed)?;
        epoll.add(&wake_up, EpollEvent::new(EpollFlags::EPOLLIN, WAKE_UP)).map_err(failed)?;
        let channels = Vec::from_iter(resources.adapters.iter().filter_map(Transport::events));
        for (index, channel) in channels.iter().enumerate() {
            epoll
                .add(channel.descriptor(), EpollEvent::new(EpollFlags::EPOLLIN, index as u64))
                .map_err(failed)?;
        }
        Ok(Self {
            scratch: resources.scratch()?,
            resources: Arc::new(resources),
            channels,
            epoll,
            wake_up,
            state: Mutex::default(),
            changed: Condvar::new(),
            arrived: Condvar::new(),
        })
    }

    /// Runs `act` under the lock, and publishes the outcomes that it led to.
    fn with<R>(&self, act: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = act(&mut state);
        let ended = std::mem::take(&mut state.ended);
        drop(state);
        self.changed.notify_all();
        Ended::publish(ended);
        result
    }

    /// Returns `None` if the link is gone.
    pub fn with_link<R>(&self, id: u64, act: impl FnOnce(&mut Link) -> R) -> Option<R> {
        self.with(|state| {
            let result = act(state.links.get_mut(&id)?);
            self.advance(state, id);
            self.arm(state);
            Some(result)
        })
    }

    /// Takes over a connection whose other end has proved the secret.
    pub fn add_link(&self, stream: TcpStream, is_incoming: bool) -> Result<Arc<Identity>> {
        let id = u64::from_ne_bytes(random()?) | LINK_BIT;
        let link = Link::new(id, stream, is_incoming, self.resources.clone(), self.scratch.clone())?;
        let identity = link.identity.clone();
        self.with(|state| {
            state.closure.clone().map_or(Ok(()), Err)?;
            let edges = EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLET;
            self.epoll.add(link.descriptor(), EpollEvent::new(edges, id)).map_err(failed)?;
            state.links.insert(id, link);
            Ok(identity)
        })
    }

    /// The next peer that has connected, unless the deadline comes first.
    pub fn accept(&self, deadline: Option<Instant>) -> Option<Arc<Identity>> {
        let mut state = self.state.lock();
        wait_while(&self.arrived, &mut state, deadline, |state| state.unaccepted.is_empty());
        state.unaccepted.pop_front()
    }

    /// Sleeps until `find` finds something in a link, or until the deadline. A link that is gone is given as `None`.
    pub fn wait_for<R>(
        &self,
        id: u64,
        deadline: Instant,
        find: impl Fn(Option<&Link>) -> Option<R>,
    ) -> Option<R> {
        let mut state = self.state.lock();
        wait_while(&self.changed, &mut state, Some(deadline), |state| find(state.links.get(&id)).is_none());
        find(state.links.get(&id))
    }

    /// Polls a link in the caller's thread until `is_over`, or until nothing has happened for a moment.
    pub fn spin(&self, id: u64, is_over: impl Fn() -> bool) {
        if is_over() {
            return;
        }
        self.state.lock().spinners += 1;
        let mut idle_since = Instant::now();
        while !is_over() && idle_since.elapsed() < SPIN {
            let has_progressed = self.with(|state| {
                // Reading the socket is a system call, which would delay the next completion.
                if let Some(link) = state.links.get_mut(&id).filter(|link| !link.has_requests_in_flight()) {
                    link.exchange();
                }
                let has_progressed = self.advance(state, id);
                // No event announces the other links' completions meanwhile.
                self.advance_each(state, |link| link.identity.link != id && link.has_requests_in_flight());
                has_progressed
            });
            if has_progressed {
                idle_since = Instant::now();
            }
        }
        self.with(|state| {
            state.spinners -= 1;
            self.arm(state);
        });
    }

    /// Polls and fills a link's rails, and collects what has ended. Returns whether a request had completed.
    fn advance(&self, state: &mut State, id: u64) -> bool {
        let Some(link) = state.links.get_mut(&id) else { return false };
        let has_progressed = link.drive_rails();
        state.ended.append(&mut link.ended);
        if link.take_arrival() {
            state.unaccepted.push_back(link.identity.clone());
            self.arrived.notify_one();
        }
        if link.is_lost() {
            // A child process may share the socket, and keep it from leaving the set by itself.
            let _ = self.epoll.delete(link.descriptor());
            state.links.remove(&id);
            state.unaccepted.retain(|identity| identity.link != id);
        } else if state.alarm.is_none_or(|alarm| link.next_deadline() < alarm) {
            state.alarm = Some(link.next_deadline());
            let _ = self.wake_up.write(1);
        }
        has_progressed
    }

    /// Makes the next completion wake the engine's thread, unless a caller is polling.
    fn arm(&self, state: &mut State) {
        if state.spinners > 0 {
            return;
        }
        for channel in &self.channels {
            if let Err(error) = channel.arm() {
                self.close_links(state, error);
            }
        }
        // A completion that came before its queue was armed raises no event.
        self.advance_each(state, |link| link.has_requests_in_flight());
    }

    fn advance_each(&self, state: &mut State, mut is_chosen: impl FnMut(&mut Link) -> bool) {
        let chosen = state.links.iter_mut().filter_map(|(&id, link)| is_chosen(link).then_some(id));
        for id in Vec::from_iter(chosen) {
            self.advance(state, id);
        }
    }

    /// Ends every link and transfer with `cause`, and stops the engine's thread.
    pub fn close(&self, cause: Error) {
        self.with(|state| self.close_links(state, cause));
    }

    fn close_links(&self, state: &mut State, cause: Error) {
        for (_, mut link) in state.links.drain() {
            link.leave(cause.clone());
            state.ended.append(&mut link.ended);
        }
        state.unaccepted.clear();
        state.closure.get_or_insert(cause);
        let _ = self.wake_up.write(1);
    }

    /// The engine's thread.
    pub fn serve(&self) {
        let mut events = [EpollEvent::empty(); 64];
        let mut timeout = EpollTimeout::NONE;
        loop {
            let count = match self.epoll.wait(&mut events, timeout) {
                Ok(count) => count,
                Err(Errno::EINTR) => 0,
                Err(cause) => return self.close(failed(cause)),
            };
            let Some(alarm) = self.with(|state| self.handle(state, &events[..count])) else { return };
            let milliseconds =
                |alarm: Instant| alarm.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000);
            timeout = alarm
                .map_or(EpollTimeout::NONE, |it| milliseconds(it).try_into().unwrap_or(EpollTimeout::MAX));
        }
    }

    /// Returns the next alarm, or `None` once the engine is closed.
    fn handle(&self, state: &mut State, events: &[EpollEvent]) -> Option<Option<Instant>> {
        // This thread is awake, so nothing has to wake it.
        let now = Instant::now();
        state.alarm = Some(now);
        for source in events.iter().map(EpollEvent::data) {
            if let Some(link) = state.links.get_mut(&source) {
                link.exchange();
                self.advance(state, source);
            } else if let Some(channel) = self.channels.get(source as usize) {
                channel.take_event();
            } else if source == WAKE_UP {
                let _ = self.wake_up.read();
            }
        }
        self.advance_each(state, |link| {
            let is_due = link.next_deadline() <= now;
            if is_due {
                link.do_what_is_due(now);
            }
            is_due
        });
        self.arm(state);
        state.alarm = state.links.values().map(Link::next_deadline).min();
        state.closure.is_none().then_some(state.alarm)
    }
}
