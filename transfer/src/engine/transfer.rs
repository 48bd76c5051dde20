//! One end's handle to a transfer, and the ways to wait for it.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::link::End;
use super::progress::{Shared, wait_while};
use crate::Result;

/// How long a cancellation waits for the peer and for what is in flight, before it destroys the queue pairs.
const GRACE: Duration = Duration::from_millis(100);

/// Where a transfer's outcome is left.
#[derive(Default)]
pub(super) struct Completion {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    outcome: Option<Result<()>>,
    wakers: Vec<Waker>,
}

impl Completion {
    /// Returns the tasks to wake.
    pub fn set(&self, outcome: Result<()>) -> Vec<Waker> {
        let mut state = self.state.lock();
        state.outcome = Some(outcome);
        let wakers = std::mem::take(&mut state.wakers);
        drop(state);
        self.ended.notify_all();
        wakers
    }

    fn has_ended(&self) -> bool {
        self.state.lock().outcome.is_some()
    }
}

/// One end of a transfer. It goes on whether or not anything waits for it.
///
/// It is a [`Future`] that needs no particular runtime, and so is a reference to it. Dropping it
/// [cancels](Self::cancel) it.
#[must_use = "dropping a transfer cancels it"]
pub struct Transfer {
    shared: Arc<Shared>,
    link: u64,
    end: End,
    completion: Arc<Completion>,
}

impl fmt::Debug for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfer")
            .field("outcome", &self.completion.state.lock().outcome)
            .finish_non_exhaustive()
    }
}

impl Transfer {
    pub(super) fn new(shared: &Arc<Shared>, link: u64, end: End, completion: Arc<Completion>) -> Self {
        Self { shared: shared.clone(), link, end, completion }
    }

    /// Returns when all pages have landed. It polls for a moment, and then sleeps.
    ///
    /// A ticket does not expire, so its issuer waits for as long as the holder lives without using it.
    ///
    /// # Errors
    /// [`Cancelled`](crate::ErrorKind::Cancelled) by either end, [`PeerLost`](crate::ErrorKind::PeerLost), or the
    /// reason why no path could carry the pages. Some of them may have landed.
    pub fn wait(&self) -> Result<()> {
        self.wait_until(None).expect("it had no deadline")
    }

    /// As [`wait`](Self::wait), but returns `None` if the transfer is still going on after `timeout`, which may be 0.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<()>> {
        self.wait_until(Instant::now().checked_add(timeout))
    }

    fn wait_until(&self, deadline: Option<Instant>) -> Option<Result<()>> {
        self.shared.spin(self.link, || {
            self.completion.has_ended() || deadline.is_some_and(|deadline| Instant::now() >= deadline)
        });
        let mut state = self.completion.state.lock();
        wait_while(&self.completion.ended, &mut state, deadline, |state| state.outcome.is_none());
        state.outcome.clone()
    }

    /// Ends the transfer. When this returns, its pages at this end are safe to use again: no late write can land.
    ///
    /// It takes a round trip to the peer. If that has not answered in 0.1 seconds, the queue pairs to it are replaced,
    /// which delays the other transfers with that peer but fails none.
    ///
    /// # Errors
    /// The transfer's outcome, as from [`wait`](Self::wait). It is `Ok` if all pages had landed already.
    pub fn cancel(&self) -> Result<()> {
        if !self.completion.has_ended() {
            self.shared.with_link(self.link, |link| link.cancel(self.end));
            if self.wait_timeout(GRACE).is_none() {
                self.shared.with_link(self.link, |link| link.fence(self.end));
            }
        }
        self.wait()
    }
}

impl Future for &Transfer {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let mut state = self.completion.state.lock();
        if let Some(outcome) = &state.outcome {
            return Poll::Ready(outcome.clone());
        }
        if !state.wakers.iter().any(|waker| waker.will_wake(context.waker())) {
            state.wakers.push(context.waker().clone());
        }
        Poll::Pending
    }
}

impl Future for Transfer {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut &*self).poll(context)
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let _ = self.cancel();
    }
}
