//! The sending half of a shared-memory queue pair, which does what an adapter would.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};

use super::ShmAddress;
use super::chain::{Kind, ShmChain, Step};
use super::engine::CopyEngine;
use super::inbox::{FAILED, HAS_IMMEDIATE, IS_WRITE, Inbox, MAX_INLINE, ReceiveEntry};
use super::receiver::undeliverable;
use super::segment::{PeerSegments, Purpose, SegmentId};
use crate::address::TransportAddress;
use crate::backend::{Sender, unique_id};
use crate::memory::{Region, Storage, checked_range, racy_copy};

use crate::{Address, Error, Gpu, Request, Result};

/// The rest of a chain that has to wait for a receive, or for an earlier chain that does.
struct Deferred {
    steps: *const [Step],
    completes: Option<u64>,
}

struct Peer {
    address: ShmAddress,
    inbox: Inbox,
    /// The segment of the last receive, with its nonce. The next receive is usually in the same one.
    last_landing: Option<(u64, Arc<Storage>)>,
}

pub struct ShmSender {
    // This field drops before the memory that it may be copying.
    engine: CopyEngine,
    gpu: Option<Gpu>,
    deferred: VecDeque<Deferred>,
    completed: u64,
    peer: Option<Peer>,
    segments: RefCell<PeerSegments>,
    address: ShmAddress,
}

// SAFETY: the pointers lead to chains, which move between threads with the queue pair that owns this.
unsafe impl Send for ShmSender {}

impl ShmSender {
    pub(super) fn new(inbox: SegmentId, gpu: Option<Gpu>) -> Self {
        let address = ShmAddress { number: unique_id() as u32, inbox };
        Self {
            engine: CopyEngine::default(),
            gpu,
            deferred: VecDeque::new(),
            completed: 0,
            peer: None,
            segments: RefCell::default(),
            address,
        }
    }

