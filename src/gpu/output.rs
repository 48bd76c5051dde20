//! Where a study's rows and findings go: to the reporter at once, or on another node into a list for rank 0.

use railgauge_transfer::Result;
use serde::{Deserialize, Serialize};

use super::GpuRow;
use crate::report::{Progress, Reporter};
use crate::results::{Finding, Row};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Kept {
    rows: Vec<GpuRow>,
    findings: Vec<Finding>,
}

impl Kept {
    pub(super) fn add_to(self, reporter: &mut Reporter) -> Result<()> {
        reporter.add_all(self.rows.into_iter().map(|row| Row::Gpu(row.into())).collect(), None, self.findings)
    }
}

pub(super) struct Output<'a> {
    reporter: Option<&'a mut Reporter>,
    kept: Kept,
    /// The name of this node, in a job of several.
    node: Option<String>,
}

impl<'a> Output<'a> {
    pub(super) fn new(reporter: Option<&'a mut Reporter>, node: Option<String>) -> Self {
        Self { reporter, kept: Kept::default(), node }
    }

    pub(super) fn start_progress(&mut self, rows: usize) -> Progress {
        self.reporter.as_mut().map_or_else(Progress::hidden, |reporter| reporter.start_progress(rows))
    }

    pub(super) fn add_finding(&mut self, mut finding: Finding) {
        if let Some(node) = &self.node {
            finding.message = format!("{node}: {}", finding.message);
        }
        match &mut self.reporter {
            Some(reporter) => reporter.add_finding(finding),
            None => self.kept.findings.push(finding),
        }
    }

    pub(super) fn add_row(&mut self, row: GpuRow) -> Result<()> {
        let row = GpuRow { node: self.node.clone(), ..row };
        match &mut self.reporter {
            Some(reporter) => reporter.add_row(Row::Gpu(row.into()), Vec::new())?,
            None => self.kept.rows.push(row),
        }
        Ok(())
    }

    pub(super) fn into_kept(self) -> Kept {
        self.kept
    }
}
