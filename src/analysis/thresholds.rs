//! Comparing figures with the user's thresholds. A miss is an error, so a suite can accept or reject hardware.

use std::collections::BTreeMap;

use crate::model::{Cell, Field, Finding, Role, Row, View, significant};
use crate::options::Thresholds;

/// A row, or a part of one that has to meet the thresholds by itself.
pub struct Measured {
    /// What it is, as the subject of a sentence.
    pub what: String,
    pub ranks: Vec<usize>,
    /// The parts to blame if it misses a threshold.
    pub blames: Vec<String>,
    pub gbit_per_s: Option<f64>,
    pub p50_us: Option<f64>,
}

impl Measured {
    /// The row as a whole.
    pub fn of_row(row: &Row) -> Self {
        let view = View::of(row);
        let cells = row.tabular().cells();
        let is_setting =
            |cell: &&Cell| Field::named(cell.title).is_some_and(|field| field.role == Role::Setting);
        let settings = cells.iter().filter(is_setting).map(|cell| format!(", {} {}", cell.title, cell.text));
        Self {
            what: row.tabular().heading() + &String::from_iter(settings),
            ranks: row.tabular().ranks().unwrap_or_default().to_vec(),
            blames: Vec::new(),
            gbit_per_s: view.figure("gbit_per_s"),
            p50_us: view.figure("latency_us/p50"),
        }
    }
}

/// Compares a job's rows with the thresholds, and remembers which thresholds have been tested.
#[derive(Default)]
pub struct ThresholdCheck {
    thresholds: Thresholds,
    /// For the name of each threshold that was set, whether any figure was compared with it.
    was_tested: BTreeMap<&'static str, bool>,
}

impl ThresholdCheck {
    /// Sets the thresholds of the rows that follow.
    pub fn set(&mut self, thresholds: Thresholds) {
        self.thresholds = thresholds;
        for (name, limit) in [("min-gbit", thresholds.min_gbit), ("max-latency", thresholds.max_latency)] {
            if limit.is_some() {
                self.was_tested.entry(name).or_default();
            }
        }
    }

    pub fn is_any_set(&self) -> bool {
        self.thresholds.is_any_set()
    }

    pub fn check(&mut self, Measured { what, ranks, blames, gbit_per_s, p50_us }: Measured) -> Vec<Finding> {
        let mut misses = Vec::new();
        if let (Some(rate), Some(least)) = (gbit_per_s, self.thresholds.min_gbit) {
            self.was_tested.insert("min-gbit", true);
            if rate < least {
                let message = format!("{what} reached {} Gb/s, and min-gbit is {least}", significant(rate));
                misses.push(Finding::error("below-min-gbit", message));
            }
        }
        if let (Some(latency), Some(most)) = (p50_us, self.thresholds.max_latency) {
            self.was_tested.insert("max-latency", true);
            if latency > most {
                let message = format!("{what} took {} µs, and max-latency is {most}", significant(latency));
                misses.push(Finding::error("above-max-latency", message));
            }
        }
        let remedy = "`railgauge doctor` on these nodes; `railgauge scan`, to tell a node from the fabric";
        misses.into_iter().map(|miss| miss.on(ranks.clone()).blaming(blames.clone()).remedy(remedy)).collect()
    }

    /// Returns an error for each threshold that was never tested, since it would otherwise pass any hardware.
    pub fn untested(&self) -> Vec<Finding> {
        let names = self.was_tested.iter().filter(|(_, was_tested)| !**was_tested).map(|(name, _)| name);
        let messages = names.map(|name| format!("{name} is not met, since no row has a figure for it"));
        messages.map(|message| Finding::error("threshold-untested", message)).collect()
    }
}
