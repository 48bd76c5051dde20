//! The queues and buffers that a row needs, or why the hardware cannot run it.

use railgauge_transfer::{ErrorKind, QueuePairOptions, QueuePairType, Transport};
use serde::{Deserialize, Serialize};

use super::{Case, Mem, Op, QpType, Test};
use crate::payload::SHIFT;
use crate::results::human_size;

const CACHE_LINE: usize = 64;
/// Several times any link's bandwidth-delay product, and still quick to drain.
const BYTES_IN_FLIGHT: usize = 16 << 20;
/// A chain of more saves no time, and leaves the queue emptier.
const BYTES_IN_CHAIN: usize = 256 << 10;
/// Small messages land in turn across this much: PCIe roots serialise writes to one cache line.
const LANDING_SPREAD: usize = 64 << 10;

/// The same in NIC memory, which is scarce.
const NIC_LANDING_SPREAD: usize = 2 << 10;
/// The chunks of a staged flow that may be under way.
pub const STAGING_SLOTS: usize = 16;
/// A GPU takes about as long to start a copy as to make one of the least, and gains nothing past the most.
const STAGED_CHUNK: [usize; 2] = [128 << 10, 1 << 20];

/// What every rank's transport can do.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Abilities {
    message: usize,
    datagram: usize,
    queue_depth: usize,
    connected_send_depth: usize,
    datagram_send_depth: usize,
    shared_receive_depth: usize,
    atomics: bool,
    uc: bool,
    ud: bool,
}

impl Abilities {
    pub fn of(transport: &impl Transport) -> Self {
        let has = |kind| {
            let mut options = QueuePairOptions::default();
            (options.kind, options.send_depth, options.receive_depth, options.inline) = (kind, 1, 1, 0);
            !transport.queue_pair(&options).is_err_and(|error| error.kind() == ErrorKind::Unavailable)
        };
        let limits = transport.limits();
        Self {
            message: limits.message,
            datagram: limits.datagram,
            queue_depth: limits.queue_depth,
            connected_send_depth: limits.send_depth(QueuePairType::Rc, 1),
            datagram_send_depth: limits.send_depth(QueuePairType::Ud, 1),
            shared_receive_depth: limits.shared_receive_depth,
            atomics: limits.atomics,
            uc: has(QueuePairType::Uc),
            ud: has(QueuePairType::Ud),
        }
    }

    pub fn common(self, other: Self) -> Self {
        Self {
            message: self.message.min(other.message),
            datagram: self.datagram.min(other.datagram),
            queue_depth: self.queue_depth.min(other.queue_depth),
            connected_send_depth: self.connected_send_depth.min(other.connected_send_depth),
            datagram_send_depth: self.datagram_send_depth.min(other.datagram_send_depth),
            shared_receive_depth: self.shared_receive_depth.min(other.shared_receive_depth),
            atomics: self.atomics && other.atomics,
            uc: self.uc && other.uc,
            ud: self.ud && other.ud,
        }
    }

    fn send_depth(&self, qp_type: QpType) -> usize {
        if qp_type == QpType::Ud { self.datagram_send_depth } else { self.connected_send_depth }
    }

