//! The output of `ibnetdiscover`.

use std::collections::{BTreeSet, VecDeque};
use std::io::BufRead;

use rustc_hash::FxHashMap;

use super::fabric::Fabric;
use super::hostlist::check_name;
use super::topology::Topology;
use crate::error::refuse;
use crate::{Result, text};

pub fn is_start_of(start: &str) -> bool {
    let is_record =
        |line: &str| matches!(line.split_whitespace().next(), Some("Switch" | "Ca")) && line.contains('"');
    start.lines().any(is_record)
}

struct Record {
    id: String,
    line: u64,
    hosts: Vec<String>,
    neighbours: BTreeSet<String>,
}

pub fn read(text: impl BufRead) -> Result<Topology> {
    let mut switches = Vec::<Record>::new();
    let mut is_in_switch = false;
    let mut nameless = 0;
    text::each_line(text, |line, number| {
        // The quoted parts are an identifier, then a description.
        let quoted = Vec::from_iter(line.split('"').skip(1).step_by(2));
        match (line.split_whitespace().next(), &quoted[..], switches.last_mut().filter(|_| is_in_switch)) {
            (Some("Switch"), [id, ..], _) => {
                switches.push(Record {
                    id: id.to_string(),
                    line: number,
                    hosts: Vec::new(),
                    neighbours: [].into(),
                });
                is_in_switch = true;
            }
            (Some("Ca" | "Rt"), ..) => is_in_switch = false,
            (_, [id, ..], Some(switch)) if line.starts_with('[') && id.starts_with("S-") => {
                switch.neighbours.insert(id.to_string());
            }
            (_, [id, description @ ..], Some(switch)) if line.starts_with('[') && id.starts_with("H-") => {
                let description = description.first().unwrap_or(&"");
                match host_of(description) {
                    Some(host) => switch.hosts.push(host.into()),
                    None => nameless += usize::from(!description.contains("Aggregation Node")),
                }
            }
            (_, [], Some(_)) if line.starts_with('[') => refuse!("this port has no peer in quotes"),
            _ => {}
        }
        Ok(())
    })?;

    let tiers = tiers(&switches);
    let mut fabric = Fabric::default();
    for switch in &switches {
        let Some(tier) = tiers.get(&*switch.id) else { continue };
        let below =
            switch.neighbours.iter().filter(|other| tiers.get(&***other).is_some_and(|other| other < tier));
        fabric
            .add(&switch.id, switch.hosts.clone(), below.cloned().collect(), switch.line)
            .map_err(|error| error.at(switch.line))?;
    }
    let mut topology = fabric.into_topology()?;
    if nameless > 0 {
        topology.notes.push(format!(
            "{nameless} adapter ports have no host name in their description, and are left out"
        ));
    }
    Ok(topology)
}

/// The host in an adapter's node description. That reads `HOST DEVICE` once the host has set it, and names the vendor
/// until then.
fn host_of(description: &str) -> Option<&str> {
    let host = description.split_whitespace().next()?;
    let is_makers =
        ["Mellanox Technologies", "Aggregation Node"].iter().any(|words| description.contains(words));
    (!is_makers && !host.starts_with("localhost") && check_name(host).is_ok()).then_some(host)
}

/// Cables have no direction, so a switch's tier is its number of hops from the nearest switch with hosts.
fn tiers(switches: &[Record]) -> FxHashMap<&str, usize> {
    let by_id = FxHashMap::from_iter(switches.iter().map(|switch| (&*switch.id, switch)));
    let mut queue = VecDeque::from_iter(switches.iter().filter(|switch| !switch.hosts.is_empty()));
    let mut tiers = FxHashMap::from_iter(queue.iter().map(|switch| (&*switch.id, 0)));
    while let Some(switch) = queue.pop_front() {
        for &other in switch.neighbours.iter().filter_map(|id| by_id.get(&**id)) {
            if !tiers.contains_key(&*other.id) {
                tiers.insert(&other.id, tiers[&*switch.id] + 1);
                queue.push_back(other);
            }
        }
    }
    tiers
}
