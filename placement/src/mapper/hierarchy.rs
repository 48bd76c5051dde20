//! Partitioning along the machine's tree.

use super::graph::{Classes, Graph};
use super::partition::partition;
use super::search::Search;
use crate::Machine;

/// The machine's tree, with room counted in ranks or in whole innermost groups.
pub struct Hierarchy<'a> {
    machine: &'a Machine,
    /// The slots that one vertex takes.
    unit: u32,
}

impl<'a> Hierarchy<'a> {
    /// Cuts at the outermost level first, where a byte costs most.
    pub fn top_down(graph: &Graph, machine: &'a Machine, budget: u64, search: &mut Search) -> Vec<u32> {
        Self { machine, unit: 1 }.descend(graph, 0, budget, search)
    }

    /// Fills the innermost groups first, all of `unit` slots, and then places those. This wins where
    /// packing the outer groups tightly would split heavy cliques further in.
    pub fn bottom_up(
        graph: &Graph,
        machine: &'a Machine,
        unit: u32,
        budget: u64,
        search: &mut Search,
    ) -> Vec<u32> {
        let count = (machine.slots() / unit as usize).min(graph.len());
        let mut parts = partition(graph, &vec![unit; count], budget / 3 * 2, search);
        let mut used = parts.clone();
        used.sort_unstable();
        used.dedup();
        parts.iter_mut().for_each(|part| *part = used.partition_point(|other| other < part) as u32);
        let tiles = Classes::new(parts, used.len());
        let mut quotient = graph.quotient(&tiles);
        quotient.sizes.fill(1);
        let firsts = Self { machine, unit }.descend(&quotient, 0, budget / 3, search);
        tiles.of.iter().zip(&tiles.index).map(|(&tile, place)| firsts[tile as usize] + place).collect()
    }

    fn descend(&self, graph: &Graph, id: usize, budget: u64, search: &mut Search) -> Vec<u32> {
        let groups = self.machine.groups();
        let group = &groups[id];
        if group.children.is_empty() || graph.len() == 0 {
            return group.slots.clone().take(graph.len()).collect();
        }
        // Of children with equal room, those whose slots are nearest to one another fill first.
        let mut children = group.children.clone();
        children.sort_by(|&one, &other| groups[one].distance.total_cmp(&groups[other].distance));
        let capacities = Vec::from_iter(children.iter().map(|&child| groups[child].capacity / self.unit));
        let began = search.work;
        let parts = partition(graph, &capacities, (budget as f64 * self.share(id)) as u64, search);
        let (parts, left) = (Classes::new(parts, children.len()), budget.saturating_sub(search.work - began));
        let slots = search.each(children.len(), |part, search| {
            let budget = left / graph.len() as u64 * parts.members(part).len() as u64;
            self.descend(&graph.class(&parts, part), children[part], budget, search)
        });
        parts.gather(&slots)
    }

    /// The share of the budget for this group's own cut. It grows with what a cut byte costs here, compared with the
    /// levels below.
    fn share(&self, mut id: usize) -> f64 {
        let (groups, mut stakes) = (self.machine.groups(), Vec::new());
        while let Some(&child) = groups[id].children.iter().max_by_key(|&&child| groups[child].capacity) {
            let ways = (groups[id].children.len() as f64).min(16.0) - 1.0;
            stakes.push(((groups[id].distance - groups[child].distance).max(0.0) * ways).sqrt());
            id = child;
        }
        stakes[0] / stakes.iter().sum::<f64>().max(f64::MIN_POSITIVE)
    }
}
