//! Calls on slices, which take their size and datatype from those.

use railgauge_transfer::Result;

use super::{Communicator, Element, InPlace};
use crate::{Call, Datatype, Operator, invalid};

/// Each of these is a [`run`](Self::run) of the [`Call`] of the same name, and fails as that does. A reduction also
/// refuses `u8`, which has no [`Datatype`].
impl Communicator<'_> {
    /// Replaces `values` with the reduction of all ranks' values.
    pub fn allreduce<T: Element>(&mut self, values: &mut [T], operator: Operator) -> Result<()> {
        self.run(&Call::allreduce(size_of_val(values), datatype::<T>()?, operator), InPlace, values).map(drop)
    }

    /// Replaces the `values` of `root` with the reduction of all ranks' values. The other ranks keep theirs.
    pub fn reduce<T: Element>(&mut self, values: &mut [T], operator: Operator, root: usize) -> Result<()> {
        self.run(&Call::reduce(size_of_val(values), datatype::<T>()?, operator, root), InPlace, values)
            .map(drop)
    }

    /// Fills `block` with the reduction of this rank's block of all ranks' `blocks`.
    pub fn reduce_scatter<T: Element>(
        &mut self,
        blocks: &[T],
        block: &mut [T],
        operator: Operator,
    ) -> Result<()> {
        self.run(&Call::reduce_scatter(size_of_val(block), datatype::<T>()?, operator), blocks, block)
            .map(drop)
    }

    /// Replaces `values` with those of `root`.
    pub fn broadcast<T: Element>(&mut self, values: &mut [T], root: usize) -> Result<()> {
        self.run(&Call::broadcast(size_of_val(values), root), (), values).map(drop)
    }

    /// Fills `blocks` with every rank's `block`.
    pub fn allgather<T: Element>(&mut self, block: &[T], blocks: &mut [T]) -> Result<()> {
        self.run(&Call::allgather(size_of_val(block)), block, blocks).map(drop)
    }

    /// Fills the `blocks` of `root` with every rank's `block`. On the other ranks they may be empty.
    pub fn gather<T: Element>(&mut self, block: &[T], blocks: &mut [T], root: usize) -> Result<()> {
        self.run(&Call::gather(size_of_val(block), root), block, blocks).map(drop)
    }

    /// Sends an equal part of `input` to each rank, and fills `output` with the parts for this one.
    pub fn alltoall<T: Element>(&mut self, input: &[T], output: &mut [T]) -> Result<()> {
        let bytes = input.len() / self.member.ranks * size_of::<T>();
        self.run(&Call::alltoall(bytes), input, output).map(drop)
    }

    /// Sends `sent[r]` elements of `input` to each rank `r`, and fills `output` with `received[r]` elements from it.
    pub fn alltoallv<T: Element>(
        &mut self,
        input: &[T],
        sent: &[usize],
        output: &mut [T],
        received: &[usize],
    ) -> Result<()> {
        let bytes =
            |counts: &[usize]| Vec::from_iter(counts.iter().map(|it| it.saturating_mul(size_of::<T>())));
        self.run(&Call::alltoallv(&bytes(sent), &bytes(received)), input, output).map(drop)
    }

    /// Sends `values` to `receiver`, by [`Call::send_receive`]. It may wait until that [receives](Self::receive) them.
    pub fn send<T: Element>(&mut self, values: &[T], receiver: usize) -> Result<()> {
        self.run(&Call::send_receive(size_of_val(values), self.rank(), receiver), values, ()).map(drop)
    }

    /// Fills `values` with the next message of `sender`, which has to be of that size.
    #[doc(alias = "recv")]
    pub fn receive<T: Element>(&mut self, values: &mut [T], sender: usize) -> Result<()> {
        self.run(&Call::send_receive(size_of_val(values), sender, self.rank()), (), values).map(drop)
    }
}

fn datatype<T: Element>() -> Result<Datatype> {
    T::DATATYPE.ok_or_else(|| {
        invalid("could not reduce a slice of u8, which has no datatype")
            .with_remedy("a slice of the elements' own type, or `run` with a Call that names it")
    })
}
