//! Another process's memory, through one-sided reads and writes.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use railgauge_transfer::{
    Address, Batch, Error, Gpu, Memory, QueuePair, QueuePairOptions, RemoteWindow, Request, Result,
    Transport, Verbs, Watch, Window,
};

use super::{Backend, Bounds, Done, Limits, Medium, Op, Store, Transfer, check_proxies, invalid};
use crate::options::MAX_QUEUES;
use crate::queues::Route;
use crate::rdma::{Doorbell, GpuQueuePairs, PostingOptions, RemoteMemory};

/// Settings for [`Store::remote`]. Change the fields of the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RemoteOptions {
    /// Lets kernels and the host write to the window. Default: false.
    pub overwrite: bool,
    /// Stages lines through pinned host memory, for hosts where GPUDirect does not work. There is no automatic
    /// fallback to this. Default: false, and the adapter reads and writes the cache directly.
    pub staged: bool,
    /// Host threads, each with a queue pair and a core of its own. Default: 1.
    pub proxies: usize,
    /// The requests that one of them has in flight. Default: 256.
    pub depth: usize,
    /// The longest wait of the host's own reads and writes. Default: 30 seconds.
    pub timeout: Duration,
    /// For [`Store::remote_without_proxy`], the most queues of a session, up to 256. Default: 32.
    pub queues: usize,
    /// For the same, who rings the adapter's doorbell. Default: the GPU.
    pub doorbell: Doorbell,
}

impl Default for RemoteOptions {
    fn default() -> Self {
        Self {
            overwrite: false,
            staged: false,
            proxies: 1,
            depth: 256,
            timeout: Duration::from_secs(30),
            queues: 32,
            doorbell: Doorbell::Gpu,
        }
    }
}

impl Store {
    /// A store in a peer's `window`. For each proxy, `meet` gets the address of a new queue pair, and returns
    /// that of the peer's once the peer has connected it. The peer keeps its pairs and the window, and does
    /// nothing else.
    ///
    /// # Errors
    /// `meet` fails; the window is empty; or a pair cannot be made or connected.
    pub fn remote<T: Transport>(
        transport: &T,
        window: RemoteWindow,
        options: &RemoteOptions,
        mut meet: impl FnMut(Address) -> Result<Address>,
    ) -> Result<Self> {
        check_proxies(options.proxies, options.depth)?;
        if window.is_empty() {
            return Err(invalid("could not make a store of an empty window"));
        }
        let mut wanted = QueuePairOptions::default();
        (wanted.send_depth, wanted.receive_depth, wanted.inline) = (options.depth, 1, 0);
        wanted.lands_outside_host = !options.staged;
        let backend = |_| {
            let pair = transport.queue_pair(&wanted)?;
            let peer = meet(pair.address())?;
            Ok(Box::new(Remote {
                pair: pair.connect(&peer)?,
                window,
                scratch: transport.window(PROBE, Memory::Host)?,
                fence: (!options.staged).then(|| Fence::new(transport)).transpose()?,
                depth: options.depth,
                started: VecDeque::with_capacity(options.depth),
                landed: 0,
                spares: Vec::with_capacity(options.depth),
                failure: None,
                is_broken: false,
            }) as Box<dyn Backend>)
        };
        let backends = (0..options.proxies).map(backend).collect::<Result<_>>()?;
        let bounds = Bounds { len: window.len() as u64, stripe: 1 << 63, is_writable: options.overwrite };
        let transport = transport.clone();
        let attach = Box::new(move |window: &Window| transport.attach(window));
        let store = Self::new(backends, attach, bounds, Medium::Remote, options.timeout)?;
        Ok(Self { is_staged: options.staged, ..store })
    }

    /// As [`remote`](Self::remote), but the service kernel posts to the adapter itself, which has to be a ConnectX. It
    /// is experimental: it has not met a real adapter.
    ///
    /// `meet` is called once for the host's own reads and writes, and then once for each of the `queues`. Each of
    /// those has up to `depth` requests in flight, and at most 16,384.
    ///
    /// # Errors
    /// As for [`remote`](Self::remote) and [`GpuQueuePairs::new`].
    pub fn remote_without_proxy(
        gpu: Gpu,
        adapter: &Verbs,
        window: RemoteWindow,
        options: &RemoteOptions,
        mut meet: impl FnMut(Address) -> Result<Address>,
    ) -> Result<Self> {
        if !(1..=MAX_QUEUES).contains(&options.queues) {
            return Err(invalid(format!(
                "could not make {} queues: there are 1 to {MAX_QUEUES}",
                options.queues
            )));
        }
        let adapter = adapter.with_direct_posting()?;
        let limits = Limits { queues: options.queues, depth: options.depth.min(1 << 14), ..Limits::NONE };
        let for_host = RemoteOptions { proxies: 1, depth: limits.depth, ..options.clone() };
        let store = Self::remote(&adapter, window, &for_host, &mut meet)?;

        let mut wanted = QueuePairOptions::default();
        // Each request may need a flush after it.
        (wanted.send_depth, wanted.receive_depth, wanted.inline) = (2 * limits.depth, 1, 0);
        wanted.lands_outside_host = true;
        wanted.watch = Watch::new(options.timeout);
        let connect = |_| {
            let pair = adapter.queue_pair(&wanted)?;
            let peer = meet(pair.address())?;
            pair.connect(&peer)
        };
        let pairs = (0..options.queues).map(connect).collect::<Result<_>>()?;
        let posting = PostingOptions {
            doorbell: options.doorbell,
            lands_on_gpu: !options.staged,
            timeout: options.timeout,
            ..PostingOptions::default()
        };
        let pairs = Arc::new(Mutex::new(GpuQueuePairs::new(gpu, &adapter, pairs, &posting)?));
        Ok(Self { limits, route: Route::Adapter(RemoteMemory { gpu, window, pairs }), ..store })
    }
}

