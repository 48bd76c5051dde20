//! Showing results as they come, and keeping them whatever ends the job.

use std::collections::HashSet;
use std::sync::mpsc::{RecvTimeoutError, channel};

use railgauge_transfer::{Error, Result, Watch};

use super::Pacing;
use crate::analysis::{Measured, ThresholdCheck};
use crate::measure::Clock;
use crate::model::{
    Document, Environment, Finding, RankRecord, Row, ScanSummary, Service, Severity, Status, UNFINISHED,
    View, fields_of, json, unlisted_field,
};
use crate::options::{CommonFlags, Format};
use crate::output::{Destination, Progress, announce, print, table};

/// A delta for the backup has to fit into one message between ranks.
const MAX_ROWS_IN_DELTA: usize = 4096;

/// Rank 0's document, with the places that it goes to.
pub struct Reporter {
    document: Document,
    format: Format,
    file: Option<Destination>,
    pub progress: Progress,
    pub thresholds: ThresholdCheck,
    watch: Watch,
    messages: HashSet<String>,
    pacing: Pacing,
    /// The service level and traffic class, which each row that uses an adapter records.
    service: Service,
    is_described: bool,
    /// The first failure, which decides the exit status unless a fault was found.
    failure: Option<Error>,
    has_found_fault: bool,
    /// The summary of an unfinished scan. It is kept out of the document, or the table would print it.
    scan_so_far: Option<ScanSummary>,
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
            pacing: Pacing::new(),
            service: Service { sl: adapter.sl.unwrap_or(0), tclass: adapter.tclass.unwrap_or(0) },
            is_described: false,
            failure: None,
            has_found_fault: false,
            scan_so_far: None,
            sent: None,
        })
    }

    fn completed(&self, mut row: Row) -> Row {
        debug_assert_eq!(unlisted_field(&row.fields()), None, "add it to the table in src/model/fields.rs");
        if View::of(&row).uses_adapter() {
            row.add_fields(fields_of(&self.service));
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
        if std::mem::replace(&mut self.is_described, true) {
            return Ok(());
        }
        let tick = || Clock::get().picoseconds_per_tick().round() / 1e3;
        self.document.environment.clock_tick_ns = (!ranks.is_empty()).then(tick);
        self.document.environment.ranks = ranks;
        self.print_table(&table::preamble(&self.document.environment))
    }

    /// Prints a piece of the table, if standard output shows one.
    fn print_table(&self, text: &str) -> Result<()> {
        if !self.shows_table() || text.is_empty() {
            return Ok(());
        }
        with_heartbeat(&self.watch, || self.progress.suspend(|| print(text)))
    }

    pub fn add_finding(&mut self, finding: Finding) {
        self.has_found_fault |= finding.severity == Severity::Error;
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
    fn keep(&mut self, finding: Finding) {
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
            self.save_draft(self.document.results.len(), || None);
        }
        Ok(())
    }

    /// Adds the rows of a scan that has measured so many `pairs`. It asks for the `summary` only when a draft is due.
    pub fn add_scanned(&mut self, rows: Vec<Row>, pairs: usize, summary: impl FnOnce() -> ScanSummary) {
        let rows = Vec::from_iter(rows.into_iter().map(|row| self.completed(row)));
        self.document.results.extend(rows);
        self.save_draft(pairs, || Some(summary()));
    }

    pub fn add_all(
        &mut self,
        rows: Vec<Row>,
        summary: Option<ScanSummary>,
        findings: Vec<Finding>,
    ) -> Result<()> {
        let rows = Vec::from_iter(rows.into_iter().map(|row| self.completed(row)));
        let summary = summary.map(|summary| summary.with_service(self.service));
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
        if !self.shows_table() {
            return Ok(());
        }
        // The new lines depend on the row before them, and on any matrix that is still open.
        let is_a_line = |row: &Row| row.tabular().grid_cell().is_none() && !row.tabular().is_summarised();
        let first = self.document.results[..known].iter().rposition(is_a_line).unwrap_or(0);
        let shown = self.document.shown_from(first);
        self.print_table(&table::lines_from(&shown, shown.len() - self.document.shown_from(known).len()))
    }

    /// Prometheus files get no drafts, since a collector would take the unfinished run's error for a fault.
    fn draft_file(&self) -> Option<&Destination> {
        self.file.as_ref().filter(|file| file.is_file() && self.format != Format::Prometheus)
    }

    /// Keeps the file current, for when the process is killed outright. The run goes on if that fails.
    fn save_draft(&mut self, items: usize, scan: impl FnOnce() -> Option<ScanSummary>) {
        let (mut pacing, watch) = (std::mem::replace(&mut self.pacing, Pacing::new()), self.watch.clone());
        let saved = pacing.draft(items, || {
            with_heartbeat(&watch, || {
                if let Some(summary) = scan() {
                    self.scan_so_far = Some(summary.with_service(self.service));
                }
                self.write_draft()
            })
        });
        self.pacing = pacing;
        if let Err(error) = saved {
            self.add_finding(Finding::warning("draft-not-saved", format!("a draft was not saved: {error}")));
        }
    }

    /// Writes the document marked as unfinished, and returns the file's size.
    fn write_draft(&mut self) -> Result<usize> {
        let Some(file) = self.draft_file().cloned() else { return Ok(0) };
        let document = &mut self.document;
        let scan = document.scan.clone();
        document.scan = scan.clone().or_else(|| self.scan_so_far.clone());
        document.findings.push(Finding::error("unfinished", UNFINISHED));
        let was_partial = std::mem::replace(&mut document.partial, true);
        let text = self.format.render(document);
        document.findings.pop();
        (document.partial, document.scan) = (was_partial, scan);
        file.write(&text).map(|()| text.len())
    }

    /// What the document has gained since the last call, for [`Document::apply`]. There is nothing if the results go
    /// to a file, or if the backup has every row.
    pub fn take_delta(&mut self) -> Option<String> {
        if self.file.is_some() || self.sent.is_some_and(|(rows, _)| rows == self.document.results.len()) {
            return None;
        }
        let Document { environment, results, findings, .. } = &self.document;
        let (rows_sent, findings_sent) = self.sent.unwrap_or_default();
        let rows = results.len().min(rows_sent + MAX_ROWS_IN_DELTA);
        let delta = Document {
            environment: if rows_sent == 0 { environment.clone() } else { Environment::default() },
            results: results[rows_sent..rows].to_vec(),
            findings: findings[findings_sent..].to_vec(),
            ..Document::new()
        };
        self.sent = Some((rows, findings.len()));
        Some(json(&delta))
    }

    /// A scan's latest summary, as a delta, unless it has been sent or goes to a file.
    pub fn take_scan_delta(&mut self) -> Option<String> {
        let scan = Some(self.scan_so_far.take_if(|_| self.file.is_none())?);
        Some(json(&Document { scan, ..Document::new() }))
    }

    pub fn finish(self) -> Result<Status> {
        self.progress.clear();
        let shown = self.print_table(&table::ending(&self.document.shown()));
        match &self.file {
            // A run that measured nothing must not wipe out the results of one that did.
            Some(file) if self.document.shown().is_empty() && file.has_contents() => {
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
