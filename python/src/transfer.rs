//! One end of a transfer.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use pyo3::prelude::*;
use railgauge_transfer::engine;

use crate::engine::Shared;
use crate::waiting::{self, Notifier};

/// One end of a transfer, to wait for, to await or to cancel. It goes on if it is not kept.
///
/// Once it has ended, however it ended, its pages at this end are safe to use again. Cancelling a task that awaits it
/// cancels it too.
#[pyclass(frozen, module = "railgauge")]
pub struct Transfer {
    transfer: Arc<engine::Transfer>,
    engine: Arc<Shared>,
}

impl Transfer {
    pub fn new(engine: &Arc<Shared>, transfer: engine::Transfer) -> Self {
        Self { transfer: Arc::new(transfer), engine: engine.clone() }
    }
}

pub fn has_ended(transfer: &engine::Transfer) -> bool {
    transfer.wait_timeout(Duration::ZERO).is_some()
}

#[pymethods]
impl Transfer {
    /// Returns when all pages have landed. After `timeout` seconds it raises TimeoutError, and the transfer goes on.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python, timeout: Option<f64>) -> PyResult<()> {
        waiting::wait(py, timeout, "a transfer", |timeout| self.transfer.wait_timeout(timeout))
    }

    /// Whether it has ended, well or not.
    fn done(&self) -> bool {
        has_ended(&self.transfer)
    }

    /// Ends it. When this returns, no late write can land. Returns False if all pages had landed already.
    fn cancel(&self, py: Python) -> bool {
        py.detach(|| self.transfer.cancel().is_err())
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        waiting::awaitable(this)
    }

    /// With this and the next two, asyncio takes it for a coroutine. Around any other awaitable it puts one of its own,
    /// which would not pass on a cancellation that comes before its first step.
    fn send<'py>(this: &Bound<'py, Self>, _value: &Bound<PyAny>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("railgauge._asyncio")?.call_method1("step", (this,))
    }

    /// Only asyncio calls it. It cancels the transfer, and raises the exception.
    fn throw(&self, exception: Bound<PyAny>) -> PyResult<()> {
        self.cancel(exception.py());
        Err(PyErr::from_value(exception))
    }

    /// The same as `cancel`.
    fn close(&self, py: Python) {
        self.cancel(py);
    }

    /// Returns whether it has ended. If not, `notifier` gets the token when it does.
    fn _poll(&self, notifier: &Notifier, token: u64) -> bool {
        Pin::new(&mut &*self.transfer).poll(&mut Context::from_waker(&notifier.waker(token))).is_ready()
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if !self.done() {
            self.engine.keep(self.transfer.clone());
        }
    }
}
