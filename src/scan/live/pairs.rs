//! Each endpoint with each other on its rail, or a sample of them; and suspects again.

use std::collections::BTreeSet;
use std::time::Duration;

use railgauge_transfer::Result;

use super::heat::{Flow, Starter};
use super::probe::{Length, Order};
use super::roster::Roster;
use super::rounds;
use crate::report::{Progress, Reporter};
use crate::results::{Finding, Row, Severity};
use crate::scan::analysis::Analysis;
use crate::scan::blame::{Culprit, Norms};
use crate::scan::flags::Pattern;
use crate::scan::matrix::{Matrix, Sample};
use crate::scan::row::{MOST_ROWS, ScanRow};

const LAP: Duration = Duration::from_millis(10);
/// The median counts, so that neither the first nor one that the scheduler spoils does.
const LAPS: usize = 3;
/// A fabric with more has no few causes to confirm.
const MOST_CONFIRMED: usize = 1000;

pub struct Pairs {
    pub matrix: Matrix,
    /// None of them, once there are too many.
    pub rows: Vec<Row>,
}

impl Pairs {
    pub fn new(roster: &Roster) -> Self {
        Self { matrix: Matrix { endpoints: roster.endpoints.clone(), samples: Vec::new() }, rows: Vec::new() }
    }

    pub fn measure(&mut self, starter: &mut Starter, reporter: &mut Reporter) -> Result<()> {
        let (rails, sample) = (&starter.roster.rails, starter.flags.sample.map_or(usize::MAX, usize::from));
        let rounds_of = |rail: &Vec<usize>| rounds::count(rail.len()).min(sample);
        let progress = reporter.start_progress(rails.iter().map(rounds_of).sum());
        for (index, rail) in rails.iter().enumerate() {
            let is_sampled = rounds_of(rail) < rounds::count(rail.len());
            let members = if is_sampled { rounds::shuffled(rail, index as u64) } else { rail.clone() };
            for round in 0..rounds_of(rail) {
                progress.start_row(format_args!("round {} of rail {index}", round + 1));
                self.both_ways(starter, &rounds::pairs(&members, round))?;
                progress.finish_row();
            }
            if is_sampled {
                self.widen(starter, rail, &progress)?;
            }
        }
        Ok(())
    }

    /// A slow pair in a sample does not say which end is slow, or whether a switch is. So each suspect also meets
    /// two healthy endpoints, and the suspects next to it in the job, which are the likeliest to share its switch.
    fn widen(&mut self, starter: &mut Starter, rail: &[usize], progress: &Progress) -> Result<()> {
        progress.start_row("suspects");
        let norms = Norms::of(&self.matrix, starter.flags.tolerance.share());
        let mut tallies = vec![[0, 0]; self.matrix.endpoints.len()];
        for sample in &self.matrix.samples {
            sample.ends().into_iter().for_each(|end| tallies[end][usize::from(norms.is_slow(sample))] += 1);
        }
        let (healthy, suspects): (Vec<_>, Vec<_>) =
            rail.iter().filter(|&&it| starter.is_alive(it)).partition(|&&it| tallies[it][1] == 0);
        let mut met = BTreeSet::from_iter(self.matrix.samples.iter().map(Sample::ends));
        let mut meet = |pairs: &mut Self, mut ends: Vec<[usize; 2]>| {
            ends.retain(|&[one, other]| met.insert([one, other]) & met.insert([other, one]));
            pairs.both_ways(starter, &ends)
        };
        for turn in 0..healthy.len().min(2) {
            for suspects in suspects.chunks(healthy.len()) {
                let peers = healthy.iter().cycle().skip(turn);
                meet(self, suspects.iter().zip(peers).map(|(&suspect, &peer)| [suspect, peer]).collect())?;
            }
        }
        let likely = Vec::from_iter(suspects.into_iter().filter(|&it| 2 * tallies[it][1] >= tallies[it][0]));
        (0..likely.len().min(2)).try_for_each(|first| meet(self, likely[first..].as_chunks().0.to_vec()))
    }

    fn both_ways(&mut self, starter: &mut Starter, ends: &[[usize; 2]]) -> Result<()> {
        for ends in [ends, &rounds::reversed(ends)] {
            for flow in time(starter, ends)? {
                self.matrix.samples.push(sample(starter, &flow));
                if self.matrix.samples.len() > MOST_ROWS {
                    self.rows = Vec::new();
                } else if !flow.has_failed {
                    let row =
                        starter.row(Pattern::Pairs, flow.ends[0], std::slice::from_ref(&flow), flow.seconds);
                    self.rows.push(Row::Scan(
                        ScanRow { peers: starter.ranks_of(&flow), latency_us: flow.latency, ..row }.into(),
                    ));
                }
            }
        }
        Ok(())
    }

