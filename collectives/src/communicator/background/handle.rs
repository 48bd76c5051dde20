//! The result of a call that a progress thread runs, and the ways to wait for it.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use railgauge_transfer::{Error, ErrorKind, Relay, Result};

/// A call of an [`AsyncCommunicator`](super::AsyncCommunicator) that is in flight. It is also a future, which needs no
/// particular runtime. If it is dropped the call runs on, and its memory is dropped after it.
#[must_use = "it has the call's memory and its error"]
#[doc(alias("Work", "MPI_Request"))]
pub struct CallHandle<T>(Arc<Shared<T>>);

struct Shared<T> {
    state: Mutex<State<T>>,
    finished: Condvar,
}

struct State<T> {
    is_finished: bool,
    result: Option<Result<T>>,
    waker: Option<Waker>,
}

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> CallHandle<T> {
    /// Whether the call has ended, well or not.
    pub fn is_finished(&self) -> bool {
        self.0.lock().is_finished
    }

    /// Sleeps until the call has ended or `timeout` has passed, and returns whether it has ended.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        let waited = self.0.finished.wait_timeout_while(self.0.lock(), timeout, |state| !state.is_finished);
        waited.unwrap_or_else(PoisonError::into_inner).0.is_finished
    }

    /// Sleeps until the call has ended.
    ///
    /// # Errors
    /// As for [`Communicator::run`](crate::Communicator::run). The call's memory has then been dropped.
    ///
    /// # Panics
    /// As a future, it has already given its result.
    pub fn wait(self) -> Result<T> {
        let waited = self.0.finished.wait_while(self.0.lock(), |state| !state.is_finished);
        waited.unwrap_or_else(PoisonError::into_inner).result.take().expect("a result is taken once")
    }
}

impl<T> Future for CallHandle<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let mut state = self.0.lock();
        if let Some(result) = state.result.take() {
            return Poll::Ready(result);
        }
        state.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

impl<T> fmt::Debug for CallHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallHandle").field("is_finished", &self.is_finished()).finish()
    }
}

/// The progress thread's end of a handle.
pub(super) struct Completion<T> {
    shared: Arc<Shared<T>>,
    /// The clones of this count the calls in flight. It is `None` once this call has ended.
    relay: Option<Arc<Relay>>,
}

impl<T> Completion<T> {
    pub fn new(relay: Arc<Relay>) -> (Self, CallHandle<T>) {
        let state = Mutex::new(State { is_finished: false, result: None, waker: None });
        let shared = Arc::new(Shared { state, finished: Condvar::new() });
        (Self { shared: shared.clone(), relay: Some(relay) }, CallHandle(shared))
    }

    pub fn finish(&mut self, result: Result<T>) {
        self.relay = None;
        let mut state = self.shared.lock();
        state.is_finished = true;
        state.result = Some(result);
        let waker = state.waker.take();
        drop(state);
        self.shared.finished.notify_all();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<T> Drop for Completion<T> {
    /// Only a panic in the caller's code drops a call before its end. The peers would wait for that call in vain.
    fn drop(&mut self) {
        if let Some(relay) = self.relay.take() {
            self.finish(Err(relay.fail(panicked())));
        }
    }
}

pub(super) fn panicked() -> Error {
    Error::new(ErrorKind::Interrupted, "lost its progress thread to a panic")
}
