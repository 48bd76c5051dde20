//! The algorithms: pure functions from a rank, a layout and a call to that rank's rounds.

mod allgather;
mod alltoall;
mod barrier;
mod broadcast;
mod demand;
mod gather;
mod lanes;
mod pipelined_allreduce;
mod reductions;
mod rooted;
mod scatter;
mod streamed;
mod team;

use railgauge_transfer::{Error, ErrorKind, Result};

pub use self::demand::Demand;
use crate::names::named_enum;
use crate::schedule::{Builder, Detail, Program, Round, Space, Step};
use crate::thresholds::MAX_NIC_BYTES;
use crate::{Call, Collective, Layout, Paths, invalid};

named_enum! {
    /// A way to run a collective. [`Collective::algorithms`] lists those of each collective.
    Algorithm, "algorithm" {
        /// Every rank writes to every other in one round. In a reduction, it reads from every other.
        Direct = "direct" | "one-shot",
        /// As `Direct`, but in shared memory the receiver copies.
        DirectRead = "direct-read",
        /// Each rank reduces its share of all inputs, and writes it to every other.
        Split = "split" | "two-shot",
        /// As `Split`, but in shared memory the receiver copies the shares.
        SplitRead = "split-read",
        /// Each rank passes blocks on to the next.
        Ring = "ring",
        /// A ring of slices, each under way while the one before arrives, striped over all adapters.
        PipelinedRing = "pipelined-ring",
        /// In each round, a rank swaps all that it has with the rank whose number differs in one bit.
        RecursiveDoubling = "recursive-doubling",
        /// The distance doubles in each round, for any number of ranks.
        Bruck = "bruck",
        /// Ranks swap two blocks with their left and right neighbours in turn.
        NeighbourExchange = "neighbour-exchange" | "neighbor-exchange",
        /// Bruck with several ports at once, each on its own queue pair.
        MultiportBruck = "multiport-bruck",
        /// Standard exchange with several ports at once, each on its own queue pair.
        MultiportExchange = "multiport-exchange",
        /// One peer in each round.
        Pairwise = "pairwise",
        /// A binomial tree.
        Binomial = "binomial",
        /// A binomial scatter, then an allgather round a ring.
        ScatterRing = "scatter-ring",
        /// Signals at doubling distances.
        Dissemination = "dissemination",
        /// One rank of each node gathers, exchanges with the other nodes, and shares the result.
        Leader = "leader",
        /// Several leaders in each node, each with its own connections.
        MultiLeader = "multi-leader",
        /// Every rank leads. In an allgather, copies within the node overlap the transfers between nodes.
        AllLeaders = "all-leaders",
        /// As `AllLeaders`, round a pipelined ring of the nodes.
        AllLeadersRing = "all-leaders-ring",
        /// One leader in each node drives a pipelined ring over all of the node's adapters.
        Striped = "striped",
        /// Leaders forward small messages from their adapter's memory. It runs only when it is named.
        NicForward = "nic-forward",
        /// A node has a leader for each 4 KiB of its data, which writes to every other node at once. For larger blocks
        /// an allgather has one on one rail, and every rank on several.
        LeadersDirect = "leaders-direct",
        /// The same leaders reduce their shares between the nodes by `Split`, and so cross the network twice.
        LeadersSplit = "leaders-split",
        /// As `LeadersSplit`, in slices, so that the two crossings and the work within a node overlap.
        LeadersPipelined = "leaders-pipelined",
    }
}

