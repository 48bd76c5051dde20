//! Measures shared memory for the cost model. Rank 0 and one other rank of its node signal and copy at the same time,
//! with the executor's own code.

use std::time::Instant;

use railgauge_transfer::{Job, Memory, Result, Shm, Transport, Watch, Window};

use crate::executor::{Channel, Cursor, Plan, Progress, RING_LEN, Resources, Ring, RingPair, Waiting};
use crate::schedule::Link;
use crate::thresholds::UNCACHED_LEN;
use crate::{Layout, Machine, racy};

/// A copy of this size stays in a core's own cache.
const CACHED: usize = 64 << 10;
/// The source and the target of this copy together fill the caches.
const UNCACHED: usize = UNCACHED_LEN / 2;
/// Those of this copy are halfway between the two, by the logarithm.
const HALFWAY: usize = UNCACHED / 4;
/// A figure is the median of so many tries.
const TRIES: usize = 21;
/// The long copies have fewer, of which the fastest counts, since the first are slowed by new pages.
const LONG_TRIES: usize = 4;
/// The exchanges of signals that are timed together.
const EXCHANGES: usize = 8;
/// A call also finds its plan and checks its operands, which takes about this long.
const LOOKUP_US: f64 = 0.04;
/// A slower exchange shows that a rank had to wait for its core.
const MAX_EXCHANGE_US: f64 = 2.0;

/// Returns `assumed` with the figures that concern shared memory replaced, unless the two ranks have no cores of their
/// own. All ranks have to call it, and all get the same result. It takes about 20 ms, and 16 MiB on the two ranks.
pub(crate) fn measure(job: &mut Job, layout: &Layout, assumed: Machine) -> Result<Machine> {
    let Some(partner) = (1..layout.ranks()).find(|&rank| layout.are_near(0, rank)) else {
        return Ok(assumed);
    };
    let (shm, other) = (Shm::new(), if job.rank() == 0 { partner } else { 0 });
    let takes_part = job.rank() == 0 || job.rank() == partner;
    let own = takes_part.then(|| shm.window(RING_LEN + 2 * UNCACHED, Memory::Host)).transpose()?;
    let keys = job.exchange(own.iter().map(|window| (other, window.remote())).collect())?;
    let mut measured = None;
    if let Some((own, (_, key))) = own.as_ref().zip(keys.first()) {
        measured = Some(Probe::new(own, &shm.map(key)?, other, job.watch()).measure(assumed)?);
    }
    job.broadcast(measured)
}

/// One rank's two buffers, which follow its ring. Each has room for the uncached copy.
#[derive(Clone, Copy)]
struct Buffers {
    source: *mut u8,
    target: *mut u8,
}

impl Buffers {
    fn of(window: &Window) -> Self {
        let source = window.as_ptr().wrapping_add(RING_LEN);
        Self { source, target: source.wrapping_add(UNCACHED) }
    }
}

/// The rings keep both windows mapped.
struct Probe<'a> {
    channels: [Channel; 1],
    own: Buffers,
    peers: Buffers,
    watch: &'a Watch,
}

impl<'a> Probe<'a> {
    fn new(own: &Window, peers: &Window, peer: usize, watch: &'a Watch) -> Self {
        let [inbox, outbox] = [own, peers].map(|window| Ring::new(window, 0).expect("it starts with a ring"));
        let rings = RingPair::new(inbox, outbox, true);
        let channel = Channel { link: Link { peer, port: 0 }, rail: 0, rings, rdma: None };
        Self { channels: [channel], own: Buffers::of(own), peers: Buffers::of(peers), watch }
    }

    fn measure(&mut self, assumed: Machine) -> Result<Machine> {
        let (own, peers) = (self.own, self.peers);
        let one_us = self.time(&Plan::exchanges(1), own, 0)?;
        let exchange_us = (self.time(&Plan::exchanges(1 + EXCHANGES), own, 0)? - one_us) / EXCHANGES as f64;
        let mut byte_us = |buffers, len| self.time(&Plan::copy(len), buffers, len).map(|us| us / len as f64);
        let cached = byte_us(own, CACHED)?;
        let pushed = byte_us(Buffers { target: peers.target, ..own }, CACHED)?;
        let pulled = byte_us(Buffers { source: peers.source, ..own }, CACHED)?;
        let uncached = byte_us(own, UNCACHED)?;
        let halfway = byte_us(own, HALFWAY)?;
        if exchange_us <= 0.0 || exchange_us > MAX_EXCHANGE_US {
            return Ok(assumed);
        }
        Ok(Machine {
            call_us: (one_us - exchange_us).max(0.0) + LOOKUP_US,
            core_gbit_per_s: 8e-3 / uncached,
            cached_factor: cached / uncached,
            halfway_share: ((halfway - cached) / (uncached - cached).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0),
            push_factor: pushed / uncached,
            pull_factor: pulled / uncached,
            ..assumed.with_exchange_us(exchange_us)
        })
    }

    /// The microseconds of `plan`, which copies `len` bytes between `buffers`. Before each try a rank uses its
    /// own buffers as a caller would, so that they lie in its cache.
    fn time(&mut self, plan: &Plan, buffers: Buffers, len: usize) -> Result<f64> {
        let (barrier, mut times) = (Plan::exchanges(1), Vec::new());
        for _ in 0..if len >= HALFWAY { LONG_TRIES } else { TRIES } {
            self.run(&barrier, buffers)?;
            // SAFETY: each buffer has `len` bytes, and the peer leaves them alone between the two barriers.
            unsafe {
                (0..len).step_by(64).for_each(|at| _ = racy::load::<u64, u64>(self.own.target.add(at)));
                self.own.source.write_bytes(1, len);
            }
            self.run(&barrier, buffers)?;
            let start = Instant::now();
            self.run(plan, buffers)?;
            times.push(start.elapsed());
        }
        times.sort();
        Ok(times[if len >= HALFWAY { 0 } else { TRIES / 2 }].as_secs_f64() * 1e6)
    }

    fn run(&mut self, plan: &Plan, Buffers { source, target }: Buffers) -> Result<()> {
        let resources =
            Resources { plan, channels: &mut self.channels, watch: self.watch, waiting: Waiting::Spin };
        // SAFETY: no plan copies more than a buffer holds.
        unsafe { Progress::new(Cursor::new(0, source, target)).run(resources, true) }.map(drop)
    }
}
