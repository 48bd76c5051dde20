//! The engine and its peers.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use railgauge_transfer::engine::{self, Access, EngineOptions, Ticket};
use railgauge_transfer::{Error, ErrorKind, Memory, Result};

use crate::array::Array;
use crate::error::{detached, exception, invalid};
use crate::pages::{Pages, Region};
use crate::transfer::{Transfer, has_ended};
use crate::{verbs_options, waiting};

/// An engine lasts until it is closed, or until nothing refers to it, its peers or its transfers.
pub struct Shared {
    engine: RwLock<Option<engine::Engine>>,
    /// The transfers that Python has let go of. Dropping one would cancel it.
    unreferenced: Mutex<Vec<Arc<engine::Transfer>>>,
}

impl Shared {
    pub fn keep(&self, transfer: Arc<engine::Transfer>) {
        let mut transfers = self.unreferenced.lock();
        // A sweep only when the list is full takes constant time for each transfer.
        if transfers.len() == transfers.capacity() {
            transfers.retain(|transfer| !has_ended(transfer));
            let room = transfers.len();
            transfers.reserve(room);
        }
        transfers.push(transfer);
    }

    fn with<T>(&self, call: impl FnOnce(&engine::Engine) -> Result<T>) -> Result<T> {
        let closed = || Error::new(ErrorKind::InvalidInput, "could not use an engine that is closed");
        call(self.engine.read().as_ref().ok_or_else(closed)?)
    }
}

/// One process's end of all its transfers. Any thread may use it.
///
/// Peers have to know the same `secret`, which is RAILGAUGE_SECRET by default. A peer that is silent for `timeout`
/// seconds is lost. Without `devices`, the engine takes the adapters that are nearest to the GPU numbered `gpu`, or
/// else to this thread's CPUs. With `shared_memory`, pages are copied directly between the processes of a host.
#[pyclass(frozen, module = "railgauge")]
pub struct Engine(Arc<Shared>);

fn access(name: &str) -> PyResult<Access> {
    match name.to_lowercase().as_str() {
        "local" => Ok(Access::Local),
        "readable" => Ok(Access::Readable),
        "writable" => Ok(Access::Writable),
        _ => Err(invalid(format!("could not give the access `{name}`"), "local, readable or writable")),
    }
}

/// An array that nothing writes.
struct ReadOnly(Array);

impl AsRef<[u8]> for ReadOnly {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: only host memory is read-only, and the array keeps it. The engine takes only its address.
        unsafe { std::slice::from_raw_parts(self.0.start, self.0.len) }
    }
}

impl Engine {
    fn start(
        &self,
        py: Python,
        ticket: &str,
        pages: &Pages,
        start: fn(&engine::Engine, &Ticket, &engine::Pages) -> Result<engine::Transfer>,
    ) -> PyResult<Transfer> {
        let started = detached(py, || self.0.with(|engine| start(engine, &ticket.parse()?, &pages.0)))?;
        Ok(Transfer::new(&self.0, started))
    }
}

