//! Running the kernels of `kernels/posting.cu`, which post to the adapter themselves.

mod messages;

use std::time::{Duration, Instant};

use railgauge_gpuio::{GpuQueuePairs, PostingOptions};
use railgauge_transfer::{
    Error, ErrorKind, Gpu, GpuStream, Memory, QueuePair, Result, Transport, Verbs, Watch, Window,
};

pub use self::messages::{Extent, MessageKernels, Messages, SIGNAL_BYTES};
use super::wait_for_kernels;
use crate::model::{Doorbell, Mem};
use crate::topology::name_doorbell_flag;

pub const WARP: usize = 32;
const PTX: &str = include_str!("../kernels/posting.ptx");
/// A kernel's waits have their own timeout. One that runs for so many of those is stuck elsewhere.
const MAX_TIMEOUTS: u32 = 10;

/// How a GPU is to use its queue pairs.
#[derive(Clone, Copy)]
pub struct GpuQueues {
    pub gpu: Gpu,
    pub doorbell: Doorbell,
    /// The requests in flight on each pair.
    pub depth: usize,
    /// Whether a running kernel waits for data in the GPU's memory.
    pub lands_on_gpu: bool,
    /// The longest wait of a thread while nothing completes.
    pub timeout: Duration,
}

/// Counters that peers add to, and that a kernel polls.
pub struct Signals {
    pub window: Window,
    address: u64,
}

impl Signals {
    /// They lie in the GPU only if the data that they announce does, so that host memory needs no GPUDirect.
    pub fn new(gpu: Gpu, verbs: &Verbs, len: usize, data: Mem) -> Result<Self> {
        if data == Mem::Gpu {
            let window = verbs.window(len, Memory::Gpu(gpu.ordinal()))?;
            return Ok(Self { address: window.as_ptr() as u64, window });
        }
        let window = verbs.window(len, Memory::Pinned(gpu.ordinal()))?;
        Ok(Self { address: gpu.address_of_pinned(&window)?, window })
    }

    /// Where the kernel finds them.
    pub fn address(&self) -> u64 {
        self.address
    }
}

/// A GPU with its queue pairs.
pub struct Poster {
    // The stream drops first, and so waits for a kernel.
    stream: GpuStream,
    pairs: GpuQueuePairs,
    watch: Watch,
}

impl Poster {
    pub fn new(
        queues: GpuQueues,
        verbs: &Verbs,
        pairs: Vec<QueuePair<Verbs>>,
        watch: &Watch,
    ) -> Result<Self> {
        let mut options = PostingOptions::default();
        options.doorbell = queues.doorbell.into();
        options.depth = queues.depth;
        options.lands_on_gpu = queues.lands_on_gpu;
        options.timeout = queues.timeout;
        let pairs = GpuQueuePairs::new(queues.gpu, verbs, pairs, &options)?;
        Ok(Self { stream: queues.gpu.stream()?, pairs, watch: watch.clone() })
    }

    pub fn gpu(&self) -> Gpu {
        self.stream.gpu()
    }

    /// The kernels' first argument.
    pub fn queues(&self) -> u64 {
        self.pairs.address()
    }

    /// Runs a kernel to its end. Each warp is a block, so that the warps spread over the multiprocessors.
    ///
    /// # Safety
    /// The kernel is sound with these arguments.
    pub unsafe fn run<const N: usize>(
        &mut self,
        name: &str,
        warps: usize,
        arguments: [u64; N],
    ) -> Result<()> {
        let kernel = self.gpu().kernel(PTX, name)?;
        // SAFETY: the caller's promise.
        unsafe { self.stream.launch(kernel, warps as u32, WARP as u32, arguments)? };
        let Self { stream, pairs, watch } = self;
        let (start, limit) = (Instant::now(), MAX_TIMEOUTS * watch.timeout());
        wait_for_kernels(stream, watch, || {
            watch.note_progress();
            if start.elapsed() > limit {
                watch.raise(Error::new(ErrorKind::Timeout, format!("waited {limit:?} for a kernel to end")));
            }
            if watch.check().is_err() {
                pairs.stop();
            }
        })?;
        watch.check()?;
        pairs.check().map_err(name_doorbell_flag)
    }
}
