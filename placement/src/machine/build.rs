//! From a topology to numbered slots in a tree of groups.

use std::ops::Range;

use super::topology::{Endpoint, Switch, Topology};
use super::{Group, Level, MAX_SLOTS, Machine, measured};
use crate::Result;
use crate::error::refuse;

pub fn build(topology: &Topology) -> Result<Machine> {
    let mut endpoints = topology.endpoints.clone();
    let matrix = topology.samples.as_ref().map(|samples| samples.matrix(&endpoints)).transpose()?;
    let (switches, clustered) = match &matrix {
        Some(matrix) => measured::cluster(matrix, &mut endpoints),
        None => (topology.switches.clone(), Vec::new()),
    };
    let ranges = number_slots(topology, &endpoints)?;

    // Hosts are numbered after the switches.
    let mut below = vec![Vec::new(); switches.len()];
    let mut root = 0;
    for (index, endpoint) in endpoints.iter().enumerate() {
        let (mut child, mut parent) = (switches.len() + index, endpoint.switch);
        while let Some(switch) = parent {
            below[switch].push(child);
            if below[switch].len() > 1 {
                break;
            }
            (child, parent) = (switch, switches[switch].parent);
        }
        if parent.is_none() {
            root = child;
        }
    }
    let tiers = topology.inside.split_last().map_or(&[][..], |(_, tiers)| tiers);
    let names = level_names(switches.get(root).map_or(0, |root| root.height), tiers.len(), matrix.is_some());
    let by_height = match (&matrix, &topology.distances) {
        (Some(matrix), None) => vec![matrix.triangle().reduce(f64::min).unwrap_or(10.0) / 10.0],
        (Some(_), Some(given)) if given.len() == 1 => given.clone(),
        (Some(_), _) => {
            refuse!("a measured matrix takes one distance: that of slots which share an endpoint")
        }
        (None, None) => (0..names.len()).map(|height| 10_f64.powi(height as i32)).collect(),
        (None, Some(given)) if given.len() == names.len() => given.iter().rev().copied().collect(),
        (None, Some(given)) => {
            refuse!(
                "the machine has {} levels ({}), and {} distances",
                names.len(),
                names.join(", "),
                given.len()
            )
        }
    };
    let mut tree = Tree { switches, below, clustered, by_height, tiers, ranges: &ranges, groups: Vec::new() };
    tree.add(root, 0);

    let mut levels =
        Vec::from_iter(names.into_iter().rev().enumerate().map(|(height, name)| Level {
            name,
            distance: tree.by_height.get(height).copied().unwrap_or(0.0),
        }));
    let mut homes = vec![0; ranges.last().map_or(0, |last| last.end as usize)];
    for (id, group) in tree.groups.iter().enumerate() {
        homes[group.slots.start as usize..group.slots.end as usize].fill(id as u32);
        levels[group.height].distance = levels[group.height].distance.max(group.distance);
    }
    levels.reverse();
    let mut hosts = Vec::from_iter(endpoints.into_iter().map(|it| it.host).zip(ranges.iter().cloned()));
    hosts.dedup_by(|next, host| {
        let is_same = next.0 == host.0;
        if is_same {
            host.1.end = next.1.end;
        }
        is_same
    });
    let links = topology.links.as_ref().map(|links| links.distances(tree.by_height[0]));
    if let Some(gpus) = links.as_ref().map(|links| links.len()) {
        if let Some((host, slots)) = hosts.iter().find(|host| host.1.len() != gpus) {
            refuse!("the GPU matrix has {gpus} GPUs, and {host} has {} slots", slots.len());
        } else if !tiers.is_empty() || hosts.len() != ranges.len() {
            refuse!("the machine describes the inside of its hosts already, so it takes no GPU matrix");
        }
    }
    Ok(Machine { groups: tree.groups, homes, hosts, levels, measured: matrix, links })
}

