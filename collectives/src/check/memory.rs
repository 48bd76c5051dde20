//! Shadow memory for the race detector: who last wrote and read each run of a buffer's bytes.

use std::collections::BTreeMap;

use super::Proof;
use super::value::{Data, Value};

/// A logical time on one thread, which is a rank or an adapter. Time 0 is before everything.
#[derive(Clone, Copy, Default)]
pub(super) struct Moment {
    pub thread: usize,
    pub time: u32,
}

/// A vector clock: for each thread, the last of its moments that is known to be over.
#[derive(Clone, Default)]
pub(super) struct Clock(Vec<u32>);

impl Clock {
    pub fn now(&self, thread: usize) -> Moment {
        Moment { thread, time: self.0.get(thread).copied().unwrap_or(0) }
    }

    pub fn tick(&mut self, thread: usize) {
        self.learn(Moment { thread, time: self.now(thread).time + 1 });
    }

    pub fn learn(&mut self, Moment { thread, time }: Moment) {
        if !self.has_seen(Moment { thread, time }) {
            self.0.resize(self.0.len().max(thread + 1), 0);
            self.0[thread] = time;
        }
    }

    pub fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, &other)| *own = other.max(*own));
    }

    pub fn has_seen(&self, moment: Moment) -> bool {
        self.now(moment.thread).time >= moment.time
    }
}

#[derive(Clone, Default)]
struct Run {
    value: Value,
    written: Moment,
    reads: Vec<Moment>,
}

/// The runs of one buffer, keyed by their first byte. Each run ends where the next starts.
pub(super) struct ShadowMemory(BTreeMap<usize, Run>);

impl Default for ShadowMemory {
    fn default() -> Self {
        Self(BTreeMap::from([(0, Run::default())]))
    }
}

impl ShadowMemory {
    fn cut(&mut self, at: usize) {
        let (&start, run) = self.0.range(..=at).next_back().expect("a run starts at 0");
        if start < at {
            let rest = Run { value: run.value.skip(at - start), ..run.clone() };
            self.0.insert(at, rest);
        }
    }

    pub fn read(&mut self, offset: usize, len: usize, moment: Moment, clock: &Clock) -> Proof<Data> {
        [offset, offset + len].into_iter().for_each(|at| self.cut(at));
        let (mut runs, mut end) = (Vec::new(), offset + len);
        for (&start, run) in self.0.range_mut(offset..end).rev() {
            if !clock.has_seen(run.written) {
                return Err(format!("race: it reads byte {start} while that may be written"));
            }
            run.reads.push(moment);
            runs.push((std::mem::replace(&mut end, start) - start, run.value.clone()));
        }
        Ok(runs.into_iter().rev().collect())
    }

    pub fn write(&mut self, mut offset: usize, data: Data, moment: Moment, clock: &Clock) -> Proof {
        let end = offset + data.len();
        [offset, end].into_iter().for_each(|at| self.cut(at));
        while let Some((&start, run)) = self.0.range(offset..end).next() {
            if !run.reads.iter().chain([&run.written]).all(|&access| clock.has_seen(access)) {
                return Err(format!("race: it overwrites byte {start} while that may be in use"));
            }
            self.0.remove(&start);
        }
        for (len, value) in data.runs {
            self.0.insert(offset, Run { value, written: moment, reads: Vec::new() });
            offset += len;
        }
        Ok(())
    }
}