    pub fn note(&self) -> Option<Finding> {
        let message =
            format!("more than {MOST_ROWS} pairs were measured, so the results have no row for each");
        (self.matrix.samples.len() > MOST_ROWS)
            .then(|| Finding::new(Severity::Info, message).remedy("--matrix FILE"))
    }
}

fn time(starter: &mut Starter, ends: &[[usize; 2]]) -> Result<Vec<Flow>> {
    let ends =
        Vec::from_iter(ends.iter().copied().filter(|ends| ends.iter().all(|&end| starter.is_alive(end))));
    let length = |time| starter.flags.iters.map_or(Length::Time(time), Length::Count);
    let (reads, length) = (length(LAP / 5), length(LAP));
    Ok(starter.run(&ends, &[&|_| Order::Read(reads), &|_| Order::Write { length, laps: LAPS }])?.0)
}

/// Bytes that arrive wrong have not arrived.
fn sample(starter: &Starter, flow: &Flow) -> Sample {
    let is_good = !flow.has_failed && flow.verified != Some(false);
    Sample {
        from: flow.ends[0] as u16,
        to: flow.ends[1] as u16,
        latency_us: flow.latency.map_or(f32::NAN, |latency| latency.p50 as f32),
        gbit_per_s: if is_good { starter.gbit_per_s(flow.messages, flow.seconds) as f32 } else { 0.0 },
    }
}

/// Measures each suspect again, with nothing else running, against the best endpoints that nothing blames.
pub fn confirm(analysis: &mut Analysis, starter: &mut Starter) -> Result<()> {
    let mut doubtful = analysis.blamed();
    doubtful.extend(analysis.laggards.iter().map(|(endpoint, _)| endpoint));
    let rates = analysis.matrix.medians(|sample| sample.gbit_per_s);
    let mut good = Vec::from_iter((0..rates.len()).filter(|endpoint| !doubtful.contains(endpoint)));
    good.sort_by_key(|&endpoint| {
        std::cmp::Reverse(rates[endpoint].map(|rate| rate.map(f32::to_bits)).into_iter().min())
    });
    let norms = &analysis.norms;
    // All at once, since an uplink that has lost cables still carries one flow at its full rate.
    let with_good_peers = |starter: &Starter, suspects: &[usize]| {
        let is_fit =
            |&&peer: &&usize| norms.rails[peer] == norms.rails[suspects[0]] && starter.is_alive(peer);
        Vec::from_iter(
            suspects.iter().zip(good.iter().filter(is_fit)).map(|(&suspect, &peer)| [suspect, peer]),
        )
    };
    let again = |starter: &mut Starter, ends: Vec<[usize; 2]>, ways: [bool; 2]| {
        let mut samples = Vec::new();
        for (ends, _) in [&ends[..], &rounds::reversed(&ends)].into_iter().zip(ways).filter(|it| it.1) {
            samples.extend(time(starter, ends)?.iter().map(|flow| sample(starter, flow)));
        }
        Result::Ok(samples)
    };
    for (fault, share) in analysis.faults.iter_mut().take(MOST_CONFIRMED) {
        let ends = match &fault.culprit {
            Culprit::Pair(ends) => vec![*ends],
            Culprit::Spine(groups) => {
                groups[0].iter().zip(&groups[1]).map(|(&one, &other)| [one, other]).collect()
            }
            culprit => with_good_peers(starter, &culprit.members()),
        };
        *share = again(starter, ends, fault.ways)?.iter().map(|sample| norms.share(sample)).reduce(f32::min);
    }
    let mut laggards = std::mem::take(&mut analysis.laggards);
    for (endpoint, [latency, _]) in laggards.iter_mut().take(MOST_CONFIRMED) {
        let samples = again(starter, with_good_peers(starter, &[*endpoint]), [true; 2])?;
        *latency = samples.iter().map(|sample| sample.latency_us).fold(f32::NAN, f32::max).min(*latency);
    }
    laggards.retain(|&(_, [latency, typical])| analysis.lags(latency, typical));
    analysis.laggards = laggards;
    Ok(())
}
