//! The host thread that acts as an NVMe controller: it carries commands to a back end, and completions back.

mod rings;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Scope;
use std::time::{Duration, Instant};

use railgauge_transfer::{Error, ErrorKind, Gpu, Memory, Result, Window};

use self::rings::{Code, Queue, RingMemory};
use crate::SessionOptions;
use crate::layout::NvmePair;
use crate::shared::upload;
use crate::store::{Backend, Bounds, Done, Op, Transfer};

/// The most commands in one batch: enough to spread the cost of a system call or a doorbell, and few enough that the
/// first waits little.
const BATCH: usize = 64;

/// A session's queues to the proxies.
pub struct ProxyQueues {
    /// An `NvmePair` of nvme.cuh for each queue.
    pub description: Window,
    queues: Vec<Queue>,
    landing: Window,
}

impl ProxyQueues {
    /// `landing` has to be attached to the store.
    pub fn new(gpu: Gpu, landing: Window, options: &SessionOptions) -> Result<Self> {
        let rings = RingMemory::new(options.queues, options.depth, Memory::Pinned(gpu.ordinal()))?;
        let description = upload(gpu, rings.pairs(gpu)?.iter().flat_map(NvmePair::words))?;
        Ok(Self { description, queues: rings.queues(), landing })
    }

    /// Shares the queues out among the back ends, each of which gets a thread until `is_over`.
    pub fn start_proxies<'scope>(
        &'scope mut self,
        scope: &'scope Scope<'scope, '_>,
        backends: &'scope mut [Box<dyn Backend>],
        bounds: Bounds,
        is_over: &'scope AtomicBool,
    ) -> Result<()> {
        let mut shares: Vec<Vec<&mut Queue>> = backends.iter().map(|_| Vec::new()).collect();
        for (nth, queue) in self.queues.iter_mut().enumerate() {
            shares[nth % backends.len()].push(queue);
        }
        for (backend, queues) in backends.iter_mut().zip(shares).filter(|(_, queues)| !queues.is_empty()) {
            // Registering takes time, so it is done before the caller's kernels start.
            backend.register(&self.landing);
            let proxy = Proxy::new(queues, &mut **backend, &self.landing, bounds);
            let thread = std::thread::Builder::new().name("gpuio-proxy".into());
            thread.spawn_scoped(scope, move || proxy.run(is_over)).map_err(|cause| {
                Error::new(ErrorKind::System, format!("could not start a proxy: {cause}")).with_source(cause)
            })?;
        }
        Ok(())
    }
}

struct Proxy<'a> {
    queues: Vec<&'a mut Queue>,
    backend: &'a mut dyn Backend,
    memory: &'a Window,
    bounds: Bounds,
    /// The queue whose turn it is.
    next: usize,
    /// The commands that the back end has, and the most that the queues can have sent.
    in_flight: usize,
    slots: usize,
    batch: Vec<Transfer>,
    done: Vec<Done>,
}

impl<'a> Proxy<'a> {
    fn new(
        queues: Vec<&'a mut Queue>,
        backend: &'a mut dyn Backend,
        memory: &'a Window,
        bounds: Bounds,
    ) -> Self {
        let done = Vec::with_capacity(backend.room());
        let slots = queues.iter().map(|queue| queue.depth()).sum();
        Self {
            queues,
            backend,
            memory,
            bounds,
            next: 0,
            in_flight: 0,
            slots,
            batch: Vec::with_capacity(BATCH),
            done,
        }
    }

