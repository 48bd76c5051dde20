//! The sending half of a shared-memory queue pair, which does what an adapter would.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};

use super::ShmAddress;
use super::chain::{Kind, ShmChain, Step};
use super::engine::Engine;
use super::inbox::{CARRIED, FAILED, HAS_IMMEDIATE, IS_WRITE, Inbox, Offer};
use super::receiver::undeliverable;
use super::segment::{PeerSegments, Purpose, SegmentId};
use crate::address::Place;
use crate::backend::{Sender, unique_id};
use crate::memory::{Region, Storage, checked_range, racy_copy};

use crate::{Address, Error, Gpu, Request, Result};

/// The rest of a chain that has to wait for a receive, or for an earlier chain that does.
struct Held {
    steps: *const [Step],
    completes: Option<u64>,
}

struct Peer {
    address: ShmAddress,
    inbox: Inbox,
    /// Receives mostly land in the segment that the last one did.
    last_landing: Option<(u64, Arc<Storage>)>,
}

pub struct ShmSender {
    // Drops before the memory that it may be copying.
    engine: Engine,
    gpu: Option<Gpu>,
    held: VecDeque<Held>,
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
            engine: Engine::default(),
            gpu,
            held: VecDeque::new(),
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
        let (offer, delivery) = (inbox.offer(number), inbox.delivery(number));
        let room = offer.room.load(Relaxed) as usize;
        // SAFETY: each landing place is checked to hold `len` bytes, and is mapped until the next step.
        let landing = unsafe {
            let source = &*step.storage;
            if let Some(window) = window {
                engine.copy_now(step, step.remote, Some(window))
            } else if step.len > room {
                Err(undeliverable(step.len, room))
            } else if step.len <= CARRIED && offer.is_on_gpu.load(Relaxed) == 0 {
                engine.copy_now(step, delivery.carried.as_ptr().cast_mut().cast(), None)
            } else {
                let open = |id| segments.get_mut().get(id, source.gpu().or(*gpu));
                locate(offer, step.len, address.inbox.process, last_landing, open)
                    .and_then(|(start, storage)| engine.copy_now(step, start, Some(storage)))
            }
        };
        let flag = |is_set: bool, bit: u64| if is_set { bit } else { 0 };
        let flags = flag(immediate.is_some(), HAS_IMMEDIATE)
            | flag(window.is_some(), IS_WRITE)
            | flag(landing.is_err(), FAILED);
        delivery.len.store(step.len as u64, Relaxed);
        delivery.immediate.store(immediate.unwrap_or(0), Relaxed);
        delivery.queue_pair.store(address.number, Relaxed);
        delivery.flags.store(flags, Relaxed);
        delivery.turn.store(number + 1, Release);
        // Fetches the next offer's cache line now, while nothing waits for it.
        std::hint::black_box(inbox.offer(number + 1).turn.load(Relaxed));
        landing.map(|()| true)
    }

    #[cold]
    fn run_held(&mut self) -> Result<()> {
        while let Some(&Held { steps, completes }) = self.held.front() {
            // SAFETY: the chain's serial is not complete, so the caller of `post` still keeps it.
            let left = unsafe { self.run(&*steps)? };
            if !left.is_empty() {
                self.held[0].steps = left;
                break;
            }
            self.completed = completes.unwrap_or(self.completed);
            self.held.pop_front();
        }
        Ok(())
    }
}

#[inline]
fn claim(inbox: &Inbox) -> Option<u64> {
    let is_offered = |number: u64| inbox.offer(number).turn.load(Acquire) == number + 1;
    if inbox.is_shared() {
        return inbox
            .claims()
            .fetch_update(AcqRel, Acquire, |number| is_offered(number).then_some(number + 1))
            .ok();
    }
    // A lone sender needs no locked instruction, which would wait for its earlier stores to land.
    let number = Some(inbox.claims().load(Relaxed)).filter(|&number| is_offered(number))?;
    inbox.claims().store(number + 1, Relaxed);
    Some(number)
}

#[inline]
fn locate<'a>(
    offer: &Offer,
    len: usize,
    process: u32,
    last: &'a mut Option<(u64, Arc<Storage>)>,
    open: impl FnOnce(SegmentId) -> Result<Arc<Storage>>,
) -> Result<(*mut u8, &'a Storage)> {
    let nonce = offer.nonce.load(Relaxed);
    if last.as_ref().is_none_or(|(last_nonce, _)| *last_nonce != nonce) {
        let purpose = if offer.is_window.load(Relaxed) == 0 { Purpose::Buffer } else { Purpose::Window };
        let id = SegmentId {
            process,
            descriptor: offer.descriptor.load(Relaxed),
            nonce,
            purpose,
            is_on_gpu: offer.is_on_gpu.load(Relaxed) != 0,
        };
        *last = Some((nonce, open(id)?));
    }
    let (_, storage) = last.as_ref().expect("it was just set");
    let offset = offer.offset.load(Relaxed) as usize;
    checked_range(&(offset..offset.saturating_add(len)), storage.len())?;
    Ok((storage.start().wrapping_add(offset), storage))
}

/// Lands the last byte last, so that the peer can poll it.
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
        Address(Place::Shm(self.address.clone()))
    }

    fn connect(&mut self, peer: &Address) -> Result<()> {
        let Place::Shm(address) = &peer.0 else {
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

    fn compile(
        &self,
        region: &Region,
        requests: impl Iterator<Item = Request>,
        check: impl FnMut(&Request) -> Result<()>,
    ) -> Result<ShmChain> {
        let requests = Vec::from_iter(requests);
        requests.iter().try_for_each(check)?;
        ShmChain::compile(region, &requests, &mut self.segments.borrow_mut(), self.gpu)
    }

    #[inline(always)]
    unsafe fn post(&mut self, chain: &mut ShmChain, serial: u64, signalled: bool) -> Result<()> {
        let mut left = chain.steps.as_slice();
        if self.held.is_empty() {
            // SAFETY: the caller's promise.
            left = unsafe { self.run(left)? };
            if left.is_empty() {
                self.completed = if signalled { serial } else { self.completed };
                return Ok(());
            }
        }
        self.held.push_back(Held { steps: left, completes: signalled.then_some(serial) });
        self.run_held()
    }

    #[inline(always)]
    fn poll(&mut self) -> Result<u64> {
        if !self.held.is_empty() {
            self.run_held()?;
        }
        Ok(self.completed)
    }

    fn completed(&self) -> u64 {
        self.completed
    }
}
