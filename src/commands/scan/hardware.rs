//! What the hardware itself says of a scan: the ports' counters, and their ceilings.

use std::collections::BTreeMap;

use super::endpoints::{Ceilings, ScanLayout};
use crate::analysis::ceiling::{IMPOSSIBLE_PERCENT, LOW_PERCENT_OF_PCIE, MIN_ASSESSED_BYTES};
use crate::model::{Endpoint, Finding, ScanSummary, Severity, median};
use crate::topology::Counters;

/// The findings of each endpoint's counters. Notes are dropped, since among many ports some always wait.
pub fn counted(layout: &ScanLayout, [before, after]: [&BTreeMap<usize, Counters>; 2]) -> Vec<Finding> {
    let of_endpoint = |(index, after): (&usize, &Counters)| {
        let endpoint = &layout.endpoints[*index];
        let findings = after.findings_since(before.get(index)?, &endpoint.to_string());
        Some(findings.into_iter().map(move |finding| finding.on([endpoint.rank]).blaming(endpoint.part())))
    };
    let findings = after.iter().filter_map(of_endpoint).flatten();
    findings.filter(|finding| finding.severity > Severity::Info).collect()
}

/// Gives each endpoint its share of the ceiling. Warns of a rail that is slow throughout, and so has no outlier.
pub fn check_ceilings(summary: &mut ScanSummary, layout: &ScanLayout, bytes: usize) -> Vec<Finding> {
    for (record, ceilings) in summary.endpoints.iter_mut().zip(&layout.ceilings) {
        record.ceiling_percent =
            record.lower_rate().zip(*ceilings).map(|(rate, Ceilings { lowest, link })| {
                // An endpoint that is faster than its PCIe allows has shown that link to be made up.
                let percent = |ceiling| 100.0 * f64::from(rate) / ceiling;
                percent(if percent(lowest) > IMPOSSIBLE_PERCENT { link } else { lowest }) as f32
            });
    }
    let of_rail = |rail: &Vec<usize>| {
        let typical =
            median(&mut Vec::from_iter(rail.iter().filter_map(|&it| summary.endpoints[it].ceiling_percent)))?;
        let first = &layout.endpoints[rail[0]];
        let message = format!(
            "the whole rail of {first} is slow: typically {typical:.0}% of what links and PCIe allow"
        );
        let remedy =
            "`railgauge bw` on two nodes alone: if that is faster, the fabric is oversubscribed or congested";
        let is_low = bytes >= MIN_ASSESSED_BYTES && f64::from(typical) < LOW_PERCENT_OF_PCIE;
        let part = Endpoint::rail_part(&Vec::from_iter(rail.iter().map(|&it| &layout.endpoints[it])));
        is_low.then(|| Finding::warning("slow-rail", message).blaming(part).remedy(remedy))
    };
    let mut findings = Vec::from_iter(layout.rails.iter().filter_map(of_rail));
    // Where every rail is slow, the cause is one that they share.
    if findings.len() == layout.rails.len().max(2) {
        findings[0].blames = findings.iter().flat_map(|finding| finding.blames.clone()).collect();
        findings[0].message += &format!(". So are the other {} rails", layout.rails.len() - 1);
        findings.truncate(1);
    }
    findings
}
