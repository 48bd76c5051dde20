//! Which adapter each rank takes. Both ends of a connection stay on one rail, since rails need not reach each other.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::map::{RailMap, RailPort};
use crate::model::{Device, Finding, listed};
use crate::topology::name_ranks;

/// A rank's adapters for collectives.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CollectiveRails {
    /// The same index is the same rail on every rank.
    pub devices: Vec<Device>,
    pub own: usize,
}

/// How many ranks of each node have taken each of its ports.
type Loads<'a> = HashMap<(usize, &'a Device), usize>;

pub struct Choices<'a> {
    pub map: &'a RailMap<'a>,
    /// For each rank, the number of its node.
    pub nodes: &'a [usize],
    /// For each rank, its place when the ranks are listed node by node.
    pub turns: &'a [usize],
    pub pairs: &'a [[usize; 2]],
}

impl<'a> Choices<'a> {
    /// Each rank's port in each pass. There are several passes only where the user asked for every rail, and the
    /// pairs are too few to cover them at once. A rank with no rail has None.
    pub fn passes(&self) -> Vec<Vec<Option<Device>>> {
        let mut loads = Loads::new();
        let mut passes = vec![self.pass(&mut loads)];
        while self.asks_for_each_rail() {
            let covered = loads.len();
            let pass = self.pass(&mut loads);
            if loads.len() == covered {
                break;
            }
            passes.push(pass);
        }
        passes
    }

    pub fn asks_for_each_rail(&self) -> bool {
        let ranks = self.nodes.len();
        self.map.inventories.iter().any(|it| it.named.asks_for_each_rail || it.named.names.len() > ranks)
    }

    fn pass(&self, loads: &mut Loads<'a>) -> Vec<Option<Device>> {
        let mut devices = Vec::from_iter((0..self.nodes.len()).map(|rank| {
            let port = self.in_turn(rank).or_else(|| self.best_alone(rank));
            port.map(|port| port.device.clone())
        }));
        let covers_rails = self.asks_for_each_rail();
        for &pair in self.pairs {
            let cost = |ports: &[&RailPort; 2]| {
                let key = |end: usize| (self.nodes[pair[end]], &ports[end].device);
                let load = (0..2).map(|end| loads.get(&key(end)).copied().unwrap_or(0)).sum::<usize>();
                let flaws = (
                    ports[0].fabric != ports[1].fabric,
                    ports.iter().any(|port| port.is_slower),
                    ports.iter().filter(|port| port.is_far).count(),
                );
                (if covers_rails { load } else { 0 }, flaws, load)
            };
            let Some(ports) = self.options(pair).into_iter().min_by_key(cost) else { continue };
            for (rank, port) in pair.into_iter().zip(ports) {
                *loads.entry((self.nodes[rank], &port.device)).or_default() += 1;
                devices[rank] = Some(port.device.clone());
            }
        }
        devices
    }

    /// The ports that a pair may use, the initiator's first.
    fn options(&self, pair @ [initiator, target]: [usize; 2]) -> Vec<[&'a RailPort; 2]> {
        let same_rails = self.same_rails(pair);
        let matching = |end: usize, port: &RailPort| {
            same_rails.iter().copied().find(|ports| ports[end].device == port.device)
        };
        let fixed = match (self.in_turn(initiator), self.in_turn(target)) {
            (None, None) => return same_rails,
            (Some(ours), Some(theirs)) if self.is_listed_rank_by_rank(pair) => Some([ours, theirs]),
            (Some(ours), _) => matching(0, ours),
            (None, Some(theirs)) => matching(1, theirs),
        };
        Vec::from_iter(fixed)
    }

    /// The rails that both ranks have. Where just one of them named its devices, only the names can match them.
    fn same_rails(&self, [initiator, target]: [usize; 2]) -> Vec<[&'a RailPort; 2]> {
        let (ours, theirs) = (&self.map.ports[initiator], &self.map.ports[target]);
        if self.map.is_automatic(initiator) == self.map.is_automatic(target) {
            let both = ours.iter().zip(theirs);
            return both.filter_map(|(ours, theirs)| Some([ours.as_ref()?, theirs.as_ref()?])).collect();
        }
        let with_namesake =
            |port: &'a RailPort| Some([port, theirs.iter().flatten().find(|it| it.device == port.device)?]);
        ours.iter().flatten().filter_map(with_namesake).collect()
    }

    /// Whether the user chose each end's device on purpose, so that a pair may join two rails.
    fn is_listed_rank_by_rank(&self, [initiator, target]: [usize; 2]) -> bool {
        let [ours, theirs] = [initiator, target].map(|rank| &self.map.inventories[rank].named);
        let is_one_host = self.map.hosts[initiator].node() == self.map.hosts[target].node();
        is_one_host || ours != theirs || ours.names.len() == self.nodes.len()
    }

