//! A run on remote memory: rank 0 has the GPU, and rank 1 lends a window.

use railgauge_gpuio::{RemoteOptions, Store};
use railgauge_transfer::{Address, Gpu, Job, Memory, QueuePairOptions, RemoteWindow, Result, Shm, Transport};

use super::Plan;
use super::row::Backing;
use crate::model::{Mem, Post, Posting, spelled};
use crate::runner::{Leader, with_heartbeat};
use crate::topology::{Allocation, LocalDevices};

pub fn two_ranks(count: usize) -> String {
    format!("gpuio --remote takes 2 ranks, not {count}: one with the GPU, and one with the memory")
}

/// Rank 0's part.
pub fn run(job: &mut Job, plan: &Plan, local: &LocalDevices, leader: &mut Leader) -> Result<()> {
    let Leader { topology, reporter } = leader;
    let (common, verbs) = (plan.workload.common(), &local.verbs);
    // If discovery found no GPU, opening one tells why.
    let gpu =
        Gpu::open(topology.gpu(0).map(|gpu| gpu.ordinal).or(local.flags.gpu.first().copied()).unwrap_or(0))?;
    topology.check_memory([Allocation { rank: 1, mem: Mem::Host, bytes: plan.bytes.into(), count: 1 }])?;

    let mut options = RemoteOptions::default();
    (options.overwrite, options.staged) = (true, common.store.staged || verbs.is_none());
    (options.proxies, options.depth) = (common.store.proxies, common.store.proxy_depth);
    options.timeout = job.watch().timeout();
    let post = local.flags.post().unwrap_or(Post::Verbs);
    if post == Post::Gpu {
        topology.check_posting(post, [0])?;
        options.doorbell = local.flags.doorbell().into();
        options.queues = plan.caches.iter().map(|cache| cache.queues).max().unwrap_or(1);
        options.depth = plan.caches.iter().map(|cache| cache.depth).max().unwrap_or(1);
    }
    let gpu_access = match &verbs {
        Some(verbs) if !options.staged => {
            let probe = verbs.window(1 << 16, Memory::Gpu(gpu.ordinal())).map_err(|error| {
                let remedy = error.remedy().map(|remedy| format!("{remedy}; or ")).unwrap_or_default();
                error.with_remedy(remedy + "--staged, which goes through host memory")
            })?;
            spelled(probe.gpu_direct())
        }
        _ => "staging".into(),
    };
    let backing = Backing {
        transport: if verbs.is_some() { "verbs" } else { "shm" }.into(),
        link: spelled(topology.link_among([0, 1])),
        path: Some(topology.path),
        gpu_access,
        devices: topology.name_devices([0, 1]),
        posting: if post == Post::Gpu {
            Posting::new(post, local.flags.doorbell())
        } else {
            Posting::default()
        },
        ..Backing::default()
    };

    // Without proxies, the host has one queue pair for its own reads and writes.
    let pairs = if post == Post::Gpu { 1 + options.queues } else { options.proxies };
    job.broadcast(Some((plan.bytes, pairs)))?;
    let window = job.swap(1, None::<RemoteWindow>)?.expect("rank 1 sends its window");
    let meet = |address: Address| job.swap(1, address).and_then(|peer| job.barrier().map(|()| peer));
    let store = match &verbs {
        Some(verbs) if post == Post::Gpu => Store::remote_without_proxy(gpu, verbs, window, &options, meet)?,
        Some(verbs) => Store::remote(verbs, window, &options, meet)?,
        None => Store::remote(&Shm::new().unshared(), window, &options, meet)?,
    };
    plan.measure(gpu, store, backing, reporter)?;
    job.barrier()
}

/// Rank 1's part.
pub fn lend_memory(job: &mut Job, local: &LocalDevices) -> Result<()> {
    match &local.verbs {
        Some(verbs) => hold_window(job, verbs),
        None => hold_window(job, &Shm::new()),
    }
}

fn hold_window(job: &mut Job, transport: &impl Transport) -> Result<()> {
    let (bytes, pairs): (u64, usize) = job.broadcast(None)?;
    let window = with_heartbeat(job.watch(), || transport.window(bytes as usize, Memory::Host))?;
    job.swap(0, Some(window.remote()))?;
    let connect = |_| {
        let pair = transport.queue_pair(&QueuePairOptions::default())?;
        let peer = job.swap(0, pair.address())?;
        let pair = pair.connect(&peer)?;
        job.barrier().map(|()| pair)
    };
    let _pairs = (0..pairs).map(connect).collect::<Result<Vec<_>>>()?;
    job.barrier()
}
