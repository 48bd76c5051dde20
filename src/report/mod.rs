//! Showing results as they come, and keeping them whatever ends the job.

mod csv;
mod destination;
mod format;
mod grid;
pub mod html;
mod markdown;
mod pacing;
mod progress;
mod prometheus;
mod table;

use std::collections::HashSet;
use std::io::Write;
use std::sync::mpsc::{RecvTimeoutError, channel};

use railgauge_transfer::{Error, Result, Watch};

pub use self::csv::as_text;
pub use self::destination::Destination;
pub use self::format::{Format, publish};
pub use self::grid::GridCell;
pub use self::markdown::literal;
pub use self::pacing::Pacing;
pub use self::progress::Progress;
pub use self::table::{Cell, Tabular, significant};
use crate::cli::{AdapterFlags, OutputFlags};
use crate::results::{
    Document, Environment, Finding, RankRecord, Row, Service, Severity, UNFINISHED, View, fields_of, spelled,
};
use crate::scan::Summary;
use crate::stats::Clock;
use crate::system_error;

/// The deputy's news has to fit one of a job's values.
const MAX_ROWS_IN_NEWS: usize = 4096;

/// Rank 0's document, with the places that it goes to.
pub struct Reporter {
    document: Document,
    format: Format,
    file: Option<Destination>,
    progress: Progress,
    watch: Watch,
    messages: HashSet<String>,
    pacing: Pacing,
    service: Option<Service>,
    /// The summary of a scan that goes on. It is for drafts only, since a table would print it.
    scan_so_far: Option<Summary>,
    /// How many rows and findings the deputy has, once it has any news.
    told: Option<(usize, usize)>,
}

impl Reporter {
    pub fn new(flags: &OutputFlags, watch: &Watch) -> Result<Self> {
        Ok(Self {
            document: Document::new(),
            format: Format::of(flags),
            file: flags.out.as_deref().map(Destination::check).transpose()?,
            progress: Progress::hidden(),
            watch: watch.clone(),
            messages: HashSet::new(),
            pacing: Pacing::new(),
            service: None,
            scan_so_far: None,
            told: None,
        })
    }

    /// Has each row that uses an adapter record the service level and traffic class of `flags`.
    pub fn with_service(self, flags: &AdapterFlags) -> Self {
        Self {
            service: Some(Service { sl: flags.sl.unwrap_or(0), tclass: flags.tclass.unwrap_or(0) }),
            ..self
        }
    }

    fn completed(&self, row: Row) -> Row {
        match self.service.filter(|_| View::of(&row).uses_adapter()) {
            Some(service) => row.with_fields(fields_of(&service)),
            None => row,
        }
    }

    fn shows_table(&self) -> bool {
        self.file.as_ref().map_or(self.format == Format::Table, Destination::is_file)
    }

    pub fn describe(&mut self, ranks: Vec<RankRecord>) -> Result<()> {
        let tick = || Clock::get().picoseconds_per_tick().round() / 1e3;
        self.document.environment.clock_tick_ns = (!ranks.is_empty()).then(tick);
        self.document.environment.ranks = ranks;
        if self.shows_table() {
            patiently(&self.watch, || print(&table::preamble(&self.document.environment)))
        } else {
            Ok(())
        }
    }

    pub fn start_progress(&mut self, rows: usize) -> Progress {
        self.progress = Progress::new(rows);
        self.progress.clone()
    }

    /// A finding that holds for many rows is kept once.
    pub fn add_finding(&mut self, finding: Finding) {
        if self.messages.insert(finding.message.clone()) {
            self.progress.suspend(|| announce(&finding));
            self.document.findings.push(finding);
        }
    }

    /// The failure that ended the run before all its rows were measured.
    pub fn add_failure(&mut self, finding: Finding) {
        self.document.partial = true;
        self.add_finding(finding);
    }

    pub fn add_row(&mut self, row: Row, findings: Vec<Finding>) -> Result<()> {
        let row = self.completed(row);
        self.show(|document| document.results.push(row))?;
        findings.into_iter().for_each(|finding| self.add_finding(finding));
        self.progress.finish_row();
        if self.draft_file().is_some() {
            self.save_draft(self.document.results.len(), || None);
        }
        Ok(())
    }

    /// Adds the rows of a scan that has measured so many `pairs`. It asks for the `summary` only when a draft is due.
    pub fn add_scanned(&mut self, rows: Vec<Row>, pairs: usize, summary: impl FnOnce() -> Summary) {
        let rows = Vec::from_iter(rows.into_iter().map(|row| self.completed(row)));
        self.document.results.extend(rows);
        self.save_draft(pairs, || Some(summary()));
    }

    pub fn add_all(
        &mut self,
        rows: Vec<Row>,
        summary: Option<Summary>,
        findings: Vec<Finding>,
    ) -> Result<()> {
        let rows = Vec::from_iter(rows.into_iter().map(|row| self.completed(row)));
        let summary = summary.map(|summary| summary.with_service(self.service));
        let shown = self.show(|document| {
            document.results.extend(rows);
            document.scan = summary;
        });
        findings.into_iter().for_each(|finding| self.add_finding(finding));
        shown
    }

