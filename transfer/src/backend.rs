//! The traits that a transport implements. The generic code above them checks ownership and bounds for all
//! transports.

use std::ops::Range;
use std::sync::Arc;

use crate::memory::{Region, Storage};
use crate::{Address, Memory, QueuePairOptions, Request, Result};

/// Seals [`Transport`](crate::Transport), so that it can grow.
pub trait Backend: Sized {
    type Sender: Sender;
    type Receiver: Receiver;

    /// Identifies the protection domain. A queue may use only memory of its own domain.
    fn domain(&self) -> u64;

    fn allocate(&self, len: usize, memory: Memory, exposed: bool) -> Result<Region>;

    /// Registers storage that this transport did not allocate, for peers to reach.
    fn expose(&self, storage: Arc<Storage>) -> Result<Region>;

    /// Makes a queue pair, with a receive queue of its own unless it is given a `shared` one.
    fn create_pair(
        &self,
        options: &QueuePairOptions,
        shared: Option<&Self::Receiver>,
    ) -> Result<(Self::Sender, Option<Self::Receiver>)>;

    fn create_shared_receiver(&self, depth: usize) -> Result<Self::Receiver>;
}

pub trait Sender: Send {
    /// Requests in the form that the transport runs.
    type Chain: Send;

    fn address(&self) -> Address;

    fn connect(&mut self, peer: &Address) -> Result<()>;

    /// Lets a UD or DC pair reach one more peer, and returns that peer's index.
    fn add_destination(&mut self, peer: &Address) -> Result<usize>;

    fn mtu(&self) -> Option<usize>;

    fn inline_limit(&self) -> usize;

    fn path_info(&self) -> Option<crate::PathInfo> {
        None
    }

    fn keeps_data_in_order(&self) -> bool;

    /// Whether the peer's queue pair is known to be gone. An adapter finds that out only by a request that fails.
    fn has_lost_peer(&self) -> bool {
        false
    }

    /// Builds a chain from `requests`. Each goes to `check` first, which validates it against `region` and the type
    /// of the queue pair. An empty chain is never posted. The allocations of `spare` are used again.
    fn compile(
        &self,
        spare: Option<Self::Chain>,
        region: &Region,
        requests: impl Iterator<Item = Request>,
        check: impl FnMut(&Request) -> Result<()>,
    ) -> Result<Self::Chain>;

    /// Starts a chain. `serial` counts the posts of this sender, from 1.
    ///
    /// # Safety
    /// This sender compiled `chain`, and its queue has room for it. The chain and its region stay alive and in place, and no reference
    /// to bytes that it changes exists, until `serial` or a later one has completed, or the sender and its
    /// own receiver are dropped. That holds after an error too.
    unsafe fn post(&mut self, chain: &mut Self::Chain, serial: u64, signalled: bool) -> Result<()>;

    /// The serial of the last signalled chain that has completed.
    fn poll(&mut self) -> Result<u64>;

    /// The serial that `poll` last found. After an error it tells which chains had completed before it.
    fn completed(&self) -> u64;
}

pub trait Receiver: Send {
    /// Posts one receive for each `(id, range)`.
    ///
    /// # Safety
    /// The ranges lie in `region` and fit the queue. The region stays alive, with no reference to its
    /// bytes, until `poll` has returned each id, or this receiver and all its senders are dropped.
    unsafe fn post(&mut self, region: &Region, receives: &[(usize, Range<usize>)]) -> Result<()>;

    fn poll(&mut self) -> Result<Option<Arrival>>;
}

/// A completed receive.
pub struct Arrival {
    pub id: usize,
    pub header_len: usize,
    pub len: usize,
    pub is_write: bool,
    pub immediate: Option<u32>,
    pub queue_pair: u32,
}

/// Returns a number that is unique within this process.
pub fn unique_id() -> u64 {
    use std::sync::atomic::{AtomicU64, Ordering};
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
