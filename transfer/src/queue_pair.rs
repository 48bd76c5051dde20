//! Queue pairs, and the batches that they own while those are in flight.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;

use crate::backend::{Sender, unique_id};
use crate::batch::{Batch, Built};
use crate::receive::{ReceiveQueue, RetainedMemory};
use crate::watch::Stall;
use crate::{
    Address, Destination, Error, ErrorKind, LocalMemory, QueuePairOptions, Received, Request, Result,
    SharedReceiveQueue, Transport, Watch,
};

/// A queue pair that has an address, and cannot post until it knows its peer's.
pub struct Unconnected<T: Transport>(QueuePair<T>);

impl<T: Transport> fmt::Debug for Unconnected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unconnected")
            .field("number", &self.address().number())
            .field("kind", &self.0.options.kind)
            .finish_non_exhaustive()
    }
}

impl<T: Transport> Unconnected<T> {
    pub(crate) fn new(
        transport: &T,
        options: &QueuePairOptions,
        shared: Option<&SharedReceiveQueue<T>>,
    ) -> Result<Self> {
        let most = transport.limits().queue_depth;
        check_depth("send queue", options.send_depth, most)?;
        check_depth("receive queue", options.receive_depth, most)?;
        check_depth("gather list", options.pieces, transport.limits().pieces)?;
        let (sender, receiver) = transport.create_pair(options, shared.map(SharedReceiveQueue::receiver))?;
        let domain = transport.domain();
        Ok(Self(QueuePair {
            sender,
            receives: receiver.map(|receiver| {
                ReceiveQueue::new(receiver, options.receive_depth, domain, options.lands_outside_host)
            }),
            _shared_receives: shared.map(SharedReceiveQueue::retained),
            in_flight: VecDeque::with_capacity(options.send_depth),
            room: options.send_depth,
            posted: 0,
            completed: 0,
            returned: 0,
            id: unique_id(),
            domain,
            options: options.clone(),
            failure: None,
        }))
    }

    /// What the peer needs to connect.
    pub fn address(&self) -> Address {
        self.0.sender.address()
    }

    /// Connects to `peer`, with the smaller of the two MTUs and the best pair of GIDs.
    ///
    /// The peer has to connect too before it can be reached, so meet it at a barrier before posting.
    ///
    /// # Errors
    /// The two ports have no way to address each other, or the adapter refuses an attribute.
    #[doc(alias("ibv_modify_qp", "RTR", "RTS"))]
    pub fn connect(mut self, peer: &Address) -> Result<QueuePair<T>> {
        self.0.sender.connect(peer)?;
        Ok(self.0)
    }
}

pub(crate) fn check_depth(queue: &str, depth: usize, most: usize) -> Result<()> {
    if depth == 0 {
        return Err(Error::invalid(format!("could not make a {queue} with no entries")));
    }
    if depth > most {
        let message = format!("could not make a {queue} of {depth} entries: the most is {most}");
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    Ok(())
}

/// One end of a connection. Batches complete in the order in which they were posted.
///
/// After a failed request the pair gives back the batches that had completed, and then the error. It keeps the rest,
/// and frees them when it is dropped.
#[doc(alias("QP", "ibv_qp"))]
pub struct QueuePair<T: Transport> {
    // `sender` and `receives` drop first, because the queues must be gone before the memory in flight is freed.
    sender: T::Sender,
    receives: Option<ReceiveQueue<T>>,
    _shared_receives: Option<RetainedMemory>,
    in_flight: VecDeque<Batch<T>>,
    room: usize,
    posted: u64,
    completed: u64,
    returned: u64,
    id: u64,
    domain: u64,
    options: QueuePairOptions,
    failure: Option<Error>,
}

impl<T: Transport> fmt::Debug for QueuePair<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueuePair")
            .field("number", &self.sender.address().number())
            .field("kind", &self.options.kind)
            .field("batches_in_flight", &self.in_flight.len())
            .field("room", &self.room)
            .field("failure", &self.failure)
            .finish_non_exhaustive()
    }
}

impl<T: Transport> QueuePair<T> {
    pub(crate) fn parts(&self) -> (&T::Sender, &QueuePairOptions) {
        (&self.sender, &self.options)
    }

    pub(crate) fn has_posted(&self) -> bool {
        self.posted > 0
    }

    /// The path's MTU in bytes; none on shared memory.
    pub fn mtu(&self) -> Option<usize> {
        self.sender.mtu()
    }

    /// None on shared memory.
    pub fn path_info(&self) -> Option<crate::PathInfo> {
        self.sender.path_info()
    }

    /// Writes and sends up to this size travel inside their request.
    pub fn inline_limit(&self) -> usize {
        self.sender.inline_limit()
    }

