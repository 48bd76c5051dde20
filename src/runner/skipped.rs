//! The rows that cannot run on this hardware, reported once for each reason.

use std::collections::{HashMap, HashSet};

use railgauge_transfer::{Error, ErrorKind, Result};

use crate::model::{Finding, reworded};

#[derive(Default)]
pub struct Skipped {
    /// Each reason, with the first row that it stopped.
    reasons: Vec<(Error, String)>,
    rows: HashMap<String, usize>,
    /// The reasons that stopped a row with a threshold, which would otherwise seem to be met.
    failing: HashSet<String>,
    /// Whether the rows that are being planned have thresholds.
    pub has_thresholds: bool,
}

impl Skipped {
    pub fn add(&mut self, row: impl ToString, reason: Error) {
        if self.has_thresholds {
            self.failing.insert(reason.to_string());
        }
        *self.rows.entry(reason.to_string()).or_insert_with(|| {
            self.reasons.push((reason, row.to_string()));
            0
        }) += 1;
    }

    /// One finding for each reason, which is an error if it stopped a row with a threshold. If no rows are `left`, the
    /// first reason ends the job.
    pub fn findings(self, left: usize) -> Result<Vec<Finding>> {
        if let (0, Some((reason, row))) = (left, self.reasons.first()) {
            return Err(reworded(reason, ErrorKind::Unavailable, format!("could not run {row}: {reason}")));
        }
        let finding = |(reason, row): &(Error, String)| {
            let others = match self.rows[&reason.to_string()] - 1 {
                0 => String::new(),
                1 => " and 1 more row".into(),
                count => format!(" and {count} more rows"),
            };
            let skipped = format!("skipped {row}{others}");
            let finding = if self.failing.contains(&reason.to_string()) {
                let message = format!("{skipped}, so a threshold is not met: {reason}");
                Finding::error("threshold-untested", message)
            } else {
                Finding::warning("rows-skipped", format!("{skipped}: {reason}"))
            };
            finding.on(reason.rank()).with_remedy_of(reason)
        };
        Ok(self.reasons.iter().map(finding).collect())
    }
}
