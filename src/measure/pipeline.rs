//! The write pipeline: keeping queue pairs full of writes, several of them from one thread.

use std::time::Instant;

use railgauge_transfer::{Batch, QueuePair, RemoteWindow, Request, Result, Transport, Watch, Window};

use super::{BatchMeans, Length};
use crate::model::Estimate;

/// This is several times the bandwidth-delay product of a 400 Gb/s link.
const BYTES_IN_FLIGHT: usize = 1 << 20;
/// The writes in flight are posted as so many chains, so that one core can keep several fast rails busy.
const CHAINS: usize = 4;

pub fn depth(bytes: usize) -> usize {
    (BYTES_IN_FLIGHT / bytes).clamp(CHAINS, 128)
}

/// The writes of one queue pair.
pub struct WritePipeline<'a, T: Transport> {
    pair: &'a mut QueuePair<T>,
    idle: Vec<Batch<T>>,
    batches: usize,
    start: Instant,
    posted: u64,
    /// The messages of each round, and the seconds from its first post to its last completion.
    rounds: Vec<(u64, f64)>,
}

impl<'a, T: Transport> WritePipeline<'a, T> {
    pub fn new(
        pair: &'a mut QueuePair<T>,
        source: &Window,
        target: RemoteWindow,
        length: Length,
    ) -> Result<Self> {
        let depth = depth(source.len());
        // A fixed count need not be a multiple of any chain.
        let chain = if matches!(length, Length::Time(_)) { depth / CHAINS } else { 1 };
        let batch =
            |_| pair.batch(source.clone(), (0..chain).map(|_| Request::write(0..source.len(), target)));
        let idle = (0..depth / chain).map(batch).collect::<Result<Vec<_>>>()?;
        Ok(Self { pair, batches: idle.len(), idle, start: Instant::now(), posted: 0, rounds: Vec::new() })
    }

    /// Takes what has completed and posts more, without waiting. Returns whether there was anything to do.
    fn advance(&mut self, length: Length) -> Result<bool> {
        let mut has_moved = false;
        while self.idle.len() < self.batches
            && let Some(batch) = self.pair.poll()?
        {
            self.idle.push(batch);
            has_moved = true;
        }
        if self.posted == 0 {
            self.start = Instant::now();
        } else if self.idle.len() == self.batches && length.left(self.posted, self.start) == 0 {
            self.rounds.push((std::mem::take(&mut self.posted), self.start.elapsed().as_secs_f64()));
            return Ok(true);
        }
        while !self.idle.is_empty() && length.left(self.posted, self.start) > 0 {
            let batch = self.idle.pop().expect("it is not empty");
            self.posted += batch.requests() as u64;
            self.pair.post(batch)?;
            has_moved = true;
        }
        Ok(has_moved)
    }

    /// Writes so many messages, and waits for them.
    pub fn write(&mut self, count: u64, watch: &Watch) -> Result<()> {
        self.rounds.clear();
        let mut spinner = watch.spinner();
        while self.rounds.is_empty() {
            if self.advance(Length::Count(count))? {
                spinner.reset();
            } else {
                spinner.spin("a write to complete")?;
            }
        }
        Ok(())
    }

    /// The round with the median rate, and the uncertainty that the spread of all rounds leaves.
    pub fn median_round(mut self) -> Estimate {
        let mut batch_means = BatchMeans::default();
        self.rounds.iter().for_each(|&(messages, seconds)| batch_means.add(messages as f64, seconds));
        self.rounds.sort_by(|one, other| (one.0 as f64 / one.1).total_cmp(&(other.0 as f64 / other.1)));
        let (iterations, seconds) = self.rounds[self.rounds.len() / 2];
        let uncertainty_percent = batch_means.uncertainty_percent();
        Estimate { iterations, seconds, uncertainty_percent, is_steady: true }
    }
}

/// Runs so many `rounds` of each pipeline on this thread. A pipeline that fails becomes its error, and the others go on.
pub fn run<T: Transport>(
    pipelines: &mut [Result<WritePipeline<T>>],
    length: Length,
    rounds: usize,
    watch: &Watch,
) {
    let is_running =
        |pipeline: &Result<WritePipeline<T>>| pipeline.as_ref().is_ok_and(|it| it.rounds.len() < rounds);
    let mut spinner = watch.spinner();
    while pipelines.iter().any(is_running) {
        let mut has_moved = false;
        for pipeline in pipelines.iter_mut().filter(|pipeline| is_running(pipeline)) {
            match pipeline.as_mut().map_or(Ok(false), |pipeline| pipeline.advance(length)) {
                Ok(moved) => has_moved |= moved,
                Err(error) => *pipeline = Err(error),
            }
        }
        let outcome = if has_moved {
            spinner.reset();
            watch.note_progress();
            watch.check()
        } else {
            spinner.spin("a write to complete").map(drop)
        };
        if let Err(error) = outcome {
            let running = pipelines.iter_mut().filter(|pipeline| is_running(pipeline));
            running.for_each(|pipeline| *pipeline = Err(error.clone()));
        }
    }
}