    /// Whether the bytes of one write from the peer land in order, so that its last byte may be polled.
    ///
    /// That holds only for host memory without relaxed ordering, and says nothing of the order of two writes.
    #[doc(alias = "ibv_query_qp_data_in_order")]
    pub fn keeps_data_in_order(&self) -> bool {
        self.sender.keeps_data_in_order()
    }

    /// How many more requests can be posted before a batch has to be taken back.
    #[inline]
    pub fn room(&self) -> usize {
        self.room
    }

    /// Lets this UD or DC pair send to one more peer, with [`Request::to`].
    ///
    /// # Errors
    /// The pair is of another type, or cannot address the peer.
    pub fn destination(&mut self, peer: &Address) -> Result<Destination> {
        Ok(Destination { pair: self.id, index: self.sender.add_destination(peer)? })
    }

    /// Builds a batch of `requests` whose local bytes lie in `memory`.
    ///
    /// # Errors
    /// A request is out of bounds, too long, or of a kind that the pair's type lacks; there are none, or more
    /// than the send queue holds; or another transport allocated the memory.
    pub fn batch(
        &self,
        memory: impl Into<LocalMemory>,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Batch<T>> {
        Ok(Batch(Box::new(self.build(None, memory.into(), requests.into_iter())?)))
    }

    pub(crate) fn build(
        &self,
        spare: Option<<T::Sender as Sender>::Chain>,
        memory: LocalMemory,
        requests: impl Iterator<Item = Request>,
    ) -> Result<Built<T>> {
        let depth = self.options.send_depth;
        memory.region().check_domain(self.domain)?;
        let mut count = 0;
        let mut needs_receive = false;
        let chain = self.sender.compile(spare, memory.region(), requests.take(depth + 1), |request| {
            count += 1;
            needs_receive |= request.needs_receive();
            request.check(&memory, &self.options, self.id)
        })?;
        if count == 0 || count > depth {
            return Err(Error::invalid(format!("could not build a batch: it needs 1 to {depth} requests")));
        }
        Ok(Built { chain, requests: count, needs_receive, pair: self.id, memory })
    }

    /// Posts a send of all of `memory`.
    ///
    /// # Errors
    /// As for [`batch`](Self::batch) and [`post`](Self::post).
    pub fn send(&mut self, memory: impl Into<LocalMemory>) -> Result<()> {
        let memory = memory.into();
        let whole = Request::send(0..memory.region().len());
        self.post(self.batch(memory, [whole])?)
    }

    /// Starts a batch. [`poll`](Self::poll) or [`wait`](Self::wait) gives it back when it has completed.
    ///
    /// # Errors
    /// The batch is larger than [`room`](Self::room), another pair built it, or the pair has failed.
    #[inline(always)]
    #[doc(alias = "ibv_post_send")]
    pub fn post(&mut self, batch: Batch<T>) -> Result<()> {
        self.start(batch, true)
    }

    /// Starts a batch that asks for no completion. It comes back, and frees its room, together with the next
    /// one that is posted with [`post`](Self::post).
    ///
    /// # Errors
    /// As for [`post`](Self::post).
    #[inline(always)]
    pub fn post_unsignalled(&mut self, batch: Batch<T>) -> Result<()> {
        self.start(batch, false)
    }

    #[inline(always)]
    fn start(&mut self, mut batch: Batch<T>, signalled: bool) -> Result<()> {
        if batch.0.pair != self.id || batch.requests() > self.room {
            return Err(self.refusal(&batch));
        }
        // SAFETY: this pair compiled the chain. The batch goes into `in_flight` whatever the outcome, and
        // leaves only once its serial is complete, or after the queues are dropped.
        let outcome = unsafe { self.sender.post(&mut batch.0.chain, self.posted + 1, signalled) };
        self.posted += 1;
        self.room -= batch.requests();
        self.in_flight.push_back(batch);
        outcome.map_err(|error| self.fail(error))
    }

    #[cold]
    fn refusal(&self, batch: &Batch<T>) -> Error {
        if let Some(failure) = &self.failure {
            failure.clone()
        } else if batch.0.pair != self.id {
            Error::invalid("could not post a batch that another queue pair built")
        } else {
            Error::invalid(format!(
                "could not post {} requests with room for {}",
                batch.requests(),
                self.room
            ))
            .with_remedy("take completed batches back first, or raise `send_depth`")
        }
    }

    #[cold]
    fn fail(&mut self, error: Error) -> Error {
        self.room = 0;
        self.completed = self.returned;
        self.failure.get_or_insert(error).clone()
    }

    /// Returns the next batch that completed before the failure, or the failure once there are none. The send queue
    /// stays closed.
    #[cold]
    fn drain(&mut self, failure: Error) -> Result<Option<Batch<T>>> {
        if self.returned == self.sender.completed() {
            return Err(failure);
        }
        self.returned += 1;
        self.completed = self.returned;
        Ok(self.in_flight.pop_front())
    }

    /// Gives back the oldest batch, if it has completed.
    ///
    /// # Errors
    /// A request failed. The error names the status and its usual cause.
    #[inline(always)]
    #[doc(alias("ibv_poll_cq", "completion queue", "CQ"))]
    pub fn poll(&mut self) -> Result<Option<Batch<T>>> {
        if self.returned == self.completed {
            if let Some(failure) = &self.failure {
                return self.drain(failure.clone());
            }
            match self.sender.poll() {
                Ok(serial) => self.completed = serial,
                Err(error) => {
                    let failure = self.fail(error);
                    return self.drain(failure);
                }
            }
            if self.returned == self.completed {
                return Ok(None);
            }
        }
        self.returned += 1;
        Ok(self.in_flight.pop_front().inspect(|batch| self.room += batch.requests()))
    }

    /// Polls until the oldest batch has completed.
    ///
    /// # Errors
    /// As for [`poll`](Self::poll); nothing is in flight; or the pair's [`Watch`](crate::Watch) ends the wait.
    pub fn wait(&mut self) -> Result<Batch<T>> {
        if self.in_flight.is_empty() {
            return Err(Error::invalid("could not wait for a batch: none is in flight"));
        }
        self.spin("a request to complete", Self::poll)
    }

    /// Posts one receive into all of `memory`.
    ///
    /// # Errors
    /// As for [`receive_each`](Self::receive_each).
    #[doc(alias = "ibv_post_recv")]
    pub fn receive(&mut self, memory: impl Into<LocalMemory>) -> Result<()> {
        let memory = memory.into();
        let whole = 0..memory.region().len();
        self.receive_each(memory, [whole])
    }

    /// Posts one receive for each range of `memory`, as one chain. The last to complete gives the memory back.
    ///
    /// # Errors
    /// A range is out of bounds, the queue is full, the memory is a shared buffer or another transport's, or
    /// the pair draws on a shared receive queue.
    pub fn receive_each(
        &mut self,
        memory: impl Into<LocalMemory>,
        ranges: impl IntoIterator<Item = Range<usize>>,
    ) -> Result<()> {
        self.own_receives()?.post(memory.into(), ranges)
    }

    /// The oldest receive, if a message has arrived in it.
    ///
    /// # Errors
    /// The receive failed, or the pair draws on a shared receive queue.
    #[inline(always)]
    pub fn poll_receive(&mut self) -> Result<Option<Received>> {
        self.own_receives()?.poll()
    }

    /// Polls until a message has arrived.
    ///
    /// # Errors
    /// As for [`poll_receive`](Self::poll_receive), or the pair's [`Watch`](crate::Watch) ends the wait.
    pub fn wait_receive(&mut self) -> Result<Received> {
        self.spin("a message", |pair| {
            let sending = pair.drive();
            // A message that has arrived is given back even if a send has just failed.
            match pair.poll_receive() {
                Ok(Some(received)) => Ok(Some(received)),
                nothing => sending.and(nothing),
            }
        })
    }

    /// Polls the sender, which retries sends that found no receive. The awaited message may be the answer to one of
    /// them.
    fn drive(&mut self) -> Result<()> {
        if self.completed != self.posted && self.failure.is_none() {
            self.completed = self.sender.poll().map_err(|error| self.fail(error))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn own_receives(&mut self) -> Result<&mut ReceiveQueue<T>> {
        self.receives
            .as_mut()
            .ok_or_else(|| Error::invalid("could not receive on a pair that uses a shared queue"))
    }

    fn spin<R>(&mut self, awaited: &str, mut poll: impl FnMut(&mut Self) -> Result<Option<R>>) -> Result<R> {
        let watch = self.options.watch.clone();
        let mut spinner = watch.spinner();
        loop {
            if let Some(found) = poll(self)? {
                watch.note_progress();
                return Ok(found);
            }
            spinner.spin(awaited).map_err(|error| self.explain(error, &watch))?;
        }
    }

    #[cold]
    fn explain(&self, error: Error, watch: &Watch) -> Error {
        let stuck = self.in_flight.iter().skip((self.completed - self.returned) as usize);
        let stall = match stuck.map(|batch| batch.0.needs_receive).max() {
            _ if watch.check().is_err() => return error,
            _ if self.sender.has_lost_peer() => Stall::PeerEnded,
            Some(true) => Stall::NoReceive,
            Some(false) => return error,
            None => Stall::NoMessage,
        };
        stall.explain(&error)
    }
}
