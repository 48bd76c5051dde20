//! The queue pair between one of this engine's ports and one of a peer's, which is replaced whenever it fails.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::engine::control::{Control, Message, RailNews};
use crate::engine::resources::{DISCARDED, Resources};
use crate::engine::{PathStats, Region};
use crate::{
    Error, QueuePair, QueuePairOptions, RemoteWindow, Request, Result, Transport, Unconnected, Verbs, Watch,
    Window,
};

/// The most work requests in a chunk, which has one doorbell and one completion.
pub(super) const MAX_REQUESTS: usize = 128;
const SEND_DEPTH: usize = 1024;
/// What a rail has carried counts for less by a factor of e, each time that all rails have carried this much more.
const MEMORY_BYTES: f64 = (16 << 20) as f64;
/// A silent rail fails within this part of the timeout, which leaves time to use the others.
const FAILURES_PER_TIMEOUT: u32 = 4;
/// The pause before a failed rail is tried again. It doubles with each failure in a row.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Segments of one transfer that were posted together. One with no segments is a flush.
pub(super) struct Chunk {
    pub number: u64,
    pub segments: Range<usize>,
    pub bytes: usize,
}

enum State {
    Down {
        retry_at: Instant,
    },
    /// The peer has been sent its address.
    Created(Unconnected<Verbs>),
    /// The peer may not have connected its own yet.
    Connected(QueuePair<Verbs>),
    /// A first read tests the path.
    Probing(QueuePair<Verbs>),
    Up(QueuePair<Verbs>),
}

pub(super) struct Rail {
    index: usize,
    pub adapter: usize,
    pub remote_adapter: usize,
    pub epoch: u64,
    pub stats: PathStats,
    /// What it has carried lately, which follows its speed while all rails are busy.
    pub recent_bytes: f64,
    state: State,
    in_flight: VecDeque<Chunk>,
    /// The flushes that wait for room, each with its transfer's number.
    flushes: VecDeque<(u64, RemoteWindow)>,
    bytes_in_flight: usize,
    pause: Duration,
}

