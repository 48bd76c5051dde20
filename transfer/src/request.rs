//! Work requests, described independently of the memory and the queue pair that they run on.

use std::ops::Range;

use crate::memory::checked_range;
use crate::{Error, LocalMemory, QueuePairOptions, QueuePairType, RemoteWindow, Result};

/// One work request of a [`Batch`](crate::Batch). Its `local` bytes are a part of the batch's memory.
#[derive(Clone, Debug)]
#[doc(alias("work request", "WR", "WQE", "ibv_send_wr"))]
pub struct Request {
    pub(crate) action: Action,
    pub(crate) local: Range<usize>,
    /// The further ranges that a write gathers after `local`.
    pub(crate) more: Vec<Range<usize>>,
    pub(crate) immediate: Option<u32>,
    pub(crate) destination: Option<Destination>,
    pub(crate) is_signalled: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    Send,
    Write(RemoteWindow),
    Read(RemoteWindow),
    FetchAdd(RemoteWindow, u64),
    CompareSwap { at: RemoteWindow, expected: u64, new: u64 },
}

/// A peer of a UD or DC pair, from [`QueuePair::destination`](crate::QueuePair::destination).
#[derive(Clone, Copy, Debug)]
#[doc(alias("address handle", "AH", "ibv_ah"))]
pub struct Destination {
    pub(crate) pair: u64,
    pub(crate) index: usize,
}

// The generic code that builds a batch is compiled in the caller's crate, where these would be calls for each request.
impl Request {
    #[inline]
    fn new(action: Action, local: Range<usize>) -> Self {
        Self { action, local, more: Vec::new(), immediate: None, destination: None, is_signalled: false }
    }

    /// Sends `local` into the peer's next receive.
    #[inline]
    pub fn send(local: Range<usize>) -> Self {
        Self::new(Action::Send, local)
    }

    /// Writes `local` to the start of `to`.
    #[doc(alias = "IBV_WR_RDMA_WRITE")]
    #[inline]
    pub fn write(local: Range<usize>, to: RemoteWindow) -> Self {
        Self::new(Action::Write(to), local)
    }

    /// Fills `local` from the start of `from`.
    #[doc(alias = "IBV_WR_RDMA_READ")]
    #[inline]
    pub fn read(local: Range<usize>, from: RemoteWindow) -> Self {
        Self::new(Action::Read(from), local)
    }

    /// Adds to the aligned `u64` at the start of `at`. The old value lands at the offset `local`.
    pub fn fetch_add(local: usize, at: RemoteWindow, addend: u64) -> Self {
        Self::new(Action::FetchAdd(at, addend), local..local.saturating_add(8))
    }

    /// Sets the aligned `u64` at the start of `at` to `new` if it is `expected`. The old value lands at
    /// the offset `local`.
    pub fn compare_swap(local: usize, at: RemoteWindow, expected: u64, new: u64) -> Self {
        Self::new(Action::CompareSwap { at, expected, new }, local..local.saturating_add(8))
    }

    /// Hands `value` to the peer with a send or a write. A write then uses up one of the peer's receives.
    #[must_use]
    #[doc(alias = "imm_data")]
    pub fn with_immediate(self, value: u32) -> Self {
        Self { immediate: Some(value), ..self }
    }

    /// Makes a write take `more` ranges after its first. They land one after the other.
    #[must_use]
    #[doc(alias("SGE", "sg_list"))]
    pub fn gather(mut self, more: impl IntoIterator<Item = Range<usize>>) -> Self {
        self.more.extend(more);
        self
    }

    /// Makes the adapter write a completion for this request although it is not the last of its batch. The batch
    /// still comes back whole, so this serves only to measure what completions cost.
    #[must_use]
    #[doc(alias = "IBV_SEND_SIGNALED")]
    pub fn signalled(self) -> Self {
        Self { is_signalled: true, ..self }
    }

    /// Sends a request of a UD or DC pair to `destination`, in place of the peer that the pair was connected to.
    #[must_use]
    pub fn to(self, destination: Destination) -> Self {
        Self { destination: Some(destination), ..self }
    }

    #[inline]
    pub(crate) fn pieces(&self) -> impl Iterator<Item = &Range<usize>> {
        std::iter::once(&self.local).chain(&self.more)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.more.iter().fold(self.local.len(), |len, piece| len.saturating_add(piece.len()))
    }

    /// Whether the request changes its local bytes.
    #[inline]
    pub(crate) fn fetches(&self) -> bool {
        !matches!(self.action, Action::Send | Action::Write(_))
    }

    #[inline]
    pub(crate) fn needs_receive(&self) -> bool {
        matches!(self.action, Action::Send) || self.immediate.is_some()
    }

    #[inline]
    pub(crate) fn remote(&self) -> Option<&RemoteWindow> {
        match &self.action {
            Action::Send => None,
            Action::Write(at)
            | Action::Read(at)
            | Action::FetchAdd(at, _)
            | Action::CompareSwap { at, .. } => Some(at),
        }
    }

    #[inline(always)]
    pub(crate) fn check(&self, memory: &LocalMemory, options: &QueuePairOptions, pair: u64) -> Result<()> {
        checked_range(&self.local, memory.region().len())?;
        self.more.iter().try_for_each(|piece| checked_range(piece, memory.region().len()).map(drop))?;
        let kind = options.kind;
        let refusal = if self.fetches() && !memory.is_writable() {
            "a read or an atomic cannot land in a shared buffer"
        } else if self.fetches() && !memory.region().memory().is_in_host() && !options.lands_outside_host {
            "only a queue pair made with `lands_outside_host` can fetch into GPU or NIC memory"
        } else if !self.more.is_empty()
            && (!matches!(self.action, Action::Write(_)) || self.immediate.is_some())
        {
            "only a write without an immediate can gather"
        } else if self.more.len() >= options.pieces {
            "it gathers more ranges than the queue pair's `pieces`"
        } else if self.fetches() && self.immediate.is_some() {
            "only a write or a send can carry an immediate"
        } else if self.fetches() && !kind.is_reliable() {
            "reads and atomics need an RC or DC queue pair"
        } else if self.remote().is_some() && kind == QueuePairType::Ud {
            "a UD queue pair can only send"
        } else if self.remote().is_some_and(|remote| remote.len() < self.len()) {
            "it reaches past the end of the remote window"
        } else if self.is_misaligned_atomic() {
            "an atomic needs a remote offset that is a multiple of 8"
        } else if self.destination.is_some_and(|destination| destination.pair != pair) {
            "its destination belongs to another queue pair"
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("could not build a request: {refusal}")))
    }

    #[inline]
    fn is_misaligned_atomic(&self) -> bool {
        matches!(self.action, Action::FetchAdd(at, _) | Action::CompareSwap { at, .. } if !at.start.is_multiple_of(8))
    }
}
