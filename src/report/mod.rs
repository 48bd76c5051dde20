//! Showing results as they come, and keeping them whatever ends the job.

mod csv;
mod destination;
mod format;
mod grid;
pub mod html;
mod markdown;
mod progress;
mod prometheus;
mod table;

use std::collections::HashSet;
use std::io::Write;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use railgauge_transfer::{Error, Result, Watch};

pub use self::csv::as_text;
pub use self::destination::Destination;
pub use self::format::{Format, publish};
pub use self::grid::GridCell;
pub use self::markdown::literal;
pub use self::progress::Progress;
pub use self::table::{Cell, Tabular, significant};
use crate::cli::OutputFlags;
use crate::results::{Document, Environment, Finding, RankRecord, Row, Severity, spelled};
use crate::scan::Summary;
use crate::system_error;

/// Rank 0's document, with the places that it goes to.
pub struct Reporter {
    document: Document,
    format: Format,
    file: Option<Destination>,
    progress: Progress,
    watch: Watch,
    messages: HashSet<String>,
    next_save: Instant,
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
            next_save: Instant::now(),
            told: None,
        })
    }

    fn shows_table(&self) -> bool {
        self.file.as_ref().map_or(self.format == Format::Table, Destination::is_file)
    }

    pub fn describe(&mut self, ranks: Vec<RankRecord>) -> Result<()> {
        self.document.environment.ranks = ranks;
        if self.shows_table() {
            self.patiently(|| print(&table::preamble(&self.document.environment)))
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

    pub fn add_row(&mut self, row: Row, findings: Vec<Finding>) -> Result<()> {
        self.show(|document| document.results.push(row))?;
        findings.into_iter().for_each(|finding| self.add_finding(finding));
        self.progress.finish_row();
        self.save_so_far()
    }

    pub fn add_all(
        &mut self,
        rows: Vec<Row>,
        summary: Option<Summary>,
        findings: Vec<Finding>,
    ) -> Result<()> {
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
        self.patiently(|| self.progress.suspend(|| print(&lines)))
    }

    /// Keeps the file current, for when the process is killed outright, in a tenth of the time at most.
    fn save_so_far(&mut self) -> Result<()> {
        let began = Instant::now();
        // A collector would take the mark of an unfinished run for a fault, and raise an alarm.
        let is_due = began >= self.next_save && self.format != Format::Prometheus;
        let Some(file) = self.file.as_ref().filter(|file| file.is_file() && is_due) else {
            return Ok(());
        };
        self.document
            .findings
            .push(Finding::new(Severity::Error, "the run had not finished when this was written"));
        let text = self.format.render(&self.document);
        self.document.findings.pop();
        file.write(&text)?;
        self.next_save = Instant::now() + (began.elapsed() * 9).saturating_sub(Duration::from_millis(200));
        Ok(())
    }

    /// What the document has gained since the last call, for [`Document::absorb`].
    pub fn take_news(&mut self) -> String {
        let Document { schema, environment, results, findings, .. } = &self.document;
        let told = self.told.replace((results.len(), findings.len()));
        let Environment { command, version, started, ranks, .. } = environment;
        let ranks = if told.is_none() { ranks.clone() } else { Vec::new() };
        let environment = Environment {
            command: command.clone(),
            version: version.clone(),
            started: started.clone(),
            ranks,
            file: None,
        };
        let (rows_told, findings_told) = told.unwrap_or_default();
        let news = Document {
            schema: *schema,
            environment,
            results: results[rows_told..].to_vec(),
            findings: findings[findings_told..].to_vec(),
            placement: None,
            scan: None,
            parts: Vec::new(),
        };
        serde_json::to_string(&news).expect("a document is plain data")
    }

    /// A pipe's reader may take its time, and the other ranks must not take rank 0 for stalled meanwhile.
    fn patiently(&self, write: impl FnOnce() -> Result<()>) -> Result<()> {
        let ((writing, is_writing), watch) = (channel::<()>(), self.watch.clone());
        std::thread::spawn(move || {
            while is_writing.recv_timeout(watch.timeout() / 8) == Err(RecvTimeoutError::Timeout) {
                watch.note_progress();
            }
        });
        let written = write();
        drop(writing);
        written
    }

    pub fn has_errors(&self) -> bool {
        self.document.has_errors()
    }

    pub fn finish(self) -> Result<()> {
        self.progress.clear();
        let closing = table::closing(&self.document.shown());
        let shown = if self.shows_table() && !closing.is_empty() {
            self.patiently(|| print(&closing))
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
            Some(file) => self.patiently(|| file.write(&self.format.render(&self.document)))?,
            None if self.shows_table() => {}
            None => self.patiently(|| print(&self.format.render(&self.document)))?,
        }
        shown
    }
}

/// Prints the deputy's copy in the place of rank 0. A table or a file already has the rows.
pub fn rescue(mut document: Document, flags: &OutputFlags, loss: &Error) {
    announce(&loss.into());
    document.findings.push(loss.into());
    let format = Format::of(flags);
    if flags.out.is_none()
        && format != Format::Table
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
