//! A rank's part in a scan, a soak or an acceptance. Only streams need the receiver's cores.

use std::time::Duration;

use railgauge_transfer::{Memory, QueuePairOptions, Result, Shm, Transport, Verbs, Watch};

use super::connections::{Connections, not_connected};
use super::from_gpu::{self, GpuProbe};
use super::protocol::{Action, Answer, Answers, Item, Setup, Traffic, Work};
use super::stream::{self, CONTROL_DEPTH};
use crate::measure::payload::PayloadRing;
use crate::measure::{Length, WritePipeline, pipeline};
use crate::model::{Device, Estimate, unavailable};
use crate::options::AdapterFlags;
use crate::topology::adapter::device_of;
use crate::topology::{AdapterInfo, Counters, HostInfo, pin_to};

/// With this timeout, each try at a silent peer takes 67 ms.
const SHORT_ACK_TIMEOUT: u8 = 14;
/// Single pairs cause no congestion to wait out, so they give up in a quarter of a second, and streams in a half.
const PAIRS_RETRY_COUNT: u8 = 3;
const STREAMS_RETRY_COUNT: u8 = 7;

/// An adapter that a rank drives, with the ordinal of its GPU if it has one.
pub type Opened<'a> = (Verbs, &'a AdapterInfo, Option<usize>);

/// The function with which a rank carries out each of rank 0's commands.
pub type Worker<'a> = Box<dyn FnMut(Work) -> Answers + 'a>;

/// `opened` has the rank's adapters that could be opened. With none, it works through shared memory.
pub fn worker<'a>(
    opened: Vec<Opened>,
    host_info: &HostInfo,
    flags: &'a AdapterFlags,
    watch: &Watch,
) -> Worker<'a> {
    let cpus = Vec::from_iter(host_info.cpus.iter().map(|cpu| cpu.id));
    if opened.is_empty() {
        let memory =
            Adapter { transport: Shm::new(), device: None, gpu: None, cpus: cpus.clone(), connections: None };
        let mut probe = Probe { adapters: vec![memory], cpus: cpus.len(), flags, watch: watch.clone() };
        return Box::new(move |work| probe.serve(work));
    }
    let adapter = |(verbs, info, gpu): Opened| {
        let near = Vec::from_iter(cpus.iter().copied().filter(|cpu| info.near_cpus.contains(cpu)));
        Adapter {
            device: Some(device_of(&verbs)),
            transport: verbs.with_relaxed_ordering(),
            cpus: if near.is_empty() { cpus.clone() } else { near },
            gpu,
            connections: None,
        }
    };
    let adapters = opened.into_iter().map(adapter).collect();
    let mut probe = GpuProbe::new(Probe { adapters, cpus: cpus.len(), flags, watch: watch.clone() });
    Box::new(move |work| probe.serve(work))
}

pub struct Probe<'a, T: Transport> {
    pub adapters: Vec<Adapter<T>>,
    /// How many CPUs the rank may use.
    cpus: usize,
    pub flags: &'a AdapterFlags,
    pub watch: Watch,
}

pub struct Adapter<T: Transport> {
    pub transport: T,
    device: Option<Device>,
    /// The rank's CPUs that are near it, or else all of them.
    pub cpus: Vec<usize>,
    pub gpu: Option<usize>,
    pub connections: Option<Connections<T>>,
}

