//! The queues and buffers that a row needs, or why the hardware cannot run it.

use railgauge_transfer::Result;
use serde::{Deserialize, Serialize};

use super::Case;
use crate::measure::payload::SHIFT;
use crate::model::{Mem, Op, QpType, Test, human_size, unavailable};
use crate::topology::{Allocation, Capabilities, Topology};

const CACHE_LINE: usize = 64;
/// This is several times any link's bandwidth-delay product, and still quick to drain.
const BYTES_IN_FLIGHT: usize = 16 << 20;
const MAX_CPU_DEPTH: usize = 256;
/// A kernel takes microseconds to see a completion, and its warps post 32 requests at a time.
const MAX_GPU_DEPTH: usize = 1024;
const MAX_GPU_MESSAGE: usize = 1 << 30;
/// A chain of more bytes saves no time, and leaves the queue emptier.
const BYTES_IN_CHAIN: usize = 256 << 10;
/// Small messages land in turn across this much: PCIe roots serialise writes to one cache line.
const LANDING_SPREAD: usize = 64 << 10;

/// The same in NIC memory, which is scarce.
const NIC_LANDING_SPREAD: usize = 2 << 10;
/// The chunks of a staged flow that may be under way.
pub const STAGING_SLOTS: usize = 16;
/// Below this size, starting a GPU's copy takes longer than making it.
const MIN_STAGED_CHUNK: usize = 128 << 10;
/// Above this size, a copy gets no faster.
const MAX_STAGED_CHUNK: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct QueueConfig {
    pub depth: usize,
    /// Requests in one batch.
    pub chain: usize,
    /// Requests for one completion: a multiple of the chain, or a divisor.
    pub cq_mod: usize,
    /// Batches of each queue pair.
    pub batches: usize,
    /// Places for a message to land, for each queue pair.
    pub slots: usize,
    /// Bytes from one slot to the next.
    pub stride: usize,
    /// Bytes before a slot's payload, which keep it aligned behind a datagram's header.
    pub margin: usize,
    /// Receives that each receive queue keeps posted: a whole number of chains.
    pub receives: usize,
    pub inline: usize,
    /// The most bytes of a staged message that move at a time.
    pub chunk: Option<usize>,
}

impl QueueConfig {
    pub fn new(case: &Case, capabilities: &Capabilities) -> Result<Self, String> {
        if let Some(lack) = lack(capabilities, case) {
            return Err(lack);
        }
        let margin = if case.qp_type == QpType::Ud { CACHE_LINE } else { 0 };
        let stride = margin + case.bytes.next_multiple_of(CACHE_LINE);
        let send_depth = capabilities.send_depth(case.qp_type);
        let (depth, chain, batches, slots, inline);
        let mut cq_mod = 1;
        if case.is_posted_by_gpu() {
            let sharers = case.gpu_threads.div_ceil(case.qps);
            inline = 0;
            (depth, chain, batches) = match case.test {
                // Two writes, their signals and the flush after an answer may all be in flight.
                Test::Lat => (1, 1, 8 * sharers),
                Test::Bw => {
                    let depth =
                        case.depth.unwrap_or(send_depth.min(depth_by_size(case.bytes, MAX_GPU_DEPTH)));
                    let chain = divisor_up_to(depth, case.chain.unwrap_or(1));
                    (depth, chain, depth / chain)
                }
            };
            cq_mod = chain;
            slots = (LANDING_SPREAD / stride).clamp(1, if case.test == Test::Lat { sharers } else { depth });
        } else if case.test == Test::Lat {
            (depth, chain, inline) = (case.depth.unwrap_or(1), 1, 220);
            slots = depth.div_ceil(case.qps);
            // With two batches for each slot, a post never waits for the completion of the last one.
            batches = 2 * slots;
        } else if case.is_staged() {
            (depth, chain, batches, slots, inline) = (STAGING_SLOTS, 1, STAGING_SLOTS, 1, 0);
        } else {
            (depth, inline) =
                (case.depth.unwrap_or(send_depth.min(depth_by_size(case.bytes, MAX_CPU_DEPTH))), 64);
            let by_size = (BYTES_IN_CHAIN / case.bytes).min(depth / 4).clamp(1, 64);
            chain =
                divisor_up_to(depth, case.chain.unwrap_or(by_size).min(case.receives.unwrap_or(usize::MAX)));
            let most = case.cq_mod.unwrap_or(by_size.max(chain)).min(depth);
            cq_mod = if most < chain { divisor_up_to(chain, most) } else { most / chain * chain };
            let spread = if case.mem.contains(&Mem::Nic) { NIC_LANDING_SPREAD } else { LANDING_SPREAD };
            (batches, slots) = (depth / chain, (spread / stride).clamp(1, depth));
        }
        if batches * chain > send_depth {
            let reserve =
                if case.test == Test::Lat { ", and lat needs two for each message in flight" } else { "" };
            return Err(format!("a queue holds at most {send_depth} requests{reserve}"));
        }
        let sharers = if case.srq { case.qps } else { 1 };
        let most = if case.srq { capabilities.shared_receive_depth } else { capabilities.queue_depth };
        let in_flight = sharers * batches * chain;
        if in_flight > most {
            return Err(format!("a shared receive queue holds at most {most} receives"));
        }
        // An echoed write needs receives too, in case it turns out to need an immediate.
        let receives = if !case.uses_receives() && !case.echoes() {
            1
        } else if case.test == Test::Lat {
            case.receives.unwrap_or(0).clamp(in_flight, most)
        } else {
            case.receives.unwrap_or((4 * in_flight).max(256)).min(most) / chain * chain
        };
        let inline = case.inline.unwrap_or(inline);
        let chunk = (case.bytes / 4).next_power_of_two().clamp(MIN_STAGED_CHUNK, MAX_STAGED_CHUNK);
        let chunk = case.is_staged().then_some(chunk.min(case.bytes));
        Ok(Self { depth, chain, cq_mod, batches, slots, stride, margin, receives, inline, chunk })
    }

