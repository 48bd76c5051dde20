//! A rank's part in a scan. All transfers are one-sided, so a receiver's cores take no part.

use std::time::Instant;

use railgauge_transfer::{
    Error, ErrorKind, Memory, QueuePair, QueuePairOptions, RemoteWindow, Request, Result, Shm, Transport,
    Unconnected, Verbs, Watch, Window,
};

use super::protocol::{Action, Answer, Answers, ConnectionInfo, Item, Setup, Work};
use crate::measure::{Distribution, Length, Payload, Stopwatch, WritePipeline, pipeline};
use crate::model::{Device, Estimate};
use crate::options::AdapterFlags;
use crate::topology::adapter::device_of;
use crate::topology::{AdapterInfo, Counters, HostInfo, pin_to};

const READ_BYTES: usize = 8;
/// With these two settings, a silent peer costs a quarter of a second. Single pairs cause no congestion to wait out.
const PAIRS_ACK_TIMEOUT: u8 = 14;
const PAIRS_RETRY_COUNT: u8 = 3;

/// The function with which a rank carries out each of rank 0's commands.
pub type Worker<'a> = Box<dyn FnMut(Work) -> Answers + 'a>;

/// `opened` has the rank's adapters that could be opened. With none, it works through shared memory.
pub fn worker<'a>(
    opened: Vec<(Verbs, &AdapterInfo)>,
    host_info: &HostInfo,
    flags: &'a AdapterFlags,
    watch: &Watch,
) -> Worker<'a> {
    let cpus = Vec::from_iter(host_info.cpus.iter().map(|cpu| cpu.id));
    if opened.is_empty() {
        let memory = Adapter { transport: Shm::new(), device: None, cpus: cpus.clone(), endpoint: None };
        return Probe { adapters: vec![memory], cpus: cpus.len(), flags, watch: watch.clone() }.into_worker();
    }
    let adapter = |(verbs, info): (Verbs, &AdapterInfo)| {
        let near = Vec::from_iter(cpus.iter().copied().filter(|cpu| info.near_cpus.contains(cpu)));
        Adapter {
            device: Some(device_of(&verbs)),
            transport: verbs.with_relaxed_ordering(),
            cpus: if near.is_empty() { cpus.clone() } else { near },
            endpoint: None,
        }
    };
    let adapters = opened.into_iter().map(adapter).collect();
    Probe { adapters, cpus: cpus.len(), flags, watch: watch.clone() }.into_worker()
}

struct Probe<'a, T: Transport> {
    adapters: Vec<Adapter<T>>,
    /// How many CPUs the rank may use.
    cpus: usize,
    flags: &'a AdapterFlags,
    watch: Watch,
}

struct Adapter<T: Transport> {
    transport: T,
    device: Option<Device>,
    /// The rank's CPUs that are near it, or else all of them.
    cpus: Vec<usize>,
    endpoint: Option<Endpoint<T>>,
}

/// An adapter's buffers and queue pairs, for one batch of connections.
struct Endpoint<T: Transport> {
    unconnected: Vec<Option<Unconnected<T>>>,
    /// Each connected queue pair, with the place where its writes land.
    connected: Vec<Option<(QueuePair<T>, RemoteWindow)>>,
    source: Window,
    /// It has room for one message of each queue pair, or for one that all share, and then for reads.
    landing: Window,
    landings: usize,
    payload: Payload,
}

