//! Chains of work requests, with the memory that they use.

use std::fmt;

use crate::backend::{Backend, Sender};
use crate::{Error, LocalMemory, QueuePair, Request, Result, Transport};

/// A chain of requests with the memory that they use. It is built once and can be posted many times, on the
/// queue pair that built it. One post rings one doorbell and asks for at most one completion.
#[doc(alias("work request list", "post list"))]
pub struct Batch<T: Transport>(pub(crate) Box<Built<T>>);

impl<T: Transport> fmt::Debug for Batch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("requests", &self.0.requests)
            .field("memory", &self.0.memory)
            .finish_non_exhaustive()
    }
}

pub(crate) struct Built<T: Backend> {
    pub chain: <T::Sender as Sender>::Chain,
    pub requests: usize,
    /// Whether a request uses up one of the peer's receives.
    pub needs_receive: bool,
    /// The id of the queue pair that built the batch.
    pub pair: u64,
    pub memory: LocalMemory,
}

impl<T: Transport> Batch<T> {
    /// How many requests one post starts.
    #[inline]
    pub fn requests(&self) -> usize {
        self.0.requests
    }

    /// The memory that the requests use.
    pub fn memory(&self) -> &LocalMemory {
        &self.0.memory
    }

    /// Changes the batch's own [`Buffer`](crate::Buffer) between two posts.
    ///
    /// # Errors
    /// The bytes do not fit, or the memory is a shared buffer.
    // There is no accessor for `&mut Buffer`: the caller could swap the buffer, and the chain would point at the old
    // one.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        match &mut self.0.memory {
            LocalMemory::Buffer(buffer) => buffer.write(offset, bytes),
            LocalMemory::Window(window) => window.write(offset, bytes),
            LocalMemory::Shared(_) => Err(Error::invalid("could not write to a shared buffer")),
        }
    }

    /// Takes the memory back.
    pub fn into_memory(self) -> LocalMemory {
        self.0.memory
    }
}

impl<T: Transport> QueuePair<T> {
    /// As [`batch`](Self::batch), in the place of a batch that is no longer needed. It allocates nothing if that one
    /// has held as many requests, unless they are posted directly or are all inline writes.
    ///
    /// # Errors
    /// As for [`batch`](Self::batch).
    pub fn rebuild(
        &self,
        Batch(mut built): Batch<T>,
        memory: impl Into<LocalMemory>,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Batch<T>> {
        *built = self.build(Some(built.chain), memory.into(), requests.into_iter())?;
        Ok(Batch(built))
    }
}
