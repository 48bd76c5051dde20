//! The job's endpoints, and the rails that they form.

use std::collections::{BTreeMap, BTreeSet};

use railgauge_transfer::{Error, ErrorKind, Result};

use super::probe::Equipment;
use crate::ceiling;
use crate::cli::{Invocation, TransportChoice};
use crate::results::{Finding, Link, Path, RankRecord, Severity};
use crate::scan::matrix::{Endpoint, Matrix};
use crate::site::adapter::Offer;

pub struct Roster {
    /// Rail by rail.
    pub endpoints: Vec<Endpoint>,
    /// For each endpoint, which of its rank's adapters it is. None in shared memory.
    pub adapters: Vec<Option<usize>>,
    /// For each endpoint, the Gb/s that its link and PCIe allow the scan's writes, if that is known.
    pub ceilings: Vec<Option<f64>>,
    /// Each has at most one endpoint of a node.
    pub rails: Vec<Vec<usize>>,
    pub records: Vec<RankRecord>,
    pub link: Link,
    pub path: Path,
    pub findings: Vec<Finding>,
    pub bad_hosts: BTreeSet<String>,
}

/// An adapter of a node, with the rank that drives it.
#[derive(Clone, Copy)]
struct Seat<'a> {
    rank: usize,
    adapter: Option<(usize, &'a Offer)>,
}

impl Seat<'_> {
    fn device(&self) -> Option<String> {
        let record = &self.adapter?.1.record;
        Some(if record.port == 1 {
            record.device.clone()
        } else {
            format!("{}:{}", record.device, record.port)
        })
    }
}

impl Roster {
    pub fn new(equipment: Vec<Result<Equipment>>, invocation: &Invocation, bytes: usize) -> Result<Self> {
        let ranks = equipment.into_iter().collect::<Result<Vec<_>>>()?;
        let is_one_host = ranks.iter().all(|rank| rank.facts.node() == ranks[0].facts.node());
        let offers = || ranks.iter().flat_map(|rank| rank.adapters.iter().flatten());
        let uses_verbs = offers().next().is_some();
        let mut roster = Self {
            endpoints: Vec::new(),
            adapters: Vec::new(),
            ceilings: Vec::new(),
            rails: Vec::new(),
            records: ranks.iter().map(record).collect(),
            link: offers().map(|offer| offer.record.link).max().unwrap_or(Link::SharedMemory),
            path: if uses_verbs && (!is_one_host || invocation.job.ranks_per_node.is_some()) {
                Path::InterNode
            } else {
                Path::IntraNode
            },
            findings: if uses_verbs {
                Vec::new()
            } else {
                do_without_adapters(&ranks[0], is_one_host, invocation)?
            },
            bad_hosts: BTreeSet::new(),
        };
        // On one host, each rank plays a node.
        let split = invocation.job.ranks_per_node.map(|ranks| ranks as usize).or(is_one_host.then_some(1));
        let mut firsts = BTreeMap::new();
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        for (rank, equipment) in ranks.iter().enumerate() {
            let first =
                *firsts.entry((equipment.facts.node(), split.map(|size| rank / size))).or_insert(rank);
            nodes.entry(first).or_default().push(rank);
        }
        if nodes.len() < 2 {
            let error = Error::new(ErrorKind::InvalidInput, "could not scan a job of one node");
            return Err(error.with_remedy("a rank on each node: `srun -N 16 --ntasks-per-node=1`"));
        }
        let seats = Vec::from_iter(nodes.values().map(|members| seats(&ranks, members, uses_verbs)));
        let mut censuses = BTreeMap::<_, usize>::new();
        seats.iter().filter(|seats| !seats.is_empty()).for_each(|seats| {
            *censuses.entry(Vec::from_iter(seats.iter().map(Seat::device))).or_default() += 1
        });
        let usual =
            censuses.into_iter().max_by_key(|(devices, nodes)| (*nodes, devices.len())).unwrap_or_default().0;

        let mut rails = vec![Vec::new(); seats.iter().map(Vec::len).max().unwrap_or(0)];
        for (&first, seats) in nodes.keys().zip(seats) {
            let host = &ranks[first].facts.host;
            let node = if split.is_some() { format!("{host}/{first}") } else { host.clone() };
            // A port that is down must not shift the node's other adapters to the wrong rails.
            let by_name = seats.iter().map(|seat| usual.iter().position(|device| *device == seat.device()));
            let places = by_name.collect::<Option<Vec<_>>>().unwrap_or_else(|| (0..seats.len()).collect());
            let missing =
                (0..usual.len()).filter(|rail| !places.contains(rail)).flat_map(|rail| usual[rail].clone());
            roster.note_missing(&Vec::from_iter(missing), &node, first, &ranks[first]);
            for (seat, rail) in seats.into_iter().zip(places) {
                let endpoint = Endpoint {
                    node: node.clone(),
                    host: Some(host.clone()),
                    device: seat.device(),
                    rank: seat.rank,
                };
                rails[rail].push((endpoint, seat));
            }
        }
        rails.into_iter().for_each(|rail| roster.add_rail(rail, &ranks, bytes));
        if roster.endpoints.len() > Matrix::MOST_ENDPOINTS {
            let message = format!("could not scan more than {} endpoints", Matrix::MOST_ENDPOINTS);
            return Err(Error::new(ErrorKind::InvalidInput, message)
                .with_remedy("fewer adapters at a time, with --device"));
        }
        Ok(roster)
    }