    fn lack(&self, case: &Case) -> Option<String> {
        Some(match case.qp_type {
            QpType::Uc if !self.uc => "it has no UC queue pairs".into(),
            QpType::Ud if !self.ud => "it has no UD queue pairs".into(),
            QpType::Ud if case.bytes > self.datagram => {
                format!("a UD message is at most the MTU, {}", human_size(self.datagram))
            }
            _ if case.bytes > self.message && !case.is_staged() => {
                format!("a message is at most {}", human_size(self.message))
            }
            _ if case.op.is_atomic() && !self.atomics => "it has no atomics".into(),
            _ if case.srq && self.shared_receive_depth == 0 => "it has no shared receive queues".into(),
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Shape {
    pub depth: usize,
    /// Requests in one batch.
    pub chain: usize,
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

impl Shape {
    pub fn new(case: &Case, abilities: &Abilities) -> Result<Self, String> {
        if let Some(lack) = abilities.lack(case) {
            return Err(lack);
        }
        let margin = if case.qp_type == QpType::Ud { CACHE_LINE } else { 0 };
        let stride = margin + case.bytes.next_multiple_of(CACHE_LINE);
        let send_depth = abilities.send_depth(case.qp_type);
        let (depth, chain, batches, slots, inline);
        if case.test == Test::Lat {
            (depth, chain, inline) = (case.depth.unwrap_or(1), 1, 220);
            slots = depth.div_ceil(case.qps);
            // With two for each slot, a post never waits for the completion of the last one.
            batches = 2 * slots;
        } else if case.is_staged() {
            (depth, chain, batches, slots, inline) = (STAGING_SLOTS, 1, STAGING_SLOTS, 1, 0);
        } else {
            let fitting = 1 << (BYTES_IN_FLIGHT / case.bytes).clamp(4, 256).ilog2();
            (depth, inline) = (case.depth.unwrap_or(send_depth.min(fitting)), 64);
            let longest = case.chain.unwrap_or((BYTES_IN_CHAIN / case.bytes).min(depth / 4).clamp(1, 64));
            chain = (1..=longest.min(depth)).rfind(|&chain| depth.is_multiple_of(chain)).unwrap_or(1);
            let spread = if case.mem.contains(&Mem::Nic) { NIC_LANDING_SPREAD } else { LANDING_SPREAD };
            (batches, slots) = (depth / chain, (spread / stride).clamp(1, depth));
        }
        if batches * chain > send_depth {
            let reserve =
                if case.test == Test::Lat { ", and lat needs two for each message in flight" } else { "" };
            return Err(format!("a queue holds at most {send_depth} requests{reserve}"));
        }
        let (sharers, most) =
            if case.srq { (case.qps, abilities.shared_receive_depth) } else { (1, abilities.queue_depth) };
        let in_flight = sharers * batches * chain;
        if in_flight > most {
            return Err(format!("a shared receive queue holds at most {most} receives"));
        }
        // A write that is answered needs them too, should it turn out to need an immediate.
        let receives = if !case.uses_receives() && !case.echoes() {
            1
        } else if case.test == Test::Lat {
            in_flight
        } else {
            (4 * in_flight).max(256).min(most) / chain * chain
        };
        Ok(Self {
            depth,
            chain,
            batches,
            slots,
            stride,
            margin,
            receives,
            inline: case.inline.unwrap_or(inline),
            chunk: case.is_staged().then(|| {
                (case.bytes / 4).next_power_of_two().clamp(STAGED_CHUNK[0], STAGED_CHUNK[1]).min(case.bytes)
            }),
        })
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
        let receives = if case.srq { self.receives } else { case.qps * self.receives };
        let staging = 2 * STAGING_SLOTS * self.chunk.unwrap_or(0);
        PER_ENTRY * (case.qps * self.batches * self.chain + receives) as u128 + staging as u128
    }

    /// The bytes of each buffer of one thread, at the first of a pair (0) or the second (1).
    pub fn buffers(&self, case: &Case, end: usize) -> impl Iterator<Item = u128> + use<> {
        let source = self.source_len(case) as u128;
        let landing = case.qps as u128 * self.slots as u128 * self.stride as u128;
        let [initiating, targeted] = match case.op {
            _ if case.echoes() => [[source, landing]; 2],
            Op::Read => [[landing, 0], [source, 0]],
            Op::Fadd | Op::Cswap => [[landing, 0]; 2],
            Op::Write | Op::WriteImm | Op::Send => [[source, 0], [landing, 0]],
        };
        let flows = [(end == 0, initiating), (end == 1, targeted)]
            .map(|(is_own, buffers)| (is_own || case.is_both_ways()).then_some(buffers));
        flows.into_iter().flatten().flatten().filter(|&bytes| bytes > 0)
    }
}