/// The size of a read whose only purpose is to flush the writes before it.
const PROBE: usize = 1;

/// Makes the adapter's writes to GPU memory visible. A completion travels to the host and the data to the GPU, so the
/// completion may arrive first. A read of GPU memory through the same adapter cannot overtake the data, so a running
/// kernel is told only after such a read.
struct Fence<T: Transport> {
    pair: QueuePair<T>,
    _other_end: QueuePair<T>,
    /// The GPU memory that the transfers in flight use, if they use any.
    target: Option<RemoteWindow>,
    /// The last read of `target`, to be posted again.
    read: Option<Batch<T>>,
    /// How many transfers the read in flight covers.
    covered: usize,
}

impl<T: Transport> Fence<T> {
    fn new(transport: &T) -> Result<Self> {
        let mut options = QueuePairOptions::default();
        (options.send_depth, options.receive_depth) = (1, 1);
        let (near, far) = (transport.queue_pair(&options)?, transport.queue_pair(&options)?);
        let (near_address, far_address) = (near.address(), far.address());
        Ok(Self {
            pair: near.connect(&far_address)?,
            _other_end: far.connect(&near_address)?,
            target: None,
            read: None,
            covered: 0,
        })
    }

    /// How many of the oldest `landed` transfers have now become visible. One read serves all that wait.
    fn advance(&mut self, landed: usize, scratch: &Window) -> Result<usize> {
        let Some(target) = self.target else { return Ok(landed) };
        if self.covered == 0 && landed > 0 {
            let build = || self.pair.batch(scratch.clone(), [Request::read(0..PROBE, target)]);
            let read = self.read.take().map_or_else(build, Ok)?;
            self.pair.post(read)?;
            self.covered = landed;
        }
        if self.covered == 0 {
            return Ok(0);
        }
        self.read = self.pair.poll()?;
        Ok(if self.read.is_some() { std::mem::take(&mut self.covered) } else { 0 })
    }
}

struct Remote<T: Transport> {
    pair: QueuePair<T>,
    window: RemoteWindow,
    scratch: Window,
    fence: Option<Fence<T>>,
    depth: usize,
    /// The transfers in flight, in the order of their posts, which is also that of their completions.
    started: VecDeque<Done>,
    /// How many of those have completed, and wait for the fence.
    landed: usize,
    /// Batches that have completed, whose allocations the next ones use.
    spares: Vec<Batch<T>>,
    failure: Option<Error>,
    is_broken: bool,
}

impl<T: Transport> Remote<T> {
    fn build(&mut self, memory: &Window, run: &[Transfer]) -> Result<Batch<T>> {
        let window = self.window;
        if run[0].op == Op::Flush {
            // The peer's adapter answers a read only when the writes before it are in its memory.
            return self.batch(self.scratch.clone(), run.iter().map(|_| Request::read(0..PROBE, window)));
        }
        let request = |transfer: &Transfer| {
            let local = transfer.address..transfer.address + transfer.len as usize;
            let remote = window.at(transfer.offset as usize);
            if transfer.op == Op::Read { Request::read(local, remote) } else { Request::write(local, remote) }
        };
        self.batch(memory.clone(), run.iter().map(request))
    }

    fn batch(&mut self, memory: Window, requests: impl Iterator<Item = Request>) -> Result<Batch<T>> {
        match self.spares.pop() {
            Some(spare) => self.pair.rebuild(spare, memory, requests),
            None => self.pair.batch(memory, requests),
        }
    }

    fn reap(&mut self, done: &mut Vec<Done>) -> Result<()> {
        while self.landed < self.started.len()
            && let Some(batch) = self.pair.poll()?
        {
            self.landed += batch.requests();
            self.spares.push(batch);
        }
        let visible = match &mut self.fence {
            Some(fence) => fence.advance(self.landed, &self.scratch)?,
            None => self.landed,
        };
        done.extend(self.started.drain(..visible));
        self.landed -= visible;
        Ok(())
    }

    #[cold]
    fn fail_all(&mut self, error: Error, done: &mut Vec<Done>) {
        (self.failure, self.is_broken, self.landed) = (Some(error), true, 0);
        done.extend(self.started.drain(..).map(|started| Done { is_ok: false, ..started }));
    }
}

impl<T: Transport> Backend for Remote<T> {
    fn room(&self) -> usize {
        self.depth - self.started.len()
    }

    fn is_idle(&self) -> bool {
        self.started.is_empty()
    }

    fn unregister(&mut self) {
        // The next session has other memory, and this one's has to be freed.
        self.spares.clear();
        if let Some(fence) = &mut self.fence {
            fence.read = None;
        }
    }

    fn start(&mut self, memory: &Window, transfers: &[Transfer], done: &mut Vec<Done>) {
        if let Some(fence) = &mut self.fence {
            fence.target = (!memory.memory().is_in_host()).then(|| memory.remote());
        }
        for run in transfers.chunk_by(|a, b| (a.op == Op::Flush) == (b.op == Op::Flush)) {
            let built = (!self.is_broken).then(|| self.build(memory, run));
            let Some(Ok(batch)) = built else {
                self.failure = built.and_then(Result::err).or(self.failure.take());
                done.extend(run.iter().map(|transfer| transfer.done(false)));
                continue;
            };
            self.started.extend(run.iter().map(|transfer| transfer.done(true)));
            if let Err(error) = self.pair.post(batch) {
                self.fail_all(error, done);
            }
        }
    }

    fn poll(&mut self, done: &mut Vec<Done>) {
        if !self.is_idle()
            && let Err(error) = self.reap(done)
        {
            self.fail_all(error, done);
        }
    }

    fn last_failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }
}
