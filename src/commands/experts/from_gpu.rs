//! The calls as a kernel posts them.

use railgauge_gpuio::{LocalAddress, RemoteAddress};
use railgauge_transfer::{Gpu, QueuePair, Result, Verbs, Watch};

use super::run::{Calls, DEPTH, Endpoint};
use crate::measure::Array;
use crate::measure::gpu_posting::{GpuQueues, Poster, Signals};
use crate::model::Mem;

/// The calls of one launch, whose times are kept on the GPU.
const MAX_CALLS: u64 = 1024;

pub fn calls(
    gpu: Gpu,
    verbs: &Verbs,
    Endpoint { case, traffic, source, peers, .. }: &Endpoint,
    pairs: Vec<QueuePair<Verbs>>,
    counters: Signals,
    watch: &Watch,
) -> Result<Calls> {
    // These are the kernel's `Exchange`, `Peer` and `Token`.
    let exchange = [LocalAddress::of(source)?.words(), [case.bytes() as u64, peers.len() as u64]];
    let (mut table, mut tokens) = (Vec::new(), Vec::new());
    for peer in peers {
        let first = tokens.len() as u64;
        tokens.extend(
            traffic.sent[peer.rank]
                .iter()
                .map(|it| [it.from, it.to].map(|slot| (slot * case.stride()) as u64)),
        );
        let [landing, counters] = [&peer.landing, &peer.counters].map(RemoteAddress::of);
        table.push([landing?.words(), counters?.words(), [first, tokens.len() as u64]]);
    }
    let (exchange, table, tokens) =
        (Array::copy_of(gpu, &exchange)?, Array::copy_of(gpu, &table)?, Array::copy_of(gpu, &tokens)?);
    // With no more warps than multiprocessors, all are resident at once.
    let warps = peers.len().min(gpu.info().multiprocessors);
    let times = Array::<[u64; 2]>::zeros(gpu, MAX_CALLS as usize * warps)?;
    let queues = GpuQueues {
        gpu,
        doorbell: case.doorbell,
        depth: DEPTH,
        lands_on_gpu: case.mem == Mem::Gpu,
        timeout: watch.timeout(),
    };
    let mut poster = Poster::new(queues, verbs, pairs, watch)?;

    let mut done = 0;
    Ok(Box::new(move |count| {
        let mut picoseconds = Vec::new();
        while let calls @ 1.. = (count - picoseconds.len() as u64).min(MAX_CALLS) {
            let arguments = [
                poster.queues(),
                exchange.address(0),
                table.address(0),
                tokens.address(0),
                counters.address(),
                done,
                calls,
                times.address(0),
            ];
            // SAFETY: the tables agree with each other, and each warp has a time for each call.
            unsafe { poster.run("exchange_tokens", warps, arguments)? };
            done += calls;
            for of_warps in times.read(0, calls as usize * warps)?.chunks(warps) {
                let start = of_warps.iter().map(|[start, _]| *start).min().unwrap_or_default();
                let end = of_warps.iter().map(|[_, end]| *end).max().unwrap_or_default();
                picoseconds.push(1000 * (end - start));
            }
        }
        Ok(picoseconds)
    }))
}
