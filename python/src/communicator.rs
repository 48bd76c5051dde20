//! Collectives among the ranks of a job.

use std::sync::Arc;

use parking_lot::RwLock;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use railgauge_collectives::{AsyncCommunicator, Call, Operator, Options};
use railgauge_transfer::{
    Error, ErrorKind, Job, JobOptions, Memory, Port, Result, Verbs, VerbsOptions, Watch,
};

use crate::array::Array;
use crate::error::{detached, exception, invalid};
use crate::work::{Arrays, Work};
use crate::{verbs_options, waiting};

/// The ranks that torchrun, mpirun or srun started, or the `ranks` processes that meet at `rendezvous`. With neither,
/// this process alone. Make one in a process, and `split` it for more.
///
/// Every rank makes the same calls in the same order, on contiguous arrays or tensors. A call blocks, unless it is given
/// `async_op=True`. Tensors on a GPU need its number as `gpu`. A call fails when no rank has made progress for
/// `timeout` seconds, and at once when a rank dies.
#[pyclass(frozen, module = "railgauge")]
pub struct Communicator {
    /// This process's rank, counted from 0.
    #[pyo3(get)]
    rank: usize,
    /// The number of ranks.
    #[pyo3(get)]
    size: usize,
    communicator: Arc<RwLock<Option<AsyncCommunicator>>>,
}

/// Opens the named ports or else all rails, and chooses this rank's own among those near its GPU or its CPUs.
fn open_rails(
    options: &mut Options,
    devices: Option<Vec<String>>,
    gpu: Option<usize>,
    verbs: &VerbsOptions,
    rank: usize,
) -> Result<()> {
    let names = |ports: Vec<Port>| Vec::from_iter(ports.iter().map(Port::to_string));
    let devices = match devices.map_or_else(|| Verbs::rails().map(names), Ok) {
        // The communicator says so itself if it needs an adapter.
        Err(error) if matches!(error.kind(), ErrorKind::NoAdapter | ErrorKind::PortDown) => return Ok(()),
        devices => devices?,
    };
    options.adapters = devices.iter().map(|name| Verbs::open_named(name, verbs)).collect::<Result<_>>()?;
    let ports = Vec::from_iter(options.adapters.iter().map(|adapter| adapter.port().clone()));
    let near = names(Port::nearest(ports.clone(), gpu)?);
    if let Some(own) = rank.checked_rem(near.len()).map(|turn| &near[turn]) {
        options.own_rail = names(ports).iter().position(|name| name == own).expect("it is one of them");
    }
    Ok(())
}

fn operator(name: &str) -> PyResult<Operator> {
    name.parse().map_err(exception)
}

fn closed() -> Error {
    Error::new(ErrorKind::InvalidInput, "could not use a communicator that is closed")
}

impl Communicator {
    fn of(communicator: AsyncCommunicator) -> Self {
        let (rank, size) = (communicator.rank(), communicator.layout().ranks());
        Self { rank, size, communicator: Arc::new(RwLock::new(Some(communicator))) }
    }

    fn start(&self, py: Python, call: Call, arrays: Arrays, async_op: bool) -> PyResult<Work> {
        let start = || {
            let handle = self.communicator.read().as_ref().ok_or_else(closed)?.start(&call, arrays);
            Ok(Work::new(handle, self.communicator.clone()))
        };
        let work = detached(py, start)?;
        if !async_op {
            work.wait(py, None)?;
        }
        Ok(work)
    }
}

