//! Every rank's part in a comparison. Its candidates take rounds in turn, so that all meet the same conditions.

use std::time::Instant;

use railgauge_transfer::{Job, Result};
use serde::{Deserialize, Serialize};

use super::expected::Fault;
use crate::measure::{CountedRounds, Distribution, Payload, Round};
use crate::model::{Estimate, Latency, StopRule};

/// Each check has new data, so that one cannot pass on what the last has left behind.
const CHECKS: usize = 2;

/// The ways to run one case. All ranks make the same calls.
pub trait Candidates {
    fn job(&mut self) -> &mut Job;

    /// Times `count` calls of one candidate.
    fn round(&mut self, index: usize, count: u64, picoseconds: &mut Vec<u64>) -> Result<()>;

    /// Makes one more call on the buffers of the timed ones, with the data of `seed`, and checks its result.
    fn check(&mut self, index: usize, seed: u64) -> Result<Option<Fault>>;

    /// The adapters that carried a candidate's calls, where they are known.
    fn devices(&self, _index: usize) -> Vec<String> {
        Vec::new()
    }
}

/// What one rank saw of one candidate.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub latency: Latency,
    pub fault: Option<Fault>,
    pub devices: Vec<String>,
}

/// What rank 0 knows of one candidate.
pub struct CandidateResult {
    pub estimate: Estimate,
    pub reports: Vec<Report>,
}

impl CandidateResult {
    pub fn latency(&self) -> Latency {
        Latency::of_ranks(self.reports.iter().map(|report| report.latency))
    }
}

/// Collective: times `count` candidates, each by `stop_rule`. Only rank 0's results have reports.
pub fn take(
    candidates: &mut impl Candidates,
    count: usize,
    stop_rule: StopRule,
    verifies: bool,
) -> Result<Vec<CandidateResult>> {
    let stop_rule = StopRule { budget: stop_rule.budget * count as u32, ..stop_rule };
    let mut all_rounds = Vec::from_iter((0..count).map(|_| CountedRounds::new(stop_rule)));
    let mut distributions = Vec::from_iter((0..count).map(|_| Distribution::new()));
    let (ranks, mut samples, mut last) = (candidates.job().size(), Vec::new(), count - 1);
    while let Some((index, round)) = candidates.job().broadcast(Some(next_turn(&all_rounds, last)))? {
        let began = Instant::now();
        candidates.round(index, round.count, &mut samples)?;
        let wall_seconds = began.elapsed().as_secs_f64();
        let sums = candidates.job().gather(samples.iter().sum::<u64>() as f64 / 1e12)?;
        all_rounds[index].record(round, sums.iter().sum::<f64>() / ranks as f64, wall_seconds);
        if !round.is_warm_up {
            distributions[index].record(&samples);
        }
        last = index;
    }

    let mut results = Vec::new();
    for (index, (rounds, distribution)) in all_rounds.iter().zip(distributions).enumerate() {
        let mut fault = None;
        for _ in 0..if verifies { CHECKS } else { 0 } {
            let seed = candidates.job().broadcast(Some(Payload::random_seed()))?;
            fault = fault.or(candidates.check(index, seed)?);
        }
        let report =
            Report { latency: distribution.in_microseconds(), fault, devices: candidates.devices(index) };
        results
            .push(CandidateResult { estimate: rounds.estimate(), reports: candidates.job().gather(report)? });
    }
    Ok(results)
}

/// The first candidate after `last` that needs another round, with that round.
fn next_turn(all_rounds: &[CountedRounds], last: usize) -> Option<(usize, Round)> {
    (1..=all_rounds.len())
        .map(|step| (last + step) % all_rounds.len())
        .find_map(|index| Some((index, all_rounds[index].next_round()?)))
}
