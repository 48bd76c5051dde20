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
    /// Each rank's own rail. If this is empty, all ranks use the first.
    own_rails: Vec<usize>,
    memory: Memory,
}

impl Layout {
    /// Makes a layout from one label for each rank. Ranks with equal labels share a node.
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

        Ok(Self {
            node_of,
            order,
            starts,
            smallest,
            largest,
            paths: Paths::Mixed,
            adapters: 1,
            own_rails: Vec::new(),
            memory: Memory::Host,
        })
    }

    /// `nodes` nodes of `ranks_per_node` consecutive ranks each.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn regular(nodes: usize, ranks_per_node: usize) -> Result<Self> {
        Self::new((0..nodes.saturating_mul(ranks_per_node)).map(|rank| rank / ranks_per_node))
    }

    /// Sets what carries the data. Default: [`Paths::Mixed`].
    #[must_use]
    pub fn with_paths(self, paths: Paths) -> Self {
        Self { paths, ..self }
    }

    /// Sets the number of adapters in each node. The default, and the minimum, is 1.
    #[must_use]
    pub fn with_adapters(self, adapters: usize) -> Self {
        Self { adapters: adapters.max(1), ..self }
    }

    /// Sets each rank's own rail.
    pub(crate) fn with_own_rails(self, own_rails: Vec<usize>) -> Self {
        Self { own_rails, ..self }
    }

    /// The layout of some `ranks` by themselves, numbered in that order. They keep their nodes and rails.
    pub(crate) fn of_ranks(&self, ranks: &[usize]) -> Result<Self> {
        Ok(Self {
            paths: self.paths,
            adapters: self.adapters,
            own_rails: ranks.iter().map(|&rank| self.own_rail(rank)).collect(),
            memory: self.memory,
            ..Self::new(ranks.iter().map(|&rank| self.node_of[rank]))?
        })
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

    /// The number of ranks in the largest node.
    pub fn ranks_per_node(&self) -> usize {
        self.largest
    }

    /// The number of adapters in each node.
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

    /// The number of ranks in the smallest node.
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

    /// The ranks of `node`, in ascending order.
    pub(crate) fn members(&self, node: usize) -> &[usize] {
        &self.order[self.starts[node]..self.starts[node + 1]]
    }

    /// How many ranks the earlier nodes hold.
    pub(crate) fn ranks_before(&self, node: usize) -> usize {
        self.starts[node]
    }

    /// The rank's index among the ranks of its node.
    pub(crate) fn local_rank_of(&self, rank: usize) -> usize {
        self.members(self.node_of[rank]).partition_point(|&member| member < rank)
    }

    pub(crate) fn has_consecutive_nodes(&self) -> bool {
        self.node_of.is_sorted()
    }

    /// Whether the two ranks communicate through shared memory.
    pub(crate) fn are_near(&self, one: usize, other: usize) -> bool {
        match self.paths {
            Paths::Mixed => self.node_of[one] == self.node_of[other],
            Paths::SharedMemory => true,
            Paths::Adapters => one == other,
        }
    }

    /// The rail of the connection on `port` between two ranks. Both ends work out the same one, because different
    /// rails may not reach each other. Port 0 uses the own rail of one of the two ranks, and further ports use the
    /// rails after that, as far as a rank has any.
    pub(crate) fn rail(&self, one: usize, other: usize, port: usize) -> usize {
        (self.own_rail(self.rail_owner(one, other)) + port % self.rails_of_a_rank()) % self.adapters
    }

    /// The rails over which one rank spreads its traffic. A GPU is fast only through the adapter that is near it.
    pub(crate) fn rails_of_a_rank(&self) -> usize {
        if self.is_on_host() { self.adapters } else { 1 }
    }

    /// The rail whose adapters provide NIC memory. It is the same on all nodes, because data goes straight from one
    /// adapter's memory to another's.
    pub(crate) fn nic_memory_rail(&self) -> usize {
        self.own_rail(0)
    }

    /// The first port between two ranks that is on `rail`.
    pub(crate) fn port_on_rail(&self, one: usize, other: usize, rail: usize) -> usize {
        (rail + self.adapters - self.rail(one, other, 0)) % self.adapters
    }

    fn own_rail(&self, rank: usize) -> usize {
        self.own_rails.get(rank).map_or(0, |rail| rail % self.adapters)
    }

    /// Chooses which of two ranks' own rails their connection uses. With the nodes in a ring, it is that of the rank
    /// that reaches the other in fewer steps forward. Each rank thus uses its own rail for half of its peers, and the
    /// senders of one round are spread over the rails.
    fn rail_owner(&self, one: usize, other: usize) -> usize {
        let (here, there, count) = if self.node_of[one] == self.node_of[other] {
            (self.local_rank_of(one), self.local_rank_of(other), self.members(self.node_of[one]).len())
        } else {
            (self.node_of[one], self.node_of[other], self.nodes())
        };
        let forward = (there + count - here) % count;
        let backward = count - forward;
        if forward < backward || (forward == backward && here < there) { one } else { other }
    }

    /// Whether every two ranks use shared memory.
    pub(crate) fn is_all_near(&self) -> bool {
        self.paths == Paths::SharedMemory || (self.paths == Paths::Mixed && self.nodes() == 1)
    }

    /// Whether the CPU can copy payload, and so put it beside a flag.
    pub(crate) fn is_on_host(&self) -> bool {
        self.memory.is_in_host()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_agree_on_a_rail_and_each_rail_has_as_many_connections_between_two_nodes() {
        for nodes in 2..=5 {
            let own_rails = Vec::from_iter((0..nodes * 4).map(|rank| rank % 4));
            let layout = Layout::regular(nodes, 4).unwrap().with_adapters(4).with_own_rails(own_rails);
            for (one, other) in (0..layout.ranks()).flat_map(|one| (0..one).map(move |other| (one, other))) {
                assert_eq!(layout.rail(one, other, 3), layout.rail(other, one, 3));
                assert!([one % 4, other % 4].contains(&layout.rail(one, other, 0)));
                assert_eq!(layout.rail(one, other, layout.port_on_rail(one, other, 2)), 2);
            }
            for node in 1..nodes {
                let mut connections = [0; 4];
                for &one in layout.members(0) {
                    layout
                        .members(node)
                        .iter()
                        .for_each(|&other| connections[layout.rail(one, other, 0)] += 1);
                }
                assert_eq!(connections, [4; 4]);
            }
        }
    }
}
