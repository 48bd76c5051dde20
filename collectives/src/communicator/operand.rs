//! The input and the output of a call, and the check that they suit it.

use std::marker::PhantomData;

use railgauge_transfer::{Memory, Result};

use super::{Buffer, Buffers, Element};
use crate::{Call, Collective, Datatype, invalid};

#[derive(Clone, Copy, Debug)]
pub(super) struct Operand<'a> {
    pub buffer: Option<&'a Buffer>,
    pub start: *mut u8,
    pub len: usize,
    /// The buffer's number, [`SLICE`](Self::SLICE) or [`IN_PLACE`](Self::IN_PLACE).
    pub number: u64,
    datatype: Option<Datatype>,
    /// Where the bytes of a raw pointer lie. For all other operands it is the host.
    memory: Memory,
}

impl<'a> Operand<'a> {
    pub const SLICE: u64 = 0;
    pub const IN_PLACE: u64 = u64::MAX;
    const NONE: Self = Self {
        buffer: None,
        start: std::ptr::null_mut(),
        len: 0,
        number: Self::SLICE,
        datatype: None,
        memory: Memory::Host,
    };

    #[inline(always)]
    fn own(buffer: &'a Buffer) -> Self {
        Self {
            buffer: Some(buffer),
            start: std::ptr::with_exposed_provenance_mut(buffer.address),
            len: buffer.len,
            number: buffer.number,
            ..Self::NONE
        }
    }

    #[inline(always)]
    fn slice<T: Element>(start: *mut T, count: usize) -> Self {
        Self { start: start.cast(), len: count * size_of::<T>(), datatype: T::DATATYPE, ..Self::NONE }
    }

    pub fn is_in_place(&self) -> bool {
        self.number == Self::IN_PLACE
    }

    pub fn describe(&self) -> String {
        match self.number {
            Self::SLICE => "a slice".into(),
            Self::IN_PLACE => "its own output".into(),
            number => format!("buffer {number}"),
        }
    }

    /// Whether the operand's element type differs from the one that the call reduces.
    #[inline(always)]
    fn holds_other_than(&self, call: &Call) -> bool {
        matches!((self.datatype, call.reduction), (Some(held), Some((reduced, _))) if held != reduced)
    }
}

/// A call's input: `&Buffer`, `&[T]`, [`InPlace`], or `()` for nothing.
#[derive(Debug)]
pub struct Input<'a>(pub(super) Operand<'a>);

/// A call's output: `&mut Buffer`, `&mut [T]`, or `()` for nothing.
#[derive(Debug)]
pub struct Output<'a>(pub(super) Operand<'a>, PhantomData<&'a mut [u8]>);

/// As a call's input, it says that the input lies in the output. All ranks have to give it alike.
///
/// | In a call of | The output holds at first | And afterwards |
/// |---|---|---|
/// | Allreduce, alltoall | The input | The result |
/// | Reduce | The input | On the root, the result |
/// | Allgather, allgatherv, gather | The rank's own block, at its place among all | All blocks; in a gather, on the root |
/// | Reduce-scatter | The whole input | The result, in its first block |
/// | Send-receive | On the sender, the message | On the receiver too |
///
/// An alltoallv cannot run in place.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_IN_PLACE")]
pub struct InPlace;

impl Input<'_> {
    /// The `len` bytes at `start`, in the host or on the communicator's GPU. They count as a slice.
    ///
    /// # Safety
    /// The bytes lie in `memory`. Until the call has ended they stay allocated, nothing writes them, and they are no
    /// part of its output. On a GPU, the work that wrote them has finished before the call starts.
    pub unsafe fn from_raw(start: *const u8, len: usize, memory: Memory) -> Self {
        Self(Operand { start: start.cast_mut(), len, memory, ..Operand::NONE })
    }
}

impl Output<'_> {
    /// As [`Input::from_raw`].
    ///
    /// # Safety
    /// The bytes lie in `memory`. Until the call has ended they stay allocated and writable, and nothing else uses them.
    /// On a GPU, the work that used them has finished before the call starts.
    pub unsafe fn from_raw(start: *mut u8, len: usize, memory: Memory) -> Self {
        Self(Operand { start, len, memory, ..Operand::NONE }, PhantomData)
    }
}

impl From<()> for Input<'_> {
    fn from((): ()) -> Self {
        Self(Operand::NONE)
    }
}

impl From<InPlace> for Input<'_> {
    fn from(InPlace: InPlace) -> Self {
        Self(Operand { number: Operand::IN_PLACE, ..Operand::NONE })
    }
}

impl From<()> for Output<'_> {
    fn from((): ()) -> Self {
        Self(Operand::NONE, PhantomData)
    }
}

