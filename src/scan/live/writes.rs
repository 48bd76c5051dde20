//! Timing writes on several rails at once.

use std::time::Instant;

use railgauge_transfer::{Batch, QueuePair, RemoteWindow, Request, Result, Transport, Watch, Window};

use super::protocol::{Answer, Length};

/// Several times what a link of 400 Gb/s has under way.
const BYTES_IN_FLIGHT: usize = 1 << 20;
/// The writes in flight are posted as so many chains, so that one core can keep several fast rails busy.
const CHAINS: usize = 4;

pub fn depth(bytes: usize) -> usize {
    (BYTES_IN_FLIGHT / bytes).clamp(CHAINS, 128)
}

impl Length {
    pub fn left(self, done: u64, start: Instant) -> u64 {
        match self {
            Self::Count(count) => count - done,
            Self::Time(time) if done == 0 || start.elapsed() < time => u64::MAX,
            Self::Time(_) => 0,
        }
    }
}

/// The writes of one queue pair.
pub struct Stream<'a, T: Transport> {
    pair: &'a mut QueuePair<T>,
    idle: Vec<Batch<T>>,
    batches: usize,
    start: Instant,
    posted: u64,
    /// The messages of each lap, and the seconds from its first post to its last completion.
    laps: Vec<(u64, f64)>,
}

impl<'a, T: Transport> Stream<'a, T> {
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
        Ok(Self { pair, batches: idle.len(), idle, start: Instant::now(), posted: 0, laps: Vec::new() })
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
            self.laps.push((std::mem::take(&mut self.posted), self.start.elapsed().as_secs_f64()));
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

    pub fn median_lap(mut self) -> Answer {
        self.laps.sort_by(|one, other| (one.0 as f64 / one.1).total_cmp(&(other.0 as f64 / other.1)));
        let (messages, seconds) = self.laps[self.laps.len() / 2];
        Answer::Lap { messages, seconds }
    }
}

/// Runs so many `laps` of each stream on this thread. A stream that fails becomes its error, and the others go on.
pub fn run<T: Transport>(streams: &mut [Result<Stream<T>>], length: Length, laps: usize, watch: &Watch) {
    let is_running = |stream: &Result<Stream<T>>| stream.as_ref().is_ok_and(|it| it.laps.len() < laps);
    let mut spinner = watch.spinner();
    while streams.iter().any(is_running) {
        let mut has_moved = false;
        for stream in streams.iter_mut().filter(|stream| is_running(stream)) {
            match stream.as_mut().map_or(Ok(false), |stream| stream.advance(length)) {
                Ok(moved) => has_moved |= moved,
                Err(error) => *stream = Err(error),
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
            streams.iter_mut().filter(|stream| is_running(stream)).for_each(|it| *it = Err(error.clone()));
        }
    }
}
