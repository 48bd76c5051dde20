//! The rows that cannot run here, told once for each reason.

use std::collections::HashMap;

use railgauge_transfer::{Error, ErrorKind, Result};

use crate::results::{Finding, Severity};

#[derive(Default)]
pub struct Skipped {
    /// Each with the first row that it stopped.
    reasons: Vec<(Error, String)>,
    rows: HashMap<String, usize>,
}

impl Skipped {
    pub fn add(&mut self, row: impl ToString, reason: Error) {
        *self.rows.entry(reason.to_string()).or_insert_with(|| {
            self.reasons.push((reason, row.to_string()));
            0
        }) += 1;
    }

    /// A warning for each reason; or, where no rows are `left`, the first reason as an error.
    pub fn findings(self, left: usize) -> Result<Vec<Finding>> {
        if let (0, Some((reason, row))) = (left, self.reasons.first()) {
            let error = Error::new(ErrorKind::Unavailable, format!("could not run {row}: {reason}"));
            return Err(reason.remedy().into_iter().fold(error, Error::with_remedy));
        }
        let finding = |(reason, row): &(Error, String)| {
            let others = match self.rows[&reason.to_string()] - 1 {
                0 => String::new(),
                1 => " and 1 more row".into(),
                count => format!(" and {count} more rows"),
            };
            Finding {
                severity: Severity::Warning,
                message: format!("skipped {row}{others}: {reason}"),
                ..reason.into()
            }
        };
        Ok(self.reasons.iter().map(finding).collect())
    }
}