    fn run(mut self, is_over: &AtomicBool) {
        const TURNS_PER_YIELD: u32 = 8;
        const SLEEP_AFTER: Duration = Duration::from_millis(250);
        let (mut idle_turns, mut idle_since) = (0u32, None);
        while !is_over.load(Relaxed) {
            if self.turn() {
                (idle_turns, idle_since) = (0, None);
                continue;
            }
            idle_turns = idle_turns.wrapping_add(1);
            if !idle_turns.is_multiple_of(TURNS_PER_YIELD) {
                std::hint::spin_loop();
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() < SLEEP_AFTER {
                std::thread::yield_now();
            } else {
                std::thread::sleep(Duration::from_micros(50));
            }
        }
        self.backend.unregister();
    }

    /// Passes on one batch of commands and all completions. Returns whether there were any.
    fn turn(&mut self) -> bool {
        self.collect(self.backend.room().min(BATCH));
        if !self.batch.is_empty() {
            self.backend.start(self.memory, &self.batch, &mut self.done);
        }
        self.in_flight += self.batch.len();
        // No command can come before one has completed, so polling would only take the core from the drive's driver.
        if self.in_flight == self.slots {
            self.backend.wait();
        }
        self.backend.poll(&mut self.done);
        self.in_flight -= self.done.len();
        let has_moved = !self.batch.is_empty() || !self.done.is_empty();
        let may_have_left_commands = self.batch.len() == BATCH;
        self.batch.clear();
        for Done { tag, op, is_ok } in self.done.drain(..) {
            let failure = if op == Op::Read { Code::ReadError } else { Code::WriteFault };
            self.queues[(tag >> 16) as usize]
                .complete(tag as u16, if is_ok { Code::Success } else { failure });
        }
        // The next command is a round trip to the GPU away, so this is the cheapest moment to yield.
        if has_moved && self.in_flight == 0 && !may_have_left_commands {
            std::thread::yield_now();
        }
        has_moved
    }

    fn collect(&mut self, most: usize) {
        for _ in 0..self.queues.len() {
            if self.batch.len() == most {
                return;
            }
            let (nth, memory_len) = (self.next, self.memory.len());
            self.next = if nth + 1 == self.queues.len() { 0 } else { nth + 1 };
            let queue = &mut self.queues[nth];
            while self.batch.len() < most
                && let Some(taken) = queue.take()
            {
                match taken.map(|transfer| (transfer, validate(&transfer, self.bounds, memory_len))) {
                    Ok((transfer, Code::Success)) => {
                        self.batch.push(Transfer { tag: transfer.tag | (nth as u32) << 16, ..transfer });
                    }
                    Ok((transfer, refusal)) => queue.complete(transfer.tag as u16, refusal),
                    Err(slot) => queue.complete(slot, Code::InvalidOpcode),
                }
            }
        }
    }
}

/// Validates a command. A kernel with a stray pointer can write anything into a queue, and that must not reach
/// outside the store or the cache.
#[inline]
fn validate(transfer: &Transfer, bounds: Bounds, memory_len: usize) -> Code {
    let &Transfer { op, offset, address, len, .. } = transfer;
    if op == Op::Flush {
        Code::Success
    } else if op == Op::Write && !bounds.is_writable {
        Code::WriteProtected
    } else if offset.saturating_add(len.into()) > bounds.len {
        Code::OutOfRange
    } else if address.saturating_add(len as usize) > memory_len
        || (offset & (bounds.stripe - 1)) + u64::from(len) > bounds.stripe
    {
        Code::InvalidField
    } else {
        Code::Success
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_reaches_too_far_is_refused() {
        let bounds = Bounds { len: 1 << 20, stripe: 1 << 16, is_writable: false };
        let vetted = |op, offset, address| {
            validate(&Transfer { tag: 0, op, offset, address, len: 4096 }, bounds, 8192)
        };
        assert_eq!(vetted(Op::Read, (1 << 20) - 4096, 4096), Code::Success);
        assert_eq!(vetted(Op::Write, 0, 0), Code::WriteProtected);
        assert_eq!(vetted(Op::Read, (1 << 20) - 512, 0), Code::OutOfRange);
        assert_eq!(vetted(Op::Read, u64::MAX, 0), Code::OutOfRange);
        assert_eq!(vetted(Op::Read, 0, 4097), Code::InvalidField);
        assert_eq!(vetted(Op::Read, 0, usize::MAX), Code::InvalidField);
        assert_eq!(vetted(Op::Read, (1 << 16) - 512, 0), Code::InvalidField);
    }
}
