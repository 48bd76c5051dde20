//! The job's endpoints, and the rails that they form.

use std::collections::{BTreeSet, HashMap};

use railgauge_transfer::{Error, ErrorKind, Result};

use super::coordinator::Driver;
use super::setup::Node;
use crate::ceiling;
use crate::cli::values::Device;
use crate::cli::{Invocation, TransportChoice};
use crate::results::{Finding, Link, Path, RankRecord, Severity};
use crate::scan::matrix::{Endpoint, Matrix};
use crate::site::Facts;
use crate::site::adapter::Offer;
use crate::site::pcie_link::Uplink;
use crate::site::rails::RailMap;

pub struct Roster {
    /// Rail by rail.
    pub endpoints: Vec<Endpoint>,
    /// For each endpoint.
    pub drivers: Vec<Driver>,
    /// For each endpoint, where they are known.
    pub ceilings: Vec<Option<Ceilings>>,
    /// Each has at most one endpoint of a node.
    pub rails: Vec<Vec<usize>>,
    /// The rails that run together. That is all of them, unless some would share a PCIe link that is too narrow.
    pub rails_at_once: Vec<Vec<usize>>,
    pub records: Vec<RankRecord>,
    pub link: Link,
    pub path: Path,
    pub findings: Vec<Finding>,
    pub bad_hosts: BTreeSet<String>,
}

/// The Gb/s that the hardware allows the scan's writes.
#[derive(Clone, Copy)]
pub struct Ceilings {
    /// Of the link and PCIe.
    pub lowest: f64,
    pub link: f64,
}

/// A node's place on a rail.
struct Member<'a> {
    node: &'a Node,
    driver: Driver,
    /// None in shared memory.
    offer: Option<&'a Offer>,
}

impl Roster {
    /// `offers` has, for each rank, what came of opening each of its devices.
    pub fn new(
        map: &RailMap,
        nodes: &[Node],
        offers: &[Vec<Result<Offer>>],
        invocation: &Invocation,
        bytes: usize,
    ) -> Result<Self> {
        let facts = map.facts;
        let is_one_host = facts.iter().all(|rank| rank.node() == facts[0].node());
        let link = offers.iter().flatten().flatten().map(|offer| offer.record.link).max();
        let record = |(facts, offers): (&Facts, &Vec<Result<Offer>>)| {
            RankRecord::new(facts.host.clone(), facts.cpus[0].id, offers.iter().flatten().next())
        };
        let crosses_nodes = link.is_some() && (!is_one_host || invocation.job.ranks_per_node.is_some());
        let mut roster = Self {
            endpoints: Vec::new(),
            drivers: Vec::new(),
            ceilings: Vec::new(),
            rails: Vec::new(),
            rails_at_once: Vec::new(),
            records: facts.iter().zip(offers).map(record).collect(),
            link: link.unwrap_or(Link::SharedMemory),
            path: if crosses_nodes { Path::InterNode } else { Path::IntraNode },
            findings: Vec::new(),
            bad_hosts: BTreeSet::new(),
        };
        let rails = if link.is_some() {
            roster.findings = [map.left_out(), map.gaps(Severity::Error), map.odd_ports()].concat();
            roster.on_adapters(nodes, offers)
        } else {
            roster.findings = do_without_adapters(&facts[0], &offers[0], is_one_host, invocation)?;
            let member =
                |node| Member { node, driver: Driver { rank: node.first_rank, adapter: 0 }, offer: None };
            vec![nodes.iter().map(|node: &Node| member(node)).collect()]
        };
        let rails = Vec::from_iter(rails.into_iter().filter(|rail| roster.add_rail(rail, facts, bytes)));
        roster.rails_at_once = group_by_pcie(&rails, bytes);
        let errors = roster.findings.iter().filter(|finding| finding.severity == Severity::Error);
        roster.bad_hosts = errors.flat_map(|it| &it.ranks).map(|&rank| facts[rank].host.clone()).collect();
        if rails.is_empty() {
            roster.findings.push(Finding::new(Severity::Error, "no two nodes have a rail in common"));
        }
        if roster.endpoints.len() > Matrix::MOST_ENDPOINTS {
            let message = format!("could not scan more than {} endpoints", Matrix::MOST_ENDPOINTS);
            return Err(Error::new(ErrorKind::InvalidInput, message)
                .with_remedy("fewer adapters at a time, with --device"));
        }
        Ok(roster)
    }

