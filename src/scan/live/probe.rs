//! A rank's part in a heat. All transfers are one-sided, so a receiver's cores take no part.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use railgauge_transfer::{
    Address, Batch, Error, Job, Memory, QueuePair, QueuePairOptions, RemoteWindow, Request, Result, Shm,
    Transport, Unconnected, Verbs, Watch, Window,
};
use serde::{Deserialize, Serialize};

use crate::cli::{AdapterFlags, TransportChoice};
use crate::counters::Counters;
use crate::payload::Payload;
use crate::results::Latency;
use crate::site::adapter::{self, Offer};
use crate::site::{Facts, pin_to};
use crate::stats::{Distribution, Stopwatch};

/// Several times what a link of 400 Gb/s has under way.
const BYTES_IN_FLIGHT: usize = 1 << 20;
const READ_BYTES: usize = 8;

/// What a rank has to scan with.
#[derive(Serialize, Deserialize)]
pub struct Equipment {
    pub facts: Facts,
    /// Empty under `--transport shm`.
    pub adapters: Vec<Result<Offer>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Length {
    Count(u64),
    Time(Duration),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Order {
    Rest,
    /// None stands for shared memory.
    Open {
        adapter: Option<usize>,
        payload: (u64, usize),
        pairs: usize,
    },
    /// For each pair, its peer.
    Connect(Vec<Option<Card>>),
    /// Both on the first pair.
    Read(Length),
    Write {
        length: Length,
        laps: usize,
    },
    Check,
    /// For that adapter's counters.
    Count(usize),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Card(Address, RemoteWindow);

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    Cards(Vec<Card>),
    Latency(Latency),
    /// The median lap.
    Lap {
        messages: u64,
        seconds: f64,
    },
    Wrong(String),
    Counters(Counters),
}

pub struct Probe {
    /// Each adapter that opened, with the rank's cores that are near it.
    adapters: Vec<Option<(Verbs, Vec<usize>)>>,
    cpus: Vec<usize>,
    sysfs: PathBuf,
    watch: Watch,
    ends: Option<Box<dyn Obeys>>,
}

impl Probe {
    /// Collective, and from then on the job outlives all ranks but 0, which gets each one's equipment.
    pub fn open(job: &mut Job, flags: &AdapterFlags) -> Result<(Self, Vec<Result<Equipment>>)> {
        job.outlive_losses();
        let facts = Facts::read(job.host(), &flags.sysfs)?;
        let devices = adapter::named_or_rails(flags);
        // With none, opening the default says why.
        let devices = if devices.is_empty() { vec![None] } else { devices.into_iter().map(Some).collect() };
        let wanted = devices.into_iter().filter(|_| flags.transport != TransportChoice::Shm);
        let opened = Vec::from_iter(wanted.map(|device| adapter::open_port(flags, device)));
        let offer = |verbs: &Result<Verbs>| {
            verbs.as_ref().map(|verbs| Offer::new(verbs, &flags.sysfs)).map_err(Error::clone)
        };
        let (offers, cpus) =
            (Vec::from_iter(opened.iter().map(offer)), Vec::from_iter(facts.cpus.iter().map(|cpu| cpu.id)));
        let adapters = opened.into_iter().zip(&offers).map(|(verbs, offer)| {
            let near = &offer.as_ref().ok()?.near_cpus;
            Some((
                verbs.ok()?.with_relaxed_ordering(),
                cpus.iter().copied().filter(|cpu| near.contains(cpu)).collect(),
            ))
        });
        let probe = Self {
            adapters: adapters.collect(),
            cpus,
            sysfs: flags.sysfs.clone(),
            watch: job.watch().clone(),
            ends: None,
        };
        Ok((probe, job.gather_each(Equipment { facts, adapters: offers })?))
    }

    pub fn obey(&mut self, order: Order) -> Result<Answer> {
        self.watch.note_progress();
        match order {
            Order::Rest => Ok(Answer::Done),
            Order::Count(adapter) => {
                let counters = self.adapters[adapter]
                    .as_ref()
                    .map(|(verbs, _)| Counters::of_each(&self.sysfs, &[adapter::device_of(verbs)]).remove(0));
                Ok(Answer::Counters(counters.unwrap_or_default()))
            }
            Order::Open { adapter, payload: (seed, len), pairs } => {
                self.ends = None;
                let (payload, adapter) =
                    (Payload { seed, len }, adapter.and_then(|index| self.adapters[index].as_ref()));
                // Memory and queues come to lie near the core that allocates them.
                pin_to(adapter.map(|(_, near)| near).filter(|near| !near.is_empty()).unwrap_or(&self.cpus))?;
                let (ends, cards) = match adapter {
                    Some((verbs, _)) => Ends::open(verbs, payload, pairs, &self.watch),
                    None => Ends::open(&Shm::new(), payload, pairs, &self.watch),
                }?;
                self.ends = Some(ends);
                Ok(Answer::Cards(cards))
            }
            order => self.ends.as_mut().expect("only an open rank gets orders").obey(order),
        }
    }
}

trait Obeys {
    fn obey(&mut self, order: Order) -> Result<Answer>;
}

struct Ends<T: Transport> {
    unconnected: Vec<Unconnected<T>>,
    pairs: Vec<Option<(QueuePair<T>, RemoteWindow)>>,
    source: Window,
    /// All senders write the same payload here. The bytes after it are for reads.
    landing: Window,
    payload: Payload,
    depth: usize,
    watch: Watch,
}

impl<T: Transport> Ends<T> {
    fn open(
        transport: &T,
        payload: Payload,
        pairs: usize,
        watch: &Watch,
    ) -> Result<(Box<dyn Obeys>, Vec<Card>)> {
        let (source, landing) = (
            transport.window(payload.len, Memory::Host)?,
            transport.window(payload.len + READ_BYTES, Memory::Host)?,
        );
        payload.fill(&source, watch)?;
        let (mut options, depth) =
            (QueuePairOptions::default(), (BYTES_IN_FLIGHT / payload.len).clamp(4, 128));
        (options.send_depth, options.receive_depth, options.watch) = (depth, 1, watch.clone());
        let unconnected = (0..pairs).map(|_| transport.queue_pair(&options)).collect::<Result<Vec<_>>>()?;
        let cards = unconnected.iter().map(|pair| Card(pair.address(), landing.remote())).collect();
        Ok((
            Box::new(Self {
                unconnected,
                pairs: Vec::new(),
                source,
                landing,
                payload,
                depth,
                watch: watch.clone(),
            }),
            cards,
        ))
    }

    fn read(&mut self, length: Length) -> Result<Latency> {
        const AT_A_TIME: u64 = 50;
        let (pair, target) = self.pairs[0].as_mut().expect("only a connected rank reads");
        let request = Request::read(self.payload.len..self.landing.len(), *target);
        let mut batch = Some(pair.batch(self.landing.clone(), [request])?);
        let mut read = || {
            pair.post(batch.take().expect("each read is waited for"))?;
            pair.wait().map(|done| batch = Some(done))
        };
        let (mut stopwatch, mut distribution) = (Stopwatch::new(), Distribution::new());
        stopwatch.time_each(AT_A_TIME / 5, &mut read)?;
        let (start, mut reads) = (Instant::now(), 0);
        while let count @ 1.. = length.left(reads, start).min(AT_A_TIME) {
            stopwatch.time_each(count, &mut read)?;
            distribution.record(stopwatch.picoseconds());
            self.watch.check()?;
            reads += count;
        }
        Ok(distribution.in_microseconds())
    }

    fn write(&mut self, length: Length, laps: usize) -> Result<Answer> {
        let (pair, target) = self.pairs[0].as_mut().expect("only a connected rank writes");
        let batch = |_| pair.batch(self.source.clone(), [Request::write(0..self.payload.len, *target)]);
        let mut idle = (0..self.depth).map(batch).collect::<Result<Vec<_>>>()?;
        let mut laps =
            (0..laps).map(|_| lap(pair, &mut idle, length, &self.watch)).collect::<Result<Vec<_>>>()?;
        laps.sort_by(|one, other| (one.0 as f64 / one.1).total_cmp(&(other.0 as f64 / other.1)));
        let (messages, seconds) = laps[laps.len() / 2];
        Ok(Answer::Lap { messages, seconds })
    }
}

/// The messages, and the seconds from the first post to the last completion.
fn lap<T: Transport>(
    pair: &mut QueuePair<T>,
    idle: &mut Vec<Batch<T>>,
    length: Length,
    watch: &Watch,
) -> Result<(u64, f64)> {
    let (start, depth, mut posted) = (Instant::now(), idle.len(), 0);
    while length.left(posted, start) > 0 {
        let batch = idle.pop().map_or_else(|| pair.wait(), Ok)?;
        pair.post(batch).and_then(|()| watch.check())?;
        posted += 1;
    }
    while idle.len() < depth {
        idle.push(pair.wait()?);
    }
    Ok((posted, start.elapsed().as_secs_f64()))
}

impl Length {
    fn left(self, done: u64, start: Instant) -> u64 {
        match self {
            Self::Count(count) => count - done,
            Self::Time(time) if done == 0 || start.elapsed() < time => u64::MAX,
            Self::Time(_) => 0,
        }
    }
}

impl<T: Transport> Obeys for Ends<T> {
    fn obey(&mut self, order: Order) -> Result<Answer> {
        match order {
            Order::Connect(cards) => {
                let connect = |(pair, card): (Unconnected<T>, Option<Card>)| {
                    card.map(|Card(address, window)| Ok((pair.connect(&address)?, window))).transpose()
                };
                self.pairs = self.unconnected.drain(..).zip(cards).map(connect).collect::<Result<_>>()?;
                Ok(Answer::Done)
            }
            Order::Read(length) => self.read(length).map(Answer::Latency),
            Order::Write { length, laps } => self.write(length, laps),
            Order::Check => {
                let mismatch = self.payload.compare(&self.landing, 0, 0, &self.watch)?;
                Ok(mismatch.map_or(Answer::Done, |mismatch| Answer::Wrong(mismatch.to_string())))
            }
            Order::Rest | Order::Count(_) | Order::Open { .. } => unreachable!("the probe takes those"),
        }
    }
}
