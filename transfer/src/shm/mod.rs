//! The shared-memory transport: the posting core copies straight between the two processes' memory.

mod chain;
mod device;
mod engine;
mod inbox;
mod peer_memory;
mod receiver;
mod segment;
mod sender;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::peer_memory::PeerMemory;
use self::receiver::ShmReceiver;
use self::segment::Purpose;
pub(crate) use self::segment::{Segment, SegmentId};
use self::sender::ShmSender;
use crate::backend::Backend;
use crate::gpu::DeviceMemory;
use crate::memory::{Key, Region, Registration, Storage};
use crate::{
    Error, ErrorKind, Gpu, Limits, Memory, QueuePairOptions, QueuePairType, RemoteWindow, Result, Transport,
    Window,
};

/// Transfers between processes of one user on one host, with the operations of an RC queue pair.
///
/// Its memory has no name in any file system, so none outlives its processes. Each buffer and each receive
/// queue holds one file descriptor. A request runs during its post; a send that finds no receive runs
/// during a later post or poll. The last byte of a write to host memory lands last.
///
/// GPU memory is shared by CUDA IPC, and copied by the GPU. It has no atomics. If it is dropped while a peer has it
/// open, it is freed later: when this process next allocates or drops GPU memory after the peer has closed it.
#[derive(Clone, Debug, Default)]
pub struct Shm {
    gpu: Option<Gpu>,
    is_unshared: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ShmAddress {
    pub(crate) number: u32,
    inbox: SegmentId,
}

impl Shm {
    /// The transport needs no device, so this cannot fail.
    pub fn new() -> Self {
        Self::default()
    }

    /// A clone that maps peers' GPU memory into `gpu`, so that its copies and kernels can reach that.
    /// Default: the GPU that holds the memory, if it is visible here, else the first.
    #[must_use]
    pub fn with_gpu(&self, gpu: Gpu) -> Self {
        Self { gpu: Some(gpu), ..*self }
    }

    /// A clone whose GPU memory only this process can reach. It needs no CUDA IPC, which not every GPU has.
    #[must_use]
    pub fn unshared(&self) -> Self {
        Self { is_unshared: true, ..*self }
    }

    /// The whole of a peer's window, mapped into this process. It keeps the bytes after the peer has let go.
    ///
    /// # Errors
    /// The window is another transport's, is gone, or is in a GPU that this process cannot reach.
    pub fn map(&self, window: &RemoteWindow) -> Result<Window> {
        let Key::Shm(id @ SegmentId { purpose: Purpose::Window, .. }) = window.key else {
            return Err(window.unreachable());
        };
        if window.start != 0 {
            return Err(Error::invalid("could not map a part of a window"));
        }
        Ok(Window::new(Region::new(device::open(id, self.gpu)?, Registration::ShmPeer(id), self.domain())))
    }

    fn region(&self, storage: Arc<Storage>, purpose: Purpose) -> Result<Region> {
        if storage.memory() == Memory::Nic {
            return Err(no_nic_memory());
        }
        let segment = if self.is_unshared { None } else { device::export(&storage, purpose)? };
        let registration = segment.map_or(Registration::ShmPrivate, Registration::Shm);
        Ok(Region::new(storage, registration, self.domain()))
    }
}

fn no_nic_memory() -> Error {
    Error::new(ErrorKind::Unavailable, "has no NIC memory on shared memory, which uses no adapter")
}

impl Transport for Shm {
    fn limits(&self) -> Limits {
        let depth = 1 << 20;
        Limits {
            message: isize::MAX as usize,
            datagram: 0,
            queue_depth: depth,
            shared_receive_depth: depth,
            atomics: true,
            pieces: depth,
            nic_memory: 0,
            counts_send_blocks: false,
        }
    }

    fn with_relaxed_ordering(&self) -> Self {
        self.clone()
    }
}

impl Backend for Shm {
    type Sender = ShmSender;
    type Receiver = ShmReceiver;

    fn domain(&self) -> u64 {
        0
    }

    fn allocate(&self, len: usize, memory: Memory, exposed: bool) -> Result<Region> {
        let purpose = if exposed { Purpose::Window } else { Purpose::Buffer };
        match memory {
            Memory::Nic => Err(no_nic_memory()),
            Memory::Gpu(ordinal) => {
                self.region(Storage::on_gpu(DeviceMemory::allocate(Gpu::open(ordinal)?, len)?), purpose)
            }
            Memory::Host | Memory::Huge | Memory::Pinned(_) => {
                let (segment, mapping) = Segment::create(len, memory, purpose)?;
                Ok(Region::new(
                    Storage::in_pages(mapping, len, memory)?,
                    Registration::Shm(segment),
                    self.domain(),
                ))
            }
        }
    }

    fn expose(&self, storage: Arc<Storage>) -> Result<Region> {
        self.region(storage, Purpose::Window)
    }

    fn create_pair(
        &self,
        options: &QueuePairOptions,
        shared: Option<&ShmReceiver>,
    ) -> Result<(ShmSender, Option<ShmReceiver>)> {
        if options.kind != QueuePairType::Rc {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "could not make a UC or UD queue pair on shared memory",
            ));
        }
        if let Some(shared) = shared {
            return Ok((ShmSender::new(shared.inbox_id(), self.gpu), None));
        }
        let own = ShmReceiver::new(options.receive_depth, false)?;
        Ok((ShmSender::new(own.inbox_id(), self.gpu), Some(own)))
    }

    fn create_shared_receiver(&self, depth: usize) -> Result<ShmReceiver> {
        ShmReceiver::new(depth, true)
    }
}
