//! A row of `--post gpu`. Each rank has one stream: a kernel whose threads share its queue pairs.

mod verify;

use std::time::Duration;

use railgauge_transfer::{Address, Gpu, Job, RemoteWindow, Result, Transport, Unconnected, Verbs, Window};
use serde::{Deserialize, Serialize};

use super::fallbacks::Fallbacks;
use super::{Case, Role, RoundScheduler, RoundStats, StreamReport, Task, TimedRound, workers};
use crate::measure::gpu_posting::{
    Extent, GpuQueues, MessageKernels, Messages, Poster, SIGNAL_BYTES, Signals,
};
use crate::measure::{Distribution, Payload, host_time, payload, report_progress};
use crate::model::{Mem, Op, Test};
use crate::topology::{gpu_pair_options, pin_to};

/// What an end sends to its peer in order to connect.
#[derive(Clone, Serialize, Deserialize)]
struct ConnectionInfo {
    pairs: Vec<Address>,
    source: RemoteWindow,
    landing: RemoteWindow,
    signals: RemoteWindow,
    seed: u64,
}

/// Both ends have the same memory, so that either can initiate.
struct Buffers {
    /// The payload, or what this end's atomics return.
    source: Window,
    /// The slots that messages land in, or the counters of the peer's atomics.
    landing: Window,
    signals: Signals,
    /// The seed of this end's payload, and its counters' first value.
    seed: u64,
}

struct GpuWorker {
    // They drop before the memory that their requests use.
    kernels: MessageKernels,
    buffers: Buffers,
    case: Case,
    initiates: bool,
    is_targeted: bool,
    peer_seed: u64,
    mtu: Option<usize>,
    /// The messages of all threads so far, including the untimed ones.
    posted: u64,
    /// From the last round.
    seconds_per_iteration: f64,
    distribution: Distribution,
}

/// As [`measure`](super::measure), for a row that a GPU posts.
pub(super) fn measure(
    job: &mut Job,
    verbs: &Verbs,
    task: &Task,
    scheduler: &mut RoundScheduler,
) -> Result<Vec<StreamReport>> {
    let mut workers = match &task.role {
        Some(role) => vec![GpuWorker::connect(job, verbs, task, role)?],
        None => job.swap(job.rank(), None::<ConnectionInfo>).map(|_| Vec::new())?,
    };
    job.barrier()?;
    let totals = workers::run_rounds(job, task, &mut workers, GpuWorker::run, scheduler)?;
    let faults = verify::check(job, task, &mut workers)?;
    let report = |((worker, total), fault): ((&GpuWorker, RoundStats), _)| StreamReport {
        total: worker.initiates.then_some(total),
        latency: (worker.initiates && task.case.test == Test::Lat).then(|| worker.distribution.pack()),
        mtu: worker.mtu,
        inline_limit: 0,
        addresses: Vec::new(),
        lowest_messages_per_s: None,
        fallbacks: Fallbacks::default(),
        fault,
    };
    Ok(workers.iter().zip(totals).zip(faults).map(report).collect())
}

impl Buffers {
    fn new(
        job: &Job,
        verbs: &Verbs,
        gpu: Gpu,
        Task { case, config, .. }: &Task,
        role: &Role,
    ) -> Result<Self> {
        let (mem, landing_len) = (role.mem(case), config.landing_len(case));
        let window = |len| verbs.window(len, mem.memory(role.gpu));
        let buffers = Self {
            source: window(if case.op.is_atomic() { landing_len } else { case.bytes })?,
            landing: window(landing_len)?,
            signals: Signals::new(gpu, verbs, case.posting_threads() * SIGNAL_BYTES, mem)?,
            seed: Payload::random_seed(),
        };
        if case.op.is_atomic() {
            buffers.landing.write(0, &buffers.seed.to_ne_bytes().repeat(landing_len / 8))?;
        } else {
            Payload { seed: buffers.seed, len: case.bytes }.fill(&buffers.source, job.watch())?;
            payload::wipe(&buffers.landing, job.watch())?;
        }
        Ok(buffers)
    }
}