    /// Runs steps until one finds no receive, and returns those that are left.
    ///
    /// # Safety
    /// As for `Sender::post`, for the chain that the steps belong to.
    #[inline(always)]
    unsafe fn run<'a>(&mut self, mut steps: &'a [Step]) -> Result<&'a [Step]> {
        while let [step, rest @ ..] = steps {
            // SAFETY: `compile` checked the bounds and the alignment; the caller keeps the memory.
            unsafe {
                if let Kind::WriteWord = step.kind {
                    let word = AtomicU64::from_ptr(step.local.cast()).load(Relaxed);
                    AtomicU64::from_ptr(step.remote.cast()).store(word, Release);
                } else if !self.run_other(step)? {
                    break;
                }
            }
            steps = rest;
        }
        Ok(steps)
    }

    /// # Safety
    /// As for `run`.
    #[inline(always)]
    unsafe fn run_other(&mut self, step: &Step) -> Result<bool> {
        // SAFETY: as in `run`.
        unsafe {
            let old = match step.kind {
                Kind::WriteWord | Kind::Write => {
                    write_in_order(step);
                    return Ok(true);
                }
                Kind::Read => {
                    racy_copy(step.remote, step.local, step.len);
                    // As on an adapter, a later request sees memory that is at least as new as this read did.
                    fence(Acquire);
                    return Ok(true);
                }
                Kind::GpuWrite(gpu) => {
                    return self.engine.start(gpu, step.local, step.remote, step.len).map(|()| true);
                }
                Kind::GpuRead(gpu) => {
                    return self.engine.start(gpu, step.remote, step.local, step.len).map(|()| true);
                }
                Kind::FinishCopies => return self.engine.finish().map(|()| true),
                Kind::WriteWithImmediate(value, window) => {
                    return self.deliver(step, Some(value), Some(&*window));
                }
                Kind::Send(immediate) => return self.deliver(step, immediate, None),
                Kind::FetchAdd(addend) => AtomicU64::from_ptr(step.remote.cast()).fetch_add(addend, AcqRel),
                Kind::CompareSwap { expected, new } => {
                    let word = AtomicU64::from_ptr(step.remote.cast());
                    word.compare_exchange(expected, new, AcqRel, Acquire).unwrap_or_else(|old| old)
                }
            };
            racy_copy(old.to_ne_bytes().as_ptr(), step.local, 8);
        }
        Ok(true)
    }

    /// Uses up one of the peer's receives, if it has posted one. A write has a `window`, and a send has none.
    ///
    /// # Safety
    /// As for `run`.
    #[inline]
    unsafe fn deliver(
        &mut self,
        step: &Step,
        immediate: Option<u32>,
        window: Option<&Storage>,
    ) -> Result<bool> {
        let Self { peer, segments, engine, gpu, .. } = self;
        let Peer { address, inbox, last_landing } = peer.as_mut().expect("only a connected pair can post");
        let Some(number) = claim(inbox) else { return Ok(false) };
        let (receive_entry, completion_entry) = (inbox.receive_entry(number), inbox.completion_entry(number));
        let room = receive_entry.room.load(Relaxed) as usize;
        // SAFETY: each destination is checked to hold `len` bytes, and is mapped until the next step.
        let landing = unsafe {
            let source = &*step.storage;
            if let Some(window) = window {
                engine.copy_now(step, step.remote, Some(window))
            } else if step.len > room {
                Err(undeliverable(step.len, room))
            } else if step.len <= MAX_INLINE && receive_entry.is_on_gpu.load(Relaxed) == 0 {
                engine.copy_now(step, completion_entry.inline.as_ptr().cast_mut().cast(), None)
            } else {
                let open = |id| segments.get_mut().get(id, source.gpu().or(*gpu));
                locate(receive_entry, step.len, address.inbox.process, last_landing, open)
                    .and_then(|(start, storage)| engine.copy_now(step, start, Some(storage)))
            }
        };
        let flag = |is_set: bool, bit: u64| if is_set { bit } else { 0 };
        let flags = flag(immediate.is_some(), HAS_IMMEDIATE)
            | flag(window.is_some(), IS_WRITE)
            | flag(landing.is_err(), FAILED);
        completion_entry.len.store(step.len as u64, Relaxed);
        completion_entry.immediate.store(immediate.unwrap_or(0), Relaxed);
        completion_entry.queue_pair.store(address.number, Relaxed);
        completion_entry.flags.store(flags, Relaxed);
        completion_entry.sequence.store(number + 1, Release);
        // This load prefetches the next receive entry's cache line, while nothing waits for it.
        std::hint::black_box(inbox.receive_entry(number + 1).sequence.load(Relaxed));
        landing.map(|()| true)
    }

    #[cold]
    fn run_deferred(&mut self) -> Result<()> {
        while let Some(&Deferred { steps, completes }) = self.deferred.front() {
            // SAFETY: the chain's serial is not complete, so the caller of `post` still keeps it.
            let left = unsafe { self.run(&*steps)? };
            if !left.is_empty() {
                self.deferred[0].steps = left;
                break;
            }
            self.completed = completes.unwrap_or(self.completed);
            self.deferred.pop_front();
        }
        Ok(())
    }
}

#[inline]
fn claim(inbox: &Inbox) -> Option<u64> {
    let is_posted = |number: u64| inbox.receive_entry(number).sequence.load(Acquire) == number + 1;
    if inbox.is_shared() {
        return inbox
            .claims()
            .fetch_update(AcqRel, Acquire, |number| is_posted(number).then_some(number + 1))
            .ok();
    }
    // A lone sender needs no locked instruction, which would wait for its earlier stores to land.
    let number = Some(inbox.claims().load(Relaxed)).filter(|&number| is_posted(number))?;
    inbox.claims().store(number + 1, Relaxed);
    Some(number)
}

