//! What the reports of a paged row say of each pair and each rail.
//!
//! The engine works around a rail that is slow or has failed. A benchmark has to name that rail all the same.

use super::super::pairs_of;
use super::super::shares::PairShare;
use super::Case;
use super::row::PagedRow;
use super::run::{RailReport, Report};
use crate::analysis::Measured;
use crate::analysis::ceiling::{self, Ceiling, End, IMPOSSIBLE_PERCENT, LOW_PERCENT_OF_LINK, Message};
use crate::model::{Estimate, Finding, QpType, RailRecord};
use crate::topology::{AdapterInfo, Topology, name_ranks};

/// A rail is slow if it carries less than this share of what its pair's best rail does.
const SLOW_SHARE: f64 = 0.75;
/// In a shorter transfer, the start and the end take a visible share.
const SHORT_SECONDS: f64 = 0.002;

pub struct Measurement<'a> {
    pub topology: &'a Topology,
    pub case: &'a Case,
    /// Each has its initiator first.
    pub pairs: Vec<[usize; 2]>,
    pub estimate: Estimate,
    pub reports: &'a [Report],
    flows: Vec<Flow<'a>>,
}

/// One rail of one pair.
struct Flow<'a> {
    peers: [usize; 2],
    adapters: [&'a AdapterInfo; 2],
    rail: &'a RailReport,
    gbit_per_s: f64,
}

impl<'a> Measurement<'a> {
    pub fn new(topology: &'a Topology, case: &'a Case, reports: &'a [Report]) -> Self {
        let pairs = pairs_of(topology, usize::MAX, case.is_reversed);
        let estimate = reports[0].estimate;
        let mut flows = Vec::new();
        for &peers in &pairs {
            for rail in &reports[peers[0]].rails {
                let adapters = [0, 1].map(|end| {
                    let is_named = |it: &&AdapterInfo| {
                        format!("{}:{}", it.record.device, it.record.port) == rail.ports[end]
                    };
                    reports[peers[end]]
                        .adapters
                        .iter()
                        .find(is_named)
                        .expect("the engine was given these ports")
                });
                flows.push(Flow {
                    peers,
                    adapters,
                    rail,
                    gbit_per_s: rail.bytes as f64 * 8e-9 / estimate.seconds,
                });
            }
        }
        Self { topology, case, pairs, estimate, reports, flows }
    }

    pub fn name_rank(&self, rank: usize) -> String {
        name_ranks(&[rank], &self.topology.hosts)
    }

    /// The ports at a flow's two ends, as a finding blames them.
    fn parts(&self, flow: &Flow) -> Vec<String> {
        let part = |end: usize| {
            flow.adapters[end].record.as_device().part_of(&self.topology.hosts[flow.peers[end]].host)
        };
        self.case.source_first([0, 1]).map(part).into()
    }

    pub fn shares(&self) -> Vec<PairShare> {
        let gigabits =
            self.estimate.iterations as f64 * self.case.pages as f64 * self.case.bytes as f64 * 8e-9;
        let share = |&peers: &[usize; 2]| PairShare {
            peers,
            gbit_per_s: gigabits / self.reports[peers[0]].seconds,
            p50_us: None,
        };
        self.pairs.iter().map(share).collect()
    }

    pub fn rail_records(&self) -> Vec<RailRecord> {
        let mut rails = Vec::new();
        for flow in &self.flows {
            RailRecord::add(
                &mut rails,
                flow.adapters[0].record.as_device().short_name(),
                flow.gbit_per_s,
                None,
            );
        }
        rails
    }

