//! Branch and bound, for the smallest jobs.

use super::anneal::cost;
use super::graph::Graph;
use crate::Machine;

/// Beyond this, the search would rarely end within its budget.
pub const MAX_RANKS: usize = 16;
/// The work limit. It is enough to try every order of ten ranks on a machine with no symmetry.
const BUDGET: u64 = 600_000_000;

/// Returns the best plan found, starting from `slots`, and whether it is proven optimal.
pub fn solve(graph: &Graph, machine: &Machine, slots: Vec<u32>) -> (Vec<u32>, bool) {
    // Ranks with heavy edges to those already placed come first, since they raise the bound soonest.
    let mut order: Vec<usize> = Vec::new();
    while order.len() < graph.len() {
        let tie = |&rank: &usize| {
            let weigh =
                |&(to, weight): &(u32, i64)| weight * if order.contains(&(to as usize)) { 64 } else { 1 };
            graph.edges(rank).iter().map(weigh).sum::<i64>()
        };
        order.extend((0..graph.len()).filter(|rank| !order.contains(rank)).max_by_key(tie));
    }
    let earlier = Vec::from_iter(order.iter().enumerate().map(|(depth, &rank)| {
        let placed = graph.edges(rank).iter().filter(|edge| order[..depth].contains(&(edge.0 as usize)));
        Vec::from_iter(placed.map(|&(to, weight)| (to as usize, weight as f64)))
    }));
    let nearest = machine.nearest(graph.len());
    let least = |edges: &Vec<(usize, f64)>| {
        let mut weights = Vec::from_iter(edges.iter().map(|edge| edge.1));
        weights.sort_by(|one, other| other.total_cmp(one));
        weights.iter().zip(&nearest).map(|(weight, distance)| weight * distance).sum::<f64>()
    };
    let to_come = Vec::from_iter((0..order.len()).map(|depth| earlier[depth + 1..].iter().map(least).sum()));
    let mut tree = Tree {
        machine,
        equivalent_siblings: machine.equivalent_siblings(),
        loads: vec![0; machine.groups().len()],
        is_taken: vec![false; machine.slots()],
        order,
        earlier,
        to_come,
        least: cost(graph, machine, &slots),
        best: slots.clone(),
        slots,
        work: 0,
    };
    tree.place(0, 0.0);
    (tree.best, tree.work < BUDGET)
}

struct Tree<'a> {
    machine: &'a Machine,
    equivalent_siblings: Vec<Option<usize>>,
    /// The number of ranks placed in each group.
    loads: Vec<u32>,
    is_taken: Vec<bool>,
    order: Vec<usize>,
    /// At each depth, the rank's edges to those placed before it.
    earlier: Vec<Vec<(usize, f64)>>,
    /// At each depth, the least that the later ranks will add.
    to_come: Vec<f64>,
    slots: Vec<u32>,
    best: Vec<u32>,
    least: f64,
    work: u64,
}

impl Tree<'_> {
    fn place(&mut self, depth: usize, cost: f64) {
        if depth == self.order.len() {
            (self.least, self.best) = (cost, self.slots.clone());
        } else {
            self.try_group(0, depth, cost);
        }
    }

    /// Tries the next rank in each slot of group `id`. Among equivalent empty groups or free slots, only the first is
    /// tried.
    fn try_group(&mut self, id: usize, depth: usize, cost: f64) {
        self.work += 2;
        if self.work >= BUDGET || self.equivalent_siblings[id].is_some_and(|sibling| self.loads[sibling] == 0)
        {
            return;
        }
        let (machine, group) = (self.machine, &self.machine.groups()[id]);
        self.loads[id] += 1;
        for &child in &group.children {
            self.try_group(child, depth, cost);
        }
        for slot in group.slots.clone() {
            if self.is_taken[slot as usize] {
                continue;
            }
            self.work += 2 * self.earlier[depth].len() as u64 + 2;
            let edge = |&(to, weight): &(usize, f64)| weight * machine.between(slot, self.slots[to]);
            let cost = cost + self.earlier[depth].iter().map(edge).sum::<f64>();
            if cost + self.to_come[depth] < self.least {
                (self.slots[self.order[depth]], self.is_taken[slot as usize]) = (slot, true);
                self.place(depth + 1, cost);
                self.is_taken[slot as usize] = false;
            }
            if machine.links().is_none() {
                break;
            }
        }
        self.loads[id] -= 1;
    }
}
