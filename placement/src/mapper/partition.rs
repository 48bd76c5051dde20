//! Partitions a graph into parts of given capacities with a small cut. It bisects recursively, and then repartitions
//! small groups of neighbouring parts.

use super::anneal_parts::anneal_parts;
use super::divide::{divide, improve, tries_for};
use super::graph::Graph;
use super::refine::{Balance, Refiner};
use super::search::Search;

/// The search stops after this many passes over the graph without a gain. The rest of the budget is better spent at
/// lower levels.
const MAX_IDLE_PASSES: u64 = 20_000;
const MAX_NEIGHBOURHOOD: usize = 8;
/// A new division is refined only if its cut is below this multiple of the old one. A worse one seldom ends up
/// better.
const WORTH_REFINING: f64 = 1.15;

/// Each vertex's part. The capacities must have room for all of them.
pub fn partition(graph: &Graph, capacities: &[u32], budget: u64, search: &mut Search) -> Vec<u32> {
    let mut by_size = Vec::from_iter(0..capacities.len());
    by_size.sort_by_key(|&part| std::cmp::Reverse(capacities[part]));
    let mut room = 0;
    let is_needed = |&&part: &&usize| {
        room += capacities[part] as usize;
        room - (capacities[part] as usize) < graph.len()
    };
    let needed = by_size.iter().take_while(is_needed).count();
    if needed <= 1 {
        return vec![by_size[0] as u32; graph.len()];
    }
    by_size.truncate(2 * needed);
    let capacities = Vec::from_iter(by_size.iter().map(|&part| capacities[part]));

    // Fuller parts usually cut less, but groups that do not fill a part evenly need more of them.
    let mut counts = vec![needed, (needed * 4).div_ceil(3).min(capacities.len()), capacities.len()];
    counts.dedup();
    let began = search.work;
    let tries = tries_for(graph, needed, budget / 12);
    let starts =
        search.each(counts.len(), |index, search| divide(graph, &capacities[..counts[index]], tries, search));
    let (count, start) =
        counts.into_iter().zip(starts).min_by_key(|(_, start)| start.cut).expect("there is a start");
    let share = (budget / 2).saturating_sub(search.work - began);
    let division = improve(graph, &capacities[..count], start, share, search);

    // Annealing can help if much of the weight is cut anyway. A short trial shows whether a long run is worth the
    // work.
    let (mut best, mut cut) = (division.parts, division.cut);
    let has_large_cut = cut > graph.cut(&Vec::from_iter(0..graph.len())) / 4;
    for is_trial in [true, false].into_iter().filter(|_| has_large_cut) {
        let share = if is_trial { budget / 16 } else { budget.saturating_sub(search.work - began) / 8 * 7 };
        let Some(annealed) = anneal_parts(graph, &capacities[..count], &best, share, search) else { break };
        let annealed_cut = graph.cut(&annealed);
        if annealed_cut > cut + cut / 200 {
            break;
        } else if annealed_cut < cut {
            (best, cut) = (annealed, annealed_cut);
        }
    }

    let mut parts = Parts::new(graph, &capacities, best, cut);
    let (mut last_gain, max_idle) = (search.work, MAX_IDLE_PASSES * graph.volume());
    while parts.cut > 0 && search.work - began < budget && search.work - last_gain < max_idle {
        let before = parts.cut;
        parts.redivide(budget - (search.work - began), search);
        if parts.cut < before {
            last_gain = search.work;
        }
    }
    parts.of.iter().map(|&part| by_size[part as usize] as u32).collect()
}

struct Parts<'a> {
    graph: &'a Graph,
    capacities: &'a [u32],
    of: Vec<u32>,
    /// Each vertex's place among its part's members.
    index: Vec<u32>,
    members: Vec<Vec<u32>>,
    cut: i64,
}

/// Some parts' vertices, each with a new part, and what the cut falls by.
struct Change {
    vertices: Vec<u32>,
    parts: Vec<u32>,
    gain: i64,
}

impl<'a> Parts<'a> {
    fn new(graph: &'a Graph, capacities: &'a [u32], of: Vec<u32>, cut: i64) -> Self {
        let members = vec![Vec::new(); capacities.len()];
        let mut parts = Self { graph, capacities, index: vec![0; of.len()], of: of.clone(), members, cut };
        parts.assign(&Vec::from_iter(0..of.len() as u32), &of);
        parts
    }

    fn assign(&mut self, vertices: &[u32], parts: &[u32]) {
        for (&vertex, &part) in vertices.iter().zip(parts) {
            let members = &mut self.members[part as usize];
            (self.of[vertex as usize], self.index[vertex as usize]) = (part, members.len() as u32);
            members.push(vertex);
        }
    }

    /// Groups the parts into small neighbourhoods, and divides each again. An equal cut is accepted too, so that the
    /// search can cross plateaus.
    fn redivide(&mut self, budget: u64, search: &mut Search) {
        let largest = MAX_NEIGHBOURHOOD.min(self.members.len());
        let size = search.rng.usize(2..=largest);
        let neighbourhoods = self.neighbourhoods(size, budget, search);
        let changes =
            search.each(neighbourhoods.len(), |index, search| self.solve(&neighbourhoods[index], search));
        for (parts, change) in neighbourhoods.iter().zip(changes).filter(|(_, change)| change.gain >= 0) {
            parts.iter().for_each(|&part| self.members[part].clear());
            self.assign(&change.vertices, &change.parts);
            self.cut -= change.gain;
        }
    }

