//! One rank's part in a row: connecting to all others, timing the calls and checking the tokens.

use railgauge_transfer::{
    Address, Gpu, Job, Memory, QueuePair, QueuePairOptions, RemoteWindow, Result, Shm, Transport, Verbs,
    Watch, Window,
};
use serde::{Deserialize, Serialize};

use super::routing::Traffic;
use super::{Case, from_cpu, from_gpu};
use crate::measure::gpu_posting::Signals;
use crate::measure::{
    CountedRounds, Distribution, Payload, Verify, host_time, payload, report_progress, verify,
};
use crate::model::{Estimate, Latency, Post};
use crate::runner::with_heartbeat;
use crate::topology::{gpu_pair_options, pin_to};

/// Where a rank counts the peers that are ready for a call, and those that have delivered. Each has a cache line.
pub const READY: usize = 0;
pub const DELIVERED: usize = 64;
const COUNTERS_LEN: usize = 128;
/// The requests in flight to each peer.
pub const DEPTH: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub case: Case,
    pub cpus: Vec<usize>,
    pub gpu: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// Only that of rank 0 covers the row.
    pub estimate: Estimate,
    pub latency: Latency,
    /// The messages to each rank.
    pub sent: Vec<u32>,
    /// The first rank whose tokens arrived wrong here, and how.
    pub fault: Option<(usize, String)>,
}

/// What a rank tells each other one.
#[derive(Serialize, Deserialize)]
pub struct Peer {
    pub rank: usize,
    address: Address,
    pub landing: RemoteWindow,
    pub counters: RemoteWindow,
    seed: u64,
}

/// A rank's memory and its peers.
pub struct Endpoint {
    pub case: Case,
    pub traffic: Traffic,
    pub source: Window,
    landing: Window,
    /// They begin after this rank, so that not all ranks send to the same one first.
    pub peers: Vec<Peer>,
}

/// Makes so many calls, each after a barrier, and returns their picoseconds.
pub type Calls = Box<dyn FnMut(u64) -> Result<Vec<u64>>>;

/// Collective: measures one row.
pub fn measure(job: &mut Job, verbs: Option<&Verbs>, task: &Task) -> Result<Report> {
    pin_to(&task.cpus)?;
    let (end, calls) = match (verbs, task.case.post) {
        (None, _) => connect_cpu(job, &Shm::new(), task)?,
        (Some(verbs), Post::Verbs) => connect_cpu(job, verbs, task)?,
        (Some(verbs), Post::Direct) => connect_cpu(job, &verbs.with_direct_posting()?, task)?,
        (Some(verbs), Post::Gpu) => connect_gpu(job, &verbs.with_direct_posting()?, task)?,
    };
    let mut transfers = Transfers { calls, end, culprit: None };
    let (mut rounds, mut distribution) = (CountedRounds::new(task.case.stop_rule), Distribution::new());
    job.barrier()?;
    while let Some(round) = job.broadcast(Some(rounds.next_round()))? {
        let start = host_time();
        let samples = (transfers.calls)(round.count)?;
        if !round.is_warm_up {
            distribution.record(&samples);
        }
        let seconds = job.gather(samples.iter().sum::<u64>() as f64 / 1e12)?;
        if job.rank() == 0 {
            let mean = seconds.iter().sum::<f64>() / seconds.len() as f64;
            rounds.record(round, mean, (host_time() - start).as_secs_f64());
        }
    }
    let fault = if task.case.verify { verify(job, &mut transfers)?.pop().flatten() } else { None };
    job.barrier()?;
    Ok(Report {
        estimate: rounds.estimate(),
        latency: distribution.in_microseconds(),
        sent: transfers.end.traffic.sent.iter().map(|messages| messages.len() as u32).collect(),
        fault: transfers.culprit.zip(fault),
    })
}

