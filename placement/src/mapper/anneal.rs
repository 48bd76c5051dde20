//! Improves a placement by simulated annealing. It swaps ranks, and judges each swap by the real cost.

use fastrand::Rng;

use super::graph::{Graph, NONE};
use super::search::Search;

/// Places to put vertices in, one each.
pub trait Space: Sync {
    fn size(&self) -> usize;

    fn distance(&self, from: u32, to: u32) -> f64;

    /// A place to try for a vertex whose neighbour is at `place`.
    fn near(&self, _place: u32, rng: &mut Rng) -> u32 {
        rng.u32(..self.size() as u32)
    }
}

pub fn cost(graph: &Graph, space: &impl Space, places: &[u32]) -> f64 {
    let of_vertex = |vertex: usize| {
        let later = graph.edges(vertex).iter().filter(|edge| edge.0 as usize > vertex);
        later
            .map(|&(to, weight)| weight as f64 * space.distance(places[vertex], places[to as usize]))
            .sum::<f64>()
    };
    (0..graph.len()).map(of_vertex).sum()
}

/// Anneals `places` once from a high and once from a low temperature, and returns the best state seen.
pub fn anneal(
    graph: &Graph,
    space: &impl Space,
    places: Vec<u32>,
    budget: u64,
    search: &mut Search,
) -> Vec<u32> {
    let cooled = search.each(2, |run, search| {
        let mut occupants = vec![NONE; space.size()];
        places.iter().enumerate().for_each(|(vertex, &place)| occupants[place as usize] = vertex as u32);
        State { graph, space, places: places.clone(), occupants }.cool([0.15, 0.6][run], budget / 2, search)
    });
    super::cheapest(cooled).1
}

/// The Metropolis rule. A 16th power approximates the exponential, because `exp` differs between C libraries and
/// plans have to be repeatable.
#[inline]
pub fn accepts(rise: f64, temperature: f64, rng: &mut Rng) -> bool {
    let chance = || (0..4).fold(1.0 - rise / (16.0 * temperature), |power, _| power * power);
    rise <= 0.0 || rise < 10.0 * temperature && rng.f64() < chance()
}

struct State<'a, S> {
    graph: &'a Graph,
    space: &'a S,
    places: Vec<u32>,
    occupants: Vec<u32>,
}

impl<S: Space> State<'_, S> {
    /// `heat` is the first temperature, as a share of a small rise in cost.
    fn cool(mut self, heat: f64, budget: u64, search: &mut Search) -> (f64, Vec<u32>) {
        const STAGES: u64 = 24;
        let mut best = (cost(self.graph, self.space, &self.places), self.places.clone());
        let samples = (0..200).filter_map(|_| self.propose(search));
        let mut rises = Vec::from_iter(samples.map(|swap| swap.2).filter(|&rise| rise > 0.0));
        rises.sort_by(f64::total_cmp);
        let mut temperature = heat * rises.get(rises.len() / 10).unwrap_or(&0.0);
        for stage in 1..=STAGES {
            let end = search.work + budget / STAGES;
            while search.work < end {
                let Some((vertex, place, rise)) = self.propose(search) else { continue };
                if accepts(rise, temperature, &mut search.rng) {
                    self.swap(vertex, place);
                }
            }
            temperature *= if stage + 2 < STAGES { 0.9 } else { 0.0 };
            let cost = cost(self.graph, self.space, &self.places);
            if cost < best.0 {
                best = (cost, self.places.clone());
            }
        }
        best
    }

    /// Proposes a random swap: a vertex, its new place, and the rise in cost.
    fn propose(&self, search: &mut Search) -> Option<(usize, u32, f64)> {
        search.work += 12;
        let vertex = search.rng.usize(..self.graph.len());
        let neighbour = search.rng.choice(self.graph.edges(vertex))?.0;
        let (from, to) =
            (self.places[vertex], self.space.near(self.places[neighbour as usize], &mut search.rng));
        if from == to {
            return None;
        }
        let mut rise = |moved: u32, partner: u32, from: u32, to: u32| {
            let edges = if moved == NONE { &[] } else { self.graph.edges(moved as usize) };
            search.work += 4 * edges.len() as u64;
            let change = |&(other, weight): &(u32, i64)| {
                let place = self.places[other as usize];
                weight as f64 * (self.space.distance(to, place) - self.space.distance(from, place))
            };
            edges.iter().filter(|edge| edge.0 != partner).map(change).sum::<f64>()
        };
        let other = self.occupants[to as usize];
        Some((vertex, to, rise(vertex as u32, other, from, to) + rise(other, vertex as u32, to, from)))
    }

    fn swap(&mut self, vertex: usize, to: u32) {
        let (from, other) = (self.places[vertex], self.occupants[to as usize]);
        self.occupants.swap(from as usize, to as usize);
        self.places[vertex] = to;
        if other != NONE {
            self.places[other as usize] = from;
        }
    }
}
