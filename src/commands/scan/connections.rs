//! An adapter's buffers and queue pairs, for one batch of connections.

use std::time::Instant;

use railgauge_transfer::{
    Error, ErrorKind, Memory, QueuePair, QueuePairOptions, RemoteWindow, Request, Result, Transport,
    Unconnected, Watch, Window,
};

use super::protocol::{Answer, ConnectionInfo, Item, Setup, Traffic};
use super::stream::{self, PROBE_BYTES, StreamEnd};
use crate::measure::payload::{PayloadRing, RingCheck};
use crate::measure::{Distribution, Length, Payload, Stopwatch, WritePipeline};

pub struct Connections<T: Transport> {
    unconnected: Vec<Option<Unconnected<T>>>,
    /// Each connected queue pair, with the place where its writes land.
    connected: Vec<Option<(QueuePair<T>, RemoteWindow)>>,
    source: Window,
    /// It has one place for each queue pair's messages, or one that all share.
    landing: Window,
    /// Reads land here, in host memory.
    scratch: Window,
    place_len: usize,
    payload: Payload,
    traffic: Traffic,
}

impl<T: Transport> Connections<T> {
    /// Replaces the `earlier` connections, and keeps their buffers if those fit, since registering memory is slow.
    pub fn open(
        transport: &T,
        earlier: Option<Self>,
        (setup, memory): (Setup, Memory),
        queue_pairs: usize,
        options: &QueuePairOptions,
    ) -> Result<Self> {
        let ring = PayloadRing { bytes: setup.bytes };
        let (source_len, place_len, places) = match setup.traffic {
            Traffic::Pairs | Traffic::PairsFromGpus => (setup.bytes, setup.bytes, queue_pairs),
            Traffic::Load => (setup.bytes, setup.bytes, 1),
            Traffic::Streams => (ring.source_len(), ring.landing_len(), queue_pairs),
        };
        let [source, landing, scratch] =
            earlier.map(|it| [it.source, it.landing, it.scratch].map(Some)).unwrap_or_default();
        let window = |earlier: Option<Window>, len: usize, memory: Memory| {
            let fitting = earlier.filter(|window| window.len() == len && window.memory() == memory);
            fitting.map_or_else(|| transport.window(len, memory), Ok)
        };
        let source = window(source, source_len, memory)?;
        let payload = Payload { seed: setup.seed, len: setup.bytes };
        payload.fill(&source, &options.watch)?;
        let queue_pair =
            |_| transport.queue_pair(options).inspect(|_| options.watch.note_progress()).map(Some);
        Ok(Self {
            source,
            landing: window(landing, places * place_len, memory)?,
            scratch: window(scratch, PROBE_BYTES, Memory::Host)?,
            unconnected: (0..queue_pairs).map(queue_pair).collect::<Result<_>>()?,
            connected: (0..queue_pairs).map(|_| None).collect(),
            place_len,
            payload,
            traffic: setup.traffic,
        })
    }

    fn landing_offset(&self, item: &Item) -> usize {
        item.queue_pair * self.place_len % self.landing.len()
    }

    fn ring(&self) -> PayloadRing {
        PayloadRing { bytes: self.payload.len }
    }

    pub fn describe(&self, item: &Item) -> Result<Answer> {
        let address = self.unconnected[item.queue_pair].as_ref().ok_or_else(not_connected)?.address();
        let landing = self.landing.remote().at(self.landing_offset(item));
        Ok(Answer::Opened(ConnectionInfo { address, landing }.into()))
    }

    pub fn connect(&mut self, item: Item) -> Result<Answer> {
        let (pair, peer) =
            self.unconnected[item.queue_pair].take().zip(item.peer).ok_or_else(not_connected)?;
        let mut pair = pair.connect(&peer.address)?;
        if self.traffic == Traffic::Streams {
            stream::post_receives(&mut pair, &self.scratch, self.ring())?;
        }
        self.connected[item.queue_pair] = Some((pair, peer.landing));
        Ok(Answer::Done)
    }

    pub fn read(&mut self, item: &Item, length: Length, watch: &Watch) -> Result<Answer> {
        const AT_A_TIME: u64 = 50;
        let (pair, target) = self.connected[item.queue_pair].as_mut().ok_or_else(not_connected)?;
        let request = Request::read(0..PROBE_BYTES, *target);
        let mut batch = Some(pair.batch(self.scratch.clone(), [request])?);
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
            watch.note_progress();
            watch.check()?;
            reads += count;
        }
        Ok(Answer::Latency(distribution.in_microseconds()))
    }

    pub fn pipeline(&mut self, item: &Item, length: Length) -> Result<WritePipeline<'_, T>> {
        let (pair, target) = self.connected[item.queue_pair].as_mut().ok_or_else(not_connected)?;
        WritePipeline::new(pair, &self.source, *target, length)
    }

    /// Takes the item's queue pair, with the source of its writes, a window for answers, and the peer's landing.
    pub fn take(&mut self, item: &Item) -> Result<(QueuePair<T>, Window, Window, RemoteWindow)> {
        let (pair, target) = self.connected[item.queue_pair].take().ok_or_else(not_connected)?;
        Ok((pair, self.source.clone(), self.scratch.clone(), target))
    }

    /// Takes the item's queue pair for a stream.
    pub fn stream_end(&mut self, item: &Item) -> Result<StreamEnd<T>> {
        let (pair, peer) = self.connected[item.queue_pair].take().ok_or_else(not_connected)?;
        if item.is_sender {
            return StreamEnd::sender(pair, &self.scratch, self.ring(), &self.source, peer);
        }
        let check = RingCheck::new(
            self.ring(),
            self.source.clone(),
            self.landing.clone(),
            self.landing_offset(item),
        )?;
        StreamEnd::receiver(pair, &self.scratch, self.ring(), check, peer)
    }

    /// Keeps the queue pair of a stream that has ended here, since its peer may still be using it.
    pub fn keep(&mut self, item: &Item, end: StreamEnd<T>) {
        self.connected[item.queue_pair] = Some((end.pair, self.landing.remote()));
    }

    pub fn check(&self, item: &Item, watch: &Watch) -> Result<Answer> {
        let mismatch = self.payload.compare(&self.landing, self.landing_offset(item), 0, watch)?;
        Ok(mismatch.map_or(Answer::Done, |mismatch| Answer::Wrong(mismatch.to_string())))
    }
}

pub fn not_connected() -> Error {
    Error::new(ErrorKind::Transfer, "could not use a queue pair whose set-up had failed")
}
