//! Turning any program into one whose input lies in its output.
//!
//! If peers or adapters reach either of the two, the input is copied away first. Otherwise only this rank's own steps
//! can overwrite it, so only the part that they read too late is saved. Often that is none.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Address, Place, Program, Space, Step};

impl Program {
    /// Has the program of `rank` take its input from the bytes `input` of its output.
    pub fn make_in_place(&mut self, rank: usize, input: Range<usize>) {
        self.input_in_output = Some(input.start);
        let copy = |from: usize, to: Place, len| Step::Copy {
            from: Address { rank, place: Space::Output.at(from) },
            to: Address { rank, place: to },
            len,
        };
        if self.is_exposed[Space::Input as usize] || self.is_exposed[Space::Output as usize] {
            self.extent[Space::Input as usize] = input.len();
            return self.steps.insert(0, copy(input.start, Space::Input.at(0), input.len()));
        }
        let overwritten = self.read_input_from_output(rank, input.start);
        self.extent[Space::Input as usize] = overwritten.as_ref().map_or(0, |range| range.end);
        if let Some(range) = overwritten {
            self.steps.insert(0, copy(input.start + range.start, Space::Input.at(range.start), range.len()));
        }
    }

    /// Points each read of the input at the output, from `start` on, unless a step has overwritten those bytes by
    /// then. Returns the part of the input that holds all the remaining reads.
    fn read_input_from_output(&mut self, rank: usize, start: usize) -> Option<Range<usize>> {
        let mut written = RangeSet::default();
        let mut remaining: Option<Range<usize>> = None;
        self.steps.retain_mut(|step| {
            let targets = output_targets(step, rank);
            for (source, len) in input_sources(step, rank) {
                let range = start + source.offset..start + source.offset + len;
                // A step may write exactly what it reads, since it works element by element.
                let is_shifted = |target: &Range<usize>| {
                    *target != range && target.start < range.end && range.start < target.end
                };
                if written.overlaps(&range) || targets.iter().any(is_shifted) {
                    let saved = remaining.get_or_insert(source.offset..source.offset + len);
                    *saved = saved.start.min(source.offset)..saved.end.max(source.offset + len);
                } else {
                    *source = Space::Output.at(range.start);
                }
            }
            if matches!(step, Step::Copy { from, to, .. } if from == to) {
                return false;
            }
            targets.into_iter().for_each(|target| written.insert(target));
            true
        });
        remaining
    }
}

/// The places in its own input that a step of `rank` reads, each with its length.
fn input_sources(step: &mut Step, rank: usize) -> Vec<(&mut Place, usize)> {
    let mut sources = match step {
        Step::Post { from, .. } => from.iter_mut().map(|span| (&mut span.place, span.len)).collect(),
        Step::Take { to, with: Some(with), .. } => vec![(with, to.iter().map(|span| span.len).sum())],
        Step::Copy { from, len, .. } if from.rank == rank => vec![(&mut from.place, *len)],
        Step::Reduce { from, with, len, .. } => {
            let own = (from.rank == rank).then_some(&mut from.place);
            own.into_iter().chain([with]).map(|place| (place, *len)).collect()
        }
        _ => Vec::new(),
    };
    sources.retain(|(place, _)| place.space == Space::Input);
    sources
}

/// The bytes of its own output that a step of `rank` writes.
fn output_targets(step: &Step, rank: usize) -> Vec<Range<usize>> {
    let targets = match *step {
        Step::Take { ref to, .. } => to.iter().map(|span| (span.place, span.len)).collect(),
        Step::Copy { to, len, .. } if to.rank == rank => vec![(to.place, len)],
        Step::Reduce { to: place, len, .. } | Step::Divide { place, len, .. } => vec![(place, len)],
        _ => Vec::new(),
    };
    let in_output = targets.into_iter().filter(|(place, _)| place.space == Space::Output);
    in_output.map(|(place, len)| place.offset..place.offset + len).collect()
}

/// Disjoint ranges, as the end of each by its start.
#[derive(Default)]
struct RangeSet(BTreeMap<usize, usize>);

impl RangeSet {
    fn last_overlap(&self, range: &Range<usize>) -> Option<Range<usize>> {
        let (&start, &end) = self.0.range(..range.end).next_back()?;
        (end > range.start).then_some(start..end)
    }

    fn overlaps(&self, range: &Range<usize>) -> bool {
        self.last_overlap(range).is_some()
    }

    fn insert(&mut self, mut range: Range<usize>) {
        while let Some(other) = self.last_overlap(&range) {
            self.0.remove(&other.start);
            range = range.start.min(other.start)..range.end.max(other.end);
        }
        self.0.insert(range.start, range.end);
    }
}
