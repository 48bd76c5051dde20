//! Sleeping until a completion, in place of polling for it.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};

use super::handles::{Domain, Raw};
use super::sys::*;
use crate::{Error, Result, Watch};

/// A sleeper wakes this often, to notice that its job has failed.
const WAKE_UP_MILLISECONDS: u8 = 50;

/// The completion channel of all queues that [`Verbs::with_events`](crate::Verbs::with_events) makes. One thread at a
/// time should sleep on it.
#[derive(Clone, Debug)]
#[doc(alias("ibv_comp_channel", "ibv_req_notify_cq", "interrupt"))]
pub struct CompletionEvents(Arc<Channel>);

#[derive(Debug)]
struct Channel {
    raw: Raw<ibv_comp_channel>,
    state: Mutex<State>,
    domain: Arc<Domain>,
}

#[derive(Debug, Default)]
struct State {
    /// The completion queues that would raise no event now. A queue leaves the list before it is destroyed.
    unarmed: Vec<Raw<ibv_cq>>,
    /// The time slept since the last event.
    silence: Duration,
}

impl CompletionEvents {
    pub(super) fn new(domain: &Arc<Domain>) -> Result<Self> {
        // SAFETY: the context is open.
        let raw =
            Raw::created(unsafe { (domain.library().ibv_create_comp_channel)(domain.context.raw.get()) });
        let raw = raw.map_err(domain.failed("make a completion channel"))?;
        let events = Self(Arc::new(Channel { raw, state: Mutex::default(), domain: domain.clone() }));
        fcntl(events.descriptor(), FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map_err(failed)?;
        Ok(events)
    }

    pub(super) fn channel(&self) -> *mut ibv_comp_channel {
        self.0.raw.get()
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps its descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.channel()).fd) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(&self, queue: *mut ibv_cq) {
        self.state().unarmed.extend(Raw::created(queue));
    }

    /// Calls `destroy` while no event of the `queue` can be taken.
    pub(super) fn remove(&self, queue: *mut ibv_cq, destroy: impl FnOnce()) {
        let mut state = self.state();
        state.unarmed.retain(|other| other.get() != queue);
        destroy();
    }

    /// Call after polling every queue in vain, and then poll them again. It may return with nothing to poll.
    ///
    /// # Errors
    /// [`ErrorKind::Timeout`](crate::ErrorKind::Timeout), naming `awaited`, or the failure that was raised on the
    /// `watch`.
    pub fn sleep(&self, watch: &Watch, awaited: &str) -> Result<()> {
        watch.check()?;
        // A completion that came before its queue was armed raises no event, so the caller has to poll first.
        if self.arm()? {
            return Ok(());
        }
        match poll(&mut [PollFd::new(self.descriptor(), PollFlags::POLLIN)], WAKE_UP_MILLISECONDS) {
            Ok(0) => {
                let mut state = self.state();
                state.silence += Duration::from_millis(WAKE_UP_MILLISECONDS.into());
                watch.check_waited(state.silence, awaited)
            }
            Ok(_) => {
                self.take_event();
                Ok(())
            }
            Err(Errno::EINTR) => Ok(()),
            Err(cause) => Err(failed(cause)),
        }
    }

    /// Returns whether any queue was not armed yet.
    pub(crate) fn arm(&self) -> Result<bool> {
        let notify =
            self.0.domain.context.operations().req_notify_cq.ok_or(Errno::EOPNOTSUPP).map_err(failed)?;
        let mut state = self.state();
        let has_unarmed = !state.unarmed.is_empty();
        for queue in state.unarmed.drain(..) {
            // SAFETY: a queue in the list is alive.
            match unsafe { notify(queue.get(), 0) } {
                0 => {}
                status => return Err(failed(Errno::from_raw(status))),
            }
        }
        Ok(has_unarmed)
    }

    pub(crate) fn take_event(&self) {
        let library = self.0.domain.library();
        let mut state = self.state();
        let mut queue = std::ptr::null_mut();
        // SAFETY: the channel is alive. A destroyed queue has no events, and none is destroyed while the lock is held.
        unsafe {
            if (library.ibv_get_cq_event)(self.channel(), &mut queue, &mut std::ptr::null_mut()) == 0 {
                (library.ibv_ack_cq_events)(queue, 1);
                state.unarmed.extend(Raw::created(queue));
            }
        }
        state.silence = Duration::ZERO;
    }
}

fn failed(cause: Errno) -> Error {
    Error::system("wait for a completion's event", cause)
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: destroyed once, after its queues, which each hold it.
        unsafe { (self.domain.library().ibv_destroy_comp_channel)(self.raw.get()) };
    }
}
