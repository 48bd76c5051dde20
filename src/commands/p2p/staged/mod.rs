//! The baseline without GPUDirect: a message passes through pinned host memory in chunks, so that the GPU's
//! copy of one chunk overlaps the adapter's write of another. Either end may be staged, or both.

mod receiver;
mod sender;
mod worker;

use std::ops::Range;
use std::time::Duration;

use railgauge_transfer::{
    Address, Gpu, GpuStream, Job, Memory, QueuePairOptions, RemoteWindow, Result, Shm, Transport,
    Unconnected, Watch, Window,
};
use serde::{Deserialize, Serialize};

use self::receiver::StagedReceiver;
use self::sender::StagedSender;
use self::worker::StagedWorker;
use super::{Role, RoundScheduler, STAGING_SLOTS, StreamReport, Task, TimedRound, workers};
use crate::measure::{Payload, Verify, connect, payload, verify};
use crate::model::{Mem, Test};
use crate::topology::pin_to;

/// How a message is cut.
#[derive(Clone, Copy)]
struct Chunks {
    message: usize,
    longest: usize,
}

impl Chunks {
    fn per_message(self) -> u64 {
        self.message.div_ceil(self.longest) as u64
    }

    /// Where the chunk with this `number`, counted over all messages, lies in its message.
    fn in_message(self, number: u64) -> Range<usize> {
        let start = (number % self.per_message()) as usize * self.longest;
        start..self.message.min(start + self.longest)
    }

    fn in_ring(self, number: u64) -> Range<usize> {
        let start = number as usize % STAGING_SLOTS * self.longest;
        start..start + self.in_message(number).len()
    }
}

/// One end's memory.
struct StagedBuffers {
    chunks: Chunks,
    /// Where the message starts or ends.
    message: Window,
    /// At a staged end, the pinned slots and the stream that copies between them and the message.
    staging: Option<(Window, GpuStream)>,
}

impl StagedBuffers {
    fn new(transport: &impl Transport, task: &Task, role: &Role) -> Result<Self> {
        let longest = task.config.chunk.expect("a staged row has chunks");
        let (chunks, mem) = (Chunks { message: task.case.bytes, longest }, role.mem(&task.case));
        let (Mem::GpuStaged, Some(ordinal)) = (mem, role.gpu) else {
            let message = transport.window(chunks.message, mem.memory(role.gpu))?;
            return Ok(Self { chunks, message, staging: None });
        };
        // The GPU's buffer is not registered with the adapter, which may be unable to reach it.
        let message = Shm::new().window(chunks.message, Memory::Gpu(ordinal))?;
        let ring = transport.window(STAGING_SLOTS * longest, Memory::Pinned(ordinal))?;
        Ok(Self { chunks, message, staging: Some((ring, Gpu::open(ordinal)?.stream()?)) })
    }

    /// What the transport reads or writes.
    fn exposed(&self) -> &Window {
        self.staging.as_ref().map_or(&self.message, |(ring, _)| ring)
    }
}

/// What an end sends to its peer in order to connect.
#[derive(Clone, Serialize, Deserialize)]
struct ConnectionInfo {
    address: Address,
    window: RemoteWindow,
    is_staged: bool,
    seed: u64,
}

struct UnconnectedEndpoint<T: Transport> {
    pair: Unconnected<T>,
    buffers: StagedBuffers,
    /// For receives and messages that carry no bytes.
    empty: Window,
    seed: u64,
}

impl<T: Transport> UnconnectedEndpoint<T> {
    fn new(transport: &T, task: &Task, role: &Role, job: &Job) -> Result<Self> {
        let mut options = QueuePairOptions::default();
        (options.send_depth, options.receive_depth) = (STAGING_SLOTS + 1, STAGING_SLOTS + 1);
        (options.inline, options.watch) = (0, job.watch().clone());
        Ok(Self {
            pair: transport.queue_pair(&options)?,
            buffers: StagedBuffers::new(transport, task, role)?,
            empty: transport.window(1, Memory::Host)?,
            seed: Payload::random_seed(),
        })
    }

    fn connection_info(&self) -> ConnectionInfo {
        let (window, is_staged) = (self.buffers.exposed().remote(), self.buffers.staging.is_some());
        ConnectionInfo { address: self.pair.address(), window, is_staged, seed: self.seed }
    }
}

fn connect_workers<T: Transport>(job: &mut Job, transport: &T, task: &Task) -> Result<Vec<StagedWorker<T>>> {
    let (transport, mut ends) = (transport.with_relaxed_ordering(), Vec::new());
    let is_two_way = task.case.test == Test::Lat || task.case.is_both_ways();
    for (role, cpus) in task.role.iter().flat_map(|role| role.cpus.iter().map(move |cpus| (role, cpus))) {
        pin_to(cpus)?;
        let end = |exists: bool| {
            (exists || is_two_way).then(|| UnconnectedEndpoint::new(&transport, task, role, job)).transpose()
        };
        ends.push([end(role.is_first)?, end(!role.is_first)?]);
    }
    let ends = connect::pair_up(job, task.peer(job), ends, UnconnectedEndpoint::connection_info)?;
    let mut workers = Vec::new();
    for [sender, receiver] in ends {
        let sender = sender.map(|(end, peer)| StagedSender::connect(end, &peer, job.watch())).transpose()?;
        let receiver = receiver.map(|(end, peer)| StagedReceiver::connect(end, &peer)).transpose()?;
        workers.push(StagedWorker::new(sender, receiver, task, job.watch()));
    }
    Ok(workers)
}

/// As [`measure`](super::measure), for a staged row.
pub(super) fn measure<T: Transport>(
    job: &mut Job,
    transport: &T,
    task: &Task,
    scheduler: &mut RoundScheduler,
) -> Result<Vec<StreamReport>> {
    let mut workers = connect_workers(job, transport, task)?;
    job.barrier()?;
    let totals = workers::run_rounds(job, task, &mut workers, StagedWorker::run, scheduler)?;
    let faults = if task.case.verify { verify(job, &mut workers)? } else { vec![None; workers.len()] };
    job.barrier()?;
    let outcomes = workers.iter().zip(totals).zip(faults);
    Ok(outcomes.map(|((worker, total), fault)| worker.report(total, fault)).collect())
}

impl<T: Transport> Verify for Vec<StagedWorker<T>> {
    fn find_faults(&mut self, job: &mut Job) -> Result<Vec<Option<String>>> {
        let fault = |worker: &StagedWorker<T>| match &worker.receiver {
            Some(receiver) => receiver.payload.fault_in(&receiver.buffers.message, job.watch()),
            None => Ok(None),
        };
        self.iter().map(fault).collect()
    }

    fn wipe(&mut self, watch: &Watch) -> Result<()> {
        for worker in self {
            let sent_from = worker.sender.as_ref().map(|sender| &sender.buffers);
            let received_in = worker.receiver.as_ref().map(|receiver| &receiver.buffers);
            let all_buffers = sent_from.into_iter().chain(received_in);
            let rings = all_buffers.filter_map(|buffers| Some(&buffers.staging.as_ref()?.0));
            let landing = received_in.map(|buffers| &buffers.message);
            rings.chain(landing).try_for_each(|window| payload::wipe(window, watch))?;
        }
        Ok(())
    }

    fn send_again(&mut self) -> Result<()> {
        let round = TimedRound { duration: Duration::ZERO, is_warm_up: true };
        self.iter_mut().try_for_each(|worker| worker.run(round, 1).map(drop))
    }
}