#[pymethods]
impl Engine {
    #[new]
    #[pyo3(signature = (
        *, secret=None, timeout=30.0, devices=None, gpu=None, shared_memory=true,
        gid_index=None, service_level=0, traffic_class=0
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python,
        secret: Option<String>,
        timeout: f64,
        devices: Option<Vec<String>>,
        gpu: Option<usize>,
        shared_memory: bool,
        gid_index: Option<u8>,
        service_level: u8,
        traffic_class: u8,
    ) -> PyResult<Self> {
        let mut options = EngineOptions::default();
        options.secret = secret.unwrap_or(options.secret);
        options.timeout = waiting::duration(timeout)?;
        options.devices = devices.unwrap_or_default();
        options.gpu = gpu;
        options.shared_memory = shared_memory;
        options.verbs = verbs_options(gid_index, service_level, traffic_class);
        let engine = detached(py, || engine::Engine::new(&options))?;
        Ok(Self(Arc::new(Shared { engine: RwLock::new(Some(engine)), unreferenced: Mutex::default() })))
    }

    /// The adapters' ports that it uses, such as `mlx5_0:1`.
    #[getter]
    fn ports(&self, py: Python) -> PyResult<Vec<String>> {
        detached(py, || self.0.with(|engine| Ok(engine.ports().map(ToString::to_string).collect())))
    }

    /// Admits the peers that connect to `HOST:PORT` from now on, and returns that address. With port 0, the system
    /// chooses one.
    fn listen(&self, py: Python, address: &str) -> PyResult<String> {
        detached(py, || self.0.with(|engine| engine.listen(address))).map(|address| address.to_string())
    }

    /// The next peer that has connected. Only an engine that issues tickets to its peers needs this.
    #[pyo3(signature = (timeout=None))]
    fn accept(&self, py: Python, timeout: Option<f64>) -> PyResult<Peer> {
        let accept = |timeout| self.0.with(|engine| Ok(engine.accept(timeout))).transpose();
        Ok(Peer { peer: waiting::wait(py, timeout, "a peer to connect", accept)?, engine: self.0.clone() })
    }

    /// Connects to the engine that listens at `HOST:PORT`.
    fn connect(&self, py: Python, address: &str) -> PyResult<Peer> {
        let (shared, address) = (self.0.clone(), address.to_owned());
        let peer = waiting::on_a_thread(py, move || shared.with(|engine| engine.connect(&*address)))?;
        Ok(Peer { peer, engine: self.0.clone() })
    }

    /// Registers a contiguous array or tensor, in the host or on a GPU. Peers may do nothing with `local` memory,
    /// read `readable` memory, and also write `writable` memory.
    #[pyo3(signature = (array, access="local"))]
    fn register(&self, py: Python, array: &Bound<PyAny>, access: &str) -> PyResult<Region> {
        let (mut array, access) = (Array::of(array)?, self::access(access)?);
        let is_writable = array.is_writable;
        let register = move |engine: &engine::Engine| {
            array.ready.take().map(|mut stream| stream.wait()).transpose()?;
            if !is_writable {
                return engine.register_read_only(ReadOnly(array), access);
            }
            // SAFETY: the array keeps its bytes, and Python takes no references to them.
            unsafe { engine.register_raw(array.start, array.len, array.memory, access, array) }
        };
        Ok(Region { region: detached(py, || self.0.with(register))?, is_writable })
    }

    /// Allocates and registers zero bytes in the host. Peers of this host can always copy from such memory directly.
    #[pyo3(signature = (nbytes, access="local"))]
    fn allocate(&self, py: Python, nbytes: usize, access: &str) -> PyResult<Region> {
        let access = self::access(access)?;
        let region = detached(py, || self.0.with(|engine| engine.allocate(nbytes, Memory::Host, access)))?;
        Ok(Region { region, is_writable: true })
    }

    /// Starts to write `pages` into those that the issuer of `ticket` expects. On a GPU, the kernels that fill the
    /// pages must have finished.
    fn write(&self, py: Python, ticket: &str, pages: &Pages) -> PyResult<Transfer> {
        self.start(py, ticket, pages, engine::Engine::write)
    }

    /// Starts to fill `pages` from those that the issuer of `ticket` offers.
    fn read(&self, py: Python, ticket: &str, pages: &Pages) -> PyResult<Transfer> {
        self.start(py, ticket, pages, engine::Engine::read)
    }

    /// Cancels all transfers, and tells the peers that this engine has left.
    fn close(&self, py: Python) {
        py.detach(|| drop(self.0.engine.write().take()));
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python, _exception: &Bound<PyTuple>) {
        self.close(py);
    }
}

/// A connected engine. The connection lasts until either end leaves or is lost, whether or not this is kept.
#[pyclass(frozen, module = "railgauge")]
pub struct Peer {
    peer: engine::Peer,
    engine: Arc<Shared>,
}

impl Peer {
    fn issued(&self, (ticket, transfer): (Ticket, engine::Transfer)) -> (String, Transfer) {
        (ticket.to_string(), Transfer::new(&self.engine, transfer))
    }
}

#[pymethods]
impl Peer {
    /// Lets the peer write `pages`. Returns the ticket to send to it, and the transfer that ends when all have landed.
    fn expect(&self, py: Python, pages: &Pages) -> PyResult<(String, Transfer)> {
        detached(py, || self.peer.expect(&pages.0)).map(|issued| self.issued(issued))
    }

    /// Lets the peer read `pages`. Returns the ticket to send to it, and the transfer that ends when it has read them.
    fn offer(&self, py: Python, pages: &Pages) -> PyResult<(String, Transfer)> {
        detached(py, || self.peer.offer(&pages.0)).map(|issued| self.issued(issued))
    }

    /// Raises the reason why the peer is gone, if it is. From then on, none of its writes can land.
    fn check(&self) -> PyResult<()> {
        self.peer.check().map_err(exception)
    }

    /// For each rail to the peer, its two `ports`, the `bytes` that this end has moved on it, whether it `is_up`, its
    /// `failures` and its present `error`. Shared memory has no ports.
    fn paths<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let describe = |path: engine::PathStats| {
            let fields = PyDict::new(py);
            fields.set_item("ports", path.ports)?;
            fields.set_item("bytes", path.bytes)?;
            fields.set_item("is_up", path.is_up)?;
            fields.set_item("failures", path.failures)?;
            fields.set_item("error", path.error.map(|error| error.to_string()))?;
            Ok(fields)
        };
        py.detach(|| self.peer.paths()).into_iter().map(describe).collect()
    }

    /// Leaves the peer at once. All transfers with it fail.
    fn disconnect(&self, py: Python) {
        py.detach(|| self.peer.disconnect());
    }

    fn __repr__(&self) -> String {
        format!("<railgauge.Peer {}>", self.peer)
    }
}
