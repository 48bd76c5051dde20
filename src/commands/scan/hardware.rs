//! What the hardware itself says of a scan: the ports' counters, and their ceilings.

use std::collections::BTreeMap;

use super::endpoints::{Ceilings, EndpointTable};
use crate::analysis::ceiling::{IMPOSSIBLE_PERCENT, LEAST_JUDGED_BYTES, LOW_PERCENT_OF_PCIE};
use crate::model::{Endpoint, Finding, ScanSummary, Severity, median};
use crate::topology::Counters;

/// Both are by endpoint. Each of many ports waits now and then, so only warnings are kept.
pub fn counted(
    table: &EndpointTable,
    before: &BTreeMap<usize, Counters>,
    after: &BTreeMap<usize, Counters>,
) -> Vec<Finding> {
    let of_endpoint = |(index, after): (&usize, &Counters)| {
        let endpoint = &table.endpoints[*index];
        let findings = after.findings_since(before.get(index)?, &endpoint.to_string());
        Some(findings.into_iter().map(move |finding| finding.on([endpoint.rank]).blaming(endpoint.part())))
    };
    let findings = after.iter().filter_map(of_endpoint).flatten();
    findings.filter(|finding| finding.severity > Severity::Info).collect()
}

/// A rail on which all are equally slow has no outlier to blame.
pub fn check_ceilings(summary: &mut ScanSummary, table: &EndpointTable, bytes: usize) -> Vec<Finding> {
    for (record, ceilings) in summary.endpoints.iter_mut().zip(&table.ceilings) {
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
        let first = &table.endpoints[rail[0]];
        let message = format!(
            "the whole rail of {first} is slow: typically {typical:.0}% of what links and PCIe allow"
        );
        let remedy =
            "`railgauge bw` on two nodes alone: if that is faster, the fabric is oversubscribed or congested";
        let is_low = bytes >= LEAST_JUDGED_BYTES && f64::from(typical) < LOW_PERCENT_OF_PCIE;
        let part = Endpoint::rail_part(&Vec::from_iter(rail.iter().map(|&it| &table.endpoints[it])));
        is_low.then(|| Finding::warning("slow-rail", message).blaming(part).remedy(remedy))
    };
    table.rails.iter().filter_map(of_rail).collect()
}
