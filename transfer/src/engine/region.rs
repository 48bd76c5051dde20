//! Memory that is registered with all of an engine's adapters.

use std::any::TypeId;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Engine;
use super::resources::Resources;
use crate::backend::Backend;
use crate::gpu::DeviceMemory;
use crate::memory::{Key, Mapping, Owner, Rights, Storage};
use crate::{Error, Gpu, Memory, RemoteWindow, Result, Shm, Window};

/// What peers may do with a [`Region`]. The adapters enforce it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias("rights", "ibv_access_flags"))]
pub enum Access {
    /// Nothing. This process can write from it, and read into it.
    Local,
    /// Read it, so its pages can be [offered](super::Peer::offer).
    Readable,
    /// Read and write it, so its pages can also be [expected](super::Peer::expect).
    Writable,
}

/// A memory region of an [`Engine`]. Clones share it, and it lasts until they and all its transfers are gone.
///
/// Adapters may be using it at any moment, so it is never seen as a slice.
#[derive(Clone, Debug)]
#[doc(alias("memory region", "MR"))]
pub struct Region(Arc<Registered>);

#[derive(Debug)]
struct Registered {
    engine: u64,
    access: Access,
    is_writable: bool,
    owner_type: Option<TypeId>,
    /// One for each adapter. They never leave the engine, since their own calls would write read-only memory.
    windows: Vec<Window>,
    /// The memory as other processes of this host map it, if they can.
    shared: Option<Window>,
    storage: Arc<Storage>,
}

/// What a peer has to know of a region.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RemoteRegion {
    pub address: u64,
    pub len: usize,
    pub gpu: Option<usize>,
    pub windows: Vec<RemoteWindow>,
    pub shared: Option<RemoteWindow>,
}

impl Engine {
    /// Registers the bytes of `owner`, such as a `Vec<u8>` or a mapped file. [`Region::into_inner`] gives it back.
    ///
    /// # Errors
    /// It has no bytes, or locked memory has run out.
    #[doc(alias = "ibv_reg_mr")]
    pub fn register<T: AsMut<[u8]> + Send + 'static>(&self, owner: T, access: Access) -> Result<Region> {
        let (owner, bytes) = Owner::new(owner, |owner| std::ptr::from_mut(owner.as_mut()));
        // SAFETY: the bytes stay borrowed from the owner, which nothing else can reach.
        let storage = unsafe { owned(bytes.cast(), bytes.len(), Memory::Host, owner)? };
        Region::new(&self.shared.resources, storage, None, access, true, Some(TypeId::of::<T>()))
    }

    /// Registers bytes that must not or cannot be written, such as an `Arc<[u8]>` or a file that is mapped read-only.
    ///
    /// # Errors
    /// As for [`register`](Self::register), or `access` is [`Writable`](Access::Writable).
    pub fn register_read_only<T: AsRef<[u8]> + Send + 'static>(
        &self,
        owner: T,
        access: Access,
    ) -> Result<Region> {
        if access == Access::Writable {
            return Err(Error::invalid("could not let peers write read-only memory"));
        }
        let (owner, bytes) = Owner::new(owner, |owner| std::ptr::from_ref(T::as_ref(owner)));
        // SAFETY: the bytes stay borrowed from the owner, and nothing writes a region that is not writable.
        let storage = unsafe { owned(bytes.cast_mut().cast(), bytes.len(), Memory::Host, owner)? };
        Region::new(&self.shared.resources, storage, None, access, false, Some(TypeId::of::<T>()))
    }

    /// Registers `len` bytes at `start`, in the host or on a GPU. `owner` is dropped when they are no longer used.
    ///
    /// # Errors
    /// As for [`Transport::register`](crate::Transport::register).
    ///
    /// # Safety
    /// The bytes stay allocated and writable until `owner` is dropped, with no reference to the pages of a transfer
    /// that has not ended. A peer of this host keeps GPU memory open by CUDA IPC for up to its timeout after that, and
    /// CUDA does not define what `cudaFree` does meanwhile.
    pub unsafe fn register_raw<T: Send + 'static>(
        &self,
        start: *mut u8,
        len: usize,
        memory: Memory,
        access: Access,
        owner: T,
    ) -> Result<Region> {
        // SAFETY: the caller's promise.
        let storage = unsafe { owned(start, len, memory, Owner::new(owner, |_| ()).0)? };
        Region::new(&self.shared.resources, storage, None, access, true, Some(TypeId::of::<T>()))
    }

    /// Allocates and registers `len` zero bytes. Peers of this host can always copy from such memory directly.
    ///
    /// # Errors
    /// As for [`Transport::buffer`](crate::Transport::buffer), or `memory` is an adapter's.
    pub fn allocate(&self, len: usize, memory: Memory, access: Access) -> Result<Region> {
        Region::allocate(&self.shared.resources, len, memory, access)
    }
}