impl<'a> From<&'a Buffer> for Input<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self(Operand::own(buffer))
    }
}

impl<'a> From<&'a mut Buffer> for Output<'a> {
    fn from(buffer: &'a mut Buffer) -> Self {
        Self(Operand::own(buffer), PhantomData)
    }
}

impl<'a, T: Element> From<&'a [T]> for Input<'a> {
    fn from(slice: &'a [T]) -> Self {
        Self(Operand::slice(slice.as_ptr().cast_mut(), slice.len()))
    }
}

impl<'a, T: Element> From<&'a mut [T]> for Output<'a> {
    fn from(slice: &'a mut [T]) -> Self {
        Self(Operand::slice(slice.as_mut_ptr(), slice.len()), PhantomData)
    }
}

/// What a call needs of one operand on one rank.
#[derive(Clone, Copy)]
pub(super) struct Requirement {
    /// A slice has exactly so many bytes, and a buffer at least. It is `None` if the rank does not use the operand.
    len: Option<usize>,
    /// The communicator's id, and where its buffers lie.
    communicator: u64,
    memory: Memory,
}

/// What tells whether operands suit a communicator.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub communicator: u64,
    pub memory: Memory,
    pub rank: usize,
    pub ranks: usize,
}

impl Member {
    /// Checks a call and its operands. Returns what the same call needs of later ones.
    pub fn check(&self, call: &Call, [input, output]: [Operand; 2]) -> Result<[Requirement; 2]> {
        let Self { communicator, memory, rank, ranks } = *self;
        call.check(ranks)?;
        let lens = if input.is_in_place() {
            [None, Some(call.len_in_place(rank, ranks))]
        } else {
            let only_receives = call.collective == Collective::SendReceive && rank != call.root;
            let output_len = call.has_output(rank).then(|| call.output_len(ranks));
            [(!only_receives).then(|| call.input_len(rank, ranks)), output_len]
        };
        let requirements = lens.map(|len| Requirement { len, communicator, memory });
        requirements[0].check(call, &input, "input")?;
        requirements[1].check(call, &output, "output")?;
        // Only two registrations of the same memory can overlap.
        let ends_before = |one: &Operand, other: &Operand| one.start.addr() + one.len <= other.start.addr();
        if input.buffer.and(output.buffer).is_some()
            && !ends_before(&input, &output)
            && !ends_before(&output, &input)
        {
            return Err(invalid(format!("could not run {call}: its input and its output overlap"))
                .with_remedy("give InPlace as the input"));
        }
        Ok(requirements)
    }
}

impl Requirement {
    #[inline(always)]
    pub fn check(&self, call: &Call, operand: &Operand, role: &str) -> Result<()> {
        let is_met = match operand.buffer {
            Some(buffer) => buffer.communicator == self.communicator && operand.len >= self.len.unwrap_or(0),
            None => {
                self.len.is_none_or(|len| operand.len == len)
                    && !operand.holds_other_than(call)
                    && self.reaches(operand)
            }
        };
        if is_met { Ok(()) } else { Err(self.refusal(call, operand, role)) }
    }

    #[inline(always)]
    fn reaches(&self, operand: &Operand) -> bool {
        operand.memory.is_in_host() || operand.memory == self.memory
    }

    #[cold]
    #[inline(never)]
    fn refusal(&self, call: &Call, operand: &Operand, role: &str) -> railgauge_transfer::Error {
        let refusal = |cause: String| invalid(format!("could not run {call}: its {role} {cause}"));
        match (operand.buffer, operand.datatype) {
            (Some(buffer), _) if buffer.communicator != self.communicator => {
                refusal("belongs to another communicator".into())
            }
            (None, Some(held)) if operand.holds_other_than(call) => refusal(format!("holds {held}")),
            _ if !self.reaches(operand) => refusal(format!(
                "is in {:?} memory, and the communicator in {:?}",
                operand.memory, self.memory
            ))
            .with_remedy("set Options::memory to the GPU that holds it"),
            _ => refusal(format!("has {} bytes, and needs {}", operand.len, self.len.unwrap_or(0))),
        }
    }
}

/// For the input and the output, whether it is ordinary memory that the call uses.
pub(super) fn are_slices(call: &Call, [input, output]: [Operand; 2]) -> [bool; 2] {
    let has_no_input = call.collective == Collective::Broadcast || input.is_in_place();
    let operands = [if has_no_input { output } else { input }, output];
    operands.map(|operand| operand.buffer.is_none() && call.collective != Collective::Barrier)
}

pub(super) fn kind_of_buffers(are_slices: [bool; 2]) -> Buffers {
    if are_slices.contains(&true) { Buffers::Slices } else { Buffers::Own }
}
