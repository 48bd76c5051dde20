//! The two rings of a link: short messages and signals, in order, with no handshake.
//!
//! A ring lies in its receiver's memory. A message has arrived when its flag reads as expected. The flag holds
//! the message's number, a stamp of the call that it belongs to, and how many messages its sender has taken
//! the other way: so ranks that talk both ways never wait for credit, and ranks that disagree take nothing.

use std::hint::spin_loop;
use std::mem::MaybeUninit;
use std::ptr::copy_nonoverlapping;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use railgauge_transfer::Window;

use super::{prefetch, short};
use crate::thresholds::{CREDIT_EVERY, EAGER_MOST, FLAGGED_LINES, SLOTS};

const LINE: usize = 64;
pub(super) const FLAG: usize = 8;
/// The payload of a line, which ends with its flag.
const CARGO: usize = LINE - FLAG;
pub(super) const FLAGGED_MOST: usize = FLAGGED_LINES * CARGO;
/// The credit comes first, with the line that the CPU fetches along with it.
const LINES_START: usize = 2 * LINE;
const BULK_START: usize = (LINES_START + SLOTS * FLAGGED_LINES * LINE).next_multiple_of(4096);
/// The bytes of one ring.
pub(crate) const RING_LEN: usize = BULK_START + SLOTS * EAGER_MOST.next_multiple_of(512);

const ACKNOWLEDGED_BITS: u32 = 16;

/// Where the flag of one of a slot's lines lies in a ring.
pub(super) const fn flag_offset(slot: usize, line: usize) -> usize {
    LINES_START + (slot * FLAGGED_LINES + line) * LINE + CARGO
}

/// Where a slot's payload lies, if it is not in the lines.
pub(super) const fn bulk_offset(slot: usize) -> usize {
    BULK_START + slot * EAGER_MOST.next_multiple_of(512)
}

/// A ring's memory.
pub(crate) struct Ring {
    start: *mut u8,
    _window: Window,
}

// SAFETY: the window keeps the memory, which belongs to no thread.
unsafe impl Send for Ring {}

impl Ring {
    /// Ring number `index` of `window`, if that has so many and the CPU can reach them.
    pub fn new(window: &Window, index: usize) -> Option<Self> {
        let cells = window.cells()?.chunks_exact(RING_LEN).nth(index)?;
        Some(Self { start: cells.as_ptr().cast_mut().cast(), _window: window.clone() })
    }

    #[inline(always)]
    fn at(&self, offset: usize) -> *mut u8 {
        self.start.wrapping_add(offset)
    }

    #[inline(always)]
    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset + FLAG <= RING_LEN && offset.is_multiple_of(FLAG));
        // SAFETY: it is in the ring, which starts at a page; payload is never copied over a flag.
        unsafe { AtomicU64::from_ptr(self.at(offset).cast()) }
    }
}

/// One end of a link.
pub(crate) struct Mailbox {
    inbox: Ring,
    /// The peer's inbox, or a copy of it that the adapter writes there.
    outbox: Ring,
    /// Whether a store to the outbox is a store to the peer's memory.
    is_near: bool,
    sent: u64,
    /// How many of those the peer is known to have taken.
    credited: u64,
    taken: u64,
    /// How many of those the peer has been told of.
    reported: u64,
}

impl Mailbox {
    pub fn new(inbox: Ring, outbox: Ring, is_near: bool) -> Self {
        Self { inbox, outbox, is_near, sent: 0, credited: 0, taken: 0, reported: 0 }
    }

    /// The part of a flag that the receiver can foresee. The number is written last.
    #[inline(always)]
    fn mark(count: u64, stamp: u32) -> u64 {
        ((count + 1) & 0xffff) << 32 | u64::from(stamp)
    }

    /// The lines over which a message of `len` bytes is spread, or none if it goes to the bulk.
    #[inline(always)]
    fn lines(&self, len: usize) -> Option<usize> {
        (self.is_near && len <= FLAGGED_MOST).then_some(len.div_ceil(CARGO).max(1))
    }

    /// The slot for the next message, if it is free.
    #[inline(always)]
    pub fn free_slot(&mut self) -> Option<usize> {
        if self.sent - self.credited == SLOTS as u64 {
            self.look_for_credit();
        }
        (self.sent - self.credited < SLOTS as u64).then_some(self.sent as usize % SLOTS)
    }

    /// Credit comes by itself, or with a message. That may be one which this rank will take only after it has sent.
    #[inline(never)]
    fn look_for_credit(&mut self) {
        self.credited = self.credited.max(self.inbox.word(0).load(Acquire));
        for count in self.taken..self.taken + SLOTS as u64 {
            let flag = self.inbox.word(flag_offset(count as usize % SLOTS, 0)).load(Acquire);
            if flag >> ACKNOWLEDGED_BITS >> 32 != Self::mark(count, 0) >> 32 {
                break;
            }
            self.accept_credit(flag);
        }
    }

