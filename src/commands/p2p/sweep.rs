//! The rows that the settings of `lat` and `bw` make.

use clap::ValueEnum;

use super::flags::MAX_THREADS;
use super::{Case, Sweep};
use crate::measure::gpu_posting::WARP;
use crate::model::{Direction, Op, Pinning, Post, QpType, Test};
use crate::options::chosen;
use crate::options::values::Counts;

impl Sweep {
    /// Each operation with each type of queue pair that has it.
    pub(super) fn services(&self) -> Vec<(Op, QpType)> {
        let mut services = Vec::new();
        for qp_type in chosen(&self.qp_type, QpType::Rc) {
            let ops = chosen(&self.op, if qp_type == QpType::Ud { Op::Send } else { Op::Write });
            services.extend(ops.into_iter().filter(|&op| qp_type.has(op)).map(|op| (op, qp_type)));
        }
        services
    }

    /// Every combination of the settings. Those that compete for the best are innermost, and then the sizes.
    /// `max_threads` is given the pairs that run, and
    /// whether their targets need cores too.
    pub fn cases<'a>(
        &'a self,
        test: Test,
        max_pairs: usize,
        max_threads: impl Fn(usize, bool) -> usize + 'a,
    ) -> impl Iterator<Item = Case> + 'a {
        let counts = |counts: &Option<Counts>, default, max| {
            counts.clone().unwrap_or(Counts::one(default)).values(max)
        };
        let cases = self.services().into_iter().map(move |(op, qp_type)| Case {
            op,
            qp_type,
            mem: self.mem(),
            srq: self.srq == Some(true) && op.uses_receives(),
            cq_mod: self.cq_mod.map(usize::from),
            min_share: self.min_share,
            doorbell: self.adapter.doorbell,
            ..Case::plain(test, &self.sampling)
        });
        let [depths, chains] =
            [&self.depth, &self.chain].map(|counts| or_default(counts.iter().flat_map(|it| it.values(1))));
        let inlines = or_default(self.inline.iter().flat_map(|sizes| sizes.0.clone()));
        let directions = |_: &Case| chosen(&self.direction, Direction::OneWay);
        let cases = vary(cases, directions, |case, direction| Case { direction, ..case });
        let cases = vary(cases, |case| self.posts(case), |case, post| Case { post, ..case });
        let pinnings = |case: &Case| match case.is_posted_by_gpu() {
            true => vec![Pinning::None],
            false => chosen(&self.pin, Pinning::Cores),
        };
        let cases = vary(cases, pinnings, |case, pinning| Case { pinning, ..case });
        let cases =
            vary(cases, move |_| counts(&self.pairs, None, max_pairs), |case, pairs| Case { pairs, ..case });
        let threads = move |case: &Case| self.threads(case, max_threads(case.pairs, case.target_is_busy()));
        let cases = vary(cases, threads, |case, threads| match case.is_posted_by_gpu() {
            true => Case { gpu_threads: threads, ..case },
            false => Case { threads, ..case },
        });
        let cases = vary(cases, move |_| counts(&self.qps, Some(1), 1), with_queue_pairs);
        let cases = vary(cases, move |_| depths.clone(), |case, depth| Case { depth, ..case });
        let cases = vary(cases, |case| self.sizes(case), |case, bytes| Case { bytes, ..case });
        let cases =
            vary(cases, |_| or_default(self.adapter.paths.clone()), |case, path| Case { path, ..case });
        let inlines = move |case: &Case| if case.is_posted_by_gpu() { vec![None] } else { inlines.clone() };
        let cases = vary(cases, inlines, |case, inline| Case { inline, ..case });
        vary(cases, move |_| chains.clone(), |case, chain| Case { chain, ..case })
    }

    /// The ways of posting that suit the case. One way on the CPU is the whole job's, and may fall back to verbs.
    fn posts(&self, case: &Case) -> Vec<Option<Post>> {
        match self.adapter.posts[..] {
            [] | [Post::Verbs | Post::Direct] => vec![None],
            ref posts => {
                // An operation that was asked for by name is reported as skipped.
                let is_all = self.op.as_ref().is_some_and(|ops| ops.0 == Op::value_variants());
                let suits = |post: &&Post| !(**post == Post::Gpu && is_all && case.op.uses_receives());
                posts.iter().filter(suits).copied().map(Some).collect()
            }
        }
    }

    /// Beside a GPU's rows, the CPU's leave out the counts for which it has no cores. 0 stands for a GPU's default.
    fn threads(&self, case: &Case, cores: usize) -> Vec<usize> {
        let Some(threads) = &self.threads else {
            return vec![usize::from(!case.is_posted_by_gpu())];
        };
        if case.is_posted_by_gpu() {
            return threads.values(MAX_THREADS);
        }
        let mut counts = threads.values(cores);
        counts.retain(|&count| count <= cores || !self.posts_from_gpu());
        if counts.is_empty() { vec![1] } else { counts }
    }

    fn sizes(&self, case: &Case) -> Vec<usize> {
        match &self.sizes {
            _ if case.op.is_atomic() => vec![8],
            Some(sizes) => sizes.0.clone(),
            None => (3..=if case.test == Test::Lat { 16 } else { 23 }).map(|power| 1 << power).collect(),
        }
    }
}

/// Unless the user says otherwise, one GPU thread measures latency, and bandwidth takes a warp for each queue pair.
fn with_queue_pairs(case: Case, qps: usize) -> Case {
    let gpu_threads = match case.test {
        _ if case.gpu_threads > 0 || !case.is_posted_by_gpu() => case.gpu_threads,
        Test::Lat => 1,
        Test::Bw => (WARP * qps).min(MAX_THREADS),
    };
    Case { qps, gpu_threads, ..case }
}

/// The values, or one None for the default.
fn or_default<V>(values: impl IntoIterator<Item = V>) -> Vec<Option<V>> {
    let values = Vec::from_iter(values.into_iter().map(Some));
    if values.is_empty() { vec![None] } else { values }
}

/// The result is boxed, since the compiler's memory doubles with each iterator that is nested.
fn vary<'a, V: 'a>(
    cases: impl Iterator<Item = Case> + 'a,
    values: impl Fn(&Case) -> Vec<V> + 'a,
    set: fn(Case, V) -> Case,
) -> Box<dyn Iterator<Item = Case> + 'a> {
    Box::new(cases.flat_map(move |case| values(&case).into_iter().map(move |value| set(case, value))))
}
