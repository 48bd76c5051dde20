//! Multilevel bisection: contract matchings, cut the small graph, refine on the way back.

use super::graph::{Classes, Graph, NONE};
use super::refine::{Balance, Refiner, Score};
use super::search::Search;

const CROSSING_CHANCE: f64 = 0.5;
const MAX_IMBALANCE: i64 = 3;
const COARSEST: usize = 24;
const MAX_GROWN: usize = 4;
/// Random noise raises an edge's rating by up to this share, so that the multilevel cycles differ.
const MATCHING_NOISE: f32 = 0.3;
/// A vertex is matched only along an edge that rates at least this share of its best one.
const WEAKEST_MATE: f32 = 0.25;

pub struct Bisection {
    pub sides: Vec<u8>,
    pub score: Score,
}

/// Returns the best bisection of `tries` multilevel cycles. Some results are also recombined with the best so far.
pub fn bisect(graph: &Graph, balance: Balance, tries: usize, search: &mut Search) -> Bisection {
    let mut cycle = Cycle { refiner: Refiner::default(), balance, ranks: graph.len(), imbalance: 0, search };
    let mut best = cycle.run(graph, None);
    for _ in 1..tries {
        if best.score.cut == 0 {
            break;
        }
        let mut other = cycle.run(graph, None);
        if other.score < best.score {
            std::mem::swap(&mut best, &mut other);
        }
        if other.score != best.score && cycle.search.rng.f64() < CROSSING_CHANCE {
            let both: Vec<_> =
                best.sides.iter().zip(&other.sides).map(|(best, other)| best | other << 1).collect();
            let child = cycle.run(graph, Some(&both));
            if child.score <= best.score {
                best = child;
            }
        }
    }
    best
}

struct Cycle<'a> {
    refiner: Refiner,
    balance: Balance,
    ranks: usize,
    /// How far a coarse graph may be out of balance, in halves of its largest vertex.
    imbalance: i64,
    search: &'a mut Search,
}

impl Cycle<'_> {
    /// Runs one multilevel cycle. Each bit of `parents` holds a vertex's side in an earlier bisection. No edge that
    /// one of those cuts is contracted, and the cycle starts from the bisection in the lowest bit.
    fn run(&mut self, graph: &Graph, parents: Option<&[u8]>) -> Bisection {
        self.imbalance = self.search.rng.i64(1..=MAX_IMBALANCE);
        self.descend(graph, parents)
    }

    fn descend(&mut self, graph: &Graph, parents: Option<&[u8]>) -> Bisection {
        let largest = graph.sizes.iter().max().map_or(1, |&size| i64::from(size));
        let balance = self.balance.widened(if largest == 1 { 0 } else { largest * self.imbalance / 2 });
        let pairs = (graph.len() > COARSEST).then(|| self.matching(graph, parents));
        let mut sides = match (pairs.filter(|pairs| pairs.len() * 20 < graph.len() * 19), parents) {
            (Some(pairs), _) => {
                let inherit = |parents: &[u8]| {
                    Vec::from_iter((0..pairs.len()).map(|pair| parents[pairs.members(pair)[0] as usize]))
                };
                let coarse = self.descend(&graph.quotient(&pairs), parents.map(inherit).as_deref());
                pairs.of.iter().map(|&pair| coarse.sides[pair as usize]).collect()
            }
            (None, Some(parents)) => Vec::from_iter(parents.iter().map(|bits| bits & 1)),
            (None, None) => return self.grow(graph, balance),
        };
        let score = self.refiner.refine(graph, &mut sides, balance, self.search);
        Bisection { sides, score }
    }

    /// Grows a side from each of a few random vertices.
    fn grow(&mut self, graph: &Graph, balance: Balance) -> Bisection {
        let attempt = |_| {
            let side = self.search.rng.u8(..2);
            let mut sides = vec![side; graph.len()];
            sides[self.search.rng.usize(..graph.len())] = 1 - side;
            Bisection { score: self.refiner.refine(graph, &mut sides, balance, self.search), sides }
        };
        let attempts = (self.ranks / 64).clamp(1, MAX_GROWN);
        (0..attempts).map(attempt).min_by_key(|grown| grown.score).expect("there is an attempt")
    }

    /// Heavy-edge matching: pairs each vertex with the unmatched neighbour whose edge is heaviest for that
    /// neighbour's size.
    fn matching(&mut self, graph: &Graph, parents: Option<&[u8]>) -> Classes {
        self.search.work += 5 * graph.volume();
        let rng = &mut self.search.rng;
        let mut order = Vec::from_iter(0..graph.len() as u32);
        order.chunks_mut(4096).for_each(|near| rng.shuffle(near));
        let size_limit = (self.ranks as u32 / 10).max(2);
        let (mut mates, mut isolated) = (vec![NONE; graph.len()], None);
        for vertex in order.into_iter().map(|vertex| vertex as usize) {
            if mates[vertex] != NONE {
                continue;
            }
            let fits = |to: usize| {
                graph.sizes[vertex] + graph.sizes[to] <= size_limit
                    && parents.is_none_or(|parents| parents[vertex] == parents[to])
            };
            let mut mate = vertex;
            let mut best = 0.0;
            let mut strongest = 0.0_f32;
            for &(to, weight) in graph.edges(vertex) {
                let to = to as usize;
                if fits(to) {
                    let tie = (weight as f32).powi(2) / graph.sizes[to] as f32;
                    strongest = strongest.max(tie);
                    if mates[to] == NONE {
                        let rating = tie * (1.0 + MATCHING_NOISE * rng.f32());
                        if rating > best {
                            (mate, best) = (to, rating);
                        }
                    }
                }
            }
            // The vertex stays unmatched at this level. Contracting a light edge would hide a good place to cut.
            if best < strongest * WEAKEST_MATE {
                continue;
            }
            if graph.edges(vertex).is_empty() {
                mate =
                    isolated.take().filter(|&other| fits(other)).unwrap_or_else(|| *isolated.insert(vertex));
            }
            (mates[vertex], mates[mate]) = (mate as u32, vertex as u32);
        }
        let mut count = 0;
        for vertex in 0..graph.len() {
            let mate = mates[vertex] as usize;
            mates[vertex] = if mate < vertex { mates[mate] } else { count };
            count += u32::from(mate >= vertex);
        }
        Classes::new(mates, count as usize)
    }
}