#[inline]
fn locate<'a>(
    receive_entry: &ReceiveEntry,
    len: usize,
    process: u32,
    last: &'a mut Option<(u64, Arc<Storage>)>,
    open: impl FnOnce(SegmentId) -> Result<Arc<Storage>>,
) -> Result<(*mut u8, &'a Storage)> {
    let nonce = receive_entry.nonce.load(Relaxed);
    if last.as_ref().is_none_or(|(last_nonce, _)| *last_nonce != nonce) {
        let purpose =
            if receive_entry.is_window.load(Relaxed) == 0 { Purpose::Buffer } else { Purpose::Window };
        let id = SegmentId {
            process,
            descriptor: receive_entry.descriptor.load(Relaxed),
            nonce,
            purpose,
            is_on_gpu: receive_entry.is_on_gpu.load(Relaxed) != 0,
        };
        *last = Some((nonce, open(id)?));
    }
    let (_, storage) = last.as_ref().expect("it was just set");
    let offset = receive_entry.offset.load(Relaxed) as usize;
    checked_range(&(offset..offset.saturating_add(len)), storage.len())?;
    Ok((storage.start().wrapping_add(offset), storage))
}

/// Copies a write so that its last byte lands last, which lets the peer poll that byte.
///
/// # Safety
/// As for `ShmSender::run`.
#[inline(always)]
unsafe fn write_in_order(step: &Step) {
    let Some(body) = step.len.checked_sub(1) else { return };
    // SAFETY: the caller's promise.
    unsafe {
        let last = AtomicU8::from_ptr(step.local.add(body)).load(Relaxed);
        racy_copy(step.local, step.remote, body);
        AtomicU8::from_ptr(step.remote.add(body)).store(last, Release);
    }
}

impl Sender for ShmSender {
    type Chain = ShmChain;

    fn address(&self) -> Address {
        Address(TransportAddress::Shm(self.address.clone()))
    }

    fn connect(&mut self, peer: &Address) -> Result<()> {
        let TransportAddress::Shm(address) = &peer.0 else {
            return Err(Error::invalid("could not connect shared memory to a verbs queue pair"));
        };
        let inbox = Inbox::open(address.inbox)?;
        self.peer = Some(Peer { address: address.clone(), inbox, last_landing: None });
        Ok(())
    }

    fn add_destination(&mut self, _: &Address) -> Result<usize> {
        Err(Error::invalid("could not add a destination: shared memory has no datagrams"))
    }

    fn mtu(&self) -> Option<usize> {
        None
    }

    fn inline_limit(&self) -> usize {
        0
    }

    fn keeps_data_in_order(&self) -> bool {
        true
    }

    fn has_lost_peer(&self) -> bool {
        self.peer.as_ref().is_some_and(|peer| !peer.address.inbox.exists())
    }

    fn compile(
        &self,
        spare: Option<ShmChain>,
        region: &Region,
        requests: impl Iterator<Item = Request>,
        check: impl FnMut(&Request) -> Result<()>,
    ) -> Result<ShmChain> {
        ShmChain::compile(spare, region, requests, check, &self.segments, self.gpu)
    }

    #[inline(always)]
    unsafe fn post(&mut self, chain: &mut ShmChain, serial: u64, signalled: bool) -> Result<()> {
        let mut left = chain.steps.as_slice();
        if self.deferred.is_empty() {
            // SAFETY: the caller's promise.
            left = unsafe { self.run(left)? };
            if left.is_empty() {
                self.completed = if signalled { serial } else { self.completed };
                return Ok(());
            }
        }
        self.deferred.push_back(Deferred { steps: left, completes: signalled.then_some(serial) });
        self.run_deferred()
    }

    #[inline(always)]
    fn poll(&mut self) -> Result<u64> {
        if !self.deferred.is_empty() {
            self.run_deferred()?;
        }
        Ok(self.completed)
    }

    fn completed(&self) -> u64 {
        self.completed
    }
}
