//! The memory that a call runs on.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use railgauge_transfer::{Result, Transport, Verbs, Window};

use super::Communicator;
use crate::names::named_enum;
use crate::{Datatype, invalid};

named_enum! {
    /// The kind of memory that a call ran on.
    Buffers, "kind of buffers" {
        /// The communicator's [`Buffer`]s, which peers and adapters reach directly.
        Own = "own",
        /// At least one ordinary slice. Large messages then take an extra copy.
        Slices = "slices",
    }
}

/// A window that peers can be given access to, through shared memory or any adapter.
pub(super) struct ExportedWindow {
    /// A number that is unique within this process.
    pub id: u64,
    pub window: Arc<Window>,
    attached: Mutex<HashMap<usize, Window>>,
}

impl ExportedWindow {
    pub fn new(window: Window) -> Arc<Self> {
        Arc::new(Self { id: super::unique_id(), window: Arc::new(window), attached: Mutex::default() })
    }

    /// The window as registered with one of `adapters`. The first use registers it.
    pub fn on(&self, adapters: &[Verbs], adapter: usize) -> Result<Window> {
        let mut attached = self.attached.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(window) = attached.get(&adapter) {
            return Ok(window.clone());
        }
        // Payload is announced by a completion, so its writes may pass each other on PCIe. Some roots need that.
        let window = adapters[adapter].with_relaxed_ordering().attach(&self.window)?;
        Ok(attached.entry(adapter).or_insert(window).clone())
    }
}

/// Memory from [`Communicator::buffer`] or [`Communicator::register`]. Peers read and write it during calls, so it is
/// never seen as a slice.
#[doc(alias("registered buffer", "memory region"))]
pub struct Buffer {
    pub(super) exported: Arc<ExportedWindow>,
    pub(super) communicator: u64,
    /// The buffer's number within its communicator, counted from 1.
    pub(super) number: u64,
    pub(super) address: usize,
    pub(super) len: usize,
    /// Whether the node's other ranks cannot map it.
    pub(super) is_private: bool,
}

impl<'job> Communicator<'job> {
    /// Allocates `len` zero bytes that peers can reach without a copy. A call uses as much of it as it needs, from
    /// the start. Once any rank has dropped it, no rank may use its buffer of that number. The memory is freed when
    /// the next new call is compiled.
    ///
    /// # Errors
    /// The memory has run out.
    pub fn buffer(&mut self, len: usize) -> Result<Buffer> {
        let window = self.network.endpoint.shm.window(len.max(1), self.member.memory)?;
        Ok(self.next_buffer(window, len, false))
    }

    /// Makes the next [buffer](Self::buffer) of a window that the caller has, on any transport. The communicator keeps
    /// clones of it for as long as it would keep the memory of its own.
    ///
    /// Adapters reach it without a copy. So do the node's other ranks, if it is on a GPU or [`Shm`] has allocated it.
    /// Otherwise a call that they take part in copies it, as it would a slice.
    ///
    /// # Errors
    /// The window is on a GPU and the communicator in the host, or the reverse, or their GPUs differ.
    ///
    /// [`Shm`]: railgauge_transfer::Shm
    #[doc(alias = "ncclCommRegister")]
    pub fn register(&mut self, window: &Window) -> Result<Buffer> {
        let (memory, own) = (window.memory(), self.member.memory);
        if memory != own && !(memory.is_in_host() && own.is_in_host()) {
            return Err(invalid(format!(
                "could not register {memory:?} memory with a communicator in {own:?}"
            ))
            .with_remedy("set Options::memory to where the window is"));
        }
        // Only an attempt to map it shows whether a peer could.
        let shm = &self.network.endpoint.shm;
        let shared = shm.attach(window).ok().filter(|shared| shm.map(&shared.remote()).is_ok());
        let is_private = shared.is_none();
        Ok(self.next_buffer(shared.unwrap_or_else(|| window.clone()), window.len(), is_private))
    }

    fn next_buffer(&mut self, window: Window, len: usize, is_private: bool) -> Buffer {
        self.buffers_made += 1;
        Buffer {
            address: window.as_ptr().expose_provenance(),
            exported: ExportedWindow::new(window),
            communicator: self.member.communicator,
            number: self.buffers_made,
            len,
            is_private,
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("number", &self.number)
            .field("len", &self.len)
            .field("memory", &self.window().memory())
            .finish_non_exhaustive()
    }
}

impl Buffer {
    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its bytes, to copy or to work on in place. No peer touches them between calls that succeed.
    ///
    /// Using them during a call is safe, as for any [`Window`]: a read may see the call half done, and a write may
    /// or may not reach the results that depend on those bytes.
    pub fn window(&self) -> &Window {
        &self.exported.window
    }

    /// Copies `values` to the byte `offset`.
    ///
    /// # Errors
    /// The range goes past the end of the buffer.
    pub fn write<T: Element>(&mut self, offset: usize, values: &[T]) -> Result<()> {
        // SAFETY: an element has no padding.
        self.window()
            .write(offset, unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) })
    }

    /// Fills `values` from the byte `offset`.
    ///
    /// # Errors
    /// The range goes past the end of the buffer.
    pub fn read<T: Element>(&self, offset: usize, values: &mut [T]) -> Result<()> {
        let len = size_of_val(values);
        // SAFETY: an element has no padding, and every bit pattern is a valid element.
        self.window().read(offset, unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), len) })
    }
}

/// The element types that a slice may hold. `u8` works with any reduction. Any other type has to match the call's
/// [`Datatype`].
pub trait Element: Copy + sealed::Element {}

mod sealed {
    pub trait Element {
        const DATATYPE: Option<crate::Datatype>;
    }
}

macro_rules! elements {
    ($($element:ty: $datatype:expr),*) => {$(
        impl Element for $element {}
        impl sealed::Element for $element {
            const DATATYPE: Option<Datatype> = $datatype;
        }
    )*};
}
elements!(u8: None, i32: Some(Datatype::I32), i64: Some(Datatype::I64), f32: Some(Datatype::F32));
elements!(f64: Some(Datatype::F64), half::f16: Some(Datatype::F16), half::bf16: Some(Datatype::Bf16));
