//! A row of `experts`, and what its figures say of the hardware.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::run::Report;
use super::{Case, Phase};
use crate::analysis::ceiling::{self, Bound, IMPOSSIBLE_PERCENT};
use crate::model::{
    Cell, Figures, Finding, Latency, Link, Mem, Path, Post, Posting, Sharing, Tabular, TransportName,
    distinct, spelled,
};
use crate::topology::pcie_link::Uplink;
use crate::topology::{Topology, name_ranks};

/// A call also pays for its first posts and its last signals, so it stays further from its ceiling than `bw` does.
const LOW_PERCENT: f64 = 60.0;
/// In a shorter call, those take most of the time.
const MIN_ASSESSED_US: f64 = 100.0;

#[derive(Serialize, Deserialize)]
pub struct ExpertsRow {
    op: Phase,
    transport: TransportName,
    mem: String,
    /// The size of a token's message.
    bytes: usize,
    ranks: usize,
    nodes: usize,
    path: Path,
    link: Link,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    devices: Vec<String>,
    tokens: usize,
    experts: usize,
    top_k: usize,
    skew: f64,
    gpu_access: Option<String>,
    #[serde(flatten)]
    posting: Posting,
    /// An iteration is one call, and the rates are those of the mean rank.
    #[serde(flatten)]
    figures: Figures,
    /// The messages of the rank whose experts are the busiest, over the mean.
    imbalance: f64,
    slowest_rank: usize,
    slowest_us: f64,
    ceiling_percent: Option<f64>,
    ceiling_by: Bound,
}

/// The port that needs the longest for its share of a call.
struct Bottleneck {
    least_us: f64,
    by: Bound,
}

impl Bottleneck {
    fn find(topology: &Topology, case: &Case, reports: &[Report]) -> Option<Self> {
        ceiling::check_link(topology, &Vec::from_iter((1..reports.len()).map(|rank| [0, rank]))).ok()?;
        let mut loads = HashMap::new();
        for (sender, report) in reports.iter().enumerate() {
            for (receiver, &messages) in report.sent.iter().enumerate() {
                let [from, to] = [sender, receiver].map(|rank| topology.port_of(rank));
                // A port's traffic to itself does not reach its link.
                if from != to {
                    loads.entry((from, true)).or_insert((sender, 0.0)).1 += f64::from(messages);
                    loads.entry((to, false)).or_insert((receiver, 0.0)).1 += f64::from(messages);
                }
            }
        }
        let of_port = |(rank, messages): (usize, f64)| {
            let adapter = &topology.adapters[rank];
            let uplink = Uplink { hops: ceiling::crossed(adapter, case.mem).to_vec(), ..adapter.uplink };
            let (gbit_per_s, by) =
                ceiling::of_port(adapter.wire.as_ref()?, &uplink, adapter.record.mtu, case.bytes());
            Some(Self { least_us: messages * case.bytes() as f64 * 8e-3 / gbit_per_s, by })
        };
        let ports = loads.into_values().map(of_port).collect::<Option<Vec<_>>>()?;
        ports.into_iter().max_by(|one, other| one.least_us.total_cmp(&other.least_us))
    }
}

