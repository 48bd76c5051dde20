//! What rank 0 has at hand during a scan, and the rows and findings that it makes of flows.

use std::collections::{BTreeMap, BTreeSet};

use railgauge_transfer::{Error, ErrorKind, Result};

use super::coordinator::{Coordinator, Flow, Trouble};
use super::protocol::Setup;
use super::roster::Roster;
use crate::counters::Counters;
use crate::director::DEPUTY;
use crate::payload::Payload;
use crate::plan::Op;
use crate::report::Reporter;
use crate::results::{Finding, Link, Severity, TransportName};
use crate::scan::flags::{Flags, Pattern};
use crate::scan::row::{ScanRow, Test};

/// A job's values are at most 16 MiB, which the summary of the very largest scans exceeds.
const MAX_NEWS_BYTES: usize = 15 << 20;

pub struct Scanner<'a> {
    pub coordinator: Coordinator<'a>,
    pub roster: &'a Roster,
    pub flags: &'a Flags,
}

impl Scanner<'_> {
    /// Each has a new payload, so that nothing that landed earlier passes for it.
    pub fn setup(&self, is_for_pairs: bool) -> Setup {
        Setup {
            seed: Payload::random_seed(),
            bytes: self.flags.sizes,
            verifies: !self.flags.no_verify,
            is_for_pairs,
        }
    }

    /// Those of each endpoint that has an adapter and is alive.
    pub fn counters(&mut self) -> Result<BTreeMap<usize, Counters>> {
        let all = self.coordinator.counters()?.into_iter().enumerate();
        Ok(all.filter_map(|(endpoint, counters)| Some((endpoint, Counters(counters?)))).collect())
    }

    /// Brings the deputy's copy of the results up to date.
    pub fn tell_deputy(&mut self, reporter: &mut Reporter) -> Result<()> {
        while reporter.has_news() {
            self.coordinator.tell(DEPUTY, reporter.take_news())?;
        }
        let summary = reporter.take_scan_news().filter(|news| news.len() <= MAX_NEWS_BYTES);
        summary.map_or(Ok(()), |news| self.coordinator.tell(DEPUTY, news))
    }

    /// What went wrong other than speed, and the hosts to avoid for it. `failure` is what ended the scan early.
    pub fn troubles(&self, failure: Option<&Error>) -> (Vec<Finding>, BTreeSet<String>) {
        // An interruption reaches the ranks one by one, and is no fault of those that it reached first.
        let is_interrupted = failure.is_some_and(|error| error.kind() == ErrorKind::Interrupted);
        let Coordinator { lost, failures, corruptions, .. } = &self.coordinator;
        let lost = lost.iter().filter(|(_, loss)| !is_interrupted || loss.kind() != ErrorKind::Interrupted);
        let loss = |(&rank, loss): (&usize, &Error)| {
            let sequel =
                if loss.kind() == ErrorKind::RankLost { "; the scan went on without it" } else { "" };
            Finding { message: format!("{loss}{sequel}"), ..Finding::from(loss).on([rank]) }
        };
        let mut findings = Vec::from_iter(lost.clone().map(loss));
        if let Some(trouble) = corruptions {
            let finding = self.about(trouble, Severity::Error, "arrived wrong");
            findings.push(finding.remedy("check those hosts' adapters, PCIe errors (`dmesg`) and memory"));
        }
        if let Some(trouble) = failures.as_ref().filter(|it| it.cause.kind() != ErrorKind::Interrupted) {
            let finding = self.about(trouble, Severity::Warning, "failed");
            findings.push(Finding { remedy: trouble.cause.remedy().map(String::from), ..finding });
        }
        (findings, lost.map(|(&rank, _)| self.roster.records[rank].host.clone()).collect())
    }

    fn about(&self, trouble: &Trouble<impl std::fmt::Display>, severity: Severity, what: &str) -> Finding {
        let [from, to] = trouble.ends.map(|end| &self.roster.endpoints[end]);
        let more =
            if trouble.count > 1 { format!("; so did {} more", trouble.count - 1) } else { String::new() };
        Finding::new(severity, format!("a transfer from {from} to {to} {what}: {}{more}", trouble.cause))
            .on([from.rank.min(to.rank), from.rank.max(to.rank)])
    }

    /// For `flows` that together took `seconds`.
    pub fn row(&self, pattern: Pattern, device_of: usize, flows: &[Flow], seconds: f64) -> ScanRow {
        let messages = flows.iter().map(|flow| flow.messages).sum();
        let (link, ends) = (self.roster.link, BTreeSet::from_iter(flows.iter().flat_map(|flow| flow.ends)));
        let device = |end: usize| self.roster.endpoints[end].device.clone();
        let devices = BTreeSet::from_iter(ends.iter().copied().chain([device_of]).filter_map(device));
        ScanRow {
            test: Test::Scan,
            pattern,
            op: Op::Write,
            transport: if link == Link::SharedMemory { TransportName::Shm } else { TransportName::Verbs },
            bytes: self.flags.sizes,
            ranks: ends.len(),
            peers: Vec::new(),
            path: self.roster.path,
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
        }
    }

    pub fn gbit_per_s(&self, messages: u64, seconds: f64) -> f64 {
        if messages == 0 { 0.0 } else { messages as f64 * self.flags.sizes as f64 * 8e-9 / seconds }
    }

    pub fn ranks_of(&self, flow: &Flow) -> Vec<usize> {
        flow.ends.map(|end| self.roster.endpoints[end].rank).into()
    }
}
