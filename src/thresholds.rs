//! Limits that the user set on a row's figures. A miss is an error, so a suite can accept or reject hardware.

use std::fmt::Display;

use clap::Args;
use serde::{Deserialize, Serialize};

use crate::director::shares::{self, PairShare};
use crate::report::significant;
use crate::results::{Finding, PairRow, Severity};
use crate::site::{Site, name_ranks};

#[derive(Clone, Copy, Debug, Default, PartialEq, Args, Serialize, Deserialize)]
pub struct Thresholds {
    /// Fail if any pair of a bw row, or a collective's bus bandwidth, is under so many Gb/s
    #[arg(long, alias = "min-gbit-per-s", value_name = "GBIT", value_parser = limit)]
    pub min_gbit: Option<f64>,
    /// Fail if the median of any pair of a lat row, or of a collective, is over so many µs
    #[arg(long, alias = "max-latency-us", value_name = "US", value_parser = limit)]
    pub max_latency: Option<f64>,
}

fn limit(text: &str) -> Result<f64, String> {
    let limit = text.trim().parse().ok().filter(|limit: &f64| limit.is_finite() && *limit > 0.0);
    limit.ok_or_else(|| format!("`{text}` is not a plain number above 0"))
}

impl Thresholds {
    /// These, and `fallback`'s where they have none.
    pub fn or(self, fallback: &Self) -> Self {
        Self {
            min_gbit: self.min_gbit.or(fallback.min_gbit),
            max_latency: self.max_latency.or(fallback.max_latency),
        }
    }

    pub fn is_any_set(&self) -> bool {
        *self != Self::default()
    }

    pub fn judge(&self, what: impl Display, gbit_per_s: Option<f64>, p50_us: Option<f64>) -> Vec<Finding> {
        let slow = gbit_per_s.zip(self.min_gbit).filter(|(rate, least)| rate < least).map(|(rate, least)| {
            format!("{what} reached {} Gb/s, and min-gbit is {least}", significant(rate))
        });
        let late =
            p50_us.zip(self.max_latency).filter(|(latency, most)| latency > most).map(|(latency, most)| {
                format!("{what} took {} µs, and max-latency is {most}", significant(latency))
            });
        let remedy = "`railgauge doctor` on these nodes; `railgauge scan`, to tell a node from the fabric";
        slow.into_iter()
            .chain(late)
            .map(|message| Finding::new(Severity::Error, message).remedy(remedy))
            .collect()
    }

    /// Each pair by itself, since a total would hide a slow one.
    pub fn judge_pairs(&self, site: &Site, case: impl Display, row: &PairRow) -> Vec<Finding> {
        let of_pair = |PairShare { peers, gbit_per_s, p50_us }| {
            let device = site.device_of(peers[0]).map(|device| format!(" on {}", device.short_name()));
            let what =
                format!("{case} between {}{}", name_ranks(&peers, &site.facts), device.unwrap_or_default());
            let findings = self.judge(what, p50_us.is_none().then_some(gbit_per_s), p50_us);
            let [one, other] = peers;
            findings.into_iter().map(move |finding| finding.on([one.min(other), one.max(other)]))
        };
        let pairs = &site.pairs[..if self.is_any_set() { row.pairs } else { 0 }];
        shares::of_pairs(pairs, &row.streams).into_iter().flat_map(of_pair).collect()
    }
}
