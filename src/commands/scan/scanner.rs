//! Rank 0's state during a scan, and the rows and findings that it makes of flows.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use railgauge_transfer::{Error, ErrorKind, Job, Result};

use super::coordinator::{Coordinator, FirstFailure, Flow, PairTest};
use super::endpoints::ScanLayout;
use super::flags::{Flags, Pattern, Rails};
use super::probe::Worker;
use super::protocol::{Action, Answer, Setup, Traffic};
use super::rounds::Round;
use super::row::ScanRow;
use crate::measure::{BatchMeans, Length, Payload};
use crate::model::{Finding, Link, Mem, Op, TransportName};
use crate::runner::{BACKUP_RANK, Reporter, with_heartbeat};
use crate::topology::Counters;

/// A message between ranks is at most 16 MiB, which the summary of the very largest scans exceeds.
const MAX_DELTA_BYTES: usize = 15 << 20;

/// The median of the repeats counts, so that neither a cold start nor one scheduling delay spoils a pair.
const REPEATS: usize = 3;

pub struct Scanner<'a> {
    pub coordinator: Coordinator<'a>,
    pub layout: &'a ScanLayout,
    pub flags: Flags,
    /// The endpoints that are known to be faulty, and would only spoil the figures of the others.
    pub excluded: BTreeSet<usize>,
    /// Whether GPUs post the writes of pairs.
    pub posts_from_gpus: bool,
}

impl<'a> Scanner<'a> {
    /// Also gives the reporter the ranks and the inventory.
    pub fn new(
        job: &'a mut Job,
        layout: &'a ScanLayout,
        worker: Worker<'a>,
        flags: Flags,
        reporter: &mut Reporter,
    ) -> Result<Self> {
        reporter.describe(layout.records.clone())?;
        reporter.set_inventory(layout.inventory.clone());
        let coordinator = Coordinator::new(job, &layout.drivers, worker);
        Ok(Self { coordinator, layout, flags, excluded: BTreeSet::new(), posts_from_gpus: false })
    }

    /// Each set-up has a new payload, so that data that landed earlier cannot pass the check.
    pub fn setup(&self, traffic: Traffic) -> Setup {
        let Flags { sizes, no_verify, mem, .. } = self.flags;
        Setup {
            seed: Payload::random_seed(),
            bytes: sizes,
            verifies: !no_verify,
            is_on_gpu: mem == Mem::Gpu,
            traffic,
        }
    }

    /// Those of the `endpoints` that are alive, and not excluded.
    pub fn usable(&self, endpoints: impl IntoIterator<Item = usize>) -> Vec<usize> {
        endpoints
            .into_iter()
            .filter(|it| self.coordinator.is_alive(*it) && !self.excluded.contains(it))
            .collect()
    }

    /// `ways` says whether each pair is measured from its first end, and from its second.
    pub fn time_pairs(
        &mut self,
        rounds: &[Round],
        ways: [bool; 2],
        repeat_time: Duration,
    ) -> Result<Vec<Flow>> {
        const READ_TIME: Duration = Duration::from_millis(2);
        let length = |time| self.flags.iters.map_or(Length::Time(time), Length::Count);
        let test = PairTest {
            setup: self.setup(if self.posts_from_gpus { Traffic::PairsFromGpus } else { Traffic::Pairs }),
            reads: length(READ_TIME),
            writes: length(repeat_time),
            repeats: REPEATS,
            ways,
        };
        self.coordinator.pairs(rounds, &test)
    }

    /// Waits longer before each further measurement of a suspect, so that a noisy moment can pass.
    pub fn pause_before_retry(&self, attempt: usize) -> Result<()> {
        const STEP: Duration = Duration::from_millis(300);
        let watch = self.coordinator.watch();
        with_heartbeat(watch, || std::thread::sleep(STEP * attempt.min(3) as u32));
        watch.check()
    }

    /// The row fields `mem` and `variant`, which are left out where they have their defaults.
    pub fn mem_and_variant(&self) -> (Option<String>, Option<String>) {
        let mem = (self.flags.mem == Mem::Gpu).then(|| "gpu,gpu".into());
        (mem, (self.flags.rails == Rails::Cross).then(|| "cross".into()))
    }

    /// The counters of each endpoint that has an adapter and is alive.
    pub fn counters(&mut self) -> Result<BTreeMap<usize, Counters>> {
        let counters = |(endpoint, answer)| match answer {
            Some(Ok(Answer::Counters(counters))) => Some((endpoint, Counters(counters))),
            _ => None,
        };
        Ok(self.coordinator.ask_all(Action::Count)?.into_iter().enumerate().filter_map(counters).collect())
    }

    /// The endpoints to whose adapters no GPU can post, each with the cause.
    pub fn obstacles_to_gpu_posting(&mut self) -> Result<BTreeMap<usize, Error>> {
        let answers = self.coordinator.ask_all(Action::TryGpuPosting)?.into_iter().enumerate();
        Ok(answers.filter_map(|(endpoint, answer)| Some((endpoint, answer?.err()?))).collect())
    }

    /// Brings the backup of the results up to date.
    pub fn update_backup(&mut self, reporter: &mut Reporter) -> Result<()> {
        while let Some(delta) = reporter.take_delta() {
            self.coordinator.send_backup(BACKUP_RANK, delta)?;
        }
        let summary = reporter.take_summary_delta().filter(|delta| delta.len() <= MAX_DELTA_BYTES);
        summary.map_or(Ok(()), |delta| self.coordinator.send_backup(BACKUP_RANK, delta))
    }

    /// The ranks that were lost, each with the cause. `failure` is what ended the job early.
    pub fn lost_ranks(&self, failure: Option<&Error>) -> impl Iterator<Item = (&usize, &Error)> {
        // An interruption reaches the ranks one by one, and is no fault of those that it reached first.
        let is_interrupted = failure.is_some_and(|error| error.kind() == ErrorKind::Interrupted);
        self.coordinator
            .lost
            .iter()
            .filter(move |(_, loss)| !is_interrupted || loss.kind() != ErrorKind::Interrupted)
    }

    pub fn loss_findings(&self, failure: Option<&Error>) -> Vec<Finding> {
        let loss = |(&rank, loss): (&usize, &Error)| {
            let suffix =
                if loss.kind() == ErrorKind::RankLost { "; the others went on without it" } else { "" };
            let finding = Finding::from(loss).on([rank]).blaming([self.layout.records[rank].host.clone()]);
            Finding { message: format!("{loss}{suffix}"), ..finding }
        };
        self.lost_ranks(failure).map(loss).collect()
    }

    /// The transfers that failed, or whose data arrived wrong.
    pub fn transfer_findings(&self) -> Vec<Finding> {
        let Coordinator { failures, corruptions, .. } = &self.coordinator;
        let mut findings = Vec::new();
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
        findings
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
        let (mem, variant) = self.mem_and_variant();
        ScanRow {
            mem,
            variant: variant.filter(|_| pattern == Pattern::Pairs),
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