    /// Chooses disjoint sets of parts. Each grows along its heaviest edges, with random noise.
    fn neighbourhoods(&self, size: usize, budget: u64, search: &mut Search) -> Vec<Vec<usize>> {
        search.work += 2 * self.graph.volume();
        let count = self.members.len();
        let mut seeds = Vec::from_iter((0..count).filter(|&part| !self.members[part].is_empty()));
        search.rng.shuffle(&mut seeds);
        let mut empty = Vec::from_iter((0..count).rev().filter(|&part| self.members[part].is_empty()));
        let affordable = budget / (100 * self.graph.volume() / seeds.len() as u64 * size as u64) + 1;
        let (mut is_taken, mut ties, mut found) = (vec![false; count], vec![0; count], Vec::new());
        for seed in seeds {
            let (mut chosen, mut near) = (Vec::new(), Vec::new());
            let mut next = Some(seed);
            while let Some(part) = next.filter(|&part| !is_taken[part] && chosen.len() < size) {
                is_taken[part] = true;
                chosen.push(part);
                for &(to, weight) in self.members[part].iter().flat_map(|&it| self.graph.edges(it as usize)) {
                    let other = self.of[to as usize] as usize;
                    if ties[other] == 0 {
                        near.push(other);
                    }
                    ties[other] += weight;
                }
                let rate = |&other: &usize| ((ties[other] as f64 * search.rng.f64()) as i64, other);
                next = near.iter().filter(|&&other| !is_taken[other]).map(rate).max().map(|best| best.1);
            }
            near.into_iter().for_each(|other| ties[other] = 0);
            if chosen.len() > 1 {
                if search.rng.u8(..4) == 0 {
                    chosen.extend(empty.pop());
                }
                search.rng.shuffle(&mut chosen);
                found.push(chosen);
            }
            if found.len() as u64 == affordable {
                break;
            }
        }
        found
    }

    fn solve(&self, chosen: &[usize], search: &mut Search) -> Change {
        let (mut vertices, mut starts) = (Vec::new(), Vec::new());
        for &part in chosen {
            starts.push(vertices.len() as u32);
            vertices.extend(&self.members[part]);
        }
        let local = |vertex: usize| chosen.iter().position(|&part| part == self.of[vertex] as usize);
        let graph = self.graph.induced(&vertices, |vertex| Some(starts[local(vertex)?] + self.index[vertex]));
        search.work += 6 * graph.volume();
        let before = graph.cut(&Vec::from_iter(vertices.iter().map(|&vertex| self.of[vertex as usize])));
        let capacities = Vec::from_iter(chosen.iter().map(|&part| self.capacities[part]));
        let division = divide(&graph, &capacities, 1, search);
        let mut parts = Parts::new(&graph, &capacities, division.parts, division.cut);
        if chosen.len() > 2 && (parts.cut as f64) < before as f64 * WORTH_REFINING {
            parts.refine_pairs(search);
        }
        let gain = before - parts.cut;
        Change { vertices, parts: parts.of.iter().map(|&part| chosen[part as usize] as u32).collect(), gain }
    }

    /// Refines the boundary between every two parts until none improves. It is meant for a few parts only.
    fn refine_pairs(&mut self, search: &mut Search) {
        let (count, mut refiner) = (self.members.len(), Refiner::default());
        let mut is_stale = vec![true; count];
        while is_stale.contains(&true) {
            let was_stale = std::mem::replace(&mut is_stale, vec![false; count]);
            let mut touch = vec![false; count * count];
            for (vertex, &part) in self.of.iter().enumerate() {
                for &(to, _) in self.graph.edges(vertex) {
                    touch[part as usize * count + self.of[to as usize] as usize] = true;
                }
            }
            search.work += self.graph.volume();
            for (first, second) in (0..count).flat_map(|second| (0..second).map(move |first| (first, second)))
            {
                if touch[first * count + second]
                    && (was_stale[first] || was_stale[second])
                    && self.refine_pair([first, second], &mut refiner, search)
                {
                    (is_stale[first], is_stale[second]) = (true, true);
                }
            }
        }
    }

    fn refine_pair(&mut self, pair: [usize; 2], refiner: &mut Refiner, search: &mut Search) -> bool {
        let vertices = [&self.members[pair[0]][..], &self.members[pair[1]]].concat();
        let size = self.members[pair[0]].len();
        let graph = self.graph.induced(&vertices, |vertex| {
            let side = pair.iter().position(|&part| part == self.of[vertex] as usize)?;
            Some((side * size) as u32 + self.index[vertex])
        });
        if vertices.is_empty() {
            return false;
        }
        search.work += 3 * graph.volume();
        let mut sides = Vec::from_iter((0..vertices.len()).map(|vertex| u8::from(vertex >= size)));
        let [most, other] = pair.map(|part| i64::from(self.capacities[part]));
        let balance = Balance { least: vertices.len() as i64 - other, even: size as i64, most };
        let gain = graph.cut(&sides) - refiner.refine(&graph, &mut sides, balance, search).cut;
        if gain > 0 {
            pair.iter().for_each(|&part| self.members[part].clear());
            self.assign(&vertices, &Vec::from_iter(sides.iter().map(|&side| pair[side as usize] as u32)));
            self.cut -= gain;
        }
        gain > 0
    }
}
