//! From the ranks' reports to a row of the document.

use super::fallbacks::Fallbacks;
use super::row::{PairRow, StreamRecord};
use super::{Case, PlannedRow, Report, shares};
use crate::measure::{Distribution, fairness};
use crate::model::{Finding, Link, Op, Pinning, Post, Posting, QpType, Test, TransportName};
use crate::topology::Topology;

/// An error for every stream would bury the other findings on a broken fabric. The row's `verified` covers them all.
const MAX_FAULTS_NAMED: usize = 8;

impl PlannedRow {
    pub fn assemble(&self, topology: &Topology, reports: &[Report]) -> (PairRow, Vec<Finding>) {
        let Self { case, config, .. } = self;
        let pairs = &self.pairs(topology);
        let assignment = self.cpus(topology);
        let estimate = reports[0].estimate;
        let ends = reports.iter().flat_map(|report| &report.streams);
        let is_pinned = case.pinning != Pinning::None;
        let gbit_per_s = |messages_per_s: f64| messages_per_s * case.bytes as f64 * 8.0 / 1e9;
        let (mut streams, mut findings, mut all_samples, mut messages, mut lost) =
            (Vec::new(), Vec::new(), Distribution::new(), 0, 0);
        for (rank, peer) in pairs.iter().flat_map(|&[first, second]| [(first, second), (second, first)]) {
            for (thread, report) in reports[rank].streams.iter().enumerate() {
                if let Some(fault) = &report.fault {
                    findings.push(corruption(topology, case, [peer, rank], fault));
                }
                let Some(total) = report.total else { continue };
                let latency_us = report.latency.as_ref().map(|packed| {
                    let mut samples = Distribution::new();
                    samples.merge(packed);
                    all_samples.merge(packed);
                    samples.in_microseconds()
                });
                (messages, lost) = (messages + total.messages, lost + total.lost);
                let rate = total.messages as f64 / total.seconds;
                streams.push(StreamRecord {
                    peers: [rank, peer],
                    cpus: is_pinned.then(|| [rank, peer].map(|rank| assignment.cpus[&rank][thread])),
                    iterations: total.iterations,
                    gbit_per_s: gbit_per_s(rate),
                    mmsg_per_s: rate / 1e6,
                    latency_us,
                });
            }
        }
        let verified = case.verify.then_some(findings.is_empty());
        findings.truncate(MAX_FAULTS_NAMED);
        if lost > 0 {
            let sent = messages + lost;
            let message =
                format!("{case} lost {lost} of {sent} messages; its rate counts only those that arrived");
            let remedy = "check the ports' discard counters; on RoCE, flow control";
            findings.push(Finding::warning("messages-lost", message).remedy(remedy));
        }
        let rates: Vec<_> = streams.iter().map(|stream| stream.mmsg_per_s).collect();
        let messages_per_s = messages as f64 / estimate.seconds;
        let own_seconds = ends.clone().filter_map(|report| Some(report.total?.seconds));
        let overlap = (rates.len() > 1)
            .then(|| (own_seconds.sum::<f64>() / rates.len() as f64 / estimate.seconds).min(1.0));
        let fallbacks = Fallbacks::of(ends.clone());
        findings.extend(caveats(case, overlap).chain(fallbacks.findings()));
        let link = topology.link_among(pairs.concat());
        let is_verbs = link != Link::SharedMemory;
        let shares = shares::of_pairs(pairs, &streams);
        let is_direct = pairs
            .iter()
            .flatten()
            .all(|&rank| topology.adapters.get(rank).is_some_and(|it| it.post.is_some()));
        let post = case.post.unwrap_or(if is_direct { Post::Direct } else { Post::Verbs });
        let row = PairRow {
            test: case.test,
            op: case.op,
            transport: if is_verbs { TransportName::Verbs } else { TransportName::Shm },
            mem: format!("{},{}", case.mem[0], case.mem[1]),
            bytes: case.bytes,
            ranks: 2 * case.pairs,
            peers: pairs.concat(),
            path: topology.path,
            link,
            devices: topology.name_devices(pairs.concat()),
            reversed: self.is_reversed.then_some(true),
            qp_type: case.qp_type,
            qps: case.qps,
            depth: config.depth,
            mtu: ends.clone().filter_map(|report| report.mtu).min(),
            direction: case.direction,
            threads: case.posting_threads(),
            pairs: case.pairs,
            pin: case.pinning,
            srq: case.op.uses_receives().then_some(case.srq),
            inline: (is_verbs && !case.op.fetches())
                .then(|| ends.clone().all(|report| report.inline_limit >= case.bytes)),
            chain: (case.test == Test::Bw).then_some(config.chain),
            cq_mod: (case.test == Test::Bw && post != Post::Gpu).then_some(config.cq_mod),
            posting: Posting::new(post, case.doorbell),
            sl: case.path.map(|path| path.sl),
            tclass: case.path.map(|path| path.tclass),
            inline_bytes: None,
            best: None,
            immediate: (case.op == Op::Write && (case.has_immediate() || fallbacks.immediate))
                .then_some(true),
            chunk_bytes: config.chunk,
            gpu_access: topology.gpu_access(self.ends(topology)),
            iterations: streams.iter().map(|stream| stream.iterations).sum::<u64>() / streams.len() as u64,
            verified,
            gbit_per_s: gbit_per_s(messages_per_s),
            mmsg_per_s: messages_per_s / 1e6,
            ceiling_gbit_per_s: None,
            ceiling_percent: None,
            ceiling_by: None,
            latency_us: (case.test == Test::Lat).then(|| all_samples.in_microseconds()),
            seconds: estimate.seconds,
            steady: estimate.is_steady,
            uncertainty_percent: estimate.uncertainty_percent,
            lost: (case.test == Test::Bw && !case.qp_type.is_reliable() && case.op.uses_receives())
                .then_some(lost),
            fairness: (rates.len() > 1).then(|| fairness(&rates)),
            overlap,
            cores: is_pinned.then_some(assignment.cores),
            sharing: is_pinned.then_some(assignment.sharing),
            weakest: shares::weakest(topology, &shares),
            rails: shares::of_rails(topology, &shares),
            streams,
        };
        (row, findings)
    }
}

/// Warnings about a row's method. They name no row, so that each is reported once.
fn caveats(case: &Case, overlap: Option<f64>) -> impl Iterator<Item = Finding> {
    let ragged = overlap.is_some_and(|share| share < 0.9).then(|| {
        let message =
            "in some rows the streams ran together for under 90% of the time, which lowers the total rate";
        Finding::warning("low-overlap", message).remedy("more --iters, or none; and a CPU for each thread")
    });
    let uncounted = (case.test == Test::Bw && case.qp_type == QpType::Uc && case.op == Op::Write).then(|| {
    let message = "the bandwidth of UC writes is the rate sent: the target cannot count them, so loss does not show";
    Finding::warning("loss-uncounted", message).remedy("--op write-imm")
    });
    ragged.into_iter().chain(uncounted)
}

fn corruption(topology: &Topology, case: &Case, [from, to]: [usize; 2], fault: &str) -> Finding {
    let name = |rank: usize| format!("rank {rank} ({})", topology.hosts[rank].host);
    let message = format!("data arrived wrong from {} at {} in {case}: {fault}", name(from), name(to));
    let remedy = "pair each host with a third to find the faulty one; check its adapter, PCIe errors (`dmesg`) and memory";
    let ranks = [from.min(to), from.max(to)];
    Finding::error("wrong-data", message).on(ranks).blaming(topology.parts(&ranks)).remedy(remedy)
}
