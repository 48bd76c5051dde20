//! Requests with their addresses resolved, ready for a shared-memory sender to run.

use std::cell::RefCell;
use std::sync::Arc;

use super::engine::copier;
use super::segment::{PeerSegments, Purpose, SegmentId};
use crate::memory::{Key, Region, Storage, checked_range};
use crate::request::Action;
use crate::{Error, ErrorKind, Gpu, Request, Result};

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub kind: Kind,
    pub local: *mut u8,
    pub remote: *mut u8,
    pub len: usize,
    /// The storage that `local` points into.
    pub storage: *const Storage,
}

#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Kind {
    /// An aligned write of 8 bytes: one store.
    WriteWord,
    Write,
    Read,
    FetchAdd(u64),
    CompareSwap {
        expected: u64,
        new: u64,
    },
    /// Holds the immediate, and the storage that `remote` points into.
    WriteWithImmediate(u32, *const Storage),
    Send(Option<u32>),
    /// `GpuWrite` and `GpuRead` only start their copy. A `FinishCopies` follows each run of them.
    GpuWrite(Gpu),
    GpuRead(Gpu),
    FinishCopies,
}

pub struct ShmChain {
    pub(super) steps: Vec<Step>,
    windows: Vec<Arc<Storage>>,
}

// SAFETY: the pointers lead to storage, which belongs to no thread.
unsafe impl Send for ShmChain {}

impl ShmChain {
    pub(super) fn compile(
        spare: Option<Self>,
        region: &Region,
        requests: impl Iterator<Item = Request>,
        mut check: impl FnMut(&Request) -> Result<()>,
        segments: &RefCell<PeerSegments>,
        gpu: Option<Gpu>,
    ) -> Result<Self> {
        let mut chain = spare.unwrap_or(Self { steps: Vec::new(), windows: Vec::new() });
        chain.steps.clear();
        chain.steps.reserve(requests.size_hint().0);
        chain.windows.clear();
        for request in requests {
            check(&request)?;
            let (mut remote, mut window) = (std::ptr::null_mut::<u8>(), None);
            if let Some(key) = request.remote() {
                let Key::Shm(id @ SegmentId { purpose: Purpose::Window, .. }) = key.key else {
                    return Err(key.unreachable());
                };
                let (storage, offset) =
                    (segments.borrow_mut().get(id, region.gpu().or(gpu))?, key.start as usize);
                checked_range(&(offset..offset.saturating_add(request.len())), storage.len())?;
                remote = storage.start().wrapping_add(offset);
                window = Some(storage);
            }
            for piece in request.pieces() {
                let (local, len) = (region.start().wrapping_add(piece.start), piece.len());
                let is_word = len == 8 && (local.addr() | remote.addr()).is_multiple_of(8);
                let kind = kind(&request, is_word, region, window.as_deref())?;
                if !matches!(kind, Kind::GpuWrite(_) | Kind::GpuRead(_)) {
                    chain.finish_copies();
                }
                chain.steps.push(Step { kind, local, remote, len, storage: Arc::as_ptr(&region.storage) });
                remote = remote.wrapping_add(len);
            }
            chain.windows.extend(window);
        }
        chain.finish_copies();
        chain.windows.dedup_by(|a, b| Arc::ptr_eq(a, b));
        Ok(chain)
    }

    fn finish_copies(&mut self) {
        if let Some(&last @ Step { kind: Kind::GpuWrite(_) | Kind::GpuRead(_), .. }) = self.steps.last() {
            self.steps.push(Step { kind: Kind::FinishCopies, ..last });
        }
    }
}

fn kind(request: &Request, is_word: bool, local: &Storage, window: Option<&Storage>) -> Result<Kind> {
    let Some(window) = window else { return Ok(Kind::Send(request.immediate)) };
    Ok(match (request.action, request.immediate, copier(local, Some(window))?) {
        (Action::Send, ..) => unreachable!("a send has no window"),
        (Action::Write(_), Some(value), _) => Kind::WriteWithImmediate(value, window),
        (Action::Write(_), None, Some(gpu)) => Kind::GpuWrite(gpu),
        (Action::Write(_), None, None) if is_word => Kind::WriteWord,
        (Action::Write(_), None, None) => Kind::Write,
        (Action::Read(_), _, Some(gpu)) => Kind::GpuRead(gpu),
        (Action::Read(_), _, None) => Kind::Read,
        (_, _, Some(_)) => {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "could not run an atomic on GPU memory without an adapter",
            ));
        }
        (Action::FetchAdd(_, addend), _, None) => Kind::FetchAdd(addend),
        (Action::CompareSwap { expected, new, .. }, _, None) => Kind::CompareSwap { expected, new },
    })
}
