//! Queue pairs on which a GPU's kernels post: the host's side of `include/railgauge/rdma.cuh`.

mod layout;
mod mappings;
mod ringer;
mod service;

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use railgauge_transfer::{
    Error, ErrorKind, Gpu, Memory, Mlx5Queues, QueuePair, Result, Transport, Verbs, Watch, Window,
};

use self::layout::{Description, Fault, QUEUE_PAIR_LEN, State};
pub use self::layout::{LocalAddress, RemoteAddress};
use self::mappings::Mapping;
use self::ringer::Ringer;
pub use self::service::{AdapterQueues, RemoteMemory};
use crate::options::ticks;
use crate::shared::{address_on, allocate, words};
use crate::store::invalid;

/// Who rings the adapter's doorbell for the requests that a kernel has written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Doorbell {
    /// The kernel itself. The GPU's driver has to allow that, and there is no automatic fallback.
    #[default]
    Gpu,
    /// A host thread that does nothing else, and keeps a core busy.
    Host,
}

/// Settings for [`GpuQueuePairs::new`]. Change the fields of the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PostingOptions {
    /// Default: [`Doorbell::Gpu`].
    pub doorbell: Doorbell,
    /// Whether the adapter writes to the GPU's own memory. A GPU before Hopper then needs a flush after each read,
    /// which the header adds. Turn it off where all windows are in the host and GPUDirect does not work. Default: true.
    pub lands_on_gpu: bool,
    /// The most requests in flight on each pair. Default: as many as its queues hold, up to 32,768.
    pub depth: usize,
    /// The longest wait of a thread while nothing completes. Default: 30 seconds.
    pub timeout: Duration,
}

impl Default for PostingOptions {
    fn default() -> Self {
        Self {
            doorbell: Doorbell::Gpu,
            lands_on_gpu: true,
            depth: usize::MAX,
            timeout: Watch::default().timeout(),
        }
    }
}

/// Queue pairs that have been handed over to the kernels of one GPU. It is experimental: it has not met a real adapter.
///
/// Dropping it waits for every running kernel, so [`stop`](Self::stop) those that may be waiting.
#[doc(alias("IBGDA", "GDAKI", "GPUDirect Async"))]
pub struct GpuQueuePairs {
    // The fields drop in this order: first what reaches the queues, then the queues, then the memory that they use.
    _ringer: Option<Ringer>,
    _mappings: Vec<Mapping>,
    pairs: Vec<QueuePair<Verbs>>,
    /// Each pair's `QueuePair` of the header, and then their marks.
    descriptions: Window,
    /// The word that stops the kernels' waits, and then for each pair a word in place of its doorbell.
    shared: Window,
    _sink: Window,
    port: String,
    timeout: Duration,
}

impl fmt::Debug for GpuQueuePairs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GpuQueuePairs").field("pairs", &self.pairs).finish_non_exhaustive()
    }
}

/// Words that different threads write lie this far apart.
const CACHE_LINE: usize = 64;

