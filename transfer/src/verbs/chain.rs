//! Work requests in verbs' own form, built ahead of their posts.

use std::ffi::c_int;
use std::ops::Range;

use super::sys::*;
use crate::memory::{Key, Region, Registration};
use crate::request::Action;
use crate::{Request, Result};

/// The destination of one request of a UD or DC pair.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub handle: *mut ibv_ah,
    pub number: u32,
    /// DC's access key. UD has its Q_Key in the upper half, as the adapter takes it.
    pub key: u64,
}

/// A list of work requests with their SGEs. Once it is linked, the requests point into the vectors, so none may grow.
pub struct WorkRequests {
    pub(super) requests: Vec<ibv_send_wr>,
    pieces: Vec<ibv_sge>,
    /// One for each request of a UD or DC pair, and otherwise none.
    pub(super) targets: Vec<Target>,
}

impl WorkRequests {
    #[inline]
    pub(super) fn with_capacity(count: usize) -> Self {
        Self { requests: Vec::with_capacity(count), pieces: Vec::with_capacity(count), targets: Vec::new() }
    }

    pub(super) fn emptied(mut self) -> Self {
        self.requests.clear();
        self.pieces.clear();
        self.targets.clear();
        self
    }

    /// Adds a request, and returns its work request.
    #[inline(always)]
    pub(super) fn push(&mut self, request: &Request, region: &Region) -> Result<&mut ibv_send_wr> {
        let earlier = self.pieces.len();
        // ConnectX reads an SGE of length 0 as 2 GiB, so empty ranges are left out.
        let mut add = |range: &Range<usize>| {
            if !range.is_empty() {
                self.pieces.push(piece(region, range))
            }
        };
        add(&request.local);
        request.more.iter().for_each(add);
        self.requests.push(ibv_send_wr::default());
        let work = self.requests.last_mut().expect("one was pushed");
        work.num_sge = (self.pieces.len() - earlier) as c_int;
        work.opcode = opcode(request);
        work.send_flags = if request.is_signalled { IBV_SEND_SIGNALED } else { 0 };
        work.__bindgen_anon_1.imm_data = request.immediate.unwrap_or(0).to_be();
        set_remote(work, request)?;
        Ok(work)
    }

    /// Gives every SGE this key, in place of its region's.
    pub(super) fn set_local_key(&mut self, key: u32) {
        self.pieces.iter_mut().for_each(|piece| piece.lkey = key);
    }

    /// Points each request at its SGEs and at the next. Whether the last is signalled is left to each post.
    #[inline]
    pub(super) fn link(&mut self) {
        if let Some(last) = self.requests.last_mut() {
            last.send_flags &= !IBV_SEND_SIGNALED;
        }
        let (first, mut next_piece) = (self.requests.as_mut_ptr(), self.pieces.as_mut_ptr());
        for index in 0..self.requests.len() {
            // SAFETY: the chain has an element at `index`, and the requests' pieces add up to all that there are.
            unsafe {
                (*first.add(index)).sg_list = next_piece;
                next_piece = next_piece.add((*first.add(index)).num_sge as usize);
                if index > 0 {
                    (*first.add(index - 1)).next = first.add(index);
                }
            }
        }
    }

    /// Gives the last request the id and the flag of this post, and returns the first. The chain must not be empty.
    #[inline(always)]
    pub(super) fn prepare(&mut self, serial: u64, signalled: bool) -> *mut ibv_send_wr {
        let first = self.requests.as_mut_ptr();
        let last = self.requests.len().checked_sub(1).expect("an empty chain is never posted");
        // SAFETY: the index is inside the vector.
        let last = unsafe { &mut *first.add(last) };
        last.wr_id = serial;
        last.send_flags =
            last.send_flags & !IBV_SEND_SIGNALED | if signalled { IBV_SEND_SIGNALED } else { 0 };
        first
    }
}

/// The SGEs of a request of a linked chain.
#[inline(always)]
pub(super) fn pieces_of(work: &ibv_send_wr) -> &[ibv_sge] {
    // SAFETY: `link` has pointed it at so many SGEs, which live as long as the request.
    unsafe { std::slice::from_raw_parts(work.sg_list, work.num_sge as usize) }
}

#[inline]
pub(super) fn piece(region: &Region, range: &Range<usize>) -> ibv_sge {
    let Registration::Verbs(registered, _) = &region.registration else {
        unreachable!("the region's domain was checked")
    };
    // No message is longer than 2 GiB, so a longer receive can be cut to that.
    let length = range.len().min(1 << 31) as u32;
    ibv_sge { addr: region.start().wrapping_add(range.start) as u64, length, lkey: registered.local_key }
}

#[inline(always)]
fn opcode(request: &Request) -> ibv_wr_opcode {
    match (request.action, request.immediate) {
        (Action::Send, None) => IBV_WR_SEND,
        (Action::Send, Some(_)) => IBV_WR_SEND_WITH_IMM,
        (Action::Write(_), None) => IBV_WR_RDMA_WRITE,
        (Action::Write(_), Some(_)) => IBV_WR_RDMA_WRITE_WITH_IMM,
        (Action::Read(_), _) => IBV_WR_RDMA_READ,
        (Action::FetchAdd(..), _) => IBV_WR_ATOMIC_FETCH_AND_ADD,
        (Action::CompareSwap { .. }, _) => IBV_WR_ATOMIC_CMP_AND_SWP,
    }
}

#[inline(always)]
fn set_remote(work: &mut ibv_send_wr, request: &Request) -> Result<()> {
    let Some(window) = request.remote() else { return Ok(()) };
    let Key::Verbs(rkey) = window.key else {
        return Err(window.unreachable());
    };
    let remote_addr = window.start;
    let atomic =
        |compare_add, swap| ibv_send_wr__bindgen_ty_2__bindgen_ty_2 { remote_addr, compare_add, swap, rkey };
    match request.action {
        Action::FetchAdd(_, addend) => work.wr.atomic = atomic(addend, 0),
        Action::CompareSwap { expected, new, .. } => work.wr.atomic = atomic(expected, new),
        _ => work.wr.rdma = ibv_send_wr__bindgen_ty_2__bindgen_ty_1 { remote_addr, rkey },
    }
    Ok(())
}
