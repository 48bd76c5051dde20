//! The bytes that a collective puts between the members of its group.

use std::str::FromStr;

use super::{TrafficBuilder, check_pairs};
use crate::error::refuse;
use crate::{Error, Result};

/// A collective, with the traffic that it is assumed to cause. Its size is each rank's input, or for `Alltoall`,
/// `ReduceScatter` and `Scatter` the block for one peer. Rings and chains follow the order of the group, and the root
/// is its first member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Collective {
    /// A ring, with 2(n-1)/n of the size on each edge.
    Allreduce,
    /// A ring, with n-1 times the size on each edge.
    Allgather,
    /// A ring, with n-1 times the size on each edge.
    ReduceScatter,
    /// The size from each member to each other.
    Alltoall,
    /// A chain, with the size on each edge.
    Broadcast,
    /// A chain, with the size on each edge.
    Reduce,
    /// The size from each member to the root.
    Gather,
    /// The size from the root to each member.
    Scatter,
    /// No bytes.
    Barrier,
}

impl FromStr for Collective {
    type Err = Error;

    /// Takes MPI's and NCCL's spellings too, such as `MPI_Bcast` and `ncclAllReduce`.
    fn from_str(name: &str) -> Result<Self> {
        let plain = name.to_lowercase().replace(['_', '-', ' '], "");
        Ok(match plain.trim_start_matches("mpi").trim_start_matches("nccl") {
            "allreduce" => Self::Allreduce,
            "allgather" => Self::Allgather,
            "reducescatter" => Self::ReduceScatter,
            "alltoall" => Self::Alltoall,
            "broadcast" | "bcast" => Self::Broadcast,
            "reduce" => Self::Reduce,
            "gather" => Self::Gather,
            "scatter" => Self::Scatter,
            "barrier" => Self::Barrier,
            _ => refuse!(
                "{name:?} is none of allreduce, allgather, reduce-scatter, alltoall, broadcast, reduce, gather, \
                 scatter and barrier"
            ),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Call {
    pub collective: Collective,
    pub group: Vec<u32>,
    /// Whether every member has an event for the same call, so that each is only a share of it.
    pub is_logged_by_each: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Volume {
    pub bytes: f64,
    pub calls: f64,
}

impl Call {
    pub fn check(&self) -> Result<()> {
        let mut members = self.group.clone();
        members.sort_unstable();
        if let Some(twice) = members.windows(2).find(|two| two[0] == two[1]) {
            refuse!("rank {} is in the group twice", twice[0]);
        }
        match (members.len(), self.collective) {
            (0, _) => refuse!("the group is empty"),
            (size, Collective::Alltoall) => check_pairs(size * (size - 1) / 2),
            _ => Ok(()),
        }
    }

    pub fn spread(&self, volume: Volume, traffic: &mut TrafficBuilder) -> Result<()> {
        let (group, size) = (&self.group, self.group.len() as f64);
        let logs = if self.is_logged_by_each { size } else { 1.0 };
        let mut add = |one: usize, other: usize, messages: f64, pieces: f64| {
            let bytes = volume.bytes * messages / (pieces * logs);
            traffic.add(group[one], group[other % group.len()], bytes, volume.calls * messages / logs)
        };
        (0..group.len()).try_for_each(|member| match self.collective {
            Collective::Allreduce => add(member, member + 1, 2.0 * (size - 1.0), size),
            Collective::Allgather | Collective::ReduceScatter => add(member, member + 1, size - 1.0, 1.0),
            Collective::Alltoall => (0..member).try_for_each(|peer| add(member, peer, 2.0, 1.0)),
            Collective::Broadcast | Collective::Reduce => add(member.saturating_sub(1), member, 1.0, 1.0),
            Collective::Gather | Collective::Scatter => add(0, member, 1.0, 1.0),
            Collective::Barrier => Ok(()),
        })
    }
}
