//! Connecting queue pairs: an adapter to itself, and rank 0 to the other ranks.

use railgauge_transfer::{
    Address, Batch, Job, LocalMemory, QueuePair, QueuePairOptions, RemoteWindow, Request, Result, Transport,
    Watch, Window,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Options for a queue pair that has one request in flight at a time.
pub fn options(watch: &Watch) -> QueuePairOptions {
    let mut options = QueuePairOptions::default();
    (options.send_depth, options.receive_depth, options.watch) = (2, 2, watch.clone());
    options
}

/// A queue pair with one batch, which it runs again and again.
pub struct PreparedBatch<T: Transport> {
    pub pair: QueuePair<T>,
    idle: Option<Batch<T>>,
}

impl<T: Transport> PreparedBatch<T> {
    pub fn new(
        pair: QueuePair<T>,
        memory: impl Into<LocalMemory>,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Self> {
        Ok(Self { idle: Some(pair.batch(memory, requests)?), pair })
    }

    /// A write of all of `from` to `to` through the adapter alone.
    pub fn loopback_write(transport: &T, watch: &Watch, from: &Window, to: &Window) -> Result<Self> {
        let pair = loopback(transport, &options(watch))?;
        Self::new(pair, from.clone(), [Request::write(0..from.len(), to.remote())])
    }

    #[inline]
    pub fn post(&mut self) -> Result<()> {
        self.pair.post(self.idle.take().expect("the last post was waited for"))
    }

    #[inline]
    pub fn poll(&mut self) -> Result<bool> {
        self.idle = self.pair.poll()?;
        Ok(self.idle.is_some())
    }

    #[inline]
    pub fn wait(&mut self) -> Result<()> {
        self.pair.wait().map(|batch| self.idle = Some(batch))
    }

    #[inline]
    pub fn run(&mut self) -> Result<()> {
        self.post().and_then(|()| self.wait())
    }
}

/// A queue pair that is its own peer.
pub fn loopback<T: Transport>(transport: &T, options: &QueuePairOptions) -> Result<QueuePair<T>> {
    let pair = transport.queue_pair(options)?;
    let own = pair.address();
    pair.connect(&own)
}

/// A thread's sending end and its receiving end, where it has them.
pub type Ends<E> = [Option<E>; 2];

/// Collective: swaps connection information with `peer`, and returns each `own` end with that of its counterpart.
pub fn pair_up<E, I: Clone + Serialize + DeserializeOwned>(
    job: &mut Job,
    peer: usize,
    own: Vec<Ends<E>>,
    describe: impl Fn(&E) -> I,
) -> Result<Vec<Ends<(E, I)>>> {
    let infos = own.iter().map(|ends| ends.each_ref().map(|end| end.as_ref().map(&describe)));
    let theirs: Vec<Ends<I>> = job.swap(peer, infos.collect())?;
    let crossed = own.into_iter().zip(theirs);
    Ok(Vec::from_iter(crossed.map(|([sender, receiver], [their_sender, their_receiver])| {
        [sender.zip(their_receiver), receiver.zip(their_sender)]
    })))
}

/// A connection, with the other end's window if it has one.
pub type Connection<T> = (QueuePair<T>, Option<RemoteWindow>);

/// Collective: connects rank 0 with each other rank below `ranks`.
pub fn star<T: Transport>(
    job: &mut Job,
    transport: &T,
    ranks: usize,
    options: &QueuePairOptions,
    own: Option<&Window>,
) -> Result<Vec<Connection<T>>> {
    let count = if job.rank() == 0 { ranks - 1 } else { usize::from(job.rank() < ranks) };
    let pairs = (0..count).map(|_| transport.queue_pair(options)).collect::<Result<Vec<_>>>()?;
    let mut own_infos = pairs.iter().map(|pair| (pair.address(), own.map(Window::remote)));
    let theirs: Vec<(Address, _)> = if job.rank() == 0 {
        job.scatter([None].into_iter().chain((1..job.size()).map(|_| own_infos.next())).collect())?;
        job.gather(None)?.into_iter().flatten().collect()
    } else {
        let hub = job.scatter::<Option<_>>(Vec::new())?;
        job.gather(own_infos.next())?;
        hub.into_iter().collect()
    };
    let ends = pairs.into_iter().zip(theirs);
    ends.map(|(pair, (address, window))| Ok((pair.connect(&address)?, window))).collect()
}
