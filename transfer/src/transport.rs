//! The operations that verbs and shared memory have in common.

use crate::backend::Backend;
use crate::{Buffer, Memory, QueuePairOptions, Result, SharedReceiveQueue, Unconnected, Window};

/// The most that a transport can do.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes in one message of a connected pair.
    pub message: usize,
    /// Bytes in one datagram; 0 where there are none.
    pub datagram: usize,
    /// Entries in a send or receive queue.
    pub queue_depth: usize,
    /// Entries in a shared receive queue; 0 where there are none.
    pub shared_receive_depth: usize,
    /// Whether fetch-and-add and compare-and-swap work.
    pub atomics: bool,
}

/// A way to move data: [`Verbs`](crate::Verbs) or [`Shm`](crate::Shm). Clones share their memory and device.
pub trait Transport: Backend + Clone + Send + Sync + 'static {
    /// The most that this transport can do.
    fn limits(&self) -> Limits;

    /// A clone whose new memory lets the bytes of a message land in any order. Some PCIe roots need that
    /// for full bandwidth. Learn of arrival from a completion then, never by polling the last byte.
    #[must_use]
    fn with_relaxed_ordering(&self) -> Self;

    /// Allocates and registers `len` zero bytes that only this process can name.
    ///
    /// # Errors
    /// `len` is 0, or memory, huge pages or locked memory ran out.
    fn buffer(&self, len: usize, memory: Memory) -> Result<Buffer> {
        self.allocate(len, memory, false).map(Buffer::new)
    }

    /// Allocates and registers `len` zero bytes that peers may read, write and run atomics on.
    ///
    /// # Errors
    /// As for [`buffer`](Self::buffer).
    fn window(&self, len: usize, memory: Memory) -> Result<Window> {
        self.allocate(len, memory, true).map(Window::new)
    }

    /// Makes a queue pair, which can post once it is connected.
    ///
    /// # Errors
    /// The transport lacks the type, or a depth is beyond its [`Limits`].
    fn queue_pair(&self, options: &QueuePairOptions) -> Result<Unconnected<Self>> {
        Unconnected::new(self, options, None)
    }

    /// Makes a queue of up to `depth` receives that several queue pairs draw on.
    ///
    /// # Errors
    /// The transport has no such queues, or none so deep.
    fn shared_receive_queue(&self, depth: usize) -> Result<SharedReceiveQueue<Self>> {
        SharedReceiveQueue::new(self, depth)
    }
}
