//! Timing each of a run of actions, with one reading of the clock between two of them.

use super::Clock;

pub struct Stopwatch {
    clock: &'static Clock,
    picoseconds_per_tick: f64,
    samples: Vec<u64>,
}

impl Stopwatch {
    pub fn new() -> Self {
        let clock = Clock::get();
        Self { clock, picoseconds_per_tick: clock.picoseconds_per_tick(), samples: Vec::new() }
    }

    /// Runs `action` so many times, and returns the seconds of them all.
    #[inline]
    pub fn time_each<E>(&mut self, count: u64, mut action: impl FnMut() -> Result<(), E>) -> Result<f64, E> {
        self.samples.resize(count as usize, 0);
        let mut now = self.clock.ticks();
        for sample in &mut self.samples {
            action()?;
            let before = std::mem::replace(&mut now, self.clock.ticks());
            *sample = now.saturating_sub(before);
        }
        self.samples
            .iter_mut()
            .for_each(|sample| *sample = (*sample as f64 * self.picoseconds_per_tick) as u64 + 1);
        Ok(self.samples.iter().sum::<u64>() as f64 / 1e12)
    }

    /// The samples of the last run.
    pub fn picoseconds(&self) -> &[u64] {
        &self.samples
    }
}
