//! The shape of a cache and its queues.

use std::time::Duration;

use railgauge_transfer::{Result, Watch};

use crate::store::invalid;

pub const MAX_QUEUES: usize = 256;

/// Settings for [`Session::new`](crate::Session::new). Change the fields of the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SessionOptions {
    /// The cache's bytes, rounded down to whole sets. Default: 256 MiB.
    pub capacity: usize,
    /// A power of two from 512 bytes to 1 MiB. Every request moves one line. Default: 4 KiB.
    pub line: usize,
    /// The associativity: the lines in one set, up to 32 and at most the whole cache. Default: 16.
    pub ways: usize,
    /// Pairs of queues, up to 256, and at most one for each set. Each takes a warp of the GPU. Default: 32.
    pub queues: usize,
    /// The commands that one queue has in flight, up to 65535. Default: 64.
    pub depth: usize,
    /// The longest wait of a thread or a command while nothing completes. Default: 30 seconds.
    pub timeout: Duration,
    /// The service kernel ends the session after this long with no request, so that a call which waits for
    /// every kernel, such as freeing GPU memory, cannot hang for ever. Default: 10 minutes.
    pub idle_timeout: Duration,
    /// A failure that is raised on it ends the session, and with it every wait of a kernel. Default: a new one.
    pub watch: Watch,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self {
            capacity: 256 << 20,
            line: 4096,
            ways: 16,
            queues: 32,
            depth: 64,
            timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(600),
            watch: Watch::default(),
        }
    }
}

impl SessionOptions {
    /// The settings as a session would use them, with the rounding and the limits that the fields describe.
    /// [`Store::settle`](crate::Store::settle) adds the limits of a store.
    ///
    /// # Errors
    /// A setting is out of range.
    pub fn settled(&self) -> Result<Self> {
        const MAX_LINES: usize = 1 << 30;
        let Self { capacity, line, ways, queues, depth, .. } = *self;
        let refusal = if !line.is_power_of_two() || !(512..=1 << 20).contains(&line) {
            format!("a line is a power of two from 512 bytes to 1 MiB, not {line} bytes")
        } else if !(1..=MAX_LINES).contains(&(capacity / line)) {
            format!("it holds 1 to {MAX_LINES} lines, and {capacity} bytes are {} of {line}", capacity / line)
        } else if !(1..=32).contains(&ways) {
            format!("a set has 1 to 32 ways, not {ways}")
        } else if !(1..=MAX_QUEUES).contains(&queues) {
            format!("it has 1 to {MAX_QUEUES} queues, not {queues}")
        } else if !(1..=0xffff).contains(&depth) {
            format!("a queue is 1 to 65535 deep, not {depth}")
        } else {
            let ways = ways.min(capacity / line);
            let sets = capacity / line / ways;
            return Ok(Self { capacity: sets * ways * line, ways, queues: queues.min(sets), ..self.clone() });
        };
        Err(invalid(format!("could not make a cache: {refusal}")))
    }

    pub(crate) fn lines(&self) -> usize {
        self.capacity / self.line
    }

    pub(crate) fn sets(&self) -> usize {
        self.lines() / self.ways
    }

    pub(crate) fn slots(&self) -> usize {
        self.queues * self.depth
    }

    /// The length of a queue's backlog, which has room for every line of the queue's sets.
    pub(crate) fn backlog_len(&self) -> usize {
        (self.sets().div_ceil(self.queues) * self.ways).next_power_of_two()
    }
}

/// Converts `time` to the kernels' ticks of 2²⁰ ns. The cap keeps their wrapping 32-bit comparisons valid.
pub fn ticks(time: Duration) -> u32 {
    time.as_nanos().div_ceil(1 << 20).clamp(1, 1 << 30) as u32
}
