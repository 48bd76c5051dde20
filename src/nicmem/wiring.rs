//! The connections of a study: from rank 0 to itself, and to the other ranks.

use railgauge_transfer::{
    Address, Batch, Job, LocalMemory, QueuePair, QueuePairOptions, RemoteWindow, Request, Result, Transport,
    Window,
};

pub(super) fn options(job: &Job) -> QueuePairOptions {
    let mut options = QueuePairOptions::default();
    (options.send_depth, options.receive_depth, options.watch) = (2, 2, job.watch().clone());
    options
}

/// A queue pair with one batch, which it runs again and again.
pub(super) struct Lane<T: Transport> {
    pub pair: QueuePair<T>,
    idle: Option<Batch<T>>,
}

impl<T: Transport> Lane<T> {
    pub(super) fn new(
        pair: QueuePair<T>,
        memory: impl Into<LocalMemory>,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Self> {
        Ok(Self { idle: Some(pair.batch(memory, requests)?), pair })
    }

    /// A write of all of `from` to `to` through the adapter alone: a queue pair may be its own peer.
    pub(super) fn loopback(transport: &T, job: &Job, from: &Window, to: &Window) -> Result<Self> {
        let pair = transport.queue_pair(&options(job))?;
        let own = pair.address();
        Self::new(pair.connect(&own)?, from.clone(), [Request::write(0..from.len(), to.remote())])
    }

    #[inline]
    pub(super) fn post(&mut self) -> Result<()> {
        self.pair.post(self.idle.take().expect("the last post was waited for"))
    }

    #[inline]
    pub(super) fn poll(&mut self) -> Result<bool> {
        self.idle = self.pair.poll()?;
        Ok(self.idle.is_some())
    }

    #[inline]
    pub(super) fn wait(&mut self) -> Result<()> {
        self.pair.wait().map(|batch| self.idle = Some(batch))
    }

    #[inline]
    pub(super) fn run(&mut self) -> Result<()> {
        self.post().and_then(|()| self.wait())
    }
}

/// A connection, with the window that the other end has offered.
pub(super) type Spoke<T> = (QueuePair<T>, Option<RemoteWindow>);

/// Collective: connects rank 0 with each other rank below `ranks`.
pub(super) fn star<T: Transport>(
    job: &mut Job,
    transport: &T,
    ranks: usize,
    options: &QueuePairOptions,
    own: Option<&Window>,
) -> Result<Vec<Spoke<T>>> {
    let count = if job.rank() == 0 { ranks - 1 } else { usize::from(job.rank() < ranks) };
    let pairs = (0..count).map(|_| transport.queue_pair(options)).collect::<Result<Vec<_>>>()?;
    let mut cards = pairs.iter().map(|pair| (pair.address(), own.map(Window::remote)));
    let theirs: Vec<(Address, _)> = if job.rank() == 0 {
        job.scatter([None].into_iter().chain((1..job.size()).map(|_| cards.next())).collect())?;
        job.gather(None)?.into_iter().flatten().collect()
    } else {
        let hub = job.scatter::<Option<_>>(Vec::new())?;
        job.gather(cards.next())?;
        hub.into_iter().collect()
    };
    pairs
        .into_iter()
        .zip(theirs)
        .map(|(pair, (address, window))| Ok((pair.connect(&address)?, window)))
        .collect()
}
