//! Which ranks share a node, and how they reach each other.

use std::collections::HashMap;
use std::hash::Hash;

use railgauge_transfer::{Job, Memory, Result};

use crate::invalid;
use crate::names::named_enum;

named_enum! {
    /// What carries the data between two ranks.
    Paths, "path" {
        /// Shared memory within a node, and the adapters between nodes.
        Mixed = "shm+verbs",
        /// Shared memory only. The nodes are then parts of one host.
        SharedMemory = "shm",
        /// The adapters only, even within a node.
        Adapters = "verbs",
    }
}

/// The ranks of each node, and what connects them. Nodes may differ in size, and hold any ranks.
#[derive(Clone, Debug)]
pub struct Layout {
    node_of: Vec<usize>,
    /// The ranks, node by node.
    order: Vec<usize>,
    /// Where each node starts in `order`, and where the last ends.
    starts: Vec<usize>,
    smallest: usize,
    largest: usize,
    paths: Paths,
    adapters: usize,
    memory: Memory,
}

impl Layout {
    /// One label for each rank. Ranks with equal labels share a node.
    ///
    /// # Errors
    /// There are no ranks, or more than [`Job::MAX_RANKS`].
    pub fn new<L: Hash + Eq>(labels: impl IntoIterator<Item = L>) -> Result<Self> {
        let mut numbers = HashMap::new();
        let number = |label| {
            let next = numbers.len();
            *numbers.entry(label).or_insert(next)
        };
        let node_of: Vec<_> = labels.into_iter().take(Job::MAX_RANKS + 1).map(number).collect();
        if !(1..=Job::MAX_RANKS).contains(&node_of.len()) {
            return Err(invalid(format!(
                "could not lay out the ranks: there can be 1 to {}",
                Job::MAX_RANKS
            )));
        }
        let mut order = Vec::from_iter(0..node_of.len());
        order.sort_by_key(|&rank| node_of[rank]);
        let starts: Vec<_> =
            (0..=numbers.len()).map(|node| order.partition_point(|&rank| node_of[rank] < node)).collect();
        let sizes = starts.windows(2).map(|pair| pair[1] - pair[0]);
        let (smallest, largest) = (sizes.clone().min().unwrap_or(1), sizes.max().unwrap_or(1));
        let (paths, adapters, memory) = (Paths::Mixed, 1, Memory::Host);
        Ok(Self { node_of, order, starts, smallest, largest, paths, adapters, memory })
    }

    /// `nodes` nodes of `ranks_per_node` consecutive ranks each.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn regular(nodes: usize, ranks_per_node: usize) -> Result<Self> {
        Self::new((0..nodes.saturating_mul(ranks_per_node)).map(|rank| rank / ranks_per_node))
    }

    /// Default: [`Paths::Mixed`].
    #[must_use]
    pub fn with_paths(self, paths: Paths) -> Self {
        Self { paths, ..self }
    }

    /// The adapters of each node. Default, and at least: 1.
    #[must_use]
    pub fn with_adapters(self, adapters: usize) -> Self {
        Self { adapters: adapters.max(1), ..self }
    }

    /// Where the payload lives. Default: the host.
    #[must_use]
    pub fn with_memory(self, memory: Memory) -> Self {
        Self { memory, ..self }
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.order.len()
    }

    /// The number of nodes.
    pub fn nodes(&self) -> usize {
        self.starts.len() - 1
    }

    /// The ranks of the largest node.
    pub fn ranks_per_node(&self) -> usize {
        self.largest
    }

    /// The adapters of each node.
    pub fn adapters(&self) -> usize {
        self.adapters
    }

    /// Where the payload lives.
    pub fn memory(&self) -> Memory {
        self.memory
    }

    /// The paths that are really taken: one node needs no adapter, and nodes of one rank share no memory.
    pub fn paths(&self) -> Paths {
        match self.paths {
            Paths::Mixed if self.nodes() == 1 => Paths::SharedMemory,
            Paths::Mixed if self.largest == 1 => Paths::Adapters,
            paths => paths,
        }
    }

    /// The ranks of the smallest node.
    pub fn smallest_node(&self) -> usize {
        self.smallest
    }

    /// Whether `rank` is the first of its node.
    pub fn leads(&self, rank: usize) -> bool {
        self.node_of.get(rank).is_some_and(|&node| self.members(node)[0] == rank)
    }

    pub(crate) fn node_of(&self, rank: usize) -> usize {
        self.node_of[rank]
    }

    /// In ascending order.
    pub(crate) fn members(&self, node: usize) -> &[usize] {
        &self.order[self.starts[node]..self.starts[node + 1]]
    }

    /// How many ranks the earlier nodes hold.
    pub(crate) fn ranks_before(&self, node: usize) -> usize {
        self.starts[node]
    }

    /// The rank's place among its node's.
    pub(crate) fn seat_of(&self, rank: usize) -> usize {
        self.members(self.node_of[rank]).partition_point(|&member| member < rank)
    }

    pub(crate) fn has_consecutive_nodes(&self) -> bool {
        self.node_of.is_sorted()
    }

    /// Whether the two map each other's memory.
    pub(crate) fn are_near(&self, one: usize, other: usize) -> bool {
        match self.paths {
            Paths::Mixed => self.node_of[one] == self.node_of[other],
            Paths::SharedMemory => true,
            Paths::Adapters => one == other,
        }
    }

    /// Whether the CPU can copy payload, and so put it beside a flag.
    pub(crate) fn is_on_host(&self) -> bool {
        self.memory.is_in_host()
    }
}
