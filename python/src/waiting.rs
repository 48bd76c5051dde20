//! Waits that Ctrl-C ends, and the descriptor by which an event loop learns that something has ended.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::Mutex;
use pyo3::prelude::*;
use railgauge_transfer::{Error, ErrorKind};

use crate::error::{exception, invalid};

/// How soon a blocked call notices a signal.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

pub fn duration(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| invalid(format!("could not use a timeout of {seconds}"), "a number of seconds, from 0"))
}

/// Calls `attempt` without the GIL until it has a result. It is given the time for which it may block.
pub fn wait<T: Send>(
    py: Python,
    timeout: Option<f64>,
    awaited: &str,
    attempt: impl Fn(Duration) -> Option<Result<T, Error>> + Sync,
) -> PyResult<T> {
    let timeout = timeout.filter(|&it| it != f64::INFINITY).map_or(Ok(Duration::MAX), duration)?;
    let start = Instant::now();
    loop {
        let left = timeout.saturating_sub(start.elapsed());
        if let Some(result) = py.detach(|| attempt(left.min(SIGNAL_INTERVAL))) {
            return result.map_err(exception);
        }
        py.check_signals()?;
        if left <= SIGNAL_INTERVAL {
            let error = Error::new(ErrorKind::Timeout, format!("waited {timeout:?} for {awaited}"));
            return Err(exception(error.with_remedy("wait again: the timeout has ended only the wait")));
        }
    }
}

/// Runs a call that has no timeout of its own on a new thread, so that Ctrl-C ends the wait for it.
pub fn on_a_thread<T: Send + 'static>(
    py: Python,
    call: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> PyResult<T> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || sender.send(call()).ok())?;
    let receiver = Mutex::new(receiver);
    wait(py, None, "the other ranks", |timeout| match receiver.lock().recv_timeout(timeout) {
        Err(RecvTimeoutError::Disconnected) => {
            Some(Err(Error::new(ErrorKind::System, "lost a thread to a panic")))
        }
        received => received.ok(),
    })
}

/// What `__await__` returns.
pub fn awaitable<'py>(operation: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    operation.py().import("railgauge._asyncio")?.call_method1("wait", (operation,))
}

/// A descriptor that is readable while there are tokens to take.
#[pyclass(frozen, name = "_Notifier", module = "railgauge._native")]
pub struct Notifier(Arc<Tokens>);

struct Tokens {
    descriptor: EventFd,
    ready: Mutex<Vec<u64>>,
}

struct TokenWaker(Arc<Tokens>, u64);

impl Wake for TokenWaker {
    fn wake(self: Arc<Self>) {
        self.0.ready.lock().push(self.1);
        // It fails only when the count is at its limit, and the descriptor is then readable.
        let _ = self.0.descriptor.write(1);
    }
}

impl Notifier {
    pub fn waker(&self, token: u64) -> Waker {
        Arc::new(TokenWaker(self.0.clone(), token)).into()
    }
}

#[pymethods]
impl Notifier {
    #[new]
    fn new() -> std::io::Result<Self> {
        let descriptor = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self(Arc::new(Tokens { descriptor, ready: Mutex::default() })))
    }

    fn fileno(&self) -> RawFd {
        self.0.descriptor.as_raw_fd()
    }

    fn take(&self) -> Vec<u64> {
        let _ = self.0.descriptor.read();
        std::mem::take(&mut self.0.ready.lock())
    }
}