    /// The requests that each queue pair holds.
    pub fn requests(&self) -> usize {
        self.batches * self.chain
    }

    /// The bytes that a flow's messages land in.
    pub fn landing_len(&self, case: &Case) -> usize {
        case.qps * self.slots * self.stride
    }

    /// The bytes of a source. For latency it holds two payloads.
    pub fn source_len(&self, case: &Case) -> usize {
        case.bytes + if case.echoes() { SHIFT } else { 0 }
    }

    /// Roughly the bytes of requests, queues and staging slots at either end of a thread's flows.
    pub fn overhead(&self, case: &Case) -> u128 {
        const PER_ENTRY: u128 = 256;
        let receives = case.receive_queues() * self.receives;
        let staging = 2 * STAGING_SLOTS * self.chunk.unwrap_or(0);
        PER_ENTRY * (case.qps * self.batches * self.chain + receives) as u128 + staging as u128
    }

    /// The bytes of each buffer of one thread, at the first of a pair (0) or the second (1).
    pub fn buffers(&self, case: &Case, end: usize) -> impl Iterator<Item = u128> + use<> {
        let source = self.source_len(case) as u128;
        let landing = case.qps as u128 * self.slots as u128 * self.stride as u128;
        let [initiating, targeted] = match case.op {
            _ if case.echoes() || case.is_posted_by_gpu() => [[source, landing]; 2],
            Op::Read => [[landing, 0], [source, 0]],
            Op::Fadd | Op::Cswap => [[landing, 0]; 2],
            Op::Write | Op::WriteImm | Op::Send => [[source, 0], [landing, 0]],
        };
        let flows = [(end == 0, initiating), (end == 1, targeted)]
            .map(|(is_own, buffers)| (is_own || case.is_both_ways()).then_some(buffers));
        flows.into_iter().flatten().flatten().filter(|&bytes| bytes > 0)
    }
}

fn depth_by_size(bytes: usize, most: usize) -> usize {
    1 << (BYTES_IN_FLIGHT / bytes).clamp(4, most).ilog2()
}

/// The largest divisor of `number` that is no more than `most`.
fn divisor_up_to(number: usize, most: usize) -> usize {
    (1..=most.min(number)).rfind(|&divisor| number.is_multiple_of(divisor)).unwrap_or(1)
}

/// Why the transport cannot run `case`, if it cannot.
fn lack(capabilities: &Capabilities, case: &Case) -> Option<String> {
    Some(match case.qp_type {
        QpType::Uc if !capabilities.uc => "it has no UC queue pairs".into(),
        QpType::Ud if !capabilities.ud => "it has no UD queue pairs".into(),
        QpType::Dc if !capabilities.dc => "it has no DC queue pairs".into(),
        QpType::Ud if case.bytes > capabilities.datagram => {
            format!("a UD message is at most the MTU, {}", human_size(capabilities.datagram))
        }
        _ if case.is_posted_by_gpu() && case.bytes > MAX_GPU_MESSAGE => {
            format!("a kernel's message is at most {}", human_size(MAX_GPU_MESSAGE))
        }
        _ if case.bytes > capabilities.message && !case.is_staged() => {
            format!("a message is at most {}", human_size(capabilities.message))
        }
        _ if case.op.is_atomic() && !capabilities.atomics => "it has no atomics".into(),
        _ if case.srq && capabilities.shared_receive_depth == 0 => "it has no shared receive queues".into(),
        _ => return None,
    })
}

/// The queues of a row among `pairs`, or why it cannot run here.
pub fn fit(topology: &Topology, pairs: &[[usize; 2]], case: &Case) -> Result<QueueConfig> {
    if case.pairs > pairs.len() {
        let (ranks, pairs) = (topology.ranks(), pairs.len());
        return Err(unavailable(format!("the job's {ranks} ranks make no more pairs than {pairs}")));
    }
    let transport = if topology.adapters.is_empty() { "shared memory" } else { "the adapter" };
    if topology.adapters.is_empty() && case.op.is_atomic() && case.mem.contains(&Mem::Gpu) {
        return Err(unavailable("on shared memory, GPU memory has no atomics"));
    }
    if let Some(obstacle) = case.obstacle_to_a_kernel() {
        return Err(unavailable(obstacle));
    }
    if let Some(post) = case.post {
        topology.check_posting(post, pairs[..case.pairs].concat())?;
    }
    let config = QueueConfig::new(case, &topology.capabilities)
        .map_err(|cause| unavailable(format!("on {transport}, {cause}")))?;
    let ends = pairs[..case.pairs].iter().flat_map(|pair| pair.iter().enumerate());
    topology.check_memory(ends.flat_map(|(end, &rank)| {
        let buffers = config.buffers(case, end).map(move |bytes| (case.mem[end], bytes));
        let all = buffers.chain([(Mem::Host, config.overhead(case))]);
        all.map(move |(mem, bytes)| Allocation { rank, mem, bytes, count: case.threads })
    }))?;
    Ok(config)
}
