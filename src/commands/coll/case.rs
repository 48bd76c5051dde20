//! A comparison: one collective at one size, with the algorithms that are timed there.

use std::fmt;

use clap::ValueEnum;
use railgauge_collectives::{Algorithm, Buffers, Call, Collective, Datatype, Operator};
use serde::{Deserialize, Serialize};

use crate::model::{StopRule, human_size, invalid};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    pub case: Case,
    /// The algorithms to time. Each gives one row.
    pub entries: Vec<Entry>,
    pub timing: Timing,
    pub stop_rule: StopRule,
    pub verify: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Timing {
    /// Many calls are queued and awaited once, as in nccl-tests
    Queued,
    /// Each call follows a barrier and is awaited, as in OSU
    Single,
}

impl Timing {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Queued => "queued as in nccl-tests",
            Self::Single => "one call at a time",
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Case {
    pub collective: Collective,
    pub bytes: usize,
    pub reduction: Option<(Datatype, Operator)>,
    pub root: Option<usize>,
    pub buffers: Buffers,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// None leaves the choice to the library.
    pub algorithm: Option<Algorithm>,
    pub ports: Option<usize>,
    pub leaders: Option<usize>,
}

impl Entry {
    pub fn has_ports(algorithm: Algorithm) -> bool {
        matches!(algorithm, Algorithm::MultiportBruck | Algorithm::MultiportExchange)
    }

    pub fn apply(&self, call: &Call) -> Call {
        let call = self.algorithm.into_iter().fold(call.clone(), Call::with_algorithm);
        self.leaders.into_iter().fold(self.ports.into_iter().fold(call, Call::with_ports), Call::with_leaders)
    }
}

impl Case {
    pub fn check_size(&self) -> Result<(), String> {
        let Some((datatype, _)) = self.reduction else { return Ok(()) };
        let size = datatype.size();
        let refusal =
            || format!("a size has to be a whole number of {datatype} elements, of {size} bytes each");
        self.bytes.is_multiple_of(size).then_some(()).ok_or_else(refusal)
    }

    pub fn check_root(&self, ranks: usize) -> railgauge_transfer::Result<()> {
        match self.root.filter(|&root| root >= ranks) {
            Some(root) => {
                let way = if self.broadcaster().is_some() { "from" } else { "to" };
                Err(invalid(format!(
                    "could not {} {way} rank {root}: the last is {}",
                    self.collective,
                    ranks - 1
                )))
            }
            None => Ok(()),
        }
    }

    /// The root of a broadcast, which gives its output where others give an input.
    pub fn broadcaster(&self) -> Option<usize> {
        self.root.filter(|_| self.collective == Collective::Broadcast)
    }

    /// The sizes of the largest input of any rank, and of the output.
    pub fn room(&self, ranks: usize) -> [usize; 2] {
        let call = self.call(ranks);
        [(0..ranks).map(|rank| call.input_len(rank, ranks)).max().unwrap_or(0), call.output_len(ranks)]
    }

    /// The bytes that `rank` contributes. In an allgatherv, the ranks take 0.5, 1.5 and 1 times the size in turn.
    pub fn share_of(&self, rank: usize) -> usize {
        match (self.collective, rank % 3) {
            (Collective::Allgatherv, 0) => self.bytes / 2,
            (Collective::Allgatherv, 1) => 2 * self.bytes - self.bytes / 2,
            _ => self.bytes,
        }
    }

    pub fn call(&self, ranks: usize) -> Call {
        match (self.collective, self.reduction) {
            (Collective::Allgather, _) => Call::allgather(self.bytes),
            (Collective::Allgatherv, _) => {
                Call::allgatherv(&Vec::from_iter((0..ranks).map(|rank| self.share_of(rank))))
            }
            (Collective::Allreduce, Some((datatype, operator))) => {
                Call::allreduce(self.bytes, datatype, operator)
            }
            (Collective::ReduceScatter, Some((datatype, operator))) => {
                Call::reduce_scatter(self.bytes, datatype, operator)
            }
            (Collective::Broadcast, _) => Call::broadcast(self.bytes, self.root.unwrap_or(0)),
            (Collective::Reduce, Some((datatype, operator))) => {
                Call::reduce(self.bytes, datatype, operator, self.root.unwrap_or(0))
            }
            (Collective::Gather, _) => Call::gather(self.bytes, self.root.unwrap_or(0)),
            (Collective::Alltoall, _) => Call::alltoall(self.bytes),
            (Collective::Barrier, _) => Call::barrier(),
            _ => unreachable!("{self} has no call"),
        }
    }

    /// The size that bandwidth is counted in, and the factor from that to bus bandwidth, as in nccl-tests.
    pub fn volume(&self, ranks: usize) -> (usize, f64) {
        let (call, others) = (self.call(ranks), (ranks - 1) as f64 / ranks as f64);
        let factor = match self.collective {
            Collective::Allreduce => 2.0 * others,
            Collective::Broadcast | Collective::Reduce => 1.0,
            _ => others,
        };
        (call.output_len(ranks).max(call.input_len(0, ranks)), factor)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.collective {
            Collective::Barrier => write!(f, "barrier"),
            collective => write!(f, "{collective} of {}", human_size(self.bytes)),
        }
    }
}
