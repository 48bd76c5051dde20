//! What a proxy needs of files and of remote memory. It is called once for a batch, not for a request.

use railgauge_transfer::{Error, Window};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Read,
    Write,
    /// Makes durable all writes that have completed.
    Flush,
}

/// Between `len` bytes at `offset` of the store, within one stripe, and at `address` of some memory.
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
    /// A power of two.
    pub stripe: u64,
    pub is_writable: bool,
}

/// Each transfer that is started is reported done once, by `start` or by a later `poll`.
pub trait Backend: Send {
    /// How many more transfers it takes.
    fn room(&self) -> usize;

    fn is_idle(&self) -> bool;

    /// `memory` is the same for all that is in flight together.
    fn start(&mut self, memory: &Window, transfers: &[Transfer], done: &mut Vec<Done>);

    fn poll(&mut self, done: &mut Vec<Done>);

    /// Why the last transfer that failed did. After a failed write or flush, why that did.
    fn last_failure(&self) -> Option<&Error>;
}
