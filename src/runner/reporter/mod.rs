//! Showing results as they come, and writing them when the job ends.

mod posting;
mod saving;

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{RecvTimeoutError, channel};

use railgauge_collectives::Machine;
use railgauge_transfer::{Error, Result, Watch};

use super::Pacing;
use crate::analysis::{Measured, ThresholdCheck};
use crate::measure::Clock;
use crate::model::{
    Document, FabricRecord, Finding, NodeRecord, Post, RankRecord, Row, ScanSummary, Service, Status,
    Verdict, View, fields_of, unavailable, unlisted_field,
};
use crate::options::{CommonFlags, Format};
use crate::output::{Destination, Progress, announce, print, table};

/// Rank 0's document, with the places that it goes to.
pub struct Reporter {
    document: Document,
    format: Format,
    file: Option<Destination>,
    pub progress: Progress,
    pub thresholds: ThresholdCheck,
    watch: Watch,
    messages: HashSet<String>,
    /// The switch port of each adapter, where the fabric is known.
    switch_ports: HashMap<String, String>,
    pacing: Pacing,
    /// The service level and traffic class, which each row that uses an adapter records.
    service: Service,
    asked_post: Option<Post>,
    /// How the ranks post, if any does not through verbs. The same rows record that.
    post: Option<&'static str>,
    is_described: bool,
    /// The first failure, which decides the exit status unless a fault was found.
    failure: Option<Error>,
    has_found_fault: bool,
    /// What an unfinished scan or soak has so far. Drafts include it, and the final figures replace it.
    so_far: Document,
    /// Whether rows are kept from the table, because a summary is to follow.
    pub is_quiet: bool,
    /// How many rows and findings the backup has, once it has the environment.
    sent: Option<(usize, usize)>,
}

impl Reporter {
    pub fn new(CommonFlags { adapter, output, .. }: &CommonFlags, watch: &Watch) -> Result<Self> {
        Ok(Self {
            document: Document::new(),
            format: output.chosen_format(),
            file: output.out.as_deref().map(Destination::check).transpose()?,
            progress: Progress::new(0),
            thresholds: ThresholdCheck::default(),
            watch: watch.clone(),
            messages: HashSet::new(),
            switch_ports: HashMap::new(),
            pacing: Pacing::new(),
            service: Service { sl: adapter.path().sl, tclass: adapter.path().tclass },
            asked_post: adapter.post(),
            post: None,
            is_described: false,
            failure: None,
            has_found_fault: false,
            so_far: Document::new(),
            is_quiet: false,
            sent: None,
        })
    }

    fn completed(&self, mut row: Row) -> Row {
        debug_assert_eq!(unlisted_field(&row.fields()), None, "add it to the table in src/model/fields.rs");
        if View::of(&row).uses_adapter() {
            // A row of a sweep has its own.
            let (mut service, own) = (fields_of(&self.service), row.fields());
            service.retain(|name, _| !own.contains_key(name));
            row.add_fields(service);
            row.add_fields(self.post.map(|post| ("post".into(), post.into())).into_iter().collect());
        }
        row
    }

    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    fn shows_table(&self) -> bool {
        self.file.as_ref().map_or(self.format == Format::Table, Destination::is_file)
    }

    /// Records where the ranks run. In a suite, the first benchmark's records stay.
    pub fn describe(&mut self, ranks: Vec<RankRecord>) -> Result<()> {
        let (post, fallback) = posting::judge(self.asked_post, &ranks);
        self.post = post.or(self.post);
        self.add_findings(fallback);
        if std::mem::replace(&mut self.is_described, true) {
            return Ok(());
        }
        let tick = || Clock::get().picoseconds_per_tick().round() / 1e3;
        self.document.environment.clock_tick_ns = (!ranks.is_empty()).then(tick);
        self.document.environment.ranks = ranks;
        self.print_table(&table::preamble(&self.document.environment))
    }

    pub fn set_cost_model(&mut self, machine: Machine) {
        self.document.environment.cost_model = Some(machine);
    }

    pub fn set_nccl(&mut self, record: crate::model::NcclRecord) {
        self.document.environment.nccl = Some(record);
    }

    pub fn set_inventory(&mut self, inventory: Vec<NodeRecord>) {
        self.document.inventory = inventory;
    }

    pub fn set_fabric(&mut self, fabric: FabricRecord, switch_ports: HashMap<String, String>) {
        self.document.fabric = Some(fabric);
        self.switch_ports = switch_ports;
    }

    /// Sets the verdict so far, and saves it.
    pub fn set_verdict(&mut self, verdict: Verdict) {
        self.so_far.verdict = Some(verdict.clone());
        self.document.verdict = Some(verdict);
        self.save_draft(self.document.results.len(), |_| ());
    }

    /// Records that a required step could not run, which is no fault of the hardware.
    pub fn add_gap(&mut self, finding: Finding) {
        self.failure.get_or_insert_with(|| unavailable(&finding.message));
        self.keep(finding);
    }

    /// Prints a piece of the table, if standard output shows one.
    fn print_table(&self, text: &str) -> Result<()> {
        if !self.shows_table() || text.is_empty() {
            return Ok(());
        }
        with_heartbeat(&self.watch, || self.progress.suspend(|| print(text)))
    }

    /// Prints the table of `rows` although the reporter is quiet.
    pub fn print_summary(&self, rows: &[Row]) -> Result<()> {
        let rows = Vec::from_iter(rows.iter().map(Row::tabular));
        self.print_table(&(table::lines_from(&rows, 0) + &table::ending(&rows)))
    }

    pub fn add_finding(&mut self, finding: Finding) {
        self.has_found_fault |= finding.is_error();
        self.keep(finding);
    }

