//! Values that own the memory of a call.

use crate::{Buffer, Element, InPlace, Input, Output};

/// The owner of a call's memory, which an [`AsyncCommunicator`](super::AsyncCommunicator) keeps until the call has
/// ended. One vector or buffer runs [in place](InPlace), and a pair is an input and an output.
///
/// Implement it for memory of your own, with slices or [raw pointers](Output::from_raw).
pub trait Operands: Send + 'static {
    /// The input and the output. It may be asked several times and on any thread, and should give the same each time.
    fn operands(&mut self) -> (Input<'_>, Output<'_>);
}

impl Operands for () {
    fn operands(&mut self) -> (Input<'_>, Output<'_>) {
        (().into(), ().into())
    }
}

impl<T: Element + Send + 'static> Operands for Vec<T> {
    fn operands(&mut self) -> (Input<'_>, Output<'_>) {
        (InPlace.into(), self.as_mut_slice().into())
    }
}

impl<T: Element + Send + 'static> Operands for (Vec<T>, Vec<T>) {
    fn operands(&mut self) -> (Input<'_>, Output<'_>) {
        (self.0.as_slice().into(), self.1.as_mut_slice().into())
    }
}

impl Operands for Buffer {
    fn operands(&mut self) -> (Input<'_>, Output<'_>) {
        (InPlace.into(), self.into())
    }
}

impl Operands for (Buffer, Buffer) {
    fn operands(&mut self) -> (Input<'_>, Output<'_>) {
        ((&self.0).into(), (&mut self.1).into())
    }
}