    /// Prints the lines that `add` appends.
    fn show(&mut self, add: impl FnOnce(&mut Document)) -> Result<()> {
        let known = self.document.results.len();
        add(&mut self.document);
        if !self.shows_table() {
            return Ok(());
        }
        // New lines depend on the row before them, and on the matrix that it may be the end of.
        let is_a_line = |row: &Row| row.tabular().grid_cell().is_none() && !row.tabular().is_summarised();
        let first = self.document.results[..known].iter().rposition(is_a_line).unwrap_or(0);
        let shown = self.document.shown_from(first);
        let lines = table::lines_from(&shown, shown.len() - self.document.shown_from(known).len());
        patiently(&self.watch, || self.progress.suspend(|| print(&lines)))
    }

    /// A collector would take the mark of an unfinished run for a fault, so metrics have no drafts.
    fn draft_file(&self) -> Option<&Destination> {
        self.file.as_ref().filter(|file| file.is_file() && self.format != Format::Prometheus)
    }

    /// Keeps the file current, for when the process is killed outright. The run goes on if that fails.
    fn save_draft(&mut self, items: usize, scan: impl FnOnce() -> Option<Summary>) {
        let (mut pacing, watch) = (std::mem::replace(&mut self.pacing, Pacing::new()), self.watch.clone());
        let saved = pacing.draft(items, || {
            patiently(&watch, || {
                if let Some(summary) = scan() {
                    self.scan_so_far = Some(summary.with_service(self.service));
                }
                self.write_draft()
            })
        });
        self.pacing = pacing;
        if let Err(error) = saved {
            self.add_finding(Finding::new(Severity::Warning, format!("a draft was not saved: {error}")));
        }
    }

    /// Returns its size.
    fn write_draft(&mut self) -> Result<usize> {
        let Some(file) = self.draft_file().cloned() else { return Ok(0) };
        let document = &mut self.document;
        let scan = std::mem::replace(&mut document.scan, self.scan_so_far.clone());
        document.findings.push(Finding::new(Severity::Error, UNFINISHED));
        document.partial = true;
        let text = self.format.render(document);
        document.findings.pop();
        (document.partial, document.scan) = (false, scan);
        file.write(&text).map(|()| text.len())
    }

    /// Whether the deputy would have to print rows that it does not have yet.
    pub fn has_news(&self) -> bool {
        self.file.is_none() && self.told.is_none_or(|(rows, _)| rows < self.document.results.len())
    }

    /// What the document has gained since the last call, for [`Document::absorb`].
    pub fn take_news(&mut self) -> String {
        let Document { environment, results, findings, .. } = &self.document;
        let (rows_told, findings_told) = self.told.unwrap_or_default();
        let rows = results.len().min(rows_told + MAX_ROWS_IN_NEWS);
        let news = Document {
            environment: if self.told.is_none() { environment.clone() } else { Environment::default() },
            results: results[rows_told..rows].to_vec(),
            findings: findings[findings_told..].to_vec(),
            ..Document::new()
        };
        self.told = Some((rows, findings.len()));
        serde_json::to_string(&news).expect("a document is plain data")
    }

    /// A scan's latest summary, as news, unless it has been told or goes to a file.
    pub fn take_scan_news(&mut self) -> Option<String> {
        let scan = Some(self.scan_so_far.take_if(|_| self.file.is_none())?);
        Some(serde_json::to_string(&Document { scan, ..Document::new() }).expect("a document is plain data"))
    }

    pub fn has_errors(&self) -> bool {
        self.document.has_errors()
    }

    pub fn finish(self) -> Result<()> {
        self.progress.clear();
        let closing = table::closing(&self.document.shown());
        let shown = if self.shows_table() && !closing.is_empty() {
            patiently(&self.watch, || print(&closing))
        } else {
            Ok(())
        };
        match &self.file {
            // A run that measured nothing must not wipe out the results of one that did.
            Some(file) if self.document.shown().is_empty() && file.has_contents() => {
                announce(&Finding::new(
                    Severity::Info,
                    "nothing was measured, so the file of --out is as it was",
                ));
            }
            Some(file) => patiently(&self.watch, || file.write(&self.format.render(&self.document)))?,
            None if self.shows_table() => {}
            None => patiently(&self.watch, || print(&self.format.render(&self.document)))?,
        }
        shown
    }
}

/// Runs slow work, such as writing to a pipe, and keeps the other ranks from taking rank 0 for stalled meanwhile.
pub fn patiently<R>(watch: &Watch, work: impl FnOnce() -> R) -> R {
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

/// Prints the deputy's copy in the place of rank 0. A file already has the rows, and so does any table but a scan's.
pub fn rescue(mut document: Document, flags: &OutputFlags, loss: &Error) {
    announce(&loss.into());
    document.findings.push(loss.into());
    document.partial = true;
    let format = Format::of(flags);
    if flags.out.is_none()
        && (format != Format::Table || document.scan.is_some())
        && let Err(error) = print(&format.render(&document))
    {
        announce(&(&error).into());
    }
}

pub fn announce(finding: &Finding) {
    // There is nowhere left to report a failure to.
    let _ = std::io::stderr().write_all(describe(finding).as_bytes());
}

fn describe(finding: &Finding) -> String {
    let remedy = finding.remedy.as_ref().map(|remedy| format!("  try: {remedy}\n"));
    format!("{}: {}\n{}", spelled(finding.severity), finding.message, remedy.unwrap_or_default())
}

pub fn print(text: &str) -> Result<()> {
    let mut out = std::io::stdout().lock();
    out.write_all(text.as_bytes())
        .and_then(|()| out.flush())
        .map_err(|cause| system_error("write the results", cause))
}
