//! Fiduccia and Mattheyses' refinement of a bisection, with exact sizes.

use super::graph::Graph;
use super::heap::Heap;
use super::search::Search;

/// How many ranks side 0 may have, and how many it has if the room is shared evenly.
#[derive(Clone, Copy)]
pub struct Balance {
    pub least: i64,
    pub even: i64,
    pub most: i64,
}

impl Balance {
    pub fn widened(self, by: i64) -> Self {
        Self { least: self.least - by, most: self.most + by, ..self }
    }

    fn score(self, size: i64, cut: i64) -> Score {
        Score {
            excess: (self.least - size).max(size - self.most).max(0),
            cut,
            skew: (size - self.even).abs(),
        }
    }
}

/// The quality of a bisection, compared field by field. Less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    excess: i64,
    pub cut: i64,
    skew: i64,
}

/// The refinement's buffers, which are reused from one graph to the next.
#[derive(Default)]
pub struct Refiner {
    heaps: [Heap; 2],
    /// What the cut would fall by if the vertex changed sides.
    gains: Vec<i64>,
    /// The weight of each vertex's edges to the other side.
    outside: Vec<i64>,
    is_locked: Vec<bool>,
    moves: Vec<u32>,
    size: i64,
    cut: i64,
}

impl Refiner {
    /// Brings `sides` into balance, then lowers the cut. With one side empty, it grows that side greedily.
    pub fn refine(
        &mut self,
        graph: &Graph,
        sides: &mut [u8],
        balance: Balance,
        search: &mut Search,
    ) -> Score {
        self.measure(graph, sides);
        search.work += graph.volume();
        let mut score = balance.score(self.size, self.cut);
        for _ in 0..12 {
            let before = score;
            score = self.pass(graph, sides, balance, search);
            if score >= before {
                break;
            }
        }
        score
    }

    fn measure(&mut self, graph: &Graph, sides: &[u8]) {
        self.gains.clear();
        self.outside.clear();
        (self.size, self.cut) = (0, 0);
        for (vertex, &side) in sides.iter().enumerate() {
            let (mut all, mut outside) = (0, 0);
            for &(to, weight) in graph.edges(vertex) {
                all += weight;
                outside += weight * i64::from(sides[to as usize] ^ side);
            }
            self.gains.push(2 * outside - all);
            self.outside.push(outside);
            self.cut += outside * i64::from(side);
            self.size += i64::from(graph.sizes[vertex] * u32::from(1 - side));
        }
        self.is_locked.resize(graph.len(), false);
    }

    /// Moves each vertex at most once, through worse states too, and keeps the best state on the way.
    fn pass(&mut self, graph: &Graph, sides: &mut [u8], balance: Balance, search: &mut Search) -> Score {
        self.heaps.iter_mut().for_each(|heap| heap.reset(graph.len()));
        self.moves.extend((0..graph.len() as u32).filter(|&vertex| self.outside[vertex as usize] > 0));
        search.rng.shuffle(&mut self.moves);
        let max_idle = (self.moves.len() / 3 + 6).min(graph.len() / 6 + 4).min(1000);
        search.work += graph.len() as u64 / 2 + 6 * self.moves.len() as u64;
        for vertex in self.moves.drain(..).map(|vertex| vertex as usize) {
            self.heaps[sides[vertex] as usize].set(vertex, self.gains[vertex]);
        }

        let (mut best, mut kept) = (balance.score(self.size, self.cut), 0);
        let mut any_vertices = (search.rng.usize(..graph.len())..graph.len()).chain(0..graph.len());
        while self.moves.len() < kept + max_idle {
            let is_forced = self.size > balance.most || self.size < balance.least;
            let from = if is_forced {
                usize::from(self.size < balance.least)
            } else {
                let priority =
                    |side: usize| (self.heaps[side].best_gain(), (self.size > balance.even) == (side == 0));
                usize::from(priority(1) > priority(0))
            };
            // A disconnected graph can be out of balance and have no boundary. Any free vertex is moved then.
            let is_free = |&vertex: &usize| sides[vertex] as usize == from && !self.is_locked[vertex];
            let Some(vertex) =
                self.heaps[from].pop().or_else(|| is_forced.then(|| any_vertices.find(is_free))?)
            else {
                break;
            };
            self.is_locked[vertex] = true;
            self.moves.push(vertex as u32);
            self.flip::<true>(graph, sides, vertex);
            search.work += 5 * graph.edges(vertex).len() as u64 + 16;
            let score = balance.score(self.size, self.cut);
            if score < best {
                (best, kept) = (score, self.moves.len());
            }
        }

        while let Some(vertex) = self.moves.pop() {
            self.is_locked[vertex as usize] = false;
            if self.moves.len() >= kept {
                self.flip::<false>(graph, sides, vertex as usize);
            }
        }
        best
    }

    #[inline]
    fn flip<const QUEUES: bool>(&mut self, graph: &Graph, sides: &mut [u8], vertex: usize) {
        let side = 1 - sides[vertex];
        sides[vertex] = side;
        self.size += i64::from(graph.sizes[vertex]) * (1 - 2 * i64::from(side));
        self.cut -= self.gains[vertex];
        self.outside[vertex] -= self.gains[vertex];
        self.gains[vertex] = -self.gains[vertex];
        for &(to, weight) in graph.edges(vertex) {
            let to = to as usize;
            let change = if sides[to] == side { -weight } else { weight };
            self.outside[to] += change;
            self.gains[to] += 2 * change;
            if QUEUES && !self.is_locked[to] {
                self.heaps[sides[to] as usize].set(to, self.gains[to]);
            }
        }
    }
}
