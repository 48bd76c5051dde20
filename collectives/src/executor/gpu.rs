//! Payload in GPU memory: a stream that the executor polls, and the flush that makes an adapter's writes visible.

use railgauge_transfer::{
    Batch, Gpu, GpuStream, Memory, QueuePair, QueuePairOptions, Request, Result, Transport, Verbs, Watch,
    Window,
};

pub(crate) struct GpuCopyEngine {
    stream: GpuStream,
    state: State,
    /// One flush for each adapter.
    flushes: Vec<Flush>,
}

#[derive(PartialEq)]
enum State {
    Idle,
    Working,
    /// An event marks the end of the work, and is being polled.
    Finishing,
}

/// A flag in the host can overtake the payload on its way to the GPU. A read of the GPU through the same
/// adapter cannot, so its completion says that the payload is there.
struct Flush {
    pair: QueuePair<Verbs>,
    /// The read's batch, or `None` while it is in flight.
    read: Option<Batch<Verbs>>,
    _on_gpu: Window,
}

impl GpuCopyEngine {
    pub fn new(gpu: Gpu, adapters: &[Verbs], watch: &Watch) -> Result<Self> {
        let mut options = QueuePairOptions::default();
        (options.send_depth, options.receive_depth, options.watch) = (1, 1, watch.clone());
        let flush = |adapter: &Verbs| {
            let (pair, on_gpu) =
                (adapter.queue_pair(&options)?, adapter.window(8, Memory::Gpu(gpu.ordinal()))?);
            let own = pair.address();
            let pair = pair.connect(&own)?;
            let read =
                pair.batch(adapter.buffer(8, Memory::Host)?, [Request::read(0..8, on_gpu.remote())])?;
            Ok(Flush { pair, read: Some(read), _on_gpu: on_gpu })
        };
        Ok(Self {
            stream: gpu.stream()?,
            state: State::Idle,
            flushes: adapters.iter().map(flush).collect::<Result<_>>()?,
        })
    }

    /// The stream, to add work to.
    pub fn stream(&mut self) -> &mut GpuStream {
        debug_assert!(self.state != State::Finishing);
        self.state = State::Working;
        &mut self.stream
    }

    pub fn finish(&mut self) -> Result<bool> {
        if self.state == State::Working {
            self.stream.mark()?;
            self.state = State::Finishing;
        }
        if self.state == State::Finishing && self.stream.poll()? {
            self.state = State::Idle;
        }
        Ok(self.state == State::Idle)
    }

    pub fn acquire(&mut self, adapter: usize) -> Result<bool> {
        let Flush { pair, read, .. } = &mut self.flushes[adapter];
        if let Some(batch) = read.take() {
            pair.post(batch)?;
        }
        *read = pair.poll()?;
        Ok(read.is_some())
    }
}
