//! The baseline without GPUDirect: a message passes through pinned host memory in chunks, so that the GPU's
//! copy of one chunk overlaps the adapter's write of another. Either end may be staged, or both.

mod inlet;
mod outlet;
mod worker;

use std::ops::Range;

use railgauge_transfer::{
    Address, Gpu, GpuStream, Job, Memory, QueuePairOptions, RemoteWindow, Result, Shm, Transport,
    Unconnected, Window,
};
use serde::{Deserialize, Serialize};

use self::inlet::Inlet;
use self::outlet::Outlet;
use self::worker::StagedWorker;
use super::{Conductor, Role, Round, StreamReport, Task, crew};
use crate::payload::{self, Payload};
use crate::plan::{Mem, STAGING_SLOTS, Test};
use crate::site::pin_to;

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
struct Depot {
    chunks: Chunks,
    /// Where the message starts or ends.
    message: Window,
    /// At a staged end, the pinned slots and the stream that copies between them and the message.
    staging: Option<(Window, GpuStream)>,
}

impl Depot {
    fn new(transport: &impl Transport, task: &Task, role: &Role) -> Result<Self> {
        let longest = task.shape.chunk.expect("a staged row has chunks");
        let (chunks, mem) = (Chunks { message: task.case.bytes, longest }, role.mem(&task.case));
        let (Mem::GpuStaged, Some(ordinal)) = (mem, role.gpu) else {
            return Ok(Self {
                chunks,
                message: transport.window(chunks.message, mem.memory(role.gpu))?,
                staging: None,
            });
        };
        // Not the adapter's, which may be unable to register it.
        let message = Shm::new().window(chunks.message, Memory::Gpu(ordinal))?;
        let ring = transport.window(STAGING_SLOTS * longest, Memory::Pinned(ordinal))?;
        Ok(Self { chunks, message, staging: Some((ring, Gpu::open(ordinal)?.stream()?)) })
    }

    /// What the transport reads or writes.
    fn exposed(&self) -> &Window {
        self.staging.as_ref().map_or(&self.message, |(ring, _)| ring)
    }
}

/// What an end tells the other.
#[derive(Clone, Serialize, Deserialize)]
struct Card {
    address: Address,
    window: RemoteWindow,
    is_staged: bool,
    seed: u64,
}

struct UnconnectedEnd<T: Transport> {
    pair: Unconnected<T>,
    depot: Depot,
    /// For receives and notes that carry no bytes.
    empty: Window,
    seed: u64,
}

impl<T: Transport> UnconnectedEnd<T> {
    fn new(transport: &T, task: &Task, role: &Role, job: &Job) -> Result<Self> {
        let mut options = QueuePairOptions::default();
        (options.send_depth, options.receive_depth) = (STAGING_SLOTS + 1, STAGING_SLOTS + 1);
        (options.inline, options.watch) = (0, job.watch().clone());
        Ok(Self {
            pair: transport.queue_pair(&options)?,
            depot: Depot::new(transport, task, role)?,
            empty: transport.window(1, Memory::Host)?,
            seed: Payload::random_seed(),
        })
    }

    fn card(&self) -> Card {
        let (window, is_staged) = (self.depot.exposed().remote(), self.depot.staging.is_some());
        Card { address: self.pair.address(), window, is_staged, seed: self.seed }
    }
}

fn connect<T: Transport>(job: &mut Job, transport: &T, task: &Task) -> Result<Vec<StagedWorker<T>>> {
    let (transport, mut ends) = (transport.with_relaxed_ordering(), Vec::new());
    let is_two_way = task.case.test == Test::Lat || task.case.is_both_ways();
    for (role, cpus) in task.role.iter().flat_map(|role| role.cpus.iter().map(move |cpus| (role, cpus))) {
        pin_to(cpus)?;
        let end = |exists: bool| {
            (exists || is_two_way).then(|| UnconnectedEnd::new(&transport, task, role, job)).transpose()
        };
        ends.push([end(role.is_first)?, end(!role.is_first)?]);
    }
    let cards = ends.iter().map(|ends| ends.each_ref().map(|end| end.as_ref().map(UnconnectedEnd::card)));
    let cards: Vec<[Option<Card>; 2]> = job.swap(task.peer(job), cards.collect())?;
    let mut workers = Vec::new();
    for ([outlet, inlet], [their_outlet, their_inlet]) in ends.into_iter().zip(cards) {
        let outlet = outlet
            .zip(their_inlet)
            .map(|(end, card)| Outlet::connect(end, &card, job.watch()))
            .transpose()?;
        let inlet = inlet.zip(their_outlet).map(|(end, card)| Inlet::connect(end, &card)).transpose()?;
        workers.push(StagedWorker::new(outlet, inlet, task, job.watch()));
    }
    Ok(workers)
}

/// As `bench::measure`, up to this rank's own reports.
pub(super) fn measure<T: Transport>(
    job: &mut Job,
    transport: &T,
    task: &Task,
    conductor: Option<&mut Conductor>,
) -> Result<Vec<StreamReport>> {
    let mut workers = connect(job, transport, task)?;
    job.barrier()?;
    let totals = crew::run_rounds(job, task, &mut workers, StagedWorker::run, conductor)?;
    let mut faults = vec![None; workers.len()];
    if task.case.verify {
        find_faults(job, &workers, &mut faults)?;
        // Every message is the same, so a stage that had stopped would not show unless all are emptied.
        for worker in &workers {
            let rings = [
                worker.outlet.as_ref().map(|outlet| &outlet.depot),
                worker.inlet.as_ref().map(|inlet| &inlet.depot),
            ];
            let rings = rings.into_iter().flatten().filter_map(|depot| Some(&depot.staging.as_ref()?.0));
            let landing = worker.inlet.as_ref().map(|inlet| &inlet.depot.message);
            rings.chain(landing).try_for_each(|window| payload::wipe(window, job.watch()))?;
        }
        job.barrier()?;
        for worker in &mut workers {
            worker.run(Round { duration: std::time::Duration::ZERO, is_warm_up: true }, 1)?;
        }
        find_faults(job, &workers, &mut faults)?;
    }
    job.barrier()?;
    Ok(workers
        .iter()
        .zip(totals)
        .zip(faults)
        .map(|((worker, total), fault)| worker.report(total, fault))
        .collect())
}

fn find_faults<T: Transport>(
    job: &Job,
    workers: &[StagedWorker<T>],
    faults: &mut [Option<String>],
) -> Result<()> {
    for (worker, fault) in workers.iter().zip(faults).filter(|(_, fault)| fault.is_none()) {
        if let Some(Inlet { depot, payload, .. }) = &worker.inlet {
            *fault = payload.compare(&depot.message, 0, 0, job.watch())?.map(|mismatch| mismatch.to_string());
        }
    }
    Ok(())
}
