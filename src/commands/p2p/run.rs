//! Measuring one row. All ranks set it up, run it in rounds that rank 0 calls, and verify it.
//!
//! A *stream* is one thread's work with its peer. It has a *flow* in each direction that initiates, and a
//! flow has an *end* on each of the two ranks. Nothing but the data path runs during a round.

use std::time::Duration;

use railgauge_transfer::{Job, Result, Transport, Verbs};
use serde::{Deserialize, Serialize};

use super::bandwidth::BandwidthWorker;
use super::endpoint::{Endpoint, Side, UnconnectedEndpoint};
use super::fallbacks::Fallbacks;
use super::latency::LatencyWorker;
use super::{Case, EndOptions, PairAddress, QueueConfig, RoundScheduler, from_gpu, staged, verify, workers};
use crate::measure::PackedDistribution;
use crate::measure::connect::pair_up;
use crate::model::{Estimate, Mem, Op, Post, Test, human_size};
use crate::output::Progress;
use crate::topology::pin_to;

/// A rank's part in one row.
#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub case: Case,
    pub config: QueueConfig,
    /// None for a rank that sits the row out.
    pub role: Option<Role>,
}

impl Task {
    /// A rank that sits the row out is its own peer.
    pub(super) fn peer(&self, job: &Job) -> usize {
        self.role.as_ref().map_or(job.rank(), |role| role.peer)
    }

    /// Whether this rank's cores have work to do in a round.
    pub(super) fn is_busy(&self) -> bool {
        self.role.as_ref().is_some_and(|role| role.is_first || self.case.target_is_busy())
    }

    fn polls_last_byte(&self) -> bool {
        self.case.echoes() && self.case.op == Op::Write && !self.case.has_immediate()
    }