    pub fn add_findings(&mut self, findings: impl IntoIterator<Item = Finding>) {
        findings.into_iter().for_each(|finding| self.add_finding(finding));
    }

    /// Records a failure that kept rows from being measured.
    pub fn add_failure(&mut self, error: &Error) {
        self.document.partial = true;
        self.failure.get_or_insert_with(|| error.clone());
        self.keep(error.into());
    }

    /// A finding that holds for many rows is kept once.
    fn keep(&mut self, mut finding: Finding) {
        // The job's errors name a pod, where the ranks' records have its node.
        let ranks = &self.document.environment.ranks;
        if let [rank] = finding.ranks[..]
            && let Some(RankRecord { host, pod: Some(pod), .. }) = ranks.get(rank)
            && finding.blames == [pod.clone()]
        {
            finding.blames = vec![host.clone()];
        }
        finding.name_switch_ports(&self.switch_ports);
        if self.messages.insert(finding.message.clone()) {
            self.progress.suspend(|| announce(&finding));
            self.document.findings.push(finding);
        }
    }

    /// Compares each of the `parts` with the thresholds.
    pub fn check_thresholds(&mut self, parts: impl IntoIterator<Item = Measured>) -> Vec<Finding> {
        let parts = self.thresholds.is_any_set().then_some(parts).into_iter().flatten();
        parts.flat_map(|part| self.thresholds.check(part)).collect()
    }

    /// Shows a row, compares it with the thresholds, and saves it.
    pub fn add_row(&mut self, row: Row, mut findings: Vec<Finding>) -> Result<()> {
        findings.extend(self.check_thresholds(std::iter::once_with(|| Measured::of_row(&row))));
        self.add_checked_row(row, findings)
    }

    /// As [`add_row`](Self::add_row), for a row that has already been compared with the thresholds.
    pub fn add_checked_row(&mut self, row: Row, findings: Vec<Finding>) -> Result<()> {
        let row = self.completed(row);
        self.show(|document| document.results.push(row))?;
        self.add_findings(findings);
        self.progress.finish_row();
        if self.draft_file().is_some() {
            self.save_draft(self.document.results.len(), |_| ());
        }
        Ok(())
    }

    /// Adds the rows of a scan that has measured so many `pairs`. It asks for the `summary` only when a draft is due.
    pub fn add_scanned(&mut self, rows: Vec<Row>, pairs: usize, summary: impl FnOnce() -> ScanSummary) {
        let rows = Vec::from_iter(rows.into_iter().map(|row| self.completed(row)));
        self.document.results.extend(rows);
        let service = self.service;
        self.save_draft(pairs, |so_far| so_far.scan = Some(summary().with_service(service)));
    }

    pub fn add_all(
        &mut self,
        rows: Vec<Row>,
        summary: Option<ScanSummary>,
        findings: Vec<Finding>,
    ) -> Result<()> {
        let rows = Vec::from_iter(rows.into_iter().map(|row| self.completed(row)));
        let summary = summary.map(|summary| summary.with_service(self.service));
        self.so_far.scan.take_if(|_| summary.is_some());
        let shown = self.show(|document| {
            document.results.extend(rows);
            document.scan = summary;
        });
        self.add_findings(findings);
        shown
    }

    /// Prints the lines that `add` appends.
    fn show(&mut self, add: impl FnOnce(&mut Document)) -> Result<()> {
        let known = self.document.results.len();
        // In a suite, an earlier scan's summary has been printed already.
        let earlier_scan = self.document.scan.take();
        add(&mut self.document);
        let shown = self.print_from(known);
        self.document.scan = self.document.scan.take().or(earlier_scan);
        shown
    }

    fn print_from(&self, known: usize) -> Result<()> {
        if !self.shows_table() || self.is_quiet {
            return Ok(());
        }
        // The new lines depend on the row before them, and on any matrix that is still open.
        let is_a_line = |row: &Row| row.tabular().grid_cell().is_none() && !row.tabular().is_summarised();
        let first = self.document.results[..known].iter().rposition(is_a_line).unwrap_or(0);
        let shown = self.document.shown_from(first);
        self.print_table(&table::lines_from(&shown, shown.len() - self.document.shown_from(known).len()))
    }

    pub fn finish(self) -> Result<Status> {
        self.progress.clear();
        let ending = if self.is_quiet { String::new() } else { table::ending(&self.document.shown()) };
        let shown = self.print_table(&(ending + &table::verdict(&self.document)));
        match &self.file {
            // A run that measured nothing must not wipe out the results of one that did.
            Some(file)
                if self.document.shown().is_empty()
                    && self.document.verdict.is_none()
                    && file.has_contents() =>
            {
                let message = "nothing was measured, so the file of --out is as it was";
                announce(&Finding::info("nothing-measured", message));
            }
            Some(file) => with_heartbeat(&self.watch, || file.write(&self.format.render(&self.document)))?,
            None if self.shows_table() => {}
            None => with_heartbeat(&self.watch, || print(&self.format.render(&self.document)))?,
        }
        shown.map(|()| Status::of(self.has_found_fault, self.failure.as_ref()))
    }
}

/// Runs slow work, such as writing to a pipe, while reporting progress so that rank 0 does not seem stalled.
pub fn with_heartbeat<R>(watch: &Watch, work: impl FnOnce() -> R) -> R {
    let ((working, is_working), watch) = (channel::<()>(), watch.clone());
    std::thread::spawn(move || {
        while is_working.recv_timeout(watch.timeout() / 8) == Err(RecvTimeoutError::Timeout) {
            watch.note_progress();
        }
    });
    let outcome = work();
    drop(working);
    outcome
}