impl<T: Transport> Probe<'_, T> {
    pub fn serve(&mut self, Work { action, items }: Work) -> Answers {
        self.watch.note_progress();
        match action {
            Action::Open(setup) => self.open(setup, &items),
            Action::Connect => self.each(items, |connections, item, _| connections.connect(item)),
            Action::Read(length) => {
                self.each(items, |connections, item, watch| connections.read(&item, length, watch))
            }
            Action::Write { length, repeats } => self.write(&items, length, repeats),
            Action::Stream(time) => self.stream(&items, time),
            Action::Check => self.each(items, |connections, item, watch| connections.check(&item, watch)),
            Action::TryGpuPosting => {
                items.iter().map(|_| Err(unavailable("has no adapter to post to"))).collect()
            }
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
        act: impl Fn(&mut Connections<T>, Item, &Watch) -> Result<Answer>,
    ) -> Answers {
        let one = |item: Item| {
            let Adapter { cpus, connections, .. } = &mut self.adapters[item.adapter];
            self.watch.note_progress();
            pin_to(cpus)?;
            act(connections.as_mut().ok_or_else(not_connected)?, item, &self.watch)
        };
        items.into_iter().map(one).collect()
    }

    fn open(&mut self, setup: Setup, items: &[Item]) -> Answers {
        let mut options = QueuePairOptions::default();
        options.send_depth = pipeline::depth(setup.bytes);
        options.receive_depth = 1;
        options.watch = self.watch.clone();
        let retry_count = match setup.traffic {
            Traffic::Pairs | Traffic::PairsFromGpus => Some(PAIRS_RETRY_COUNT),
            Traffic::Streams => Some(STREAMS_RETRY_COUNT),
            Traffic::Load => None,
        };
        if retry_count.is_some() {
            options.ack_timeout = self.flags.ack_timeout.or(Some(SHORT_ACK_TIMEOUT));
            options.retry_count = self.flags.retry_count.or(retry_count);
        }
        if setup.traffic == Traffic::PairsFromGpus {
            (options.send_depth, options.inline, options.lands_outside_host) = (from_gpu::DEPTH, 0, true);
        }
        if setup.traffic == Traffic::Streams {
            options.send_depth += CONTROL_DEPTH;
            options.receive_depth = PayloadRing { bytes: setup.bytes }.slots() + CONTROL_DEPTH;
        }
        let mut outcomes = Vec::new();
        for (index, adapter) in self.adapters.iter_mut().enumerate() {
            let earlier = adapter.connections.take();
            let queue_pairs = items.iter().filter(|item| item.adapter == index).count();
            outcomes.push(if queue_pairs == 0 {
                Ok(())
            } else {
                adapter.open(earlier, setup, queue_pairs, &options)
            });
        }
        let answer = |item: &Item| {
            outcomes[item.adapter].clone()?;
            self.adapters[item.adapter].connections.as_ref().ok_or_else(not_connected)?.describe(item)
        };
        items.iter().map(answer).collect()
    }

    /// Each adapter has at most one item. It gets a thread of its own, as far as the rank has CPUs.
    fn write(&mut self, items: &[Item], length: Length, repeats: usize) -> Answers {
        let mut adapters = Vec::from_iter(self.adapters.iter_mut().map(Some));
        let (mut streams, mut near_cpus) = (Vec::new(), Vec::new());
        for item in items {
            let Adapter { cpus, connections, .. } =
                adapters[item.adapter].take().expect("a rail has one flow out");
            streams.push(
                connections.as_mut().ok_or_else(not_connected).and_then(|it| it.pipeline(item, length)),
            );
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

    /// Each end gets a thread of its own, as far as the rank has CPUs.
    fn stream(&mut self, items: &[Item], time: Duration) -> Answers {
        let mut ends = Vec::from_iter(items.iter().map(|item| {
            self.adapters[item.adapter].connections.as_mut().ok_or_else(not_connected)?.stream_end(item)
        }));
        let ready =
            items.iter().zip(&mut ends).filter_map(|(item, end)| Some((item.adapter, end.as_mut().ok()?)));
        let mut ready = Vec::from_iter(ready);
        ready.sort_by_key(|(adapter, _)| *adapter);
        let (adapters, mut ready): (Vec<_>, Vec<_>) = ready.into_iter().unzip();
        let per_thread = ready.len().div_ceil(self.cpus).max(1);
        let watch = &self.watch;
        let outcome = std::thread::scope(|scope| {
            let thread_cpus =
                adapters.into_iter().step_by(per_thread).map(|adapter| &self.adapters[adapter].cpus);
            let threads =
                Vec::from_iter(ready.chunks_mut(per_thread).zip(thread_cpus).map(|(ends, cpus)| {
                    scope.spawn(move || pin_to(cpus).and_then(|()| stream::run(ends, time, watch)))
                }));
            threads.into_iter().try_for_each(|thread| thread.join().expect("a panic ends the rank"))
        });
        let answer = |(item, end): (&Item, Result<stream::StreamEnd<T>>)| {
            let (end, connections) = (end?, self.adapters[item.adapter].connections.as_mut());
            let seen = end.seen();
            connections.ok_or_else(not_connected)?.keep(item, end);
            outcome.clone().map(|()| Answer::Streamed(Box::new(seen)))
        };
        items.iter().zip(ends).map(answer).collect()
    }
}

impl<T: Transport> Adapter<T> {
    fn open(
        &mut self,
        earlier: Option<Connections<T>>,
        setup: Setup,
        queue_pairs: usize,
        options: &QueuePairOptions,
    ) -> Result<()> {
        // Memory and queues come to lie near the core that allocates them.
        pin_to(&self.cpus)?;
        let memory = match self.gpu {
            _ if !setup.is_on_gpu => Memory::Host,
            Some(ordinal) => Memory::Gpu(ordinal),
            None => return Err(unavailable("could not use GPU memory: the adapter reaches no GPU")),
        };
        self.connections =
            Some(Connections::open(&self.transport, earlier, (setup, memory), queue_pairs, options)?);
        Ok(())
    }
}