impl ExpertsRow {
    pub fn new(topology: &Topology, case: &Case, reports: &[Report]) -> (Self, Vec<Finding>) {
        let ranks = 0..reports.len();
        let sent_by = |rank: usize| reports[rank].sent.iter().map(|&count| count as usize).sum::<usize>();
        let at_experts = |rank: usize| match case.phase {
            Phase::Dispatch => reports.iter().map(|report| report.sent[rank] as usize).sum(),
            Phase::Combine => sent_by(rank),
        };
        let messages = ranks.clone().map(sent_by).sum::<usize>();
        let all = Figures::new(&reports[0].estimate, messages, case.bytes());
        let means = reports.iter().map(|report| report.latency.mean).enumerate();
        let (slowest_rank, slowest_us) = means.max_by(|a, b| a.1.total_cmp(&b.1)).expect("a job has ranks");
        let percent = |port: &Bottleneck| 100.0 * port.least_us / slowest_us;
        let bottleneck =
            Bottleneck::find(topology, case, reports).filter(|it| percent(it) <= IMPOSSIBLE_PERCENT);

        let mut findings = corruptions(topology, case, reports);
        let verified = case.verify.then_some(findings.is_empty());
        // Ranks that take turns on a GPU or a CPU have a warning of their own.
        let takes_turns = match case.post {
            Post::Gpu => topology
                .gpu_warnings(ranks.clone().map(|rank| (rank, Mem::Gpu)))
                .any(|it| it.code == "shared-gpu"),
            _ => topology.place_each(|_| true).sharing == Sharing::Cpu,
        };
        if !takes_turns
            && let Some(port) =
                bottleneck.as_ref().filter(|it| it.least_us >= MIN_ASSESSED_US && percent(it) < LOW_PERCENT)
        {
            let poster =
                if case.post == Post::Gpu { "; or the GPUs' posting, if the CPUs' is faster" } else { "" };
            let message = format!(
                "{case} took {slowest_us:.0} µs, and the busiest port needs only {:.0}. Likely cause: a slow \
                 port, for which all ranks wait, or the paths between rails{poster}",
                port.least_us
            );
            let remedy = "`railgauge scan`, to find the port; `railgauge scan --rails cross`, for the paths";
            findings.push(Finding::warning("below-ceiling", message).remedy(remedy));
        }

        let link = topology.link_among(ranks.clone());
        let row = Self {
            op: case.phase,
            transport: if link == Link::SharedMemory { TransportName::Shm } else { TransportName::Verbs },
            mem: case.mem.to_string(),
            bytes: case.bytes(),
            ranks: ranks.len(),
            nodes: distinct(&topology.nodes).len(),
            path: topology.path,
            link,
            devices: topology.name_devices(ranks.clone()),
            tokens: case.routing.tokens,
            experts: case.routing.experts,
            top_k: case.routing.top_k,
            skew: case.routing.skew,
            gpu_access: topology.gpu_access(ranks.clone().map(|rank| (rank, case.mem))),
            posting: Posting::new(case.post, case.doorbell),
            figures: Figures {
                verified,
                gbit_per_s: all.gbit_per_s / ranks.len() as f64,
                mmsg_per_s: all.mmsg_per_s / ranks.len() as f64,
                latency_us: Some(Latency::of_ranks(reports.iter().map(|report| report.latency))),
                ..all
            },
            imbalance: (ranks.len() * ranks.clone().map(at_experts).max().unwrap_or(0)) as f64
                / messages as f64,
            slowest_rank,
            slowest_us,
            ceiling_percent: bottleneck.as_ref().map(percent),
            ceiling_by: bottleneck.map_or(Bound::Unknown, |port| port.by),
        };
        (row, findings)
    }
}

/// They blame nothing, since one end is usually healthy.
fn corruptions(topology: &Topology, case: &Case, reports: &[Report]) -> Vec<Finding> {
    const MAX_NAMED: usize = 8;
    let finding = |(receiver, report): (usize, &Report)| {
        let (sender, fault) = report.fault.clone()?;
        let [from, to] = [sender, receiver].map(|rank| name_ranks(&[rank], &topology.hosts));
        let finding = Finding::error(
            "wrong-data",
            format!("data arrived wrong in {case} from {from} at {to}: {fault}"),
        );
        Some(finding.on([sender, receiver]).remedy("`railgauge accept`, which finds the port at fault"))
    };
    reports.iter().enumerate().filter_map(finding).take(MAX_NAMED).collect()
}

impl Tabular for ExpertsRow {
    fn heading(&self) -> String {
        let Self { ranks, experts, top_k, skew, .. } = self;
        let mut parts = vec![self.link.name().into(), spelled(self.path), format!("mem {}", self.mem)];
        parts.extend(self.gpu_access.as_ref().map(|methods| format!("GPU by {methods}")));
        parts.extend(self.posting.words());
        let (op, parts) = (spelled(self.op), parts.join(", "));
        format!("{op} among {ranks} ranks, to {top_k} of {experts} experts with skew {skew} ({parts})")
    }

    fn cells(&self) -> Vec<Cell> {
        let imbalance = Cell::new("imbalance", 9, format!("{:.2}", self.imbalance))
            .explained("imbalance: the tokens of the rank with the busiest experts, over the mean.");
        let share = self.ceiling_by.cell(self.ceiling_percent).explained(
            "of ceiling: the time that the busiest port needs for its bytes, over that of the slowest rank.",
        );
        let more = [
            Cell::figure("slowest µs", self.slowest_us),
            Cell::figure("Gb/s", self.figures.gbit_per_s),
            share,
        ];
        let settings = [Cell::new("tokens", 6, self.tokens), Cell::new("bytes", 7, self.bytes), imbalance];
        settings.into_iter().chain(self.figures.cells(more)).collect()
    }
}
