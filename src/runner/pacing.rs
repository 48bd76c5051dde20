//! How often a draft, the file of an unfinished run, is written again.

use std::time::{Duration, Instant};

/// All drafts together may write `FREE_BYTES`, plus a multiple of the file's size, plus an allowance for each second.
/// So the bytes written grow linearly with the job, and a draft lacks at most about a tenth of the rows.
const FREE_BYTES: f64 = 256.0 * 1024.0;
const TIMES_THE_SIZE: f64 = 10.0;
const BYTES_PER_SECOND: f64 = 64.0 * 1024.0;
/// Writing may take a tenth of the time, and a draft that is quicker than this needs no pause at all.
const FREE_TIME: Duration = Duration::from_millis(20);

pub struct Pacing {
    started: Instant,
    next_draft: Instant,
    written: usize,
    bytes_per_item: f64,
}

impl Pacing {
    pub fn new() -> Self {
        Self { started: Instant::now(), next_draft: Instant::now(), written: 0, bytes_per_item: 0.0 }
    }

    /// Calls `write` if a draft of so many `items` is due. It returns the bytes that it wrote.
    pub fn draft<E>(&mut self, items: usize, write: impl FnOnce() -> Result<usize, E>) -> Result<(), E> {
        let began = Instant::now();
        let size = self.bytes_per_item * items as f64;
        let allowed =
            FREE_BYTES + TIMES_THE_SIZE * size + BYTES_PER_SECOND * (began - self.started).as_secs_f64();
        if began < self.next_draft || self.written as f64 + size > allowed {
            return Ok(());
        }
        let outcome = write();
        self.next_draft = Instant::now() + began.elapsed().saturating_sub(FREE_TIME) * 9;
        let bytes = outcome?;
        self.written += bytes;
        self.bytes_per_item = bytes as f64 / items.max(1) as f64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drafts_take_a_linear_number_of_bytes() {
        const ROW: usize = 1000;
        let (mut pacing, mut saved) = (Pacing::new(), Vec::new());
        for rows in 1..=100_000 {
            let write = || {
                saved.push(rows);
                Ok::<_, ()>(rows * ROW)
            };
            pacing.draft(rows, write).unwrap();
        }
        assert!(saved.iter().sum::<usize>() < 12 * 100_000, "{saved:?}");
        assert!(saved.len() > 30 && saved[saved.len() - 1] > 50_000, "{saved:?}");
    }
}