impl GpuQueuePairs {
    /// Takes over connected RC `pairs` on which nothing has been posted. `adapter` has to have made them
    /// [with direct posting](Verbs::with_direct_posting) and with `lands_outside_host`. Each then holds at least its
    /// `send_depth` of requests. An adapter's pairs share pages, so open it once for each GPU.
    ///
    /// # Errors
    /// A pair is not of that kind, or the driver does not let the GPU ring the doorbell. The remedy names its setting.
    pub fn new(
        gpu: Gpu,
        adapter: &Verbs,
        pairs: Vec<QueuePair<Verbs>>,
        options: &PostingOptions,
    ) -> Result<Self> {
        if pairs.is_empty() {
            return Err(invalid("could not hand no queue pairs to a GPU"));
        }
        let queues = pairs.iter().map(|pair| pair.mlx5_queues(adapter)).collect::<Result<Vec<_>>>()?;
        let pinned = Memory::Pinned(gpu.ordinal());
        let shared = allocate((1 + pairs.len()) * CACHE_LINE, pinned)?;
        let shared_on_gpu = address_on(gpu, &shared)?;
        // A flush has to read the memory that the writes went to.
        let needs_flush = options.lands_on_gpu && !gpu.orders_adapter_writes(false);
        let sink = adapter.window(
            pairs.len() * CACHE_LINE,
            if needs_flush { Memory::Gpu(gpu.ordinal()) } else { Memory::Host },
        )?;

        let mut mappings = Vec::new();
        let mut map = |start, len, is_register| -> Result<u64> {
            let mapping = Mapping::of(gpu, start, len, is_register)?;
            let address = mapping.address_of(start);
            mappings.push(mapping);
            Ok(address)
        };
        let mut bytes = Vec::new();
        let mut marks_start = pairs.len() * QUEUE_PAIR_LEN;
        for (index, queue) in queues.iter().enumerate() {
            let Mlx5Queues { number, blocks, entries, entry_stride, .. } = *queue;
            let doorbell = match options.doorbell {
                Doorbell::Gpu => map(queue.register, size_of::<u64>(), true)?,
                Doorbell::Host => shared_on_gpu + ((1 + index) * CACHE_LINE) as u64,
            };
            bytes.extend(
                Description {
                    ring: map(queue.ring, blocks * Mlx5Queues::BLOCK, false)?,
                    record: map(queue.record, size_of::<u32>(), false)?,
                    completions: map(
                        queue.completions,
                        (entries - 1) * entry_stride + Mlx5Queues::BLOCK,
                        false,
                    )?,
                    completion_record: map(queue.completion_record, size_of::<u32>(), false)?,
                    doorbell,
                    is_stopped: shared_on_gpu,
                    sink: LocalAddress::of(&sink)?.at(index * CACHE_LINE),
                    number,
                    blocks,
                    entries,
                    entry_stride,
                    depth: options.depth,
                    timeout: ticks(options.timeout),
                    needs_flush,
                    marks_offset: marks_start - index * QUEUE_PAIR_LEN,
                }
                .bytes(),
            );
            marks_start += blocks * size_of::<u64>();
        }
        let descriptions = allocate(marks_start, Memory::Gpu(gpu.ordinal()))?;
        descriptions.write(0, &bytes)?;
        let registers = queues.iter().enumerate().map(|(index, queue)| ((1 + index) * CACHE_LINE, *queue));
        // SAFETY: the ringer drops before the pairs.
        let ringer = (options.doorbell == Doorbell::Host)
            .then(|| unsafe { Ringer::start(&shared, registers.collect()) });
        Ok(Self {
            _ringer: ringer.transpose()?,
            _mappings: mappings,
            pairs,
            descriptions,
            shared,
            _sink: sink,
            port: adapter.port().to_string(),
            timeout: options.timeout,
        })
    }

    /// The device address of an array of `railgauge::rdma::QueuePair`, in the order of the pairs.
    pub fn address(&self) -> u64 {
        self.descriptions.as_ptr() as u64
    }

    /// Ends the kernels' waits for good, with the status `Stopped`. Any thread may call it while they run.
    pub fn stop(&self) {
        words(&self.shared)[0].store(1, Relaxed);
    }

    /// # Errors
    /// Why the first pair that is broken broke. Ask once a kernel has ended.
    pub fn check(&self) -> Result<()> {
        let mut faults = self.states()?.into_iter().enumerate().filter(|(_, state)| state.fault != 0);
        faults.next().map_or(Ok(()), |(index, state)| Err(self.explain(index, state.fault)))
    }

    /// How many requests the kernels have posted on all pairs, and with how many doorbells.
    ///
    /// # Errors
    /// The GPU has failed.
    pub fn requests_and_doorbells(&self) -> Result<(u64, u64)> {
        let states = self.states()?;
        Ok((states.iter().map(|state| state.rung).sum(), states.iter().map(|state| state.doorbells).sum()))
    }

    fn states(&self) -> Result<Vec<State>> {
        let mut bytes = vec![0; self.pairs.len() * QUEUE_PAIR_LEN];
        self.descriptions.read(0, &mut bytes)?;
        Ok(bytes.chunks(QUEUE_PAIR_LEN).map(State::of).collect())
    }

    fn explain(&self, index: usize, fault: u32) -> Error {
        match Fault::decode(fault) {
            Fault::Failed { syndrome, vendor } => self.pairs[index].mlx5_error(syndrome, vendor),
            Fault::NoCompletion => {
                let message =
                    format!("waited {:?} for a request that its GPU posted on {}", self.timeout, self.port);
                Error::new(ErrorKind::Timeout, message).with_remedy(
                    "check the link, and ACS and the IOMMU between GPU and adapter; or let a host thread ring the doorbell",
                )
            }
            Fault::NoSignal => {
                let message =
                    format!("waited {:?} in a kernel for a signal through {}", 2 * self.timeout, self.port);
                Error::new(ErrorKind::Timeout, message)
                    .with_remedy("see whether the peers' kernels run and can post")
            }
            Fault::Stopped => Error::new(ErrorKind::Interrupted, "stopped a kernel that was waiting"),
            Fault::TooLong => {
                invalid("could not let a kernel post more requests at once than its queue holds")
                    .with_remedy("a higher `send_depth`")
            }
        }
    }
}