impl Collective {
    /// The algorithms that run on any layout and size: all but [`Algorithm::NicForward`].
    pub fn algorithms(self) -> &'static [Algorithm] {
        use Algorithm::*;
        match self {
            Self::Allgather | Self::Allgatherv => &[
                Direct,
                DirectRead,
                Ring,
                PipelinedRing,
                RecursiveDoubling,
                Bruck,
                NeighbourExchange,
                MultiportBruck,
                MultiportExchange,
                Leader,
                MultiLeader,
                AllLeaders,
                AllLeadersRing,
                Striped,
                LeadersDirect,
            ],
            Self::Allreduce => &[
                Direct,
                Split,
                SplitRead,
                RecursiveDoubling,
                Bruck,
                Ring,
                Leader,
                AllLeaders,
                AllLeadersRing,
                LeadersDirect,
                LeadersSplit,
                LeadersPipelined,
            ],
            Self::ReduceScatter => &[Direct, Bruck, Ring, Leader],
            Self::Broadcast => &[Binomial, DirectRead, ScatterRing, Leader],
            Self::Alltoall => &[Direct, DirectRead, Pairwise, Bruck, Leader],
            Self::Barrier => &[Dissemination, Direct, Leader],
            Self::Reduce => &[Direct, Binomial, Split, Leader],
            Self::Gather => &[Direct, Binomial, Leader],
            Self::Alltoallv | Self::SendReceive => &[Direct],
        }
    }

    /// Whether `algorithm` can run this collective, given a layout that suits it.
    pub fn has(self, algorithm: Algorithm) -> bool {
        self.algorithms().contains(&algorithm)
            || (algorithm == Algorithm::NicForward
                && matches!(self, Self::Allgather | Self::Allgatherv | Self::Broadcast))
    }
}

impl Algorithm {
    /// Whether it can run `call` on `layout`.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] if the call is wrong or has no such algorithm, and
    /// [`ErrorKind::Unavailable`] if the layout or the size does not suit the algorithm.
    pub fn fits(self, call: &Call, layout: &Layout) -> Result<()> {
        call.check(layout.ranks())?;
        let collective = call.collective;
        if !collective.has(self) {
            let names: Vec<_> = collective.algorithms().iter().map(|algorithm| algorithm.name()).collect();
            let message =
                format!("could not run {collective} by {self}: its algorithms are {}", names.join(", "));
            return Err(invalid(message));
        }
        let cause = if self != Self::NicForward {
            return Ok(());
        } else if layout.nodes() == 1 || layout.paths() == Paths::SharedMemory {
            "it needs several nodes, with adapters between them".into()
        } else if !layout.is_on_host() {
            "it needs buffers on the host".into()
        } else if allgather::nic_len(call, layout) > MAX_NIC_BYTES {
            format!("it forwards at most {} KiB", MAX_NIC_BYTES >> 10)
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Unavailable, format!("could not use {self}: {cause}")))
    }

    /// Builds the rounds of `rank`. The caller has checked that the algorithm [`fits`](Self::fits).
    pub(crate) fn rounds(self, call: &Call, layout: &Layout, rank: usize, detail: Detail) -> Vec<Round> {
        let mut builder = Builder::new(layout, rank, detail);
        builder.is_on_slices = call.is_on_slices;
        let others = layout.ranks() - 1;
        let is_to_root = matches!(call.collective, Collective::Reduce | Collective::Gather);
        match self {
            // These keep partial results in scratch memory.
            Self::Split | Self::Binomial if is_to_root => {}
            Self::Direct => builder.bounce_slices(call.longest_block(), others),
            Self::Split => {
                let longest_share = call.bytes.div_ceil(layout.ranks()).next_multiple_of(64);
                builder.bounce_slices(longest_share, others);
            }
            Self::Pairwise => builder.bounce_slices(call.bytes, 2),
            Self::Binomial => builder.bounce_slices(call.bytes, 1),
            _ => {}
        }
        let build = match call.collective {
            Collective::Allgather | Collective::Allgatherv => allgather::build,
            Collective::Allreduce => reductions::allreduce,
            Collective::ReduceScatter => reductions::reduce_scatter,
            Collective::Broadcast => broadcast::build,
            Collective::Alltoall => alltoall::build,
            Collective::Barrier => barrier::build,
            Collective::Reduce => rooted::reduce,
            Collective::Gather => rooted::gather,
            Collective::Alltoallv | Collective::SendReceive => streamed::build,
        };
        build(&mut builder, call, self);
        builder.finish()
    }

    pub(crate) fn program(self, call: &Call, layout: &Layout, rank: usize) -> Program {
        if call.is_streamed() {
            return Program::of_streams(call, layout, rank);
        }
        let mut program = Program::lower(&self.rounds(call, layout, rank, Detail::Exact), layout, rank);
        let len = call.result_len(rank, layout.ranks());
        // This comes last, when no peer reads the sums any more.
        if call.is_average() && len > 0 {
            program.steps.push(Step::Divide {
                place: Space::Output.at(0),
                len,
                divisor: layout.ranks() as u32,
            });
        }
        program
    }
}
