//! A partition by annealing single moves, which beats bisection on graphs that have no good cuts.

use super::anneal::accepts;
use super::graph::Graph;
use super::search::Search;

/// The most cells that the table `ties` may have.
const MAX_TIES: usize = 1 << 22;
/// The first temperature, as a share of the mean Euclidean norm of a vertex's edge weights.
const HEAT: f64 = 0.2;
/// The first penalty for an overfull part, as a share of that temperature.
const PENALTY: f64 = 0.3;

/// Anneals `parts` twice, and returns the better result. Returns `None` if the graph is too large for the table or
/// the budget.
pub fn anneal_parts(
    graph: &Graph,
    capacities: &[u32],
    parts: &[u32],
    budget: u64,
    search: &mut Search,
) -> Option<Vec<u32>> {
    if graph.len() * capacities.len() > MAX_TIES || budget < 400 * graph.volume() {
        return None;
    }
    let cooled =
        search.each(2, |_, search| PartAnnealer::new(graph, capacities, parts).cool(budget / 2, search));
    cooled.into_iter().min_by_key(|parts| graph.cut(parts))
}

struct PartAnnealer<'a> {
    graph: &'a Graph,
    parts: Vec<u32>,
    /// Each part's vertices beyond its capacity. They are allowed, with a penalty, until the end.
    excess: Vec<i64>,
    /// For each vertex, the weight of its edges to each part.
    ties: Vec<i64>,
}

impl<'a> PartAnnealer<'a> {
    fn new(graph: &'a Graph, capacities: &[u32], parts: &[u32]) -> Self {
        let mut excess = Vec::from_iter(capacities.iter().map(|&capacity| -i64::from(capacity)));
        let mut ties = vec![0; graph.len() * capacities.len()];
        for (vertex, &part) in parts.iter().enumerate() {
            excess[part as usize] += 1;
            for &(to, weight) in graph.edges(vertex) {
                ties[to as usize * capacities.len() + part as usize] += weight;
            }
        }
        Self { graph, parts: parts.into(), excess, ties }
    }

    fn cool(mut self, budget: u64, search: &mut Search) -> Vec<u32> {
        const STAGES: u64 = 40;
        let graph = self.graph;
        let pull =
            |vertex| graph.edges(vertex).iter().map(|edge| edge.1 as f64 * edge.1 as f64).sum::<f64>().sqrt();
        let mut temperature = HEAT * (0..graph.len()).map(pull).sum::<f64>() / graph.len() as f64;
        let mut penalty = temperature * PENALTY;
        for stage in 0..STAGES {
            let end = search.work + budget / STAGES;
            while search.work < end {
                for vertex in 0..graph.len() {
                    self.try_move(vertex, temperature, penalty, search);
                }
                search.work += 5 * graph.len() as u64;
            }
            temperature *= if stage + 3 < STAGES { 0.97 } else { 0.6 };
            penalty *= if stage + 8 < STAGES { 1.0 } else { 1.5 };
        }
        while self.rebalance(search) {}
        self.parts
    }

    #[inline]
    fn try_move(&mut self, vertex: usize, temperature: f64, penalty: f64, search: &mut Search) {
        let from = self.parts[vertex] as usize;
        let to = match search.rng.choice(self.graph.edges(vertex)) {
            Some(&(neighbour, _)) => self.parts[neighbour as usize] as usize,
            None => search.rng.usize(..self.excess.len()),
        };
        if from != to {
            // The penalty is on the square of each part's excess.
            let crowding = (2 * self.excess[to] + 1).max(0) - (2 * self.excess[from] - 1).max(0);
            let rise = self.rise(vertex, to) as f64 + penalty * crowding as f64;
            if accepts(rise, temperature, &mut search.rng) {
                self.shift(vertex, to, search);
            }
        }
    }

    /// Makes the cheapest move from an overfull part to one with room, if there is any to make.
    fn rebalance(&mut self, search: &mut Search) -> bool {
        let roomy = Vec::from_iter((0..self.excess.len()).filter(|&part| self.excess[part] < 0));
        let Some(full) = self.excess.iter().position(|&excess| excess > 0) else { return false };
        let crowd = (0..self.graph.len()).filter(|&vertex| self.parts[vertex] as usize == full);
        let moves = crowd.flat_map(|vertex| roomy.iter().map(move |&to| (vertex, to)));
        let (vertex, to) =
            moves.min_by_key(|&(vertex, to)| self.rise(vertex, to)).expect("the parts have room for all");
        search.work += self.graph.len() as u64;
        self.shift(vertex, to, search);
        true
    }

    #[inline]
    fn rise(&self, vertex: usize, to: usize) -> i64 {
        let ties = &self.ties[vertex * self.excess.len()..];
        ties[self.parts[vertex] as usize] - ties[to]
    }

    fn shift(&mut self, vertex: usize, to: usize, search: &mut Search) {
        let (from, count) =
            (std::mem::replace(&mut self.parts[vertex], to as u32) as usize, self.excess.len());
        self.excess[from] -= 1;
        self.excess[to] += 1;
        for &(neighbour, weight) in self.graph.edges(vertex) {
            self.ties[neighbour as usize * count + from] -= weight;
            self.ties[neighbour as usize * count + to] += weight;
        }
        search.work += self.graph.edges(vertex).len() as u64 + 8;
    }
}
