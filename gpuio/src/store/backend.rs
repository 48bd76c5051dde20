//! What a proxy and the host's own reads and writes need of a store. It is called once for a batch, not for a request.

use railgauge_transfer::{Error, Window};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Read,
    Write,
    /// Makes durable all writes that have completed.
    Flush,
}

/// One read, write or flush. It moves `len` bytes between `offset` of the store, within one stripe, and `address` of
/// a window.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub tag: u32,
    pub op: Op,
    pub offset: u64,
    pub address: usize,
    pub len: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Done {
    pub tag: u32,
    pub op: Op,
    pub is_ok: bool,
}

impl Transfer {
    #[inline]
    pub fn done(&self, is_ok: bool) -> Done {
        Done { tag: self.tag, op: self.op, is_ok }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub len: u64,
    /// The stripe size, which is a power of two.
    pub stripe: u64,
    pub is_writable: bool,
}

/// Each transfer that is started is reported done once, by `start` or by a later `poll`.
pub trait Backend: Send {
    /// How many more transfers it takes.
    fn room(&self) -> usize;

    fn is_idle(&self) -> bool;

    /// Prepares for many transfers with `memory`, until [`unregister`](Self::unregister). It only makes them faster.
    fn register(&mut self, _memory: &Window) {}

    fn unregister(&mut self) {}

    /// Starts `transfers`. All transfers that are in flight together have to use the same `memory`.
    fn start(&mut self, memory: &Window, transfers: &[Transfer], done: &mut Vec<Done>);

    /// May sleep until a transfer has completed, for some milliseconds at most. A `poll` follows.
    fn wait(&mut self) {}

    fn poll(&mut self, done: &mut Vec<Done>);

    /// The cause of the last failed transfer. Once a write or a flush has failed, its cause is kept.
    fn last_failure(&self) -> Option<&Error>;
}