    #[inline(always)]
    fn accept_credit(&mut self, flag: u64) {
        let untaken = self.sent.wrapping_sub(flag) & 0xffff;
        self.credited = self.credited.max(self.sent.saturating_sub(untaken));
    }

    /// Sends the `len` bytes at `from`.
    ///
    /// # Safety
    /// There is a [free slot](Self::free_slot), `len` is at most `EAGER_MOST`, and those bytes can be read.
    #[inline(always)]
    pub unsafe fn post(&mut self, len: usize, stamp: u32, from: *const u8) {
        let Some(lines) = self.lines(len) else {
            // SAFETY: the caller's promise.
            return unsafe { self.post_bulk(stamp, |to| copy_nonoverlapping(from, to, len)) };
        };
        let (slot, flag) = self.count_post(stamp);
        let (first, last) = (self.outbox.at(flag_offset(slot, 0) - CARGO), lines - 1);
        // SAFETY: the lines lie in the slot, each ends with its flag, and the peer has taken what they held.
        let send = |line: usize, len| unsafe {
            short::copy(from.add(line * CARGO), first.add(line * LINE), len);
            AtomicU64::from_ptr(first.add(line * LINE + CARGO).cast()).store(flag, Release);
        };
        // The stores to each line follow each other, before the poller takes it back.
        (0..last).for_each(|line| send(line, CARGO));
        send(last, len - last * CARGO);
        // The next message then needs only the line's trip to the receiver.
        prefetch::for_writing(self.outbox.at(flag_offset((slot + 1) % SLOTS, 0) - CARGO), LINE);
    }

    /// Sends the `len` bytes that `fill` writes to the address that it is given.
    ///
    /// # Safety
    /// As for [`post`](Self::post), and `fill` writes just so many.
    #[inline(never)]
    pub unsafe fn post_gathered(&mut self, len: usize, stamp: u32, fill: impl FnOnce(*mut u8)) {
        let mut cargo = MaybeUninit::<[u8; FLAGGED_MOST]>::uninit();
        // SAFETY: the caller's promise. What goes in lines fits the array.
        unsafe {
            if self.lines(len).is_none() {
                return self.post_bulk(stamp, fill);
            }
            fill(cargo.as_mut_ptr().cast());
            self.post(len, stamp, cargo.as_ptr().cast());
        }
    }

    #[inline(always)]
    unsafe fn post_bulk(&mut self, stamp: u32, fill: impl FnOnce(*mut u8)) {
        let (slot, flag) = self.count_post(stamp);
        fill(self.outbox.at(bulk_offset(slot)));
        self.outbox.word(flag_offset(slot, 0)).store(flag, Release);
    }

    /// The next message's slot and flag.
    #[inline(always)]
    fn count_post(&mut self, stamp: u32) -> (usize, u64) {
        let slot = self.sent as usize % SLOTS;
        let flag = Self::mark(self.sent, stamp) << ACKNOWLEDGED_BITS | self.taken & 0xffff;
        (self.sent, self.reported) = (self.sent + 1, self.taken);
        (slot, flag)
    }

    /// Polls up to `polls` times for the next message, of `len` bytes.
    #[inline(always)]
    pub fn has_arrived(&self, len: usize, stamp: u32, polls: u32) -> bool {
        let (slot, mark) = (self.taken as usize % SLOTS, Self::mark(self.taken, stamp));
        let lines = self.lines(len).unwrap_or(1);
        for _ in 0..polls {
            // No short circuit, so that the misses overlap.
            let is_there =
                |line| self.inbox.word(flag_offset(slot, line)).load(Acquire) >> ACKNOWLEDGED_BITS == mark;
            if (0..lines).fold(true, |all, line| all & is_there(line)) {
                return true;
            }
        }
        // Not after each poll: on some cores a pause takes half as long as a line's trip.
        spin_loop();
        false
    }

    /// Whether the next message is there, and belongs to another call.
    pub fn holds_stranger(&self, stamp: u32) -> bool {
        let flag = self.inbox.word(flag_offset(self.taken as usize % SLOTS, 0)).load(Relaxed);
        let difference = (flag >> ACKNOWLEDGED_BITS) ^ Self::mark(self.taken, stamp);
        (1..=u32::MAX.into()).contains(&difference)
    }

    /// Whether taking the next message has to be reported at once.
    #[inline(always)]
    pub fn will_owe_credit(&self) -> bool {
        self.taken + 1 - self.reported >= CREDIT_EVERY as u64
    }