    /// The members of each rail. An adapter that did not open is an error.
    fn on_adapters<'a>(
        &mut self,
        nodes: &'a [Node],
        offers: &'a [Vec<Result<Offer>>],
    ) -> Vec<Vec<Member<'a>>> {
        let count = nodes.iter().map(|node| node.rails.len()).max().unwrap_or(0);
        let mut rails = Vec::from_iter((0..count).map(|_| Vec::new()));
        for node in nodes {
            for (rail, driven) in rails.iter_mut().zip(&node.rails) {
                let Some((rank, place)) = *driven else { continue };
                match &offers[rank][place] {
                    Ok(offer) => {
                        let adapter = offers[rank][..place].iter().flatten().count();
                        rail.push(Member { node, driver: Driver { rank, adapter }, offer: Some(offer) });
                    }
                    Err(cause) => {
                        let finding = Finding::new(Severity::Error, format!("{} {cause}", node.name));
                        let remedy = cause.remedy().unwrap_or("run `railgauge doctor` there");
                        self.findings.push(finding.on([rank]).remedy(remedy));
                    }
                }
            }
        }
        rails
    }

    /// Returns whether the rail has a pair to measure.
    fn add_rail(&mut self, rail: &[Member], facts: &[Facts], bytes: usize) -> bool {
        let endpoint = |Member { node, driver, offer }: &Member| Endpoint {
            node: node.name.clone(),
            host: Some(facts[driver.rank].host.clone()),
            device: offer
                .map(|it| Device { name: it.record.device.clone(), port: Some(it.record.port) }.short_name()),
            rank: driver.rank,
        };
        let is_far = |member: &&Member| {
            let near = member.offer.map_or(&[][..], |offer| &offer.near_cpus);
            !near.is_empty() && !facts[member.driver.rank].cpus.iter().any(|cpu| near.contains(&cpu.id))
        };
        if let Some(far) = rail.iter().find(is_far).map(endpoint) {
            let message = format!("ranks are bound far from adapters that they drive, such as {far}");
            let remedy = "leave them unbound: `mpirun --bind-to none`, `srun --cpu-bind=none`";
            let ranks = rail.iter().filter(is_far).map(|member| member.driver.rank);
            self.findings.push(Finding::new(Severity::Warning, message).on(ranks).remedy(remedy));
        }
        if let [only] = rail {
            let message =
                format!("{} is left out, since no other node has an adapter to match", endpoint(only));
            self.findings.push(Finding::new(Severity::Warning, message).on([only.driver.rank]));
        }
        if rail.len() < 2 {
            return false;
        }
        self.rails.push((self.endpoints.len()..).take(rail.len()).collect());
        for member in rail {
            self.endpoints.push(endpoint(member));
            self.drivers.push(member.driver);
            self.ceilings.push(member.offer.and_then(|offer| {
                let behind =
                    |uplink| Some(ceiling::of_port(offer.wire.as_ref()?, uplink, offer.record.mtu, bytes).0);
                Some(Ceilings { lowest: behind(&offer.uplink)?, link: behind(&Uplink::default())? })
            }));
        }
        true
    }
}

/// Rails that overfill a PCIe link together would hide a slow one among them, so they take turns.
fn group_by_pcie(rails: &[Vec<Member>], bytes: usize) -> Vec<Vec<usize>> {
    let mut groups = Vec::<(Vec<usize>, HashMap<_, f64>)>::new();
    for (index, rail) in rails.iter().enumerate() {
        let shares = Vec::from_iter(rail.iter().flat_map(|Member { node, offer, .. }| {
            let shares = offer.iter().flat_map(|offer| ceiling::pcie_shares(offer, bytes));
            shares.map(|(address, share)| ((node.first_rank, address), share))
        }));
        let has_room = |(_, used): &(_, HashMap<_, f64>)| {
            shares.iter().all(|(link, share)| used.get(link).is_none_or(|used| used + share <= 1.0))
        };
        let place = groups.iter().position(has_room).unwrap_or_else(|| {
            groups.push(Default::default());
            groups.len() - 1
        });
        let (members, used) = &mut groups[place];
        members.push(index);
        shares.into_iter().for_each(|(link, share)| *used.entry(link).or_default() += share);
    }
    groups.into_iter().map(|(members, _)| members).collect()
}

fn do_without_adapters(
    facts: &Facts,
    offers: &[Result<Offer>],
    is_one_host: bool,
    invocation: &Invocation,
) -> Result<Vec<Finding>> {
    let may = is_one_host
        && invocation.adapter.transport != TransportChoice::Verbs
        && !invocation.adapter.configures_adapter();
    match offers.first().and_then(|offer| offer.as_ref().err()) {
        Some(cause) if may => {
            let message = format!("the scan uses shared memory, because {} {cause}", facts.host);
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
