//! Endpoints, switches and paths whose latency alone stands out.

use std::collections::BTreeMap;

use super::{Analysis, Diagnosis};
use crate::analysis::Sets;
use crate::model::{Finding, Matrix, median, significant};

/// One or two more switches on the path cannot explain a latency of this many times the typical one.
const MAX_LATENCY_RATIO: f32 = 2.1;

/// An endpoint, with its latency and the typical one.
pub type LatencyOutlier = (usize, [f32; 2]);

/// Each endpoint's median, outward or inward, whichever is worse. In half a matrix, one of the two may rest on just
/// a few peers, and then does not count.
pub fn of_endpoints(matrix: &Matrix) -> Vec<Option<f32>> {
    let mut counts = vec![[0; 2]; matrix.endpoints.len()];
    for [from, to] in matrix.samples.iter().filter(|it| !it.latency_us.is_nan()).map(|it| it.ends()) {
        counts[from][0] += 1;
        counts[to][1] += 1;
    }
    // Negating picks the lower median of an even count, since one bad peer of two is not this endpoint's fault.
    let worse = |(medians, counts): ([Option<f32>; 2], [usize; 2])| {
        let ways = (0..2).filter(|&way| 3 * counts[way] > 2 * counts[1 - way]);
        ways.filter_map(|way| medians[way]).map(|negated| -negated).reduce(f32::max)
    };
    matrix.medians(|sample| -sample.latency_us).into_iter().zip(counts).map(worse).collect()
}

impl Analysis<'_> {
    pub(super) fn find_outliers(&self) -> Vec<LatencyOutlier> {
        let (mut rails, blamed) = (BTreeMap::<_, Vec<_>>::new(), self.blamed());
        for (rail, latency) in self.norms.rails.iter().zip(&self.latencies) {
            rails.entry(rail).or_default().extend(*latency);
        }
        let typical = BTreeMap::from_iter(rails.into_iter().map(|(rail, mut all)| (rail, median(&mut all))));
        let outlier = |it: usize| Some((it, [self.latencies[it]?, typical[&self.norms.rails[it]]?]));
        let outliers = (0..self.latencies.len()).filter(|it| !blamed.contains(it)).filter_map(outlier);
        outliers.filter(|(_, [own, typical])| self.is_latency_high(*own, *typical)).collect()
    }

    pub fn is_latency_high(&self, latency: f32, typical: f32) -> bool {
        typical > 0.0 && latency >= typical * (1.0 + self.tolerance)
    }

    pub(super) fn of_latencies(&self) -> Vec<Diagnosis> {
        let (severe, mild): (Vec<LatencyOutlier>, _) =
            self.outliers.iter().partition(|(_, [own, typical])| *own > typical * MAX_LATENCY_RATIO);
        let error = |group: Vec<LatencyOutlier>| {
            let members = Vec::from_iter(group.iter().map(|(endpoint, _)| *endpoint));
            let finding = if let [endpoint] = members[..] {
                let remedy = "run `railgauge doctor` there; look at its CPU governor, PCIe power saving, and for other processes";
                let finding = Finding::error("high-latency", self.describe_latency(&group)?);
                finding.blaming(self.matrix.endpoints[endpoint].part()).remedy(remedy)
            } else {
                let remedy = "they are quick among themselves, so check their switch's uplinks: `iblinkinfo`, `ibqueryerrors`";
                Finding::error("high-uplink-latency", self.describe_latency(&group)?).remedy(remedy)
            };
            Some((finding.on(self.ranks(&members)), members))
        };
        let remedy = "nothing, if more switches lie on the way; else `railgauge doctor` there";
        let ranks = self.ranks(&Vec::from_iter(mild.iter().map(|(endpoint, _)| *endpoint)));
        let warning =
            |message| (Finding::warning("raised-latency", message).on(ranks).remedy(remedy), Vec::new());
        let warnings = [self.describe_latency(&mild).map(warning), self.of_late_paths()];
        self.behind_one_switch(severe).into_iter().map(error).chain(warnings).flatten().collect()
    }

    /// Groups the outliers that have a low latency with each other, and so probably share a switch.
    fn behind_one_switch(&self, outliers: Vec<LatencyOutlier>) -> Vec<Vec<LatencyOutlier>> {
        let (mut limits, mut sets) = (vec![0.0; self.latencies.len()], Sets::new(self.latencies.len()));
        outliers
            .iter()
            .for_each(|&(endpoint, [_, typical])| limits[endpoint] = typical * (1.0 + self.tolerance));
        let mut are_quick = BTreeMap::new();
        for sample in self.matrix.samples.iter().take_while(|_| outliers.len() > 1) {
            let [from, to] = sample.ends();
            if limits[from] > 0.0 && limits[to] > 0.0 {
                *are_quick.entry([from.min(to), from.max(to)]).or_insert(true) &=
                    sample.latency_us < limits[from];
            }
        }
        are_quick.into_iter().filter(|(_, is_quick)| *is_quick).for_each(|(ends, _)| sets.join(ends));
        let (labels, mut groups) = (sets.labels(), BTreeMap::<_, Vec<_>>::new());
        outliers.into_iter().for_each(|outlier| groups.entry(labels[outlier.0]).or_default().push(outlier));
        groups.into_values().collect()
    }

    fn describe_latency(&self, outliers: &[LatencyOutlier]) -> Option<String> {
        let [own, typical] = outliers.iter().map(|it| it.1).max_by(|a, b| a[0].total_cmp(&b[0]))?;
        let members = Vec::from_iter(outliers.iter().map(|it| it.0));
        let bound = if members.len() > 1 { "up to " } else { "" };
        let [own, typical] = [own, typical].map(significant);
        Some(format!(
            "latency is high at {}: {bound}{own} µs, where {typical} is typical",
            self.names(&members)
        ))
    }

    /// Pairs that are far slower than either end is with others.
    fn of_late_paths(&self) -> Option<Diagnosis> {
        let mut limits = Vec::from_iter(
            self.latencies.iter().map(|it| it.map_or(f32::INFINITY, |it| it * MAX_LATENCY_RATIO)),
        );
        self.blamed().into_iter().for_each(|endpoint| limits[endpoint] = f32::INFINITY);
        let late =
            self.matrix.samples.iter().filter(|it| it.ends().iter().all(|&end| it.latency_us > limits[end]));
        let worst = late.clone().max_by(|a, b| a.latency_us.total_cmp(&b.latency_us))?;
        let [from, to] = worst.ends().map(|end| &self.matrix.endpoints[end]);
        let message = format!(
            "paths with over {MAX_LATENCY_RATIO} times the usual latency of their ends: {}, up to {} µs from {from} to {to}",
            late.count(),
            significant(worst.latency_us)
        );
        let finding = Finding::warning("high-path-latency", message).on(self.ranks(&worst.ends()));
        let remedy = "measure it again; then check the switch ports on that route: `ibtracert`";
        Some((finding.remedy(remedy), Vec::new()))
    }
}
