//! The description of one collective call: its kind, sizes and options.

use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;

use railgauge_transfer::Result;

use crate::names::named_enum;
use crate::{Algorithm, Datatype, Operator, invalid};

/// Bounds a call's size times its ranks, so that no offset in any schedule overflows.
const MAX_BYTES: usize = 1 << 46;

named_enum! {
    /// A kind of call.
    Collective, "collective" {
        /// Every rank gets every rank's input, in the order of the ranks.
        Allgather = "allgather",
        /// An allgather of inputs that differ in size.
        Allgatherv = "allgatherv",
        /// Every rank gets the reduction of all inputs.
        Allreduce = "allreduce",
        /// Rank `r` gets the reduction of block `r` of all inputs.
        ReduceScatter = "reduce-scatter",
        /// Every rank gets the root's data.
        Broadcast = "broadcast" | "bcast",
        /// Rank `r` gets block `r` of every input.
        Alltoall = "alltoall",
        /// No rank returns before all have called.
        Barrier = "barrier",
        /// The root gets the reduction of all inputs.
        Reduce = "reduce",
        /// The root gets every rank's input, in the order of the ranks.
        Gather = "gather",
        /// An alltoall of blocks that differ in size.
        Alltoallv = "alltoallv",
        /// One rank gets the input of another. Only those two make the call.
        SendReceive = "send-receive",
    }
}

/// One collective with its sizes. Every rank makes the same calls in the same order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub(crate) collective: Collective,
    /// The size of one block. Where the blocks differ it is their mean, rounded up.
    pub(crate) bytes: usize,
    /// The root, or the rank that sends.
    pub(crate) root: usize,
    /// The rank that receives, in a call between two.
    pub(crate) receiver: usize,
    pub(crate) reduction: Option<(Datatype, Operator)>,
    pub(crate) algorithm: Option<Algorithm>,
    pub(crate) ports: usize,
    pub(crate) leaders: usize,
    /// Whether all its operands are ordinary slices. The communicator sets it when it compiles the call.
    pub(crate) is_on_slices: bool,
    /// Where the blocks differ in size.
    uneven: Option<Arc<UnevenBlocks>>,
}

/// Where each rank's block starts, and where the last ends.
#[derive(Debug, PartialEq, Eq, Hash)]
struct UnevenBlocks {
    in_output: Vec<usize>,
    /// Only an alltoallv has these.
    in_input: Option<Vec<usize>>,
}

