//! What a benchmark needs of the job's hardware. Discovery takes time, so it skips everything else.

use serde::{Deserialize, Serialize};

use crate::model::Mem;

/// How the ranks get their adapters. A suite runs its benchmarks in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AdapterUse {
    /// The two ranks of each pair share a rail.
    Pairs,
    /// All ranks are on the rail of rank 0.
    OneRail,
    /// A node's ranks spread over the rails that all nodes have.
    AllRails,
    /// The benchmark opens its own adapters and GPUs, if it uses any.
    OwnChoice,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Needs {
    pub adapters: AdapterUse,
    pub gpu: bool,
    pub nic_memory: bool,
    /// Whether it runs in one process, unless a launcher or a flag asks for more.
    pub runs_alone: bool,
}

impl Needs {
    /// The needs of a benchmark with buffers in these kinds of memory.
    pub fn new(adapters: AdapterUse, kinds: &[Mem]) -> Self {
        let gpu = kinds.iter().any(|mem| mem.is_on_gpu());
        Self { adapters, gpu, nic_memory: kinds.contains(&Mem::Nic), runs_alone: false }
    }

    /// The needs of a benchmark that works on each node by itself.
    pub fn of_one_node(kinds: &[Mem]) -> Self {
        Self { runs_alone: true, ..Self::new(AdapterUse::OwnChoice, kinds) }
    }
}