/// Each endpoint's slots. Those of a host are shared evenly among its endpoints.
fn number_slots(topology: &Topology, endpoints: &[Endpoint]) -> Result<Vec<Range<u32>>> {
    let usual = topology.slots_per_node.or(topology.links.as_ref().map(|links| links.gpus()));
    let (mut ranges, mut next) = (Vec::new(), 0);
    for host in endpoints.chunk_by(|one, other| one.host == other.host) {
        let (name, slots) =
            (&host[0].host, host[0].slots.map(|it| it as usize).or(usual).unwrap_or(host.len()));
        if !slots.is_multiple_of(host.len()) {
            refuse!(
                "{name} was measured at {} endpoints, which cannot share {slots} slots evenly",
                host.len()
            );
        } else if topology.inside.len() > 1 && Some(slots) != usual {
            refuse!("{name} cannot have {slots} slots, since the shape describes its inside");
        } else if next + slots > MAX_SLOTS {
            refuse!("the machine has more than the limit of {MAX_SLOTS} slots");
        }
        for _ in host {
            ranges.push(next as u32..(next + slots / host.len()) as u32);
            next += slots / host.len();
        }
    }
    Ok(ranges)
}

/// The names of the levels, outermost first.
fn level_names(switch_tiers: usize, tiers_in_host: usize, is_measured: bool) -> Vec<String> {
    let outside = (1..=switch_tiers).rev().map(|height| match height {
        _ if is_measured && height == switch_tiers => "fabric".into(),
        _ if is_measured => format!("cluster {height}"),
        1 => "switch".into(),
        2 => "spine".into(),
        3 => "core".into(),
        _ => format!("tier {height}"),
    });
    let host = if is_measured { "endpoint" } else { "node" };
    let inside = (1..=tiers_in_host).map(|depth| format!("{}node", "sub".repeat(depth)));
    outside.chain([host.into()]).chain(inside).collect()
}

struct Tree<'a> {
    switches: Vec<Switch>,
    below: Vec<Vec<usize>>,
    /// Each switch's own distance, where the switches are clusters in a measured matrix.
    clustered: Vec<f64>,
    by_height: Vec<f64>,
    /// Into how many groups a host divides, and each of those, and so on.
    tiers: &'a [usize],
    ranges: &'a [Range<u32>],
    groups: Vec<Group>,
}

impl Tree<'_> {
    fn add(&mut self, vertex: usize, parent: usize) {
        let Some(switch) = self.switches.get(vertex) else {
            let row = vertex - self.switches.len();
            return self.add_slots(self.ranges[row].clone(), row, self.tiers.len(), parent);
        };
        let height = switch.height + self.tiers.len();
        let distance = self.clustered.get(vertex).copied().unwrap_or_else(|| self.by_height[height]);
        let id = self.open(parent, height, distance, 0);
        for child in std::mem::take(&mut self.below[vertex]) {
            self.add(child, id);
        }
        self.close(id);
    }

    fn add_slots(&mut self, slots: Range<u32>, row: usize, height: usize, parent: usize) {
        let id = self.open(parent, height, self.by_height[height], row);
        if height == 0 {
            (self.groups[id].capacity, self.groups[id].slots) = (slots.len() as u32, slots);
        } else {
            let size = slots.len() / self.tiers[self.tiers.len() - height];
            for first in slots.step_by(size) {
                self.add_slots(first..first + size as u32, row, height - 1, id);
            }
        }
        self.close(id);
    }

    fn open(&mut self, parent: usize, height: usize, distance: f64, row: usize) -> usize {
        self.groups.push(Group {
            parent,
            end: 0,
            children: Vec::new(),
            slots: 0..0,
            capacity: 0,
            distance,
            height,
            row,
        });
        self.groups.len() - 1
    }

    fn close(&mut self, id: usize) {
        self.groups[id].end = self.groups.len();
        if id != 0 {
            let Group { parent, capacity, .. } = self.groups[id];
            self.groups[parent].children.push(id);
            self.groups[parent].capacity += capacity;
        }
    }
}
