//! Finding a switch without knowing the cabling: its endpoints are slow with most others, but not with each other.

use std::collections::{BTreeMap, HashMap};

use super::{Count, Culprit, Search};
use crate::analysis::Sets;

/// Behind an uplink that serves half of all endpoints, half of the pairs are slow.
const SUSPECT_PERCENT: usize = 40;
const FAULTY_PERCENT: usize = 80;

/// Another group, and the counts of the pairs that cross to it.
type Crossing = (Option<usize>, Count);

impl Search<'_> {
    /// Joins suspects that are healthy with each other, in each direction that was measured.
    pub(super) fn form_groups(&mut self, counts: &[[Count; 2]]) {
        let mut suspects = 0;
        let indexes = Vec::from_iter(counts.iter().map(|counts| {
            counts.iter().any(|count| count.is_at_least(SUSPECT_PERCENT)).then(|| {
                suspects += 1;
                suspects - 1
            })
        }));
        let among_suspects = self.matrix.samples.iter().filter_map(|sample| {
            let [from, to] = sample.ends();
            let (one, other): (usize, usize) = (indexes[from]?, indexes[to]?);
            Some((sample, one.min(other) * suspects + one.max(other)))
        });
        let mut slow_bits = vec![0u64; (suspects * suspects).div_ceil(64)];
        for (_, bit) in among_suspects.clone().filter(|(sample, _)| self.norms.is_slow(sample)) {
            slow_bits[bit / 64] |= 1 << (bit % 64);
        }
        let mut groups = Sets::new(counts.len());
        for (sample, _) in among_suspects.filter(|(_, bit)| slow_bits[bit / 64] >> (bit % 64) & 1 == 0) {
            groups.join(sample.ends());
        }
        self.groups = groups.labels();
    }

    /// The size of each group, at the index of its first member. All other entries are 0.
    pub(super) fn group_sizes(&self) -> Vec<usize> {
        let mut sizes = vec![0; self.groups.len()];
        self.groups.iter().for_each(|&group| sizes[group] += 1);
        sizes
    }

    /// The smaller side of a slow cut is blamed, since the larger is the rest of the fabric.
    pub(super) fn blame_uplinks(&mut self, counts: &[[Count; 2]]) {
        let sizes = self.group_sizes();
        if sizes.iter().all(|&size| size < 2) {
            return;
        }
        self.add_blamed_to_groups(counts, &sizes);
        let crossings = self.crossings(&sizes);
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for (endpoint, &group) in self.groups.iter().enumerate().filter(|&(_, &group)| sizes[group] > 1) {
            members.entry(group).or_default().push(endpoint);
        }
        let mut members = Vec::from_iter(members);
        let class = |(group, members): &(usize, Vec<usize>)| (self.norms.rails[*group], members.len());
        members.sort_by_key(class);
        for equals in Vec::from_iter(members.chunk_by(|one, other| class(one) == class(other))) {
            let faulty = Vec::from_iter(equals.iter().filter_map(|(group, members)| {
                let ways = [0, 1].map(|way| {
                    let crossings = crossings.get(&(*group, way)).into_iter().flatten();
                    let open = crossings
                        .filter(|(other, _)| other.is_none_or(|it| self.uplinks[it][1 - way].is_none()));
                    let mut sum = Count::default();
                    open.for_each(|(_, count)| {
                        sum = Count { slow: sum.slow + count.slow, all: sum.all + count.all }
                    });
                    sum.slow > 1 && sum.is_at_least(FAULTY_PERCENT)
                });
                ways.contains(&true).then_some((*group, members.clone(), ways))
            }));
            let spine = (faulty.len() > 1 && self.cover_the_rail(faulty.iter().map(|it| it.0)))
                .then(|| self.add_fault(Culprit::Spine(faulty.iter().map(|it| it.1.clone()).collect())));
            for (group, members, ways) in faulty {
                let fault = spine.unwrap_or_else(|| self.add_fault(Culprit::Uplink(members)));
                (self.uplinks[group], self.faults[fault].ways) =
                    (ways.map(|is_slow| is_slow.then_some(fault)), ways);
            }
        }
    }

    /// Whether every endpoint of their rail is in one of these groups, or has been blamed.
    fn cover_the_rail(&self, groups: impl Iterator<Item = usize>) -> bool {
        let groups = std::collections::BTreeSet::from_iter(groups);
        let rail = groups.first().map(|&group| self.norms.rails[group]);
        (0..self.groups.len()).filter(|&endpoint| Some(self.norms.rails[endpoint]) == rail).all(|endpoint| {
            let group = self.groups[endpoint];
            groups.contains(&group) || [self.own[endpoint], self.uplinks[group]] != [[None; 2]; 2]
        })
    }

    /// Adds blamed endpoints to their groups. A slow sender still receives well from its own switch, and vice versa.
    fn add_blamed_to_groups(&mut self, counts: &[[Count; 2]], sizes: &[usize]) {
        for sample in self.matrix.samples.iter().filter(|sample| !self.norms.is_slow(sample)) {
            for way in [0, 1] {
                let (endpoint, group) = (sample.ends()[way], self.groups[sample.ends()[1 - way]]);
                if self.own[endpoint][1 - way].is_some()
                    && self.own[endpoint][way].is_none()
                    && counts[endpoint][way].is_at_least(SUSPECT_PERCENT)
                    && sizes[group] > 1
                {
                    self.groups[endpoint] = group;
                }
            }
        }
    }

    /// For each group and direction, its pairs with each other group. None stands for all endpoints in no group.
    fn crossings(&self, sizes: &[usize]) -> HashMap<(usize, usize), Vec<Crossing>> {
        let mut counts = BTreeMap::<_, Count>::new();
        for sample in self.open_samples() {
            let groups =
                sample.ends().map(|endpoint| Some(self.groups[endpoint]).filter(|&group| sizes[group] > 1));
            if groups[0] != groups[1] {
                counts.entry(groups).or_default().add(self.norms.is_slow(sample));
            }
        }
        let mut crossings = HashMap::<_, Vec<_>>::new();
        for (groups, count) in counts {
            for way in [0, 1] {
                let Some(group) = groups[way] else { continue };
                crossings.entry((group, way)).or_default().push((groups[1 - way], count));
            }
        }
        crossings
    }
}
