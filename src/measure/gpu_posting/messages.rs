//! Streams of equal messages and round trips, from any number of a GPU's threads.

use std::time::Duration;

use railgauge_gpuio::{LocalAddress, RemoteAddress};
use railgauge_transfer::{RemoteWindow, Result, Window};

use super::{Poster, Signals, WARP};
use crate::measure::Array;
use crate::model::Op;

/// The size of a thread's `Signal`.
pub const SIGNAL_BYTES: usize = 64;
/// A round's samples are kept on the GPU, so there is a limit for all threads and one for each.
const MAX_SAMPLES: usize = 1 << 19;
const MAX_SAMPLES_OF_A_THREAD: usize = 1 << 12;

/// The kernels' `Messages`.
#[derive(Clone)]
pub struct Messages {
    pub op: Op,
    pub bytes: usize,
    pub local: Window,
    pub remote: RemoteWindow,
    /// The peer's signals, if it echoes.
    pub signals: Option<RemoteWindow>,
    /// What an atomic adds or stores, and what a swap expects.
    pub operand: u64,
    pub expected: u64,
    pub threads: usize,
    pub queues: usize,
    pub chain: usize,
    /// The places for each queue pair's messages to land, and the bytes from one to the next.
    pub slots: usize,
    pub stride: usize,
}

impl Messages {
    /// The slots that each thread has to fill, so that those of a queue pair fill all of its own.
    fn spacing(&self) -> usize {
        self.slots.div_ceil((self.threads / self.queues).max(1))
    }

    /// The messages of each thread that reach every slot of every queue pair.
    pub fn to_fill_slots(&self) -> u64 {
        (self.spacing().next_multiple_of(self.chain) * self.queues.div_ceil(self.threads)) as u64
    }

    fn words(&self) -> Result<Vec<u64>> {
        let operation = match self.op {
            Op::Write => 0,
            Op::Read => 1,
            Op::Fadd => 2,
            Op::Cswap => 3,
            Op::WriteImm | Op::Send => unreachable!("a kernel posts no receives"),
        };
        let addresses = [
            LocalAddress::of(&self.local)?.words(),
            RemoteAddress::of(&self.remote)?.words(),
            RemoteAddress::of(&self.signals.unwrap_or(self.remote))?.words(),
        ];
        let message = [operation, self.bytes as u64, self.expected, self.operand];
        let shape = [self.threads, self.queues, self.chain, self.slots, self.stride, self.spacing()];
        Ok(addresses.into_iter().flatten().chain(message).chain(shape.map(|size| size as u64)).collect())
    }
}

/// Each thread posts `least` to `most` messages, for as long as the `duration` allows.
#[derive(Clone, Copy)]
pub struct Extent {
    pub least: u64,
    pub most: u64,
    pub duration: Duration,
}

impl Extent {
    pub fn exactly(count: u64) -> Self {
        Self { least: count, most: count, duration: Duration::ZERO }
    }
}

/// The kernels' `Span`: the start, the end, the cycles between them and the count.
type Span = [u64; 4];

pub struct MessageKernels {
    // It drops before the memory that its requests use.
    poster: Poster,
    messages: Messages,
    table: Array<u64>,
    spans: Array<Span>,
    samples: Option<Array<u64>>,
}

impl MessageKernels {
    /// The `poster` has the `messages`' number of queue pairs.
    pub fn new(poster: Poster, messages: Messages) -> Result<Self> {
        let table = Array::copy_of(poster.gpu(), &messages.words()?)?;
        let spans = Array::zeros(poster.gpu(), messages.threads)?;
        Ok(Self { poster, messages, table, spans, samples: None })
    }

    pub fn messages(&self) -> &Messages {
        &self.messages
    }

    /// Changes what is posted. The threads and the queue pairs have to stay as they are.
    pub fn change(&mut self, change: impl FnOnce(&mut Messages)) -> Result<()> {
        let shape = (self.messages.threads, self.messages.queues);
        change(&mut self.messages);
        assert_eq!(shape, (self.messages.threads, self.messages.queues));
        self.table.write(0, &self.messages.words()?)
    }

    fn warps(&self) -> usize {
        self.messages.threads.div_ceil(WARP)
    }

    /// Returns the messages of all threads, and the seconds from the first post to the last completion.
    pub fn post(&mut self, Extent { least, most, duration }: Extent) -> Result<(u64, f64)> {
        let (queues, table, spans) = (self.poster.queues(), self.table.address(0), self.spans.address(0));
        let arguments = [queues, table, spans, least, most, duration.as_nanos() as u64];
        // SAFETY: each thread has a span, and the adapter checks the requests' bounds.
        unsafe { self.poster.run("post_messages", self.warps(), arguments)? };
        let spans = self.spans.to_vec()?;
        let start = spans.iter().map(|[start, ..]| *start).min().unwrap_or_default();
        let end = spans.iter().map(|[_, end, ..]| *end).max().unwrap_or_default();
        Ok((spans.iter().map(|[.., count]| count).sum(), (end - start) as f64 / 1e9))
    }

    /// Returns the picoseconds of all threads' round trips. Each thread makes one more, which is not timed.
    pub fn time_round_trips(&mut self, extent: Extent, signals: &Signals) -> Result<Vec<u64>> {
        let (threads, warps) = (self.messages.threads, self.warps());
        assert!(signals.window.len() >= threads * SIGNAL_BYTES);
        let room = (MAX_SAMPLES / threads).min(MAX_SAMPLES_OF_A_THREAD);
        let samples = match &self.samples {
            Some(samples) => samples,
            None => self.samples.insert(Array::zeros(self.poster.gpu(), threads * room)?),
        };
        let (most, duration) = (extent.most.min(room as u64), extent.duration.as_nanos() as u64);
        let (queues, table, spans) = (self.poster.queues(), self.table.address(0), self.spans.address(0));
        let arguments =
            [queues, table, spans, extent.least, most, duration, signals.address(), samples.address(0)];
        // SAFETY: each thread has a span, a signal and `most` samples.
        unsafe { self.poster.run("time_round_trips", warps, arguments)? };

        let cycles = samples.read(0, threads * most as usize)?;
        let mut picoseconds = Vec::new();
        for ([start, end, all_cycles, count], own) in
            self.spans.to_vec()?.into_iter().zip(cycles.chunks(most as usize))
        {
            let per_cycle = (end - start) as f64 * 1e3 / all_cycles as f64;
            picoseconds
                .extend(own[..count as usize].iter().map(|&cycles| (cycles as f64 * per_cycle) as u64));
        }
        Ok(picoseconds)
    }

    /// Answers one round of the peer's writes.
    pub fn echo(&mut self, signals: &Signals) -> Result<()> {
        assert!(signals.window.len() >= self.messages.threads * SIGNAL_BYTES);
        let arguments = [self.poster.queues(), self.table.address(0), signals.address()];
        // SAFETY: each thread has a signal.
        unsafe { self.poster.run("echo_messages", self.warps(), arguments) }
    }
}
