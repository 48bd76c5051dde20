//! GPU memory between the processes of a host. Its segment holds the handle for CUDA IPC in place of the
//! bytes, so it is named, opened and found to be gone in the same way as host memory.

use std::sync::{Arc, Mutex, Weak};

use super::segment::{Purpose, Segment, SegmentId};
use crate::gpu::{DeviceMemory, Export};
use crate::memory::{Backing, Storage, racy_copy};
use crate::{Error, Gpu, Memory, Result};

/// The GPU memory that this process has exported, by its segment's nonce. CUDA does not let a process open its own
/// IPC handles, so they are looked up here.
static EXPORTED: Mutex<Vec<(u64, Weak<Storage>)>> = Mutex::new(Vec::new());

/// Publishes the IPC handle of GPU memory in a new segment. Returns `None` for other memory.
pub(super) fn export(storage: &Arc<Storage>, purpose: Purpose) -> Result<Option<Segment>> {
    let Backing::Gpu(memory) = &storage.backing else { return Ok(None) };
    let handle = postcard::to_stdvec(&memory.export()?).expect("a handle is plain data");
    let (segment, mapping) = Segment::create(handle.len(), storage.memory(), purpose)?;
    // SAFETY: the mapping was just made, with room for the handle.
    unsafe { racy_copy(handle.as_ptr(), mapping.start(), handle.len()) };
    memory.keep_while_locked(segment.duplicate_file()?);
    let mut exported = EXPORTED.lock().expect("nothing here panics");
    exported.retain(|(_, storage)| storage.strong_count() > 0);
    exported.push((segment.id.nonce, Arc::downgrade(storage)));
    Ok(Some(segment))
}

/// Maps the memory that a segment stands for. GPU memory is mapped into `gpu`.
pub(super) fn open(id: SegmentId, gpu: Option<Gpu>) -> Result<Arc<Storage>> {
    let mapping = id.map()?;
    let len = mapping.len();
    let pages = Storage::in_pages(mapping, len, Memory::Host)?;
    if !id.is_on_gpu {
        return Ok(pages);
    }
    let exported = EXPORTED.lock().expect("nothing here panics");
    if let Some(own) =
        exported.iter().find(|(nonce, _)| *nonce == id.nonce).and_then(|(_, own)| own.upgrade())
    {
        return Ok(own);
    }
    drop(exported);
    let mut handle = vec![0; len];
    pages.read(0, &mut handle)?;
    let export: Export =
        postcard::from_bytes(&handle).map_err(|cause| Error::system("read a peer's GPU handle", cause))?;
    Ok(Storage::on_gpu(DeviceMemory::import(&export, id.lock()?, gpu)?))
}