impl GpuWorker {
    fn connect(job: &mut Job, verbs: &Verbs, task: &Task, role: &Role) -> Result<Self> {
        let Task { case, config, .. } = *task;
        // A thread that rings doorbells inherits these CPUs.
        pin_to(&role.cpus[0])?;
        let verbs = verbs.with_direct_posting()?;
        // A signal must not land before the data that it announces.
        let verbs = if case.test == Test::Bw { verbs.with_relaxed_ordering() } else { verbs };
        let gpu = Gpu::open(role.gpu.expect("a row runs only where its GPU is"))?;
        let buffers = Buffers::new(job, &verbs, gpu, task, role)?;
        let options = gpu_pair_options(config.requests(), job.watch());
        let open = |_| report_progress(job.watch()).and_then(|()| verbs.queue_pair(&options));
        let pairs = (0..case.qps).map(open).collect::<Result<Vec<_>>>()?;
        let own = ConnectionInfo {
            pairs: pairs.iter().map(Unconnected::address).collect(),
            source: buffers.source.remote(),
            landing: buffers.landing.remote(),
            signals: buffers.signals.window.remote(),
            seed: buffers.seed,
        };
        let peer = job.swap(role.peer, Some(own))?.expect("it is in a pair too");
        let pairs = pairs.into_iter().zip(&peer.pairs).map(|(pair, address)| pair.connect(address));
        let pairs = pairs.collect::<Result<Vec<_>>>()?;
        let mtu = pairs[0].mtu();

        let lands_on_gpu = case.test == Test::Lat && role.mem(&case) == Mem::Gpu;
        let queues = GpuQueues {
            gpu,
            doorbell: case.doorbell,
            depth: config.requests(),
            lands_on_gpu,
            timeout: job.watch().timeout(),
        };
        let (local, remote) = match case.op {
            Op::Read => (&buffers.landing, peer.source),
            _ => (&buffers.source, peer.landing),
        };
        let messages = Messages {
            op: case.op,
            bytes: case.bytes,
            local: local.clone(),
            remote,
            signals: Some(peer.signals),
            // A swap always succeeds, since an adapter may skip the write of one that fails.
            operand: if case.op == Op::Cswap { peer.seed } else { 1 },
            expected: peer.seed,
            threads: case.posting_threads(),
            queues: case.qps,
            chain: config.chain,
            slots: config.slots,
            stride: config.stride,
        };
        Ok(Self {
            kernels: MessageKernels::new(Poster::new(queues, &verbs, pairs, job.watch())?, messages)?,
            buffers,
            case,
            initiates: role.is_first || case.is_both_ways(),
            is_targeted: !role.is_first || case.is_both_ways(),
            peer_seed: peer.seed,
            mtu,
            posted: 0,
            seconds_per_iteration: f64::INFINITY,
            distribution: Distribution::new(),
        })
    }

    /// An iteration is one message or round trip of each thread.
    fn run(&mut self, round: TimedRound, most: u64) -> Result<RoundStats> {
        if !self.initiates {
            return self.kernels.echo(&self.buffers.signals).map(|()| RoundStats::default());
        }
        let (extent, threads) = (self.extent(round, most), self.case.posting_threads() as u64);
        let mut stats = match self.case.test {
            Test::Lat => self.time_round_trips(extent, round.is_warm_up)?,
            Test::Bw => {
                let (messages, seconds) = self.kernels.post(extent)?;
                self.posted += messages;
                RoundStats { iterations: messages / threads, messages, seconds, ..RoundStats::default() }
            }
        };
        self.seconds_per_iteration = stats.seconds / stats.iterations as f64;
        // Kernels that share a GPU take turns, so only the end of one says when it ran.
        stats.start = host_time().saturating_sub(Duration::from_secs_f64(stats.seconds));
        Ok(stats)
    }

    fn extent(&self, TimedRound { duration, is_warm_up }: TimedRound, most: u64) -> Extent {
        let least = if is_warm_up { self.kernels.messages().to_fill_slots() } else { 1 };
        if is_warm_up || self.case.stop_rule.iterations.is_none() {
            return Extent { least, most, duration };
        }
        // With a fixed count all threads have to post equally many, so the clock cannot end the round.
        Extent::exactly(match self.case.test {
            Test::Lat => self.case.max_iterations(false, most),
            Test::Bw => most.min((duration.as_secs_f64() / self.seconds_per_iteration).ceil() as u64),
        })
    }

    fn time_round_trips(&mut self, extent: Extent, is_warm_up: bool) -> Result<RoundStats> {
        let mut samples = self.kernels.time_round_trips(extent, &self.buffers.signals)?;
        let (threads, trips) = (self.case.posting_threads() as u64, samples.len() as u64);
        let seconds = samples.iter().sum::<u64>() as f64 / 1e12 / threads as f64;
        let legs = if self.case.echoes() { 2 } else { 1 };
        samples.iter_mut().for_each(|sample| *sample /= legs);
        if !is_warm_up {
            self.distribution.record(&samples);
        }
        self.posted += trips + threads;
        let iterations = trips / threads;
        let sum_of_medians = *samples.select_nth_unstable(trips as usize / 2).1 as f64 * iterations as f64;
        Ok(RoundStats {
            iterations,
            messages: legs * trips,
            seconds,
            sum_of_medians,
            ..RoundStats::default()
        })
    }
}