impl<'a, T: Transport> Probe<'a, T> {
    fn into_worker(mut self) -> Worker<'a> {
        Box::new(move |work| self.serve(work))
    }

    fn serve(&mut self, Work { action, items }: Work) -> Answers {
        self.watch.note_progress();
        match action {
            Action::Open(setup) => self.open(setup, &items),
            Action::Connect => self.each(items, |endpoint, item, _| endpoint.connect(item)),
            Action::Read(length) => {
                self.each(items, |endpoint, item, watch| endpoint.read(&item, length, watch))
            }
            Action::Write { length, repeats } => self.write(&items, length, repeats),
            Action::Check => self.each(items, |endpoint, item, watch| endpoint.check(&item, watch)),
            Action::Count => {
                let devices =
                    Vec::from_iter(items.iter().flat_map(|it| self.adapters[it.adapter].device.clone()));
                let counters = Counters::of_each(&self.flags.sysfs, &devices);
                counters.into_iter().map(|counters| Ok(Answer::Counters(counters.0))).collect()
            }
        }
    }

    /// Does the items one by one, each on a CPU near its adapter.
    fn each(
        &mut self,
        items: Vec<Item>,
        act: impl Fn(&mut Endpoint<T>, Item, &Watch) -> Result<Answer>,
    ) -> Answers {
        let one = |item: Item| {
            let Adapter { cpus, endpoint, .. } = &mut self.adapters[item.adapter];
            self.watch.note_progress();
            pin_to(cpus)?;
            act(endpoint.as_mut().ok_or_else(not_connected)?, item, &self.watch)
        };
        items.into_iter().map(one).collect()
    }

    fn open(&mut self, setup: Setup, items: &[Item]) -> Answers {
        let mut options = QueuePairOptions::default();
        options.send_depth = pipeline::depth(setup.bytes);
        options.receive_depth = 1;
        options.watch = self.watch.clone();
        if setup.is_for_pairs {
            options.ack_timeout = self.flags.ack_timeout.or(Some(PAIRS_ACK_TIMEOUT));
            options.retry_count = self.flags.retry_count.or(Some(PAIRS_RETRY_COUNT));
        }
        let mut outcomes = Vec::new();
        for (index, adapter) in self.adapters.iter_mut().enumerate() {
            adapter.endpoint = None;
            let queue_pairs = items.iter().filter(|item| item.adapter == index).count();
            outcomes.push(if queue_pairs == 0 { Ok(()) } else { adapter.open(setup, queue_pairs, &options) });
        }
        let answer = |item: &Item| {
            outcomes[item.adapter].clone()?;
            self.adapters[item.adapter].endpoint.as_ref().ok_or_else(not_connected)?.describe(item)
        };
        items.iter().map(answer).collect()
    }

    /// Each adapter has at most one item. It gets a thread of its own, as far as the rank has CPUs.
    fn write(&mut self, items: &[Item], length: Length, repeats: usize) -> Answers {
        let mut adapters = Vec::from_iter(self.adapters.iter_mut().map(Some));
        let (mut streams, mut near_cpus) = (Vec::new(), Vec::new());
        for item in items {
            let Adapter { cpus, endpoint, .. } =
                adapters[item.adapter].take().expect("a rail has one flow out");
            streams.push(endpoint.as_mut().ok_or_else(not_connected).and_then(|it| it.stream(item, length)));
            near_cpus.push(&*cpus);
        }
        let per_thread = items.len().div_ceil(self.cpus).max(1);
        let watch = &self.watch;
        std::thread::scope(|scope| {
            let thread_cpus = near_cpus.into_iter().step_by(per_thread);
            for (streams, cpus) in streams.chunks_mut(per_thread).zip(thread_cpus) {
                scope.spawn(move || match pin_to(cpus) {
                    Ok(()) => pipeline::run(streams, length, repeats, watch),
                    Err(error) => streams.fill_with(|| Err(error.clone())),
                });
            }
        });
        let answer = |writes: WritePipeline<T>| {
            let Estimate { iterations, seconds, uncertainty_percent, .. } = writes.median_round();
            Answer::Written { messages: iterations, seconds, uncertainty_percent }
        };
        streams.into_iter().map(|stream| stream.map(answer)).collect()
    }
}

impl<T: Transport> Adapter<T> {
    fn open(&mut self, setup: Setup, queue_pairs: usize, options: &QueuePairOptions) -> Result<()> {
        // Memory and queues come to lie near the core that allocates them.
        pin_to(&self.cpus)?;
        let payload = Payload { seed: setup.seed, len: setup.bytes };
        let source = self.transport.window(payload.len, Memory::Host)?;
        payload.fill(&source, &options.watch)?;
        let landings = if setup.is_for_pairs { queue_pairs } else { 1 };
        let landing = self.transport.window(landings * payload.len + READ_BYTES, Memory::Host)?;
        let queue_pair =
            |_| self.transport.queue_pair(options).inspect(|_| options.watch.note_progress()).map(Some);
        let unconnected = (0..queue_pairs).map(queue_pair).collect::<Result<_>>()?;
        let connected = (0..queue_pairs).map(|_| None).collect();
        self.endpoint = Some(Endpoint { unconnected, connected, source, landing, landings, payload });
        Ok(())
    }
}

impl<T: Transport> Endpoint<T> {
    fn landing_offset(&self, item: &Item) -> usize {
        item.queue_pair % self.landings * self.payload.len
    }

    fn describe(&self, item: &Item) -> Result<Answer> {
        let address = self.unconnected[item.queue_pair].as_ref().ok_or_else(not_connected)?.address();
        let landing = self.landing.remote().at(self.landing_offset(item));
        Ok(Answer::Opened(ConnectionInfo { address, landing }.into()))
    }

    fn connect(&mut self, item: Item) -> Result<Answer> {
        let (pair, peer) =
            self.unconnected[item.queue_pair].take().zip(item.peer).ok_or_else(not_connected)?;
        self.connected[item.queue_pair] = Some((pair.connect(&peer.address)?, peer.landing));
        Ok(Answer::Done)
    }

    fn read(&mut self, item: &Item, length: Length, watch: &Watch) -> Result<Answer> {
        const AT_A_TIME: u64 = 50;
        let (pair, target) = self.connected[item.queue_pair].as_mut().ok_or_else(not_connected)?;
        let request = Request::read(self.landing.len() - READ_BYTES..self.landing.len(), *target);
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
            watch.note_progress();
            watch.check()?;
            reads += count;
        }
        Ok(Answer::Latency(distribution.in_microseconds()))
    }

    fn stream(&mut self, item: &Item, length: Length) -> Result<WritePipeline<'_, T>> {
        let (pair, target) = self.connected[item.queue_pair].as_mut().ok_or_else(not_connected)?;
        WritePipeline::new(pair, &self.source, *target, length)
    }

    fn check(&self, item: &Item, watch: &Watch) -> Result<Answer> {
        let mismatch = self.payload.compare(&self.landing, self.landing_offset(item), 0, watch)?;
        Ok(mismatch.map_or(Answer::Done, |mismatch| Answer::Wrong(mismatch.to_string())))
    }
}

fn not_connected() -> Error {
    Error::new(ErrorKind::Transfer, "could not use a queue pair whose set-up had failed")
}
