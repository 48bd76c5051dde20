//! A collective that is in flight, and the arrays that it keeps alive.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::{Condvar, Mutex};
use pyo3::prelude::*;
use railgauge_collectives::{CallHandle, InPlace, Input, Operands, Output};
use railgauge_transfer::Result;

use crate::array::Array;
use crate::error::invalid;
use crate::waiting::{self, Notifier};

/// The arrays of one call.
pub enum Arrays {
    None,
    InPlace(Array),
    Input(Array),
    Output(Array),
    Both(Array, Array),
}

impl Arrays {
    pub fn both(input: Array, output: Array) -> PyResult<Self> {
        if (input.datatype, input.item_len) != (output.datatype, output.item_len) {
            return Err(invalid(
                "could not use an input and an output of different types",
                "the same dtype for both",
            ));
        }
        let (ours, theirs) = (input.addresses(), output.addresses());
        if ours.start.max(theirs.start) < ours.end.min(theirs.end) {
            return Err(invalid("could not use an input and an output that overlap", "a copy of the input"));
        }
        Ok(Self::Both(input, output))
    }
}

impl Array {
    fn as_input(&mut self) -> Input<'_> {
        self.await_producer();
        // SAFETY: the array keeps its bytes, and they are no part of the output. Python code that writes them
        // meanwhile gets a wrong result, as with any library that releases the GIL.
        unsafe { Input::from_raw(self.start, self.len, self.memory) }
    }

    fn as_output(&mut self) -> Output<'_> {
        self.await_producer();
        // SAFETY: as for an input, and an output was checked to be writable.
        unsafe { Output::from_raw(self.start, self.len, self.memory) }
    }

    /// Dropping a stream waits for it. A GPU that has failed fails the call next.
    fn await_producer(&mut self) {
        self.ready = None;
    }
}

impl Operands for Arrays {
    fn operands(&mut self) -> (Input<'_>, Output<'_>) {
        match self {
            Self::None => (().into(), ().into()),
            Self::InPlace(array) => (InPlace.into(), array.as_output()),
            Self::Input(input) => (input.as_input(), ().into()),
            Self::Output(output) => (().into(), output.as_output()),
            Self::Both(input, output) => (input.as_input(), output.as_output()),
        }
    }
}

/// A call that is in flight, or has ended. Leave its arrays alone until it has. It goes on for as long as either
/// it or its communicator is kept.
#[pyclass(frozen, module = "railgauge")]
pub struct Work {
    /// A handle gives its result once and wakes one task, while Python may ask from many.
    handle: Mutex<CallHandle<Arrays>>,
    outcome: OnceLock<Result<()>>,
    waiters: Arc<Waiters>,
    /// Dropping the communicator would fail the call.
    _communicator: Arc<dyn Send + Sync>,
}

struct Waiters {
    /// It is None once the call has ended.
    tasks: Mutex<Option<Vec<Waker>>>,
    ended: Condvar,
}

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        let tasks = self.tasks.lock().take();
        self.ended.notify_all();
        tasks.into_iter().flatten().for_each(Waker::wake);
    }
}

impl Work {
    pub fn new(handle: CallHandle<Arrays>, communicator: Arc<dyn Send + Sync>) -> Self {
        let waiters = Arc::new(Waiters { tasks: Mutex::new(Some(Vec::new())), ended: Condvar::new() });
        let work = Self {
            handle: Mutex::new(handle),
            outcome: OnceLock::new(),
            waiters,
            _communicator: communicator,
        };
        work.outcome();
        work
    }

    fn outcome(&self) -> Option<Result<()>> {
        let Self { handle, outcome, waiters, .. } = self;
        let mut handle = handle.lock();
        if outcome.get().is_none()
            && let Poll::Ready(result) =
                Pin::new(&mut *handle).poll(&mut Context::from_waker(&waiters.clone().into()))
        {
            outcome.get_or_init(|| result.map(drop));
            waiters.clone().wake();
        }
        outcome.get().cloned()
    }
}

#[pymethods]
impl Work {
    /// Returns when the call has ended. After `timeout` seconds it raises TimeoutError, and the call goes on.
    #[pyo3(signature = (timeout=None))]
    pub fn wait(&self, py: Python, timeout: Option<f64>) -> PyResult<()> {
        waiting::wait(py, timeout, "a collective", |timeout| {
            let Waiters { tasks, ended } = &*self.waiters;
            ended.wait_while_for(&mut tasks.lock(), |tasks| tasks.is_some(), timeout);
            self.outcome()
        })
    }

    /// Whether it has ended, well or not.
    fn done(&self) -> bool {
        self.outcome().is_some()
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        waiting::awaitable(this)
    }

    /// Returns whether it has ended. If not, `notifier` gets the token when it does.
    fn _poll(&self, notifier: &Notifier, token: u64) -> bool {
        self.waiters.tasks.lock().as_mut().map(|tasks| tasks.push(notifier.waker(token))).is_none()
    }
}
