//! From slow pairs to the few causes that explain them. docs/scan.md has the method.

mod groups;
mod norms;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use self::norms::Norms;
use crate::model::{Matrix, Sample, median};

/// One pair in so many may look healthy by noise alone, although its endpoint is slow.
const LUCKY_ONE_IN: usize = 500;
/// Normal noise alone gives fewer than one in so many matrices a lone slow pair.
const FALSE_ALARM_ONE_IN: f32 = 500.0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Culprit {
    Endpoint(usize),
    /// Endpoints that are healthy among themselves, and slow with the others.
    Uplink(Vec<usize>),
    /// Several such groups, with no healthy remainder to show which of them is at fault.
    Spine(Vec<Vec<usize>>),
    Pair([usize; 2]),
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub culprit: Culprit,
    /// Whether it is slow outward, and inward. For a pair, outward is from the first to the second.
    pub ways: [bool; 2],
    /// The median of its slow pairs, as a share of the norm.
    pub share: f32,
    pub pairs: Count,
}

impl Culprit {
    pub fn members(&self) -> Vec<usize> {
        match self {
            Self::Endpoint(endpoint) => vec![*endpoint],
            Self::Uplink(members) => members.clone(),
            Self::Spine(groups) => groups.concat(),
            Self::Pair(ends) => ends.to_vec(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub slow: usize,
    pub all: usize,
}

impl Count {
    #[inline]
    fn add(&mut self, is_slow: bool) {
        self.slow += usize::from(is_slow);
        self.all += 1;
    }

    fn is_at_least(self, percent: usize) -> bool {
        self.slow > 0 && self.slow * 100 >= self.all * percent
    }

    fn is_all_slow(self) -> bool {
        self.slow > 0 && self.all - self.slow <= self.all / LUCKY_ONE_IN
    }
}

/// The state of the search: the faults that have been found so far.
struct Search<'a> {
    matrix: &'a Matrix,
    norms: &'a Norms,
    faults: Vec<Fault>,
    /// For each endpoint, the fault of its own sending and of its own receiving.
    own: Vec<[Option<usize>; 2]>,
    /// For each endpoint, the first of its group, or itself.
    groups: Vec<usize>,
    /// For the first of each group, the fault of what leaves the group and of what enters it.
    uplinks: Vec<[Option<usize>; 2]>,
}

/// Finds the faults of a matrix. A `tolerance` of 0.1 finds what is at least 10% slow.
pub fn find(matrix: &Matrix, norms: &Norms, tolerance: f32) -> Vec<Fault> {
    let unblamed = vec![[None; 2]; matrix.endpoints.len()];
    let groups = (0..unblamed.len()).collect();
    let mut search =
        Search { matrix, norms, faults: Vec::new(), own: unblamed.clone(), groups, uplinks: unblamed };
    let counts = search.unexplained();
    search.form_groups(&counts);
    search.blame_endpoints(&counts);
    search.blame_uplinks(&counts);
    search.blame_partly_slow();
    search.measure_faults();
    let pairs = search.lone_pairs(tolerance);
    join_spines(search.faults, norms, tolerance).into_iter().chain(pairs).collect()
}

/// Merges an uplink's fault into a spine's that is just as slow. Its switch only has fewer endpoints than the others.
fn join_spines(faults: Vec<Fault>, norms: &Norms, tolerance: f32) -> Vec<Fault> {
    let (mut spines, mut others): (Vec<_>, Vec<_>) =
        faults.into_iter().partition(|fault| matches!(fault.culprit, Culprit::Spine(_)));
    for Fault { culprit, ways, share, .. } in &mut spines {
        let Culprit::Spine(groups) = culprit else { continue };
        let rail = norms.rails[groups[0][0]];
        let is_alike = |other: &mut Fault| {
            matches!(&other.culprit, Culprit::Uplink(members) if norms.rails[members[0]] == rail)
                && other.ways == *ways
                && (other.share - *share).abs() < tolerance / 2.0
        };
        groups.extend(others.extract_if(.., is_alike).map(|other| other.culprit.members()));
    }
    others.into_iter().chain(spines).collect()
}

impl Search<'_> {
    /// The faults that would make this pair slow.
    #[inline]
    fn causes(&self, sample: &Sample) -> [Option<usize>; 4] {
        let [from, to] = sample.ends();
        let (left, entered) = (self.groups[from], self.groups[to]);
        let uplink = |group: usize, way: usize| self.uplinks[group][way].filter(|_| left != entered);
        [self.own[from][0], self.own[to][1], uplink(left, 0), uplink(entered, 1)]
    }

    fn open_samples(&self) -> impl Iterator<Item = &Sample> {
        self.matrix.samples.iter().filter(|sample| self.causes(sample).iter().all(Option::is_none))
    }

    /// For each endpoint, the pairs out of it and into it that no fault covers yet.
    fn unexplained(&self) -> Vec<[Count; 2]> {
        let mut counts = vec![[Count::default(); 2]; self.own.len()];
        for sample in self.open_samples() {
            let ([from, to], is_slow) = (sample.ends(), self.norms.is_slow(sample));
            counts[from][0].add(is_slow);
            counts[to][1].add(is_slow);
        }
        counts
    }

    fn add_fault(&mut self, culprit: Culprit) -> usize {
        self.faults.push(Fault { culprit, ways: [false; 2], share: 1.0, pairs: Count::default() });
        self.faults.len() - 1
    }

    fn blame(&mut self, endpoint: usize, way: usize) {
        let fault =
            self.own[endpoint][1 - way].unwrap_or_else(|| self.add_fault(Culprit::Endpoint(endpoint)));
        (self.own[endpoint][way], self.faults[fault].ways[way]) = (Some(fault), true);
    }

    /// Blames the endpoints that are slow with every peer, in at least two transfers.
    fn blame_endpoints(&mut self, counts: &[[Count; 2]]) {
        let sizes = self.group_sizes();
        let is_faulty = |&endpoint: &usize| {
            let [sent, received] =
                counts[endpoint].map(|count| if count.is_all_slow() { count.all } else { 0 });
            sizes[endpoint] == 1 && sent + received > 1
        };
        let faulty = Vec::from_iter((0..counts.len()).filter(is_faulty));
        for way in [0, 1].into_iter().filter(|_| !faulty.is_empty()) {
            // A receiver is not at fault if all its senders are slow themselves.
            let open = if way == 0 { counts } else { &self.unexplained() };
            for &endpoint in &faulty {
                if counts[endpoint][way].is_all_slow() && open[endpoint][way].slow > 0 {
                    self.blame(endpoint, way);
                }
            }
        }
    }

    /// Blames the endpoints that are slow in many transfers: their fault is intermittent, or right at the limit.
    fn blame_partly_slow(&mut self) {
        for percent in [75, 25] {
            for (endpoint, counts) in self.unexplained().into_iter().enumerate() {
                for way in (0..2).filter(|&way| counts[way].slow > 2 && counts[way].is_at_least(percent)) {
                    self.blame(endpoint, way);
                }
            }
        }
    }

    /// A fault's share comes from the pairs that it alone covers, if there are any.
    fn measure_faults(&mut self) {
        let mut shares = vec![[Vec::new(), Vec::new()]; self.faults.len()];
        let mut counts = vec![Count::default(); self.faults.len()];
        for sample in self.matrix.samples.iter().filter(|_| !self.faults.is_empty()) {
            let (causes, is_slow) = (self.causes(sample).into_iter().flatten(), self.norms.is_slow(sample));
            let mut previous = None;
            for fault in causes.clone().filter(|&fault| previous.replace(fault) != Some(fault)) {
                let is_shared = causes.clone().any(|other| other != fault);
                counts[fault].add(is_slow);
                shares[fault][usize::from(is_shared)].extend(is_slow.then(|| self.norms.share(sample)));
            }
        }
        for ((fault, shares), pairs) in self.faults.iter_mut().zip(&mut shares).zip(counts) {
            (fault.share, fault.pairs) = (shares.iter_mut().find_map(|it| median(it)).unwrap_or(1.0), pairs);
        }
    }

    /// Among a million pairs some are far out by chance, so the limit widens with their number.
    fn lone_pairs(&self, tolerance: f32) -> Vec<Fault> {
        let mut pairs = BTreeMap::<_, [Option<f32>; 2]>::new();
        for sample in self.open_samples().filter(|sample| self.norms.is_slow(sample)) {
            let [from, to] = sample.ends();
            pairs.entry([from.min(to), from.max(to)]).or_default()[usize::from(from > to)] =
                Some(self.norms.share(sample));
        }
        let deviations = (2.0 * (FALSE_ALARM_ONE_IN * self.matrix.samples.len() as f32).ln()).sqrt();
        let fault = |(ends, shares): ([usize; 2], [Option<f32>; 2])| {
            let slow = shares.iter().flatten().count();
            let share = shares.iter().flatten().sum::<f32>() / slow as f32;
            let chance = deviations * self.norms.at(ends[0]).noise / (slow as f32).sqrt();
            let ways = shares.map(|share| share.is_some());
            let fault = Fault { culprit: Culprit::Pair(ends), ways, share, pairs: Count { slow, all: slow } };
            (1.0 - share >= tolerance.max(chance)).then_some(fault)
        };
        let mut faults = Vec::from_iter(pairs.into_iter().filter_map(fault));
        faults.sort_by(|one, other| one.share.total_cmp(&other.share));
        faults
    }
}