fn connect_cpu<T: Transport>(job: &mut Job, transport: &T, task: &Task) -> Result<(Endpoint, Calls)> {
    let mut options = QueuePairOptions::default();
    (options.send_depth, options.receive_depth, options.watch) = (DEPTH, 1, job.watch().clone());
    let counters = transport.window(COUNTERS_LEN, Memory::Host)?;
    let (end, pairs) = Endpoint::connect(job, transport, task, &options, &counters)?;
    let calls = from_cpu::calls(transport, &end, pairs, counters, job.watch())?;
    Ok((end, calls))
}

fn connect_gpu(job: &mut Job, verbs: &Verbs, task: &Task) -> Result<(Endpoint, Calls)> {
    let gpu = Gpu::open(task.gpu.expect("a row runs only where its GPU is"))?;
    let counters = Signals::new(gpu, verbs, COUNTERS_LEN, task.case.mem)?;
    let options = gpu_pair_options(DEPTH, job.watch());
    let (end, pairs) = Endpoint::connect(job, verbs, task, &options, &counters.window)?;
    let calls = from_gpu::calls(gpu, verbs, &end, pairs, counters, job.watch())?;
    Ok((end, calls))
}

impl Endpoint {
    /// Collective: also returns the queue pairs, in the order of the peers.
    fn connect<T: Transport>(
        job: &mut Job,
        transport: &T,
        &Task { case, gpu, .. }: &Task,
        options: &QueuePairOptions,
        counters: &Window,
    ) -> Result<(Self, Vec<QueuePair<T>>)> {
        let (rank, ranks, watch) = (job.rank(), job.size(), &options.watch);
        let traffic = with_heartbeat(watch, || case.routing.traffic(case.phase, rank, ranks));
        let window = |slots: usize| transport.window(slots.max(1) * case.stride(), case.mem.memory(gpu));
        let (source, landing) = (window(traffic.source_slots)?, window(traffic.landing_slots)?);
        let seed = Payload::random_seed();
        Payload { seed, len: case.bytes() }.fill(&source, watch)?;
        payload::wipe(&landing, watch)?;

        let others = (1..ranks).map(|distance| (rank + distance) % ranks);
        let open = |_| report_progress(watch).and_then(|()| transport.queue_pair(options));
        let pairs = others.clone().map(open).collect::<Result<Vec<_>>>()?;
        let own = pairs.iter().map(|pair| Peer {
            rank,
            address: pair.address(),
            landing: landing.remote(),
            counters: counters.remote(),
            seed,
        });
        let mut peers =
            Vec::from_iter(job.exchange(others.zip(own).collect())?.into_iter().map(|(_, peer)| peer));
        peers.rotate_left(rank);
        let pairs = pairs.into_iter().zip(&peers).map(|(pair, peer)| pair.connect(&peer.address));
        let pairs = pairs.collect::<Result<_>>()?;
        Ok((Self { case, traffic, source, landing, peers }, pairs))
    }
}

struct Transfers {
    // The queue pairs drop before the memory.
    calls: Calls,
    end: Endpoint,
    /// The sender of the first token that arrived wrong.
    culprit: Option<usize>,
}

impl Verify for Transfers {
    fn find_faults(&mut self, job: &mut Job) -> Result<Vec<Option<String>>> {
        let Endpoint { case, traffic, landing, peers, .. } = &self.end;
        for peer in peers {
            let payload = Payload { seed: peer.seed, len: case.bytes() };
            for message in &traffic.received[peer.rank] {
                let (from, to) = (message.from * case.stride(), message.to * case.stride());
                if let Some(mismatch) = payload.compare(landing, to, from, job.watch())? {
                    self.culprit.get_or_insert(peer.rank);
                    return Ok(vec![Some(mismatch.to_string())]);
                }
            }
        }
        Ok(vec![None])
    }

    fn wipe(&mut self, watch: &Watch) -> Result<()> {
        payload::wipe(&self.end.landing, watch)
    }

    fn send_again(&mut self) -> Result<()> {
        (self.calls)(1).map(drop)
    }
}
