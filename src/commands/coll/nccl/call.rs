//! One rank's part in a case, as NCCL's calls on its GPU buffers.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use railgauge_collectives::Collective;
use railgauge_transfer::{Memory, Window};

use super::library::{BYTES, Comm, Library, SUCCESS, Status, Stream, element_type, reduction};
use crate::commands::coll::case::Case;
use crate::measure::payload::Bytes;

/// Whether a collective is timed by NCCL too.
pub fn runs(collective: Collective) -> bool {
    !matches!(collective, Collective::Reduce | Collective::Gather)
}

/// Some bytes of a window in GPU memory.
#[derive(Clone)]
pub struct Operand {
    window: Window,
    range: Range<usize>,
}

impl Operand {
    fn new(window: &Window, start: usize, len: usize) -> Self {
        assert!(start + len <= window.len(), "the buffers have room for every case");
        Self { window: window.clone(), range: start..start + len }
    }

    pub fn bytes(&self) -> Bytes<'_> {
        let Memory::Gpu(ordinal) = self.window.memory() else { unreachable!("NCCL's buffers are on a GPU") };
        Bytes::Gpu { ordinal, window: &self.window, range: self.range.clone() }
    }

    /// Sets its bytes to `value`, and those before it in the same word too.
    pub fn fill_with(&self, value: u8) -> railgauge_transfer::Result<()> {
        Self { range: self.range.start / 8 * 8..self.range.end, ..self.clone() }.bytes().fill_with(value)
    }

    fn at(&self, offset: usize) -> *mut c_void {
        self.window.as_ptr().wrapping_add(self.range.start + offset).cast()
    }
}

#[derive(Clone)]
pub struct NcclCall {
    pub case: Case,
    ranks: usize,
    /// What the rank gives. In a broadcast that is its output, as in ours.
    pub given: Operand,
    pub result: Operand,
}

impl NcclCall {
    /// A call from the first of the `windows` to the second.
    pub fn new(case: Case, rank: usize, ranks: usize, [input, output]: [&Window; 2]) -> Self {
        let call = case.call(ranks);
        let result = Operand::new(output, 0, call.output_len(ranks));
        let given = match case.collective {
            Collective::Broadcast => result.clone(),
            _ => Operand::new(input, 0, call.input_len(rank, ranks)),
        };
        Self { case, ranks, given, result }
    }

    /// The same call with the smaller operand inside the larger, at the place of `rank`. Not every collective has one.
    pub fn in_place(&self, rank: usize) -> Option<Self> {
        let Self { given, result, .. } = self;
        let start = (0..rank).map(|earlier| self.case.share_of(earlier)).sum();
        let (given, result) = match self.case.collective {
            Collective::Allreduce => (result.clone(), result.clone()),
            Collective::Allgather | Collective::Allgatherv => {
                (Operand::new(&result.window, start, given.range.len()), result.clone())
            }
            Collective::ReduceScatter => {
                (given.clone(), Operand::new(&given.window, start, result.range.len()))
            }
            _ => return None,
        };
        Some(Self { given, result, ..*self })
    }

    /// Puts the call on `stream`.
    ///
    /// # Safety
    /// The communicator has the call's ranks, and is of the GPU of its windows, as is the stream. The windows are kept
    /// until the stream has finished.
    pub(super) unsafe fn enqueue(&self, nccl: &Library, comm: Comm, stream: Stream) -> Status {
        let Self { case, given, result, .. } = self;
        let (from, to, bytes) = (given.at(0), result.at(0), case.bytes);
        // SAFETY: the caller's promise, and the operands have the lengths of the case.
        unsafe {
            match (case.collective, case.reduction) {
                (collective, Some((datatype, operator))) => {
                    let reduce = if collective == Collective::Allreduce {
                        nccl.ncclAllReduce
                    } else {
                        nccl.ncclReduceScatter
                    };
                    reduce(
                        from,
                        to,
                        bytes / datatype.size(),
                        element_type(datatype),
                        reduction(operator),
                        comm,
                        stream,
                    )
                }
                (Collective::Allgather, _) => (nccl.ncclAllGather)(from, to, bytes, BYTES, comm, stream),
                (Collective::Broadcast, _) => (nccl.ncclBroadcast)(
                    from,
                    to,
                    bytes,
                    BYTES,
                    case.root.unwrap_or(0) as c_int,
                    comm,
                    stream,
                ),
                // NCCL has no allgatherv. PyTorch makes one of broadcasts too.
                (Collective::Allgatherv, _) => {
                    let mut end = 0;
                    self.for_each_rank(nccl, |root| {
                        let (to, len) = (result.at(end), case.share_of(root));
                        end += len;
                        (nccl.ncclBroadcast)(from, to, len, BYTES, root as c_int, comm, stream)
                    })
                }
                (Collective::Alltoall, _) => self.for_each_rank(nccl, |peer| {
                    let (from, to) = (given.at(peer * bytes), result.at(peer * bytes));
                    match (nccl.ncclSend)(from, bytes, BYTES, peer as c_int, comm, stream) {
                        SUCCESS => (nccl.ncclRecv)(to, bytes, BYTES, peer as c_int, comm, stream),
                        failure => failure,
                    }
                }),
                _ => unreachable!("a barrier is made of an allreduce"),
            }
        }
    }

    /// Makes the calls for all ranks as one group.
    fn for_each_rank(&self, nccl: &Library, calls: impl FnMut(usize) -> Status) -> Status {
        // SAFETY: the two have no preconditions, and are paired.
        unsafe {
            (nccl.ncclGroupStart)();
            let failure = (0..self.ranks).map(calls).find(|&status| status != SUCCESS);
            let ended = (nccl.ncclGroupEnd)();
            failure.unwrap_or(ended)
        }
    }
}