/// # Safety
/// The bytes stay allocated until `owner` is dropped.
unsafe fn owned(start: *mut u8, len: usize, memory: Memory, owner: Owner) -> Result<Arc<Storage>> {
    // SAFETY: the storage keeps the owner.
    let mut storage = unsafe { Storage::of_caller(start, len, memory)? };
    Arc::get_mut(&mut storage).expect("it is new").owner = Some(owner);
    Ok(storage)
}

impl Region {
    pub(super) fn allocate(
        resources: &Resources,
        len: usize,
        memory: Memory,
        access: Access,
    ) -> Result<Self> {
        let (storage, shared) = match memory {
            Memory::Nic => {
                return Err(Error::invalid("could not share one adapter's memory among an engine's"));
            }
            Memory::Gpu(gpu) => (Storage::on_gpu(DeviceMemory::allocate(Gpu::open(gpu)?, len)?), None),
            _ if resources.uses_shared_memory => {
                let shared = Shm::new().allocate(len, memory, true)?;
                (shared.storage.clone(), Some(Window::new(shared)))
            }
            _ => (Storage::in_pages(Mapping::private(len, memory)?, len, memory)?, None),
        };
        Self::new(resources, storage, shared, access, true, None)
    }

    fn new(
        resources: &Resources,
        storage: Arc<Storage>,
        mut shared: Option<Window>,
        access: Access,
        is_writable: bool,
        owner_type: Option<TypeId>,
    ) -> Result<Self> {
        let rights = Rights {
            local_write: is_writable,
            remote_read: access != Access::Local,
            remote_write: access == Access::Writable,
            remote_atomic: false,
        };
        let registered = resources.adapters.iter().map(|adapter| adapter.region(storage.clone(), rights));
        let windows = registered.map(|region| region.map(Window::new)).collect::<Result<_>>()?;
        if resources.uses_shared_memory && storage.gpu().is_some() {
            // Not all GPU memory can be shared by CUDA IPC. The rest goes through the adapters.
            shared = Shm::new().expose(storage.clone()).ok().map(Window::new);
        }
        let engine = resources.id;
        Ok(Self(Arc::new(Registered { engine, access, is_writable, owner_type, windows, shared, storage })))
    }

    /// The size in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.0.storage.len()
    }

    /// Where the bytes live.
    pub fn memory(&self) -> Memory {
        self.0.storage.memory()
    }

    /// The address of the first byte: a device pointer for GPU memory.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.storage.start()
    }

    /// Copies the bytes at `offset` into `out`. Pages that a transfer is filling give a mix of old and new bytes.
    ///
    /// # Errors
    /// The range goes past the end of the region.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.0.storage.read(offset, out)
    }

    /// Copies `bytes` to `offset`.
    ///
    /// # Errors
    /// The range goes past the end of the region, or the region is read-only.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.check_writable()?;
        // SAFETY: a writable region gives out no references to its bytes.
        unsafe { self.0.storage.write(offset, bytes) }
    }

    /// Deregisters the memory, and gives back the owner that it was registered with.
    ///
    /// # Errors
    /// Gives `self` back if the owner is no `T`, or while a clone, [`Pages`](super::Pages) or a transfer that has not
    /// ended uses it.
    pub fn into_inner<T: 'static>(self) -> Result<T, Self> {
        if self.0.owner_type != Some(TypeId::of::<T>()) {
            return Err(self);
        }
        let mut registered = Arc::try_unwrap(self.0).map_err(Self)?;
        registered.windows.clear();
        registered.shared = None;
        match Arc::try_unwrap(registered.storage) {
            Ok(storage) => {
                let owner = storage.owner.expect("it has a type").into_inner();
                Ok(*owner.downcast().expect("its type was checked"))
            }
            // An adapter would not let go of the memory. What is left belongs to no engine.
            Err(storage) => Err(Self(Arc::new(Registered { storage, engine: 0, ..registered }))),
        }
    }

    pub(super) fn check_writable(&self) -> Result<()> {
        if self.0.is_writable { Ok(()) } else { Err(Error::invalid("could not write to a read-only region")) }
    }

    /// A number that no other region has while this one exists.
    pub(super) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn engine(&self) -> u64 {
        self.0.engine
    }

    pub(super) fn access(&self) -> Access {
        self.0.access
    }

    pub(super) fn storage(&self) -> &Storage {
        &self.0.storage
    }

    pub(super) fn window(&self, adapter: usize) -> &Window {
        &self.0.windows[adapter]
    }

    pub(super) fn remote(&self) -> RemoteRegion {
        let shared = self.0.shared.as_ref().map(Window::remote);
        RemoteRegion {
            address: self.as_ptr() as u64,
            len: self.len(),
            gpu: self.0.storage.gpu().map(|gpu| gpu.ordinal()),
            windows: self.0.windows.iter().map(Window::remote).collect(),
            shared: shared.filter(|window| matches!(window.key, Key::Shm(_))),
        }
    }
}