fn offsets_of(lens: &[usize]) -> Vec<usize> {
    let ends = lens.iter().scan(0, |end: &mut usize, &len| {
        *end = end.saturating_add(len);
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}

impl Call {
    /// The default for [`with_ports`](Self::with_ports).
    pub const DEFAULT_PORTS: usize = 3;
    /// The largest value that [`with_ports`](Self::with_ports) accepts.
    #[doc(alias = "MAX_PORTS")]
    pub const MOST_PORTS: usize = 64;
    /// The default for [`with_leaders`](Self::with_leaders).
    pub const DEFAULT_LEADERS: usize = 2;

    const fn new(collective: Collective, bytes: usize) -> Self {
        Self {
            collective,
            bytes,
            root: 0,
            receiver: 0,
            reduction: None,
            algorithm: None,
            ports: Self::DEFAULT_PORTS,
            leaders: Self::DEFAULT_LEADERS,
            is_on_slices: false,
            uneven: None,
        }
    }

    /// An allgather to which each rank contributes `bytes`.
    pub fn allgather(bytes: usize) -> Self {
        Self::new(Collective::Allgather, bytes)
    }

    /// An allgather to which rank `r` contributes `bytes[r]`. The output holds the inputs end to end.
    pub fn allgatherv(bytes: &[usize]) -> Self {
        Self::with_uneven(
            Collective::Allgatherv,
            UnevenBlocks { in_output: offsets_of(bytes), in_input: None },
        )
    }

    /// An allreduce of `bytes`. All ranks get the same bits.
    pub fn allreduce(bytes: usize, datatype: Datatype, operator: Operator) -> Self {
        Self { reduction: Some((datatype, operator)), ..Self::new(Collective::Allreduce, bytes) }
    }

    /// A reduce-scatter. The input has a block of `bytes` for every rank, and the output is one block.
    pub fn reduce_scatter(bytes: usize, datatype: Datatype, operator: Operator) -> Self {
        Self { reduction: Some((datatype, operator)), ..Self::new(Collective::ReduceScatter, bytes) }
    }

    /// A broadcast. It has no input: the `bytes` in the output of `root` go to the output of all others.
    pub fn broadcast(bytes: usize, root: usize) -> Self {
        Self { root, ..Self::new(Collective::Broadcast, bytes) }
    }

    /// An alltoall. The input has a block of `bytes` for every rank, and the output has one from every rank.
    pub fn alltoall(bytes: usize) -> Self {
        Self::new(Collective::Alltoall, bytes)
    }

    /// An alltoall in which this rank sends `sent[r]` bytes to rank `r`, and gets `received[r]` from it. The blocks lie
    /// end to end. Each rank gives its own sizes, and new ones cost nothing: no schedule is compiled.
    ///
    /// [`check`](crate::check) and the [model](crate::Machine) take it as if every rank had these `sent` sizes.
    pub fn alltoallv(sent: &[usize], received: &[usize]) -> Self {
        let blocks = UnevenBlocks { in_output: offsets_of(received), in_input: Some(offsets_of(sent)) };
        Self::with_uneven(Collective::Alltoallv, blocks)
    }

    fn with_uneven(collective: Collective, blocks: UnevenBlocks) -> Self {
        let mean = |offsets: &Vec<usize>| offsets[offsets.len() - 1].div_ceil((offsets.len() - 1).max(1));
        let bytes = mean(&blocks.in_output).max(blocks.in_input.as_ref().map_or(0, mean));
        Self { uneven: Some(Arc::new(blocks)), ..Self::new(collective, bytes) }
    }

    /// A reduce of `bytes` to `root`. The other ranks' outputs are left alone, and a slice there may have any length.
    pub fn reduce(bytes: usize, datatype: Datatype, operator: Operator, root: usize) -> Self {
        Self { root, reduction: Some((datatype, operator)), ..Self::new(Collective::Reduce, bytes) }
    }

    /// A gather to `root` of `bytes` from each rank. The other ranks' outputs are as in a [`reduce`](Self::reduce).
    pub fn gather(bytes: usize, root: usize) -> Self {
        Self { root, ..Self::new(Collective::Gather, bytes) }
    }

    /// A message of `bytes`, from the input of `sender` to the output of `receiver`. Only those two make the call, each
    /// on memory of any kind, and no schedule is compiled. The messages from one rank to another keep their order.
    /// A send may wait for its receive.
    #[doc(alias("send", "recv", "receive"))]
    pub fn send_receive(bytes: usize, sender: usize, receiver: usize) -> Self {
        Self { root: sender, receiver, ..Self::new(Collective::SendReceive, bytes) }
    }

    /// A barrier, which has neither input nor output.
    pub const fn barrier() -> Self {
        Self::new(Collective::Barrier, 0)
    }

    /// Names the algorithm, which overrules the tuning file and the cost model.
    #[must_use]
    pub fn with_algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm: Some(algorithm), ..self }
    }

    /// The connections that a multi-connection algorithm drives at once: 1 to 64.
    #[must_use]
    pub fn with_ports(self, ports: usize) -> Self {
        Self { ports, ..self }
    }

    /// The leaders of a node in [`Algorithm::MultiLeader`], up to the ranks of the smallest node.
    #[must_use]
    pub fn with_leaders(self, leaders: usize) -> Self {
        Self { leaders, ..self }
    }

    pub(crate) fn on_slices(self, is_on_slices: bool) -> Self {
        Self { is_on_slices, ..self }
    }

    /// The kind of call.
    pub fn collective(&self) -> Collective {
        self.collective
    }

    /// The size in bytes of the input of `rank`, in a job of `ranks`.
    pub fn input_len(&self, rank: usize, ranks: usize) -> usize {
        match self.collective {
            Collective::Allgather | Collective::Allreduce | Collective::Reduce | Collective::Gather => {
                self.bytes
            }
            Collective::Alltoallv => self.sent_offset(ranks),
            Collective::SendReceive if rank == self.root => self.bytes,
            Collective::Allgatherv => self.offset(rank + 1) - self.offset(rank),
            Collective::ReduceScatter | Collective::Alltoall => self.bytes.saturating_mul(ranks),
            Collective::Broadcast | Collective::Barrier | Collective::SendReceive => 0,
        }
    }

    /// The size in bytes of the output of each rank that has one, in a job of `ranks`.
    pub fn output_len(&self, ranks: usize) -> usize {
        use Collective::{Allgather, Allgatherv, Alltoall, Alltoallv, Gather};
        match self.collective {
            Allgather | Allgatherv | Alltoall | Alltoallv | Gather => self.offset(ranks),
            _ => self.bytes,
        }
    }

    pub(crate) fn has_output(&self, rank: usize) -> bool {
        match self.collective {
            Collective::Reduce | Collective::Gather => rank == self.root,
            Collective::SendReceive => rank == self.receiver,
            _ => true,
        }
    }

    /// The bytes that the call writes on `rank`.
    pub(crate) fn result_len(&self, rank: usize, ranks: usize) -> usize {
        if self.has_output(rank) { self.output_len(ranks) } else { 0 }
    }

    /// Where the input of `rank` lies in the one operand of an in-place call.
    pub(crate) fn input_in_place(&self, rank: usize, ranks: usize) -> Range<usize> {
        let start = match self.collective {
            Collective::Allgather | Collective::Allgatherv | Collective::Gather => self.offset(rank),
            _ => 0,
        };
        start..start + self.input_len(rank, ranks)
    }

    /// The size of that operand.
    pub(crate) fn len_in_place(&self, rank: usize, ranks: usize) -> usize {
        self.output_len(ranks).max(self.input_len(rank, ranks))
    }

    /// Whether it runs as [streams](crate::schedule::Stream), and is not compiled.
    #[inline(always)]
    pub(crate) fn is_streamed(&self) -> bool {
        matches!(self.collective, Collective::Alltoallv | Collective::SendReceive)
    }

    /// Where the block of `rank` starts among all blocks.
    pub(crate) fn offset(&self, rank: usize) -> usize {
        match &self.uneven {
            Some(uneven) => uneven.in_output[rank.min(uneven.in_output.len() - 1)],
            None => self.bytes.saturating_mul(rank),
        }
    }

    /// Where the block for `rank` starts in the input of an alltoallv.
    pub(crate) fn sent_offset(&self, rank: usize) -> usize {
        let offsets = self.uneven.as_ref().and_then(|uneven| uneven.in_input.as_ref());
        offsets.map_or(0, |offsets| offsets[rank.min(offsets.len() - 1)])
    }

    /// The call of `rank`, if all ranks send what this one does. Only an alltoallv differs between the ranks.
    pub(crate) fn as_made_by(&self, rank: usize, ranks: usize) -> Self {
        if self.collective != Collective::Alltoallv {
            return self.clone();
        }
        let sent = Vec::from_iter((0..ranks).map(|to| self.sent_offset(to + 1) - self.sent_offset(to)));
        Self { algorithm: self.algorithm, ..Self::alltoallv(&sent, &vec![sent[rank]; ranks]) }
    }

    /// The size of the longest block, which for an allgatherv is not `bytes`.
    pub(crate) fn longest_block(&self) -> usize {
        let ends = self.uneven.iter().flat_map(|uneven| uneven.in_output.windows(2));
        ends.map(|ends| ends[1] - ends[0]).max().unwrap_or(self.bytes)
    }

    /// Whether the sum is divided by the number of ranks.
    pub(crate) fn is_average(&self) -> bool {
        matches!(self.reduction, Some((_, Operator::Avg)))
    }

    /// The size of one element. Data is split only at multiples of it.
    pub(crate) fn element_len(&self) -> usize {
        self.reduction.map_or(1, |(datatype, _)| datatype.size())
    }

    pub(crate) fn check(&self, ranks: usize) -> Result<()> {
        let mut lists =
            self.uneven.iter().flat_map(|uneven| uneven.in_input.iter().chain([&uneven.in_output]));
        let cause = if let Some(offsets) = lists.find(|offsets| offsets.len() != ranks + 1) {
            format!("it has {} sizes for {ranks} ranks", offsets.len() - 1)
        } else if self.root.max(self.receiver) >= ranks {
            format!("the last rank is {}", ranks - 1)
        } else if self.collective == Collective::SendReceive && self.root == self.receiver {
            "a rank cannot send to itself".into()
        } else if self.bytes > MAX_BYTES / ranks {
            format!("its size times its {ranks} ranks is over 64 TiB")
        } else if !self.bytes.is_multiple_of(self.element_len()) {
            format!("its size is no multiple of {} bytes", self.element_len())
        } else if !(1..=Self::MOST_PORTS).contains(&self.ports) || self.leaders == 0 {
            format!("it takes 1 to {} ports, and at least 1 leader", Self::MOST_PORTS)
        } else {
            return Ok(());
        };
        Err(invalid(format!("could not run {self}: {cause}")))
    }
}

impl Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.collective {
            Collective::Barrier => write!(f, "barrier")?,
            Collective::Allgatherv => write!(f, "allgatherv of {} bytes in all", self.offset(usize::MAX))?,
            Collective::Broadcast => write!(f, "broadcast of {} bytes from rank {}", self.bytes, self.root)?,
            Collective::Alltoallv => write!(f, "alltoallv of {} bytes in all", self.sent_offset(usize::MAX))?,
            Collective::SendReceive => {
                write!(
                    f,
                    "a message of {} bytes from rank {} to rank {}",
                    self.bytes, self.root, self.receiver
                )?;
            }
            Collective::Reduce | Collective::Gather => {
                write!(f, "{} of {} bytes to rank {}", self.collective, self.bytes, self.root)?;
            }
            collective => write!(f, "{collective} of {} bytes", self.bytes)?,
        }
        if let Some((datatype, operator)) = self.reduction {
            write!(f, " ({operator} of {datatype})")?;
        }
        self.algorithm.map_or(Ok(()), |algorithm| write!(f, " by {algorithm}"))
    }
}
