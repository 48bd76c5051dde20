//! A log, line by line. It may hold many runs, of several tools, from several ranks at once.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, Read};

use super::nccl::Nccl;
use super::osu::Osu;
use super::perftest::Perftest;
use super::{columns, prefix};
use crate::model::{Document, Finding, OtherRow, View};

const MAX_LINE: u64 = 1 << 20;
const MAX_ROWS: usize = 100_000;

/// Reads one tool's lines.
pub trait Tool {
    fn name(&self) -> &'static str;

    /// Takes a line that is no row: a title, a setting, a header, or noise.
    fn read_text(&mut self, line: &str) -> Result<(), String>;

    /// The row that the line is, or completes.
    fn row(&mut self, line: &str) -> Line;

    /// Whether it has had rows, and not yet the line that the tool prints after the last.
    fn is_unfinished(&self) -> bool {
        false
    }

    /// Whether the tool's summary says that data was wrong.
    fn has_failed(&self) -> bool {
        false
    }

    /// Adds what only a whole table tells.
    fn finish(&self, _rows: &mut [OtherRow]) -> Option<Finding> {
        None
    }
}

pub enum Line {
    Row(OtherRow),
    /// The line starts like a row, but is incomplete.
    Broken,
    Other,
}

impl Line {
    pub fn of(row: Option<OtherRow>, cells: &[&str]) -> Self {
        let is_number = |index: usize| cells.get(index).is_none_or(|cell| columns::figure(cell).is_some());
        match row {
            Some(row) => Self::Row(row),
            None if !cells.is_empty() && is_number(0) && is_number(1) => Self::Broken,
            None => Self::Other,
        }
    }
}

/// The reader for the tool whose heading `line` is part of.
fn tool_of(line: &str, file: &str) -> Option<Box<dyn Tool>> {
    let line = line.to_lowercase();
    if Perftest::owns(&line) {
        Some(Box::<Perftest>::default())
    } else if Osu::owns(&line) {
        Some(Box::<Osu>::default())
    } else {
        Nccl::owns(&line).then(|| Box::new(Nccl::new(file)) as _)
    }
}

pub fn is_log(start: &str) -> bool {
    // Every header has a `#`, and hardly any of the many lines of a table of pairs.
    let mut headers = start.lines().filter(|line| line.contains('#'));
    headers.any(|line| tool_of(prefix::split(&prefix::plain(line)).1, "").is_some())
}

/// One table, and the lines that lead up to it.
struct Run {
    tool: Box<dyn Tool>,
    origin: String,
    rows: Vec<OtherRow>,
    /// The number of decimals in the last cell of the last row.
    decimals: Option<usize>,
}

pub fn read(mut text: impl BufRead, file: &str) -> Result<Document, String> {
    let (mut runs, mut current) = (Vec::<Run>::new(), HashMap::<String, usize>::new());
    let (mut bytes, mut broken, mut rows, mut is_cut_off) = (Vec::new(), Vec::new(), 0, false);
    for number in 1.. {
        bytes.clear();
        if text.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes).map_err(|it| it.to_string())? == 0 {
            break;
        }
        let line = prefix::plain(&String::from_utf8_lossy(&bytes));
        let (label, line) = prefix::split(&line);
        // A heading has several such lines, so one starts a new run only after rows, or for another tool.
        let is_new = |name| {
            current.get(label).is_none_or(|&run| !runs[run].rows.is_empty() || runs[run].tool.name() != name)
        };
        if let Some(tool) = tool_of(line, file).filter(|tool| is_new(tool.name())) {
            current.insert(label.into(), runs.len());
            runs.push(Run { tool, origin: label.into(), rows: Vec::new(), decimals: None });
        }
        let Some(run) = current.get(label).map(|&run| &mut runs[run]) else { continue };
        let decimals =
            line.rsplit([' ', '\t']).next().map(|cell| cell.split_once('.').map_or(0, |it| it.1.len()));
        let is_open_ended = !bytes.ends_with(b"\n");
        match run.tool.row(line) {
            // A figure that lost its last digits would still be a figure. No tool prints fewer than two decimals.
            Line::Row(_) if is_open_ended && decimals < run.decimals.or(Some(2)) => is_cut_off = true,
            Line::Row(_) if rows == MAX_ROWS => return Err(format!("a log has at most {MAX_ROWS} rows")),
            Line::Row(row) => {
                run.rows.push(row);
                (rows, run.decimals) = (rows + 1, decimals);
            }
            Line::Broken if is_open_ended => is_cut_off = true,
            Line::Broken => broken.push(number),
            Line::Other if is_open_ended && run.tool.read_text(line).is_err() => is_cut_off = true,
            Line::Other => run.tool.read_text(line).map_err(|cause| format!("line {number}: {cause}"))?,
        }
    }
    if rows == 0 {
        return Err("the log has no whole row: the run failed, or the log was cut off".into());
    }
    let mut document = Document::new();
    if is_cut_off {
        document
            .findings
            .push(Finding::warning("input-cut-off", "the log is cut off within a line, which is left out"));
    } else if runs.iter().any(|run| run.tool.is_unfinished()) {
        document.findings.push(Finding::warning(
            "input-cut-off",
            "a table has no closing line, so the log may be cut off",
        ));
    }
    document.findings.extend(broken.first().map(|first| {
        let count = broken.len();
        let message =
            format!("lines that start as rows and are not whole are left out: {count}, from line {first}");
        Finding::warning("broken-lines", message)
    }));
    collect(runs, &mut document);
    Ok(document)
}

fn collect(mut runs: Vec<Run>, document: &mut Document) {
    let has_failed = runs.iter().any(|run| run.tool.has_failed());
    runs.retain(|run| !run.rows.is_empty());
    let has_origins = runs.iter().any(|run| run.origin != runs[0].origin);
    let (mut echoes, mut wrong) = (HashSet::new(), 0);
    for Run { tool, origin, mut rows, .. } in runs {
        let finding = tool.finish(&mut rows).filter(|finding| !document.findings.contains(finding));
        document.findings.extend(finding);
        for mut row in rows {
            // perftest's server prints its client's bandwidth again.
            if row.test == "bw" && tool.name() == Perftest::NAME {
                let view = View::of(&row);
                let figures =
                    ["benchmark", "bytes", "iterations", "gbit_per_s", "peak_gbit_per_s", "mmsg_per_s"];
                let figures = figures.map(|name| view.text(name));
                if echoes.remove(&figures) {
                    continue;
                }
                echoes.insert(figures);
            }
            row.set("tool", tool.name());
            if has_origins && !origin.is_empty() {
                row.set("origin", &*origin);
            }
            wrong += usize::from(row.get("verified").is_some_and(|verified| verified == false));
            document.results.push(row.into());
        }
    }
    let rows = if wrong > 0 { format!(" in {wrong} of the rows") } else { String::new() };
    let message = format!("the tool found wrong data{rows}");
    document.findings.extend((wrong > 0 || has_failed).then(|| Finding::error("wrong-data", message)));
}