    /// The ranks, listed node by node, take the names of a plain list in turn.
    fn in_turn(&self, rank: usize) -> Option<&'a RailPort> {
        let named = &self.map.inventories[rank].named;
        if named.asks_for_each_rail || named.names.len() > self.nodes.len() {
            return None;
        }
        self.map.ports[rank][self.turns[rank].checked_rem(named.names.len())?].as_ref()
    }

    fn best_alone(&self, rank: usize) -> Option<&'a RailPort> {
        self.map.ports[rank].iter().flatten().min_by_key(|port| (port.is_slower, port.is_far))
    }

    /// For each rank, the ports among which it takes the nearest to its GPU. `pass` is its choice without a GPU.
    pub fn candidates_for_gpus(&self, pass: &[Option<Device>]) -> Vec<Vec<Device>> {
        let mut candidates = Vec::from_iter(pass.iter().map(|device| Vec::from_iter(device.clone())));
        for &pair in self.pairs.iter().filter(|_| !self.asks_for_each_rail()) {
            let options = self.options(pair);
            for (end, rank) in pair.into_iter().enumerate().filter(|_| !options.is_empty()) {
                candidates[rank] = options.iter().map(|ports| ports[end].device.clone()).collect();
            }
        }
        candidates
    }

    /// Moves each target on another host to its initiator's rail, after each rank has taken the port nearest to its GPU.
    pub fn rejoin(&self, devices: &mut [Option<Device>]) {
        for &pair @ [initiator, target] in self.pairs {
            let is_initiators =
                |ports: &[&RailPort; 2]| Some(&ports[0].device) == devices[initiator].as_ref();
            if self.map.hosts[initiator].node() != self.map.hosts[target].node()
                && let Some(ports) = self.options(pair).into_iter().find(is_initiators)
            {
                devices[target] = Some(ports[1].device.clone());
            }
        }
    }

    /// Moves each rank that is in no pair to the rail of rank 0, unless the user named a device for it.
    pub fn follow_rank_0(&self, devices: &mut [Option<Device>]) {
        for rank in 1..devices.len() {
            let is_of_rank_0 = |ports: &[&RailPort; 2]| Some(&ports[0].device) == devices[0].as_ref();
            if self.in_turn(rank).is_none()
                && let Some(ports) = self.same_rails([0, rank]).into_iter().find(is_of_rank_0)
            {
                devices[rank] = Some(ports[1].device.clone());
            }
        }
    }

    /// Spreads each node's ranks over the rails that all ranks have. With no such rail, each takes its best port.
    pub fn for_collectives(&self) -> Vec<CollectiveRails> {
        let common = self.common_rails();
        let mut loads = Loads::new();
        let of_rank = |rank: usize| {
            let mut ports =
                Vec::from_iter(common.iter().filter_map(|&rail| self.map.ports[rank][rail].as_ref()));
            if ports.is_empty() {
                ports.extend(self.best_alone(rank));
            }
            let key = |index: usize| (self.nodes[rank], &ports[index].device);
            let own =
                (0..ports.len()).min_by_key(|&index| (ports[index].is_far, loads.get(&key(index)).copied()));
            if let Some(own) = own {
                *loads.entry(key(own)).or_default() += 1;
            }
            let devices = ports.iter().map(|port| port.device.clone()).collect();
            CollectiveRails { devices, own: own.unwrap_or(0) }
        };
        (0..self.nodes.len()).map(of_rank).collect()
    }

    fn common_rails(&self) -> Vec<usize> {
        let ranks = &self.map.ports;
        let mut seen = HashSet::new();
        let is_common = |&rail: &usize| {
            let Some(ports) = Option::<Vec<_>>::from_iter(ranks.iter().map(|it| it.get(rail)?.as_ref()))
            else {
                return false;
            };
            let is_sound = ports.iter().all(|port| port.fabric == ports[0].fabric)
                && !ports.iter().all(|port| port.is_slower);
            (is_sound || !self.map.is_automatic(0)) && seen.insert(&ports[0].device)
        };
        (0..ranks.first().map_or(0, Vec::len)).filter(is_common).collect()
    }

    /// Says where pairs on different hosts join two rails, or leave some of their rails unmeasured.
    pub fn remarks(&self, devices: &[Option<Device>]) -> Vec<Finding> {
        let hosts = self.map.hosts;
        let pairs = self.pairs.iter().filter(|[one, other]| hosts[*one].node() != hosts[*other].node());
        let is_crossed = |&&[initiator, target]: &&[usize; 2]| {
            self.map.inventories[initiator].named == self.map.inventories[target].named
                && !self.same_rails([initiator, target]).iter().any(|ports| {
                    [&devices[initiator], &devices[target]].map(Option::as_ref)
                        == ports.map(|it| Some(&it.device))
                })
        };
        let crossed = pairs.clone().find(is_crossed).and_then(|pair| {
            let [ours, theirs] =
                [devices[pair[0]].as_ref()?, devices[pair[1]].as_ref()?].map(Device::short_name);
            let ranks = name_ranks(pair, hosts);
            let message = format!("{ours} is paired with {theirs} between {ranks}, across rails");
            let remedy =
                "to stay on each rail, `--device all`, or a list in brackets such as `--device mlx5_[0,3]`";
            Some(Finding::info("pair-across-rails", message).on(*pair).remedy(remedy))
        });
        let unmeasured =
            pairs.clone().next().filter(|_| !self.asks_for_each_rail()).and_then(|&[first, _]| {
                let neighbours = pairs.flatten().filter(|&&rank| self.nodes[rank] == self.nodes[first]);
                let used = HashSet::<_>::from_iter(neighbours.filter_map(|&rank| devices[rank].as_ref()));
                let rails = self.map.ports[first].iter().flatten().map(|port| &port.device);
                let unused = Vec::from_iter(rails.filter(|it| !used.contains(it)).map(Device::short_name));
                let message = format!("pairs leave out the rails {}", listed(unused.iter(), usize::MAX));
                let finding = Finding::info("rails-unmeasured", message)
                    .remedy("`--device all`, or a rank for each rail");
                (self.map.is_automatic(first) && !unused.is_empty()).then_some(finding)
            });
        crossed.into_iter().chain(unmeasured).collect()
    }
}