impl Rail {
    pub fn new(index: usize, adapter: usize, remote_adapter: usize, ports: (String, String)) -> Self {
        Self {
            index,
            adapter,
            remote_adapter,
            epoch: 0,
            stats: PathStats { ports: Some(ports), bytes: 0, is_up: false, failures: 0, error: None },
            recent_bytes: MEMORY_BYTES / 8.0,
            state: State::Down { retry_at: Instant::now() },
            in_flight: VecDeque::new(),
            flushes: VecDeque::new(),
            bytes_in_flight: 0,
            pause: FIRST_PAUSE,
        }
    }

    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Up(_))
    }

    pub fn is_connecting(&self) -> bool {
        !self.is_up() && self.retry_at().is_none()
    }

    /// When to connect it again, if it is down.
    pub fn retry_at(&self) -> Option<Instant> {
        if let State::Down { retry_at } = self.state { Some(retry_at) } else { None }
    }

    pub fn awaits_completions(&self) -> bool {
        !self.in_flight.is_empty() || matches!(self.state, State::Probing(_))
    }

    pub fn oldest_chunk(&self) -> Option<&Chunk> {
        self.in_flight.front()
    }

    pub fn carries(&self, number: u64) -> bool {
        self.in_flight.iter().any(|chunk| chunk.number == number)
            || self.flushes.iter().any(|it| it.0 == number)
    }

    /// The bytes in flight, if it has room for another chunk.
    pub fn load(&self) -> Option<usize> {
        matches!(&self.state, State::Up(pair) if pair.room() >= MAX_REQUESTS).then_some(self.bytes_in_flight)
    }

    /// Ages what it has carried, now that some rail has completed `bytes`.
    pub fn age(&mut self, bytes: usize) {
        self.recent_bytes /= 1.0 + bytes as f64 / MEMORY_BYTES;
    }

    pub fn tell(&self, control: &mut Control, news: RailNews) {
        control.send(&Message::Rail { index: self.index, epoch: self.epoch, news });
    }

    /// Starts a new epoch on a rail that is down.
    pub fn reconnect(&mut self, resources: &Resources, control: &mut Control) {
        self.epoch += 1;
        let options = QueuePairOptions {
            send_depth: SEND_DEPTH,
            receive_depth: 1,
            inline: 0,
            lands_outside_host: true,
            watch: Watch::new(resources.timeout / FAILURES_PER_TIMEOUT),
            ..QueuePairOptions::default()
        };
        match resources.adapters[self.adapter].queue_pair(&options) {
            Ok(pair) => {
                self.tell(control, RailNews::Created(Box::new(pair.address())));
                self.state = State::Created(pair);
            }
            Err(error) => {
                self.destroy(Some(error.clone()));
                self.tell(control, RailNews::Destroyed(Some(error)));
            }
        }
    }

    /// Takes the next step of connecting, after the peer's `news` of the same epoch. `probe` is what the first read
    /// reads.
    pub fn advance(
        &mut self,
        news: RailNews,
        control: &mut Control,
        scratch: &Region,
        probe: RemoteWindow,
    ) -> Result<()> {
        let down = State::Down { retry_at: Instant::now() };
        self.state = match (std::mem::replace(&mut self.state, down), news) {
            (State::Created(pair), RailNews::Created(address)) => {
                let pair = pair.connect(&address)?;
                self.tell(control, RailNews::Connected);
                State::Connected(pair)
            }
            (State::Connected(mut pair), RailNews::Connected) => {
                pair.post(
                    pair.batch(scratch.window(self.adapter).clone(), [Request::read(DISCARDED, probe)])?,
                )?;
                State::Probing(pair)
            }
            (unchanged, _) => unchanged,
        };
        Ok(())
    }

    /// Destroys the queue pair, and returns the chunks that it had not completed. Nothing lands through it afterwards.
    pub fn destroy(&mut self, failure: Option<Error>) -> Vec<Chunk> {
        let mut retry_at = Instant::now();
        if let Some(error) = failure {
            retry_at += self.pause;
            self.pause = (2 * self.pause).min(MAX_PAUSE);
            self.stats.failures += u64::from(self.stats.error.replace(error).is_none());
        }
        self.state = State::Down { retry_at };
        self.bytes_in_flight = 0;
        let flushes = self.flushes.drain(..).map(|(number, _)| Chunk { number, segments: 0..0, bytes: 0 });
        self.in_flight.drain(..).chain(flushes).collect()
    }

    /// The chunk counts as in flight even if this fails, so that it comes back when the queue pair is destroyed.
    pub fn post(
        &mut self,
        chunk: Chunk,
        memory: &Window,
        requests: impl Iterator<Item = Request>,
    ) -> Result<()> {
        let State::Up(pair) = &mut self.state else { unreachable!("only a rail that is up has room") };
        self.bytes_in_flight += chunk.bytes;
        self.in_flight.push_back(chunk);
        pair.post(pair.batch(memory.clone(), requests)?)
    }

    /// Queues a read of the byte at `written`, which makes the peer's adapter finish its earlier writes to that memory.
    pub fn queue_flush(&mut self, number: u64, written: RemoteWindow) {
        self.flushes.push_back((number, written));
    }

    /// Posts a flush if there is one, and room for it.
    pub fn post_flush(&mut self, scratch: &Region) -> Option<Result<()>> {
        let has_room = matches!(&self.state, State::Up(pair) if pair.room() > 0);
        let (number, written) = if has_room { self.flushes.pop_front()? } else { return None };
        let flush = std::iter::once(Request::read(DISCARDED, written));
        Some(self.post(Chunk { number, segments: 0..0, bytes: 0 }, scratch.window(self.adapter), flush))
    }

    /// The oldest chunk, if it has completed.
    pub fn poll(&mut self) -> Result<Option<Chunk>> {
        if let State::Probing(pair) = &mut self.state
            && pair.poll()?.is_some()
            && let State::Probing(pair) =
                std::mem::replace(&mut self.state, State::Down { retry_at: Instant::now() })
        {
            (self.state, self.pause, self.stats.error) = (State::Up(pair), FIRST_PAUSE, None);
        }
        let State::Up(pair) = &mut self.state else { return Ok(None) };
        if self.in_flight.is_empty() || pair.poll()?.is_none() {
            return Ok(None);
        }
        Ok(self.in_flight.pop_front().inspect(|chunk| {
            self.bytes_in_flight -= chunk.bytes;
            self.stats.bytes += chunk.bytes as u64;
            self.recent_bytes += chunk.bytes as f64;
        }))
    }
}