#[pymethods]
impl Communicator {
    #[new]
    #[pyo3(signature = (
        *, timeout=600.0, gpu=None, devices=None, rendezvous=None, ranks=2,
        gid_index=None, service_level=0, traffic_class=0
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python,
        timeout: f64,
        gpu: Option<usize>,
        devices: Option<Vec<String>>,
        rendezvous: Option<String>,
        ranks: usize,
        gid_index: Option<u8>,
        service_level: u8,
        traffic_class: u8,
    ) -> PyResult<Self> {
        let mut meeting = JobOptions::default();
        meeting.timeout = waiting::duration(timeout)?;
        meeting.rendezvous = rendezvous;
        meeting.ranks = ranks;
        meeting.name = "python".into();
        let verbs = verbs_options(gid_index, service_level, traffic_class);
        let join = move || {
            let is_alone = meeting.rendezvous.is_none() && Job::launched_rank().is_none();
            let job = if is_alone { Job::alone(&Watch::new(meeting.timeout)) } else { Job::join(&meeting) }?;
            let mut options = Options::default();
            options.memory = gpu.map_or(Memory::Host, Memory::Gpu);
            open_rails(&mut options, devices, gpu, &verbs, job.rank()).map_err(|error| job.fail(error))?;
            AsyncCommunicator::new(railgauge_collectives::Communicator::from_job(job, &options)?)
        };
        waiting::on_a_thread(py, join).map(Self::of)
    }

    /// Replaces `array` with the `sum`, `avg`, `min` or `max` of all ranks' arrays. All ranks get the same bits.
    #[pyo3(signature = (array, op="sum", *, async_op=false))]
    fn allreduce(&self, array: &Bound<PyAny>, op: &str, async_op: bool) -> PyResult<Work> {
        let values = Array::writable(array)?;
        let call = Call::allreduce(values.len, values.reducible()?, operator(op)?);
        self.start(array.py(), call, Arrays::InPlace(values), async_op)
    }

    /// As `allreduce`, but only the array of `root` changes.
    #[pyo3(signature = (array, op="sum", *, root, async_op=false))]
    fn reduce(&self, array: &Bound<PyAny>, op: &str, root: usize, async_op: bool) -> PyResult<Work> {
        let values = Array::writable(array)?;
        let call = Call::reduce(values.len, values.reducible()?, operator(op)?, root);
        self.start(array.py(), call, Arrays::InPlace(values), async_op)
    }

    /// Fills `block` with the reduction of this rank's block of all ranks' `blocks`.
    #[pyo3(signature = (blocks, block, op="sum", *, async_op=false))]
    fn reduce_scatter(
        &self,
        blocks: &Bound<PyAny>,
        block: &Bound<PyAny>,
        op: &str,
        async_op: bool,
    ) -> PyResult<Work> {
        let output = Array::writable(block)?;
        let call = Call::reduce_scatter(output.len, output.reducible()?, operator(op)?);
        self.start(block.py(), call, Arrays::both(Array::of(blocks)?, output)?, async_op)
    }

    /// Replaces `array` with that of `root`.
    #[pyo3(signature = (array, *, root, async_op=false))]
    fn broadcast(&self, array: &Bound<PyAny>, root: usize, async_op: bool) -> PyResult<Work> {
        let values = Array::writable(array)?;
        self.start(array.py(), Call::broadcast(values.len, root), Arrays::Output(values), async_op)
    }

    /// Fills `blocks` with every rank's `block`, in the order of the ranks.
    #[pyo3(signature = (block, blocks, *, async_op=false))]
    fn allgather(&self, block: &Bound<PyAny>, blocks: &Bound<PyAny>, async_op: bool) -> PyResult<Work> {
        let input = Array::of(block)?;
        self.start(
            block.py(),
            Call::allgather(input.len),
            Arrays::both(input, Array::writable(blocks)?)?,
            async_op,
        )
    }

    /// Fills the `blocks` of `root` with every rank's `block`. The other ranks may pass None.
    #[pyo3(signature = (block, blocks, *, root, async_op=false))]
    fn gather(
        &self,
        block: &Bound<PyAny>,
        blocks: Option<&Bound<PyAny>>,
        root: usize,
        async_op: bool,
    ) -> PyResult<Work> {
        let input = Array::of(block)?;
        let call = Call::gather(input.len, root);
        let arrays = match blocks {
            Some(blocks) => Arrays::both(input, Array::writable(blocks)?)?,
            None => Arrays::Input(input),
        };
        self.start(block.py(), call, arrays, async_op)
    }

    /// Sends an equal part of `input` to each rank, and fills `output` with the parts for this one.
    #[pyo3(signature = (input, output, *, async_op=false))]
    fn alltoall(&self, input: &Bound<PyAny>, output: &Bound<PyAny>, async_op: bool) -> PyResult<Work> {
        let parts = Array::of(input)?;
        if !parts.len.is_multiple_of(parts.item_len * self.size) {
            return Err(invalid(
                format!("could not divide the input among {} ranks", self.size),
                "`alltoallv`",
            ));
        }
        let call = Call::alltoall(parts.len / self.size);
        self.start(input.py(), call, Arrays::both(parts, Array::writable(output)?)?, async_op)
    }

    /// Sends `sent[r]` elements of `input` to each rank `r`, and fills `output` with `received[r]` elements from it.
    #[pyo3(signature = (input, sent, output, received, *, async_op=false))]
    fn alltoallv(
        &self,
        input: &Bound<PyAny>,
        sent: Vec<usize>,
        output: &Bound<PyAny>,
        received: Vec<usize>,
        async_op: bool,
    ) -> PyResult<Work> {
        let parts = Array::of(input)?;
        let bytes =
            |counts: Vec<usize>| Vec::from_iter(counts.iter().map(|it| it.saturating_mul(parts.item_len)));
        let call = Call::alltoallv(&bytes(sent), &bytes(received));
        self.start(input.py(), call, Arrays::both(parts, Array::writable(output)?)?, async_op)
    }

    /// Sends `array` to `receiver`. It may wait until that rank receives it.
    #[pyo3(signature = (array, receiver, *, async_op=false))]
    fn send(&self, array: &Bound<PyAny>, receiver: usize, async_op: bool) -> PyResult<Work> {
        let values = Array::of(array)?;
        self.start(
            array.py(),
            Call::send_receive(values.len, self.rank, receiver),
            Arrays::Input(values),
            async_op,
        )
    }

    /// Fills `array` with the next message of `sender`, which has to be of that size.
    #[pyo3(signature = (array, sender, *, async_op=false))]
    fn receive(&self, array: &Bound<PyAny>, sender: usize, async_op: bool) -> PyResult<Work> {
        let values = Array::writable(array)?;
        self.start(
            array.py(),
            Call::send_receive(values.len, sender, self.rank),
            Arrays::Output(values),
            async_op,
        )
    }

    /// Ends once every rank has called it.
    #[pyo3(signature = (*, async_op=false))]
    fn barrier(&self, py: Python, async_op: bool) -> PyResult<Work> {
        self.start(py, Call::barrier(), Arrays::None, async_op)
    }

    /// Makes a communicator of the ranks that give the same `color`, ordered by `key` and then by rank. A rank that
    /// gives None gets None.
    #[pyo3(signature = (color, key=0))]
    fn split(&self, py: Python, color: Option<u32>, key: i64) -> PyResult<Option<Self>> {
        let handle =
            detached(py, || Ok(self.communicator.read().as_ref().ok_or_else(closed)?.split(color, key)))?;
        waiting::wait(py, None, "the other ranks", |timeout| handle.wait_timeout(timeout).then_some(Ok(())))?;
        Ok(detached(py, || handle.wait())?.map(Self::of))
    }

    /// Waits for the calls in flight, and leaves together with the other ranks. A rank that ends without this may cut
    /// off its last messages.
    fn close(&self, py: Python) -> PyResult<()> {
        let communicator = py.detach(|| self.communicator.write().take());
        waiting::on_a_thread(py, || communicator.map_or(Ok(()), AsyncCommunicator::finish))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    /// After an exception it leaves at once, which fails the other ranks' calls.
    #[pyo3(signature = (kind, *_exception))]
    fn __exit__(&self, kind: &Bound<PyAny>, _exception: &Bound<PyTuple>) -> PyResult<()> {
        if kind.is_none() {
            return self.close(kind.py());
        }
        kind.py().detach(|| drop(self.communicator.write().take()));
        Ok(())
    }
}