    fn note_missing(&mut self, devices: &[String], node: &str, rank: usize, equipment: &Equipment) {
        let refusal = equipment.adapters.iter().find_map(|adapter| adapter.as_ref().err());
        let message = match (devices, refusal) {
            ([], None) => return,
            (_, Some(cause)) => format!("{node} {cause}"),
            (_, None) => format!("{node} lacks {} at the rate that the other nodes have", devices.join(", ")),
        };
        let remedy = refusal.and_then(Error::remedy).unwrap_or("run `railgauge doctor` there");
        self.findings.push(Finding::new(Severity::Error, message).on([rank]).remedy(remedy));
        self.bad_hosts.insert(equipment.facts.host.clone());
    }

    fn add_rail(&mut self, rail: Vec<(Endpoint, Seat)>, ranks: &[Equipment], bytes: usize) {
        let is_far = |(_, seat): &&(Endpoint, Seat)| {
            let near = seat.adapter.map_or(&[][..], |(_, offer)| &offer.near_cpus);
            !near.is_empty() && !ranks[seat.rank].facts.cpus.iter().any(|cpu| near.contains(&cpu.id))
        };
        if let Some((endpoint, _)) = rail.iter().find(is_far) {
            let message = format!("ranks are bound far from adapters that they drive, such as {endpoint}");
            let remedy = "leave them unbound: `mpirun --bind-to none`, `srun --cpu-bind=none`";
            self.findings.push(
                Finding::new(Severity::Warning, message)
                    .on(rail.iter().filter(is_far).map(|it| it.1.rank))
                    .remedy(remedy),
            );
        }
        if let [(endpoint, _)] = &rail[..] {
            let message = format!("{endpoint} is left out, since no other node has an adapter to match");
            return self.findings.push(Finding::new(Severity::Warning, message).on([endpoint.rank]));
        }
        self.rails.push((self.endpoints.len()..).take(rail.len()).collect());
        for (endpoint, seat) in rail {
            self.endpoints.push(endpoint);
            self.ceilings.push(seat.adapter.and_then(|(_, offer)| {
                Some(ceiling::of_port(offer.wire.as_ref()?, &offer.uplink, offer.record.mtu, bytes).0)
            }));
            self.adapters.push(seat.adapter.map(|(index, _)| index));
        }
    }
}

/// A node's adapters, each with a rank that is near it if there is one. The ranks take turns.
fn seats<'a>(ranks: &'a [Equipment], members: &[usize], uses_verbs: bool) -> Vec<Seat<'a>> {
    if !uses_verbs {
        return vec![Seat { rank: members[0], adapter: None }];
    }
    let mut by_device = BTreeMap::<_, Vec<_>>::new();
    for &rank in members {
        for (index, offer) in ranks[rank]
            .adapters
            .iter()
            .enumerate()
            .filter_map(|(index, offer)| Some((index, offer.as_ref().ok()?)))
        {
            let device = (offer.record.device.len(), &offer.record.device, offer.record.port);
            let is_far = !ranks[rank].facts.cpus.iter().any(|cpu| offer.near_cpus.contains(&cpu.id));
            by_device.entry(device).or_default().push((is_far, Seat { rank, adapter: Some((index, offer)) }));
        }
    }
    let seat = |(turn, mut seats): (usize, Vec<(bool, Seat<'a>)>)| {
        let all_are_far = seats.iter().all(|(is_far, _)| *is_far);
        seats.retain(|(is_far, _)| all_are_far || !is_far);
        seats[turn % seats.len()].1
    };
    by_device.into_values().enumerate().map(seat).collect()
}

fn do_without_adapters(
    first: &Equipment,
    is_one_host: bool,
    invocation: &Invocation,
) -> Result<Vec<Finding>> {
    let may = is_one_host
        && invocation.adapter.transport != TransportChoice::Verbs
        && !invocation.adapter.configures_adapter();
    match first.adapters.first().and_then(|adapter| adapter.as_ref().err()) {
        Some(cause) if may => {
            let message = format!("the scan uses shared memory, because {} {cause}", first.facts.host);
            Ok(vec![Finding { severity: Severity::Info, message, ..cause.into() }])
        }
        Some(cause) => Err(cause.clone()),
        None if may => Ok(Vec::new()),
        None => Err(Error::new(
            ErrorKind::Unavailable,
            "could not use shared memory: the ranks are on several hosts",
        )),
    }
}

fn record(Equipment { facts, adapters }: &Equipment) -> RankRecord {
    RankRecord::new(facts.host.clone(), facts.cpus[0].id, adapters.iter().flatten().next())
}