    /// The ports of a pair's slow and failed rails.
    fn suspects(&self, peers: [usize; 2]) -> Vec<&Flow<'a>> {
        let own = || self.flows.iter().filter(move |flow| flow.peers == peers);
        let best = own().map(|flow| flow.gbit_per_s).fold(0.0, f64::max);
        own()
            .filter(|flow| {
                flow.rail.has_failed || (self.case.is_assessed() && flow.gbit_per_s < SLOW_SHARE * best)
            })
            .collect()
    }

    pub fn pairs_for_thresholds(&self) -> impl Iterator<Item = Measured> {
        self.shares().into_iter().map(|PairShare { peers, gbit_per_s, .. }| Measured {
            what: format!("{} between {}", self.case, name_ranks(&peers, &self.topology.hosts)),
            ranks: vec![peers[0].min(peers[1]), peers[0].max(peers[1])],
            blames: self.suspects(peers).into_iter().flat_map(|flow| self.parts(flow)).collect(),
            gbit_per_s: Some(gbit_per_s),
            p50_us: None,
        })
    }

    /// Wrong data, and rails that failed.
    pub fn faults(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for &pair in &self.pairs {
            let [source, target] = self.case.source_first(pair);
            if let Some(fault) = &self.reports[target].fault {
                let (from, to) = (self.name_rank(source), self.name_rank(target));
                let message = format!("data arrived wrong in {} from {from} to {to}: {fault}", self.case);
                let remedy = "`railgauge bw --device all`, which verifies each rail by itself";
                findings.push(Finding::error("wrong-data", message).on(pair).remedy(remedy));
            }
        }
        for flow in self.flows.iter().filter(|flow| flow.rail.has_failed) {
            let parts = self.parts(flow);
            let cause = match &flow.rail.error {
                Some(error) => error.to_string(),
                None if flow.rail.bytes == 0 => "it has not answered".into(),
                None => "it came back".into(),
            };
            let message =
                format!("the rail from {} failed, and others took its pages: {cause}", parts.join(" to "));
            let remedy = "`railgauge scan`, to tell which end is at fault";
            findings.push(
                Finding::error("transfer-failed", message).on(flow.peers).blaming(parts).remedy(remedy),
            );
        }
        findings
    }

    /// Fills in the row's ceiling, and reports the pairs that are far below theirs.
    pub fn assess(&self, row: &mut PagedRow) -> Vec<Finding> {
        let threshold = self.case.min_share.filter(|_| self.case.is_assessed());
        let ceilings = match self.ceilings(row.figures.gbit_per_s) {
            Ok(ceilings) => ceilings,
            Err(why) => return Vec::from_iter(threshold.map(|_| super::super::ceiling::untested(why))),
        };
        let total = ceiling::total(ceilings.iter().copied());
        row.ceiling_gbit_per_s = Some(total.gbit_per_s);
        row.ceiling_percent = Some(100.0 * row.figures.gbit_per_s / total.gbit_per_s);
        row.ceiling_by = Some(total.by);
        let judge = |PairShare { peers, gbit_per_s, .. }| {
            let own = self.flows.iter().zip(&ceilings).filter(|(flow, _)| flow.peers == peers);
            let most: f64 = own.map(|(_, ceiling)| ceiling.gbit_per_s).sum();
            let percent = 100.0 * gbit_per_s / most;
            let (suspects, shown) = (self.suspects(peers), (percent * 10.0).floor() / 10.0);
            let [from, to] = self.case.source_first(peers).map(|rank| self.name_rank(rank));
            let reached = format!(
                "{} from {from} to {to} reached {gbit_per_s:.2} Gb/s, {shown}% of the {most:.2} Gb/s that its rails allow",
                self.case
            );
            let (cause, remedy) = self.cause(&suspects);
            let finding = match threshold {
                Some(least) if percent < least => Finding::error(
                    "below-min-share",
                    format!("{reached}, and --min-share is {least}. Likely cause: {cause}"),
                ),
                // One slow rail of eight leaves the total high.
                _ if !suspects.is_empty() || (threshold.is_none() && percent < LOW_PERCENT_OF_LINK) => {
                    Finding::warning("below-ceiling", format!("{reached}. Likely cause: {cause}"))
                }
                _ => return None,
            };
            Some(finding.on(peers).blaming(suspects.iter().flat_map(|flow| self.parts(flow))).remedy(remedy))
        };
        self.shares().into_iter().filter(|_| self.case.is_assessed()).filter_map(judge).collect()
    }

    /// Each flow's ceiling while all run. A row that beats PCIe has shown that link to be made up.
    fn ceilings(&self, gbit_per_s: f64) -> Result<Vec<Ceiling>, &'static str> {
        ceiling::check_link(self.topology, &self.pairs)?;
        let Case { op, bytes, mem, .. } = *self.case;
        let mtu = self
            .flows
            .iter()
            .flat_map(|flow| flow.adapters)
            .map(|it| it.record.mtu)
            .min()
            .unwrap_or_default();
        let ends = |flow: &Flow<'a>| {
            self.case.source_first([0, 1].map(|end| End {
                rank: flow.peers[end],
                adapter: flow.adapters[end],
                mem: mem[end],
            }))
        };
        let (flows, message) =
            (Vec::from_iter(self.flows.iter().map(ends)), Message { op, qp_type: QpType::Rc, bytes, mtu });
        for counts_pcie in [true, false] {
            let ceilings = ceiling::of_flows(self.topology, &flows, message, counts_pcie)?;
            if 100.0 * gbit_per_s / ceiling::total(ceilings.iter().copied()).gbit_per_s <= IMPOSSIBLE_PERCENT
            {
                return Ok(ceilings);
            }
        }
        Err("the row is faster than the rates that its links state")
    }

    fn cause(&self, suspects: &[&Flow]) -> (String, &'static str) {
        let each_alone = "`railgauge bw --device all`, which measures each rail by itself";
        if !suspects.is_empty() {
            let name = |flow: &&Flow| {
                format!("{} carried {:.2} Gb/s", self.parts(flow).join(" to "), flow.gbit_per_s)
            };
            (format!("a slow rail: {}", Vec::from_iter(suspects.iter().map(name)).join(", ")), each_alone)
        } else if self.estimate.seconds / (self.estimate.iterations as f64) < SHORT_SECONDS {
            ("a transfer so short that its start and its end show".into(), "more pages, or larger ones")
        } else {
            ("a limit that all rails share, such as the host's memory or the fabric".into(), each_alone)
        }
    }
}
