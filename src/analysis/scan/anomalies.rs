//! What a comparison with the norm cannot see: a norm that is itself low, and endpoints with no figure.

use super::{Analysis, Diagnosis};
use crate::model::{Finding, Sample, significant};

impl Analysis<'_> {
    /// Where too few pairs are healthy to set the norm, they stand out above it.
    pub(super) fn of_fast_pairs(&self) -> Option<Diagnosis> {
        const DEVIATIONS: f32 = 8.0;
        let is_fast = |sample: &&Sample| {
            let noise = self.norms.at(sample.from.into()).noise;
            self.norms.share(sample) > 1.0 + (1.5 * self.tolerance).max(DEVIATIONS * noise)
        };
        let fast = self.matrix.samples.iter().filter(is_fast);
        let best = fast.clone().max_by(|a, b| a.gbit_per_s.total_cmp(&b.gbit_per_s))?;
        let [from, to] = best.ends().map(|end| &self.matrix.endpoints[end]);
        let message = format!(
            "most pairs may be slow: they reach {} Gb/s, and {} of {} reach up to {}, as from {from} to {to}",
            significant(self.norms.at(best.from.into()).gbit_per_s),
            fast.count(),
            self.matrix.samples.len(),
            significant(best.gbit_per_s)
        );
        let remedy = "nothing, if the fast ones share a host, or a switch of an oversubscribed fabric; else `railgauge doctor`";
        Some((Finding::warning("most-pairs-slow", message).remedy(remedy), Vec::new()))
    }

    /// Reports the endpoints that have no bandwidth in any row, while others have one.
    pub(super) fn of_blank_endpoints(&self) -> Option<Diagnosis> {
        let mut is_blank = vec![None; self.matrix.endpoints.len()];
        for sample in &self.matrix.samples {
            for end in sample.ends() {
                *is_blank[end].get_or_insert(true) &= sample.gbit_per_s.is_nan();
            }
        }
        let blank = Vec::from_iter((0..is_blank.len()).filter(|&endpoint| is_blank[endpoint] == Some(true)));
        let finding = Finding::error(
            "endpoint-unmeasured",
            format!("no row has a bandwidth for {}", self.names(&blank)),
        );
        let finding = finding.on(self.ranks(&blank)).remedy("find out why its transfers did not run");
        (!blank.is_empty() && is_blank.contains(&Some(false))).then_some((finding, blank))
    }
}