    /// What a wait on the data path is for, should it time out.
    pub(super) fn awaited(&self) -> String {
        let Case { op, qp_type, bytes, .. } = self.case;
        let peer = self.role.as_ref().map_or(0, |role| role.peer);
        let doubt = if qp_type.is_reliable() { "" } else { ", which may have been lost" };
        format!("a {op} of {} to or from rank {peer} over {qp_type}{doubt}", human_size(bytes))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Role {
    pub peer: usize,
    /// The first of a pair initiates. Both ways, the second does too.
    pub is_first: bool,
    /// For each thread, the CPUs that it may run on.
    pub cpus: Vec<Vec<usize>>,
    /// The ordinal of the rank's GPU, if it has one.
    pub gpu: Option<usize>,
    /// The ranks that have the same number read the same clock.
    pub machine: usize,
    /// Only `perftest` has them. The end then also reports its addresses.
    pub options: Option<EndOptions>,
}

impl Role {
    pub(super) fn mem(&self, case: &Case) -> Mem {
        case.mem[usize::from(!self.is_first)]
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TimedRound {
    pub duration: Duration,
    /// A warm-up uses every queue and slot, and is not recorded.
    pub is_warm_up: bool,
}

/// What one stream initiated in one round, or in all of them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RoundStats {
    pub iterations: u64,
    /// The messages that were delivered. A round trip counts as two.
    pub messages: u64,
    pub lost: u64,
    pub seconds: f64,
    /// When it started, by the host's clock.
    pub start: Duration,
    /// The sum of each block's median latency, weighted by its iterations.
    pub sum_of_medians: f64,
}

impl RoundStats {
    pub(super) fn add(&mut self, round: &Self) {
        self.iterations += round.iterations;
        self.messages += round.messages;
        self.lost += round.lost;
        self.seconds += round.seconds;
        self.sum_of_medians += round.sum_of_medians;
    }
}

#[derive(Serialize, Deserialize)]
pub struct StreamReport {
    /// What the stream initiated in all rounds. It is None at a target.
    pub total: Option<RoundStats>,
    pub latency: Option<PackedDistribution>,
    pub mtu: Option<usize>,
    pub inline_limit: usize,
    pub addresses: Vec<PairAddress>,
    /// The lowest rate over the case's `lowest_over` messages.
    pub lowest_messages_per_s: Option<f64>,
    pub fallbacks: Fallbacks,
    /// What arrived wrong here.
    pub fault: Option<String>,
}

/// The ends of one thread's flows.
pub(super) struct Stream<E> {
    pub outbound: Option<E>,
    pub inbound: Option<E>,
}

pub(super) trait Worker<T: Transport>: Send {
    /// Runs a round of at most `most` iterations, and returns what it initiated.
    fn run(&mut self, round: TimedRound, most: u64) -> Result<RoundStats>;

    fn ends(&mut self) -> Stream<&mut Endpoint<T>>;

    fn latency(&self) -> Option<PackedDistribution>;
}

pub(super) type Workers<T> = [Box<dyn Worker<T>>];

/// What a rank has measured in one row.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub streams: Vec<StreamReport>,
    /// The row as a whole, and the message rate of its fastest round. Only rank 0 knows them.
    pub estimate: Estimate,
    pub peak_messages_per_s: f64,
}

/// Collective: sets up, times and verifies one row.
pub fn measure(job: &mut Job, transport: &impl Transport, task: &Task, progress: Progress) -> Result<Report> {
    let mut scheduler = RoundScheduler::new(task, progress);
    let streams = if task.case.is_staged() {
        staged::measure(job, transport, task, &mut scheduler)?
    } else {
        measure_direct(job, transport, task, &mut scheduler)?
    };
    Ok(scheduler.into_report(streams))
}

/// As [`measure`], posted in the way that the row asks for.
pub fn measure_on_adapter(job: &mut Job, verbs: &Verbs, task: &Task, progress: Progress) -> Result<Report> {
    match task.case.post.filter(|&post| post == Post::Gpu || task.role.is_some()) {
        Some(Post::Gpu) => {
            let mut scheduler = RoundScheduler::new(task, progress);
            from_gpu::measure(job, verbs, task, &mut scheduler).map(|streams| scheduler.into_report(streams))
        }
        Some(Post::Direct) => measure(job, &verbs.with_direct_posting()?, task, progress),
        _ => measure(job, verbs, task, progress),
    }
}

fn measure_direct<T: Transport>(
    job: &mut Job,
    transport: &T,
    task: &Task,
    scheduler: &mut RoundScheduler,
) -> Result<Vec<StreamReport>> {
    let mut task = task.clone();
    let mut streams = connect_streams(job, transport, &task)?;
    let needs_immediate = task.polls_last_byte() && !all_keep_data_in_order(job, &streams)?;
    if needs_immediate {
        drop(streams);
        task.case.op = Op::WriteImm;
        streams = connect_streams(job, transport, &task)?;
    }
    let task = &task;
    let workers = streams.into_iter().map(|stream| -> Box<dyn Worker<T>> {
        match task.case.test {
            Test::Lat => Box::new(LatencyWorker::new(stream, task, job.watch(), transport.events())),
            Test::Bw => Box::new(BandwidthWorker::new(stream, task, job.watch(), transport.events())),
        }
    });
    let mut workers: Vec<_> = workers.collect();
    job.barrier()?;
    let run = |worker: &mut Box<dyn Worker<T>>, round, most| worker.run(round, most);
    let totals = workers::run_rounds(job, task, &mut workers, run, scheduler)?;
    let faults = verify::check(job, task, &mut workers)?;

    let mut reports = Vec::new();
    for ((mut worker, total), fault) in workers.into_iter().zip(totals).zip(faults) {
        let (latency, Stream { outbound, inbound }) = (worker.latency(), worker.ends());
        let total = outbound.is_some().then_some(total);
        let lowest_messages_per_s =
            outbound.as_ref().and_then(|end| end.lowest_rate.as_ref()?.messages_per_s);
        // With a flow in each direction, the two ranks report the addresses of the same one.
        let is_first = task.role.as_ref().is_some_and(|role| role.is_first);
        let addresses =
            if is_first { &outbound } else { &inbound }.as_ref().map_or(Vec::new(), |end| end.addresses());
        let end = outbound.or(inbound).expect("a stream has a flow");
        let pair = &end.queues[0].pair;
        reports.push(StreamReport {
            total,
            latency,
            mtu: pair.mtu(),
            inline_limit: pair.inline_limit(),
            addresses,
            lowest_messages_per_s,
            fallbacks: Fallbacks { immediate: needs_immediate, no_inline: end.lacks_inline() },
            fault,
        });
        // Destroying a worker's queue pairs can take seconds.
        job.watch().note_progress();
    }
    Ok(reports)
}

/// Collective: whether every queue pair places data in order. All pairs of a row have to be timed alike.
fn all_keep_data_in_order<T: Transport>(job: &mut Job, streams: &[Stream<Endpoint<T>>]) -> Result<bool> {
    let ends = streams.iter().flat_map(|stream| stream.outbound.iter().chain(&stream.inbound));
    let own = ends.flat_map(|end| &end.queues).all(|queue| queue.pair.keeps_data_in_order());
    let all = job.gather(own)?.into_iter().all(|keeps_order| keeps_order);
    job.broadcast(Some(all))
}

fn connect_streams<T: Transport>(
    job: &mut Job,
    transport: &T,
    task: &Task,
) -> Result<Vec<Stream<Endpoint<T>>>> {
    // A latency row polls a message's last byte, which relaxed ordering could let land first.
    let transport =
        if task.case.test == Test::Bw { transport.with_relaxed_ordering() } else { transport.clone() };
    let mut unconnected = Vec::new();
    if let Some(role) = &task.role {
        for cpus in &role.cpus {
            // Memory and queues come to lie near the core that allocates them.
            pin_to(cpus)?;
            let end = |side, exists: bool| {
                let open = || UnconnectedEndpoint::new(&transport, task, role, side, job.watch());
                (exists || task.case.is_both_ways()).then(open).transpose()
            };
            unconnected.push([end(Side::Initiator, role.is_first)?, end(Side::Target, !role.is_first)?]);
        }
    }
    let ends = pair_up(job, task.peer(job), unconnected, UnconnectedEndpoint::connection_info)?;
    let connect = |(end, peer): (UnconnectedEndpoint<T>, _)| end.connect(&peer, job.watch());
    let stream = |[outbound, inbound]: [Option<_>; 2]| {
        let outbound = outbound.map(connect).transpose()?;
        Ok(Stream { outbound, inbound: inbound.map(connect).transpose()? })
    };
    ends.into_iter().map(stream).collect()
}
