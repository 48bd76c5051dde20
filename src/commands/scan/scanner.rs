//! Rank 0's state during a scan, and the rows and findings that it makes of flows.

use std::collections::{BTreeMap, BTreeSet};

use railgauge_transfer::{Error, ErrorKind, Result};

use super::coordinator::{Coordinator, FirstFailure, Flow};
use super::endpoints::ScanLayout;
use super::flags::{Flags, Pattern};
use super::protocol::Setup;
use super::row::ScanRow;
use crate::measure::{BatchMeans, Payload};
use crate::model::{Finding, Link, Op, TransportName};
use crate::runner::{BACKUP_RANK, Reporter};
use crate::topology::Counters;

/// A message between ranks is at most 16 MiB, which the summary of the very largest scans exceeds.
const MAX_DELTA_BYTES: usize = 15 << 20;

pub struct Scanner<'a> {
    pub coordinator: Coordinator<'a>,
    pub layout: &'a ScanLayout,
    pub flags: &'a Flags,
}

impl Scanner<'_> {
    /// Each set-up has a new payload, so that data that landed earlier cannot pass the check.
    pub fn setup(&self, is_for_pairs: bool) -> Setup {
        let verifies = !self.flags.no_verify;
        Setup { seed: Payload::random_seed(), bytes: self.flags.sizes, verifies, is_for_pairs }
    }

    /// The counters of each endpoint that has an adapter and is alive.
    pub fn counters(&mut self) -> Result<BTreeMap<usize, Counters>> {
        let all = self.coordinator.counters()?.into_iter().enumerate();
        Ok(all.filter_map(|(endpoint, counters)| Some((endpoint, Counters(counters?)))).collect())
    }

    /// Brings the backup of the results up to date.
    pub fn update_backup(&mut self, reporter: &mut Reporter) -> Result<()> {
        while let Some(delta) = reporter.take_delta() {
            self.coordinator.send_backup(BACKUP_RANK, delta)?;
        }
        let summary = reporter.take_scan_delta().filter(|delta| delta.len() <= MAX_DELTA_BYTES);
        summary.map_or(Ok(()), |delta| self.coordinator.send_backup(BACKUP_RANK, delta))
    }

    /// What went wrong other than speed, and the hosts to avoid for it. `failure` is what ended the scan early.
    pub fn failure_findings(&self, failure: Option<&Error>) -> (Vec<Finding>, BTreeSet<String>) {
        // An interruption reaches the ranks one by one, and is no fault of those that it reached first.
        let is_interrupted = failure.is_some_and(|error| error.kind() == ErrorKind::Interrupted);
        let Coordinator { lost, failures, corruptions, .. } = &self.coordinator;
        let lost = lost.iter().filter(|(_, loss)| !is_interrupted || loss.kind() != ErrorKind::Interrupted);
        let loss = |(&rank, loss): (&usize, &Error)| {
            let suffix =
                if loss.kind() == ErrorKind::RankLost { "; the scan went on without it" } else { "" };
            let finding = Finding::from(loss).on([rank]).blaming([self.layout.records[rank].host.clone()]);
            Finding { message: format!("{loss}{suffix}"), ..finding }
        };
        let mut findings = Vec::from_iter(lost.clone().map(loss));
        // These two blame nothing, since one end is usually healthy. The analysis of all pairs finds the other.
        if let Some(first) = corruptions {
            let (message, ranks) = self.describe(first, "arrived wrong");
            let finding = Finding::error("wrong-data", message).on(ranks);
            findings.push(finding.remedy("check those hosts' adapters, PCIe errors (`dmesg`) and memory"));
        }
        if let Some(first) = failures.as_ref().filter(|it| it.cause.kind() != ErrorKind::Interrupted) {
            let (message, ranks) = self.describe(first, "failed");
            findings
                .push(Finding::warning("transfer-failed", message).on(ranks).with_remedy_of(&first.cause));
        }
        (findings, lost.map(|(&rank, _)| self.layout.records[rank].host.clone()).collect())
    }

    /// A finding's message and its ranks.
    fn describe(&self, first: &FirstFailure<impl std::fmt::Display>, what: &str) -> (String, [usize; 2]) {
        let [from, to] = first.ends.map(|end| &self.layout.endpoints[end]);
        let more = if first.count > 1 { format!("; so did {} more", first.count - 1) } else { String::new() };
        let message = format!("a transfer from {from} to {to} {what}: {}{more}", first.cause);
        (message, [from.rank.min(to.rank), from.rank.max(to.rank)])
    }

    /// The row of `flows` that together took `seconds`.
    pub fn row(&self, pattern: Pattern, device_of: usize, flows: &[Flow], seconds: f64) -> ScanRow {
        let messages = flows.iter().map(|flow| flow.messages).sum();
        let (link, ends) = (self.layout.link, BTreeSet::from_iter(flows.iter().flat_map(|flow| flow.ends)));
        let device = |end: usize| self.layout.endpoints[end].device.clone();
        let devices = BTreeSet::from_iter(ends.iter().copied().chain([device_of]).filter_map(device));
        ScanRow {
            pattern,
            op: Op::Write,
            transport: if link == Link::SharedMemory { TransportName::Shm } else { TransportName::Verbs },
            bytes: self.flags.sizes,
            ranks: ends.len(),
            peers: Vec::new(),
            path: self.layout.path,
            link,
            device: device(device_of),
            devices: devices.into_iter().collect(),
            flows: flows.len(),
            iterations: messages,
            verified: flows.iter().filter_map(|flow| flow.verified).min(),
            gbit_per_s: self.gbit_per_s(messages, seconds),
            latency_us: None,
            slowest_flow_gbit_per_s: None,
            fairness: None,
            uncertainty_percent: uncertainty_of(flows),
        }
    }

    pub fn gbit_per_s(&self, messages: u64, seconds: f64) -> f64 {
        if messages == 0 { 0.0 } else { messages as f64 * self.flags.sizes as f64 * 8e-9 / seconds }
    }

    pub fn ranks_of(&self, flow: &Flow) -> Vec<usize> {
        flow.ends.map(|end| self.layout.endpoints[end].rank).into()
    }
}

/// One flow has its own uncertainty. That of several follows from how much they differ.
fn uncertainty_of(flows: &[Flow]) -> Option<f64> {
    if let [only] = flows {
        return only.uncertainty_percent;
    }
    let mut batch_means = BatchMeans::default();
    flows.iter().for_each(|flow| batch_means.add(flow.messages as f64, flow.seconds));
    batch_means.uncertainty_percent()
}
