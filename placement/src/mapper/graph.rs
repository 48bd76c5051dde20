//! The weighted graph that the partitioner works on.

use crate::Traffic;

pub const NONE: u32 = u32::MAX;

/// An undirected graph, with each edge stored at both ends. Weights are integers, so that gains add up exactly.
#[derive(Clone)]
pub struct Graph {
    starts: Vec<u32>,
    edges: Vec<(u32, i64)>,
    /// How many ranks each vertex stands for.
    pub sizes: Vec<u32>,
}

impl Graph {
    fn with_capacity(vertices: usize, edges: usize) -> Self {
        let mut starts = Vec::with_capacity(vertices + 1);
        starts.push(0);
        Self { starts, edges: Vec::with_capacity(edges), sizes: Vec::with_capacity(vertices) }
    }

    fn close_vertex(&mut self, size: u32) {
        self.starts.push(self.edges.len() as u32);
        self.sizes.push(size);
    }

    pub fn of(traffic: &Traffic) -> Self {
        // The scale is a power of two, so sums of whole bytes that are equal stay equal after scaling.
        let scale = (52.0 - traffic.bytes().log2().ceil()).min(1000.0).exp2();
        let mut starts = vec![0; traffic.ranks() + 1];
        for pair in traffic.pairs() {
            starts[pair.low as usize + 1] += 1;
            starts[pair.high as usize + 1] += 1;
        }
        for rank in 0..traffic.ranks() {
            starts[rank + 1] += starts[rank];
        }
        let (mut next, mut edges) = (starts.clone(), vec![(0, 0); 2 * traffic.pairs().len()]);
        for pair in traffic.pairs() {
            for (from, to) in [(pair.low, pair.high), (pair.high, pair.low)] {
                edges[next[from as usize] as usize] = (to, ((pair.bytes * scale).round() as i64).max(1));
                next[from as usize] += 1;
            }
        }
        Self { starts, edges, sizes: vec![1; traffic.ranks()] }
    }

    pub fn len(&self) -> usize {
        self.sizes.len()
    }

    /// The work of one pass over the graph.
    pub fn volume(&self) -> u64 {
        (self.edges.len() + 4 * self.len()) as u64 + 32
    }

    #[inline]
    pub fn edges(&self, vertex: usize) -> &[(u32, i64)] {
        &self.edges[self.starts[vertex] as usize..self.starts[vertex + 1] as usize]
    }

    /// The weight of the edges whose ends have different labels.
    pub fn cut<L: PartialEq>(&self, labels: &[L]) -> i64 {
        let leaving = |vertex: usize| {
            let is_cut = |edge: &&(u32, i64)| labels[edge.0 as usize] != labels[vertex];
            self.edges(vertex).iter().filter(is_cut).map(|edge| edge.1).sum::<i64>()
        };
        (0..self.len()).map(leaving).sum::<i64>() / 2
    }

    /// The subgraph on `members`. `index` gives a member's place among them, and `None` for any other vertex.
    pub fn induced(&self, members: &[u32], index: impl Fn(usize) -> Option<u32>) -> Self {
        let most = members.iter().map(|&member| self.edges(member as usize).len()).sum();
        let mut graph = Self::with_capacity(members.len(), most);
        for &member in members {
            let inside = |&(to, weight): &(u32, i64)| Some((index(to as usize)?, weight));
            graph.edges.extend(self.edges(member as usize).iter().filter_map(inside));
            graph.close_vertex(1);
        }
        graph
    }

    /// The contracted graph, with one vertex for each class.
    pub fn quotient(&self, classes: &Classes) -> Self {
        let mut graph = Self::with_capacity(classes.len(), self.edges.len() * 3 / 4);
        let mut position = vec![NONE; classes.len()];
        for class in 0..classes.len() {
            let (start, mut size) = (graph.edges.len() as u32, 0);
            for &member in classes.members(class) {
                size += self.sizes[member as usize];
                for &(to, weight) in self.edges(member as usize) {
                    let to = classes.of[to as usize];
                    let known = position[to as usize];
                    if known != NONE && known >= start {
                        graph.edges[known as usize].1 += weight;
                    } else if to as usize != class {
                        position[to as usize] = graph.edges.len() as u32;
                        graph.edges.push((to, weight));
                    }
                }
            }
            graph.close_vertex(size);
        }
        graph
    }

    /// The subgraph on one class.
    pub fn class(&self, classes: &Classes, class: usize) -> Self {
        self.induced(classes.members(class), |vertex| {
            (classes.of[vertex] as usize == class).then_some(classes.index[vertex])
        })
    }
}

/// Vertices grouped by a label.
pub struct Classes {
    pub of: Vec<u32>,
    /// Each vertex's place within its class.
    pub index: Vec<u32>,
    starts: Vec<u32>,
    members: Vec<u32>,
}

impl Classes {
    pub fn new(of: Vec<u32>, count: usize) -> Self {
        let mut starts = vec![0; count + 1];
        let take_place = |&class: &u32| {
            starts[class as usize + 1] += 1;
            starts[class as usize + 1] - 1
        };
        let index: Vec<u32> = of.iter().map(take_place).collect();
        for class in 0..count {
            starts[class + 1] += starts[class];
        }
        let mut members = vec![0; of.len()];
        for (vertex, (&class, &place)) in of.iter().zip(&index).enumerate() {
            members[(starts[class as usize] + place) as usize] = vertex as u32;
        }
        Self { of, index, starts, members }
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn members(&self, class: usize) -> &[u32] {
        &self.members[self.starts[class] as usize..self.starts[class + 1] as usize]
    }

    /// Merges one list of values for each class into one list by vertex.
    pub fn gather(&self, values: &[Vec<u32>]) -> Vec<u32> {
        self.of
            .iter()
            .zip(&self.index)
            .map(|(&class, &place)| values[class as usize][place as usize])
            .collect()
    }
}
