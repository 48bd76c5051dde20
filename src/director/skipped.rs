//! The rows that cannot run here, told once for each reason.

use std::collections::{HashMap, HashSet};

use railgauge_transfer::{Error, ErrorKind, Result};

use crate::results::{Finding, Severity};

#[derive(Default)]
pub struct Skipped {
    /// Each with the first row that it stopped.
    reasons: Vec<(Error, String)>,
    rows: HashMap<String, usize>,
    /// The reasons that stopped a row with a threshold, which would otherwise seem to be met.
    failing: HashSet<String>,
}

impl Skipped {
    pub fn add(&mut self, row: impl ToString, reason: Error) {
        *self.rows.entry(reason.to_string()).or_insert_with(|| {
            self.reasons.push((reason, row.to_string()));
            0
        }) += 1;
    }

    pub fn add_held(&mut self, row: impl ToString, reason: Error, has_threshold: bool) {
        self.failing.extend(has_threshold.then(|| reason.to_string()));
        self.add(row, reason);
    }

    /// A warning for each reason; or, where no rows are `left`, the first reason as an error.
    pub fn findings(self, left: usize) -> Result<Vec<Finding>> {
        if let (0, Some((reason, row))) = (left, self.reasons.first()) {
            let error = Error::new(ErrorKind::Unavailable, format!("could not run {row}: {reason}"));
            return Err(reason.remedy().into_iter().fold(error, Error::with_remedy));
        }
        Ok(self.warnings())
    }

    /// One for each reason. It is an error if it stopped a row that has a threshold.
    pub fn warnings(self) -> Vec<Finding> {
        let finding = |(reason, row): &(Error, String)| {
            let others = match self.rows[&reason.to_string()] - 1 {
                0 => String::new(),
                1 => " and 1 more row".into(),
                count => format!(" and {count} more rows"),
            };
            let fails = self.failing.contains(&reason.to_string());
            let outcome = if fails { ", so a threshold is not met" } else { "" };
            Finding {
                severity: if fails { Severity::Error } else { Severity::Warning },
                message: format!("skipped {row}{others}{outcome}: {reason}"),
                ..reason.into()
            }
        };
        self.reasons.iter().map(finding).collect()
    }
}