    /// Copies the message to `to`, and frees its slot.
    ///
    /// # Safety
    /// It [has arrived](Self::has_arrived), and there is room for its `len` bytes.
    #[inline(always)]
    pub unsafe fn take(&mut self, len: usize, to: *mut u8) {
        let slot = self.taken as usize % SLOTS;
        // SAFETY: the peer leaves the slot alone until it is freed.
        unsafe {
            match self.lines(len) {
                None => copy_nonoverlapping(self.inbox.at(bulk_offset(slot)), to, len),
                Some(lines) => {
                    let (first, last) = (self.inbox.at(flag_offset(slot, 0) - CARGO), lines - 1);
                    let fetch =
                        |line: usize, len| short::copy(first.add(line * LINE), to.add(line * CARGO), len);
                    (0..last).for_each(|line| fetch(line, CARGO));
                    fetch(last, len - last * CARGO);
                }
            }
        }
        self.free(slot);
    }

    /// Shows `drain` where the whole message is, and frees its slot.
    ///
    /// # Safety
    /// It [has arrived](Self::has_arrived), and `drain` reads no more than its `len` bytes.
    #[inline(always)]
    pub unsafe fn take_with(&mut self, len: usize, drain: impl FnOnce(*const u8)) {
        let slot = self.taken as usize % SLOTS;
        match self.lines(len) {
            None => drain(self.inbox.at(bulk_offset(slot))),
            Some(1) => drain(self.inbox.at(flag_offset(slot, 0) - CARGO)),
            Some(_) => {
                let mut cargo = MaybeUninit::<[u8; FLAGGED_MOST]>::uninit();
                // SAFETY: it has arrived, and what comes in lines fits the array.
                unsafe { self.take(len, cargo.as_mut_ptr().cast()) };
                return drain(cargo.as_ptr().cast());
            }
        }
        self.free(slot);
    }

    #[inline(always)]
    fn free(&mut self, slot: usize) {
        self.accept_credit(self.inbox.word(flag_offset(slot, 0)).load(Relaxed));
        let owes_credit = self.will_owe_credit();
        self.taken += 1;
        if owes_credit {
            self.outbox.word(0).store(self.taken, Release);
            self.reported = self.taken;
        }
    }
}

#[cfg(test)]
mod tests {
    use railgauge_transfer::{Memory, Shm, Transport};

    use super::*;

    fn link() -> [Mailbox; 2] {
        let window = Shm::new().window(2 * RING_LEN, Memory::Host).unwrap();
        let ring = |index| Ring::new(&window, index).unwrap();
        [Mailbox::new(ring(0), ring(1), true), Mailbox::new(ring(1), ring(0), true)]
    }

    #[test]
    fn messages_of_every_size_stay_in_order_past_the_wrap_of_their_numbers() {
        let (mut ends, mut random) = (link(), fastrand::Rng::with_seed(4));
        let mut under_way = [(); 2].map(|()| std::collections::VecDeque::new());
        let pattern = Vec::from_iter((0..2 * EAGER_MOST).map(|_| random.u8(..)));
        while ends.iter().any(|end| end.taken < 70_000) {
            let (me, longest) = (random.usize(..2), [CARGO, FLAGGED_MOST + 2, EAGER_MOST][random.usize(..3)]);
            if random.bool() && ends[me].free_slot().is_some() {
                let bytes = &pattern[random.usize(..EAGER_MOST)..][..random.usize(..=longest)];
                // SAFETY: a slot is free, and just the message is written.
                unsafe {
                    match random.bool() {
                        true => ends[me].post(bytes.len(), 7, bytes.as_ptr()),
                        false => ends[me]
                            .post_gathered(bytes.len(), 7, |to| to.copy_from(bytes.as_ptr(), bytes.len())),
                    }
                };
                under_way[1 - me].push_back(bytes);
            } else if let Some(bytes) = under_way[me].pop_front() {
                assert!(ends[me].has_arrived(bytes.len(), 7, 1));
                // SAFETY: it has arrived, and just the message is read.
                unsafe {
                    ends[me].take_with(bytes.len(), |at| {
                        assert_eq!(std::slice::from_raw_parts(at, bytes.len()), bytes)
                    })
                };
            } else {
                assert!(!ends[me].has_arrived(0, 7, 1) && !ends[me].holds_stranger(8));
            }
            // The room that the checker counts on.
            assert!(ends[me].free_slot().is_some() || under_way[1 - me].len() > SLOTS - CREDIT_EVERY);
        }
    }

    #[test]
    fn a_message_of_another_call_is_not_taken() {
        let [mut sender, receiver] = link();
        // SAFETY: the ring is empty, and nothing is written.
        unsafe { sender.post(0, 7, [].as_ptr()) };
        assert!(!receiver.has_arrived(0, 8, 1) && receiver.holds_stranger(8) && !receiver.holds_stranger(7));
    }
}
