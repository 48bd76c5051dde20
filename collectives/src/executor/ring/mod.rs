//! The two rings of a link: short messages and signals, in order, with no handshake.
//!
//! A ring lies in its receiver's memory. A message has arrived when its flag has the expected value. The flag holds
//! the message's number, a stamp of the call that it belongs to, and the number of messages that its sender has taken
//! from the opposite ring. That count is a credit, so ranks that talk both ways never wait for one. The stamp keeps
//! ranks that are in different calls from taking each other's messages.
//!
//! An adapter may place bytes in any order, so it never writes a flag. It writes a header with the payload behind
//! it, and the receiver copies the header to the flag when a completion has said that both are there.

#[cfg(test)]
mod tests;

use std::hint::spin_loop;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use railgauge_transfer::Window;

use super::prefetch;
use crate::racy;
use crate::thresholds::{CREDIT_EVERY, FLAGGED_LINES, MAX_EAGER_LEN, SLOTS};

const LINE: usize = 64;
const FLAG: usize = 8;
/// The payload bytes of a cache line. The line's flag follows them.
pub(crate) const LINE_PAYLOAD: usize = LINE - FLAG;
const MAX_FLAGGED_LEN: usize = FLAGGED_LINES * LINE_PAYLOAD;
/// A ring starts with its credit word. That gets two cache lines, because the CPU fetches lines in pairs.
const LINES_START: usize = 2 * LINE;
const BULK_START: usize = (LINES_START + SLOTS * FLAGGED_LINES * LINE).next_multiple_of(4096);
const BULK_LEN: usize = MAX_EAGER_LEN.next_multiple_of(512);
/// The size of one ring in bytes.
pub(crate) const RING_LEN: usize = BULK_START + SLOTS * BULK_LEN;

/// The rings that a rank keeps for a link: its inbox, and for an adapter an outbox to send from.
pub(crate) const fn rings_per_link(is_near: bool) -> usize {
    if is_near { 1 } else { 2 }
}

const ACKNOWLEDGED_BITS: u32 = 16;

/// Where the flag of one of a slot's lines lies in a ring.
const fn flag_offset(slot: usize, line: usize) -> usize {
    LINES_START + (slot * FLAGGED_LINES + line) * LINE + LINE_PAYLOAD
}

/// Where a slot's payload lies in shared memory, if it is not in the lines.
const fn bulk_offset(slot: usize) -> usize {
    BULK_START + slot * BULK_LEN
}

/// Where a slot's header lies on a link through an adapter. The payload follows it, at the start of a line.
const fn header_offset(slot: usize) -> usize {
    RING_LEN - (SLOTS - slot) * (LINE + BULK_LEN) + LINE_PAYLOAD
}
const _: () = assert!(header_offset(0) > flag_offset(SLOTS - 1, FLAGGED_LINES - 1));

/// The bytes of a ring that an adapter copies for a message of `len` bytes.
pub(super) const fn message_range(slot: usize, len: usize) -> Range<usize> {
    header_offset(slot)..header_offset(slot) + FLAG + len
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
        // SAFETY: the word is inside the ring, which is page-aligned, and payload is never copied over a flag.
        unsafe { AtomicU64::from_ptr(self.at(offset).cast()) }
    }
}

/// One end of a link: its two rings, and the counts for flow control.
pub(crate) struct RingPair {
    inbox: Ring,
    /// The peer's inbox, or a copy of it that the adapter writes there.
    outbox: Ring,
    /// Whether a store to the outbox is a store to the peer's memory.
    is_near: bool,
    sent: u64,
    /// How many of the sent messages the peer is known to have taken.
    credited: u64,
    taken: u64,
    /// How many of the taken messages have been reported to the peer.
    reported: u64,
    /// The messages that an adapter has completed, whether or not they are taken.
    delivered: u64,
}

impl RingPair {
    pub fn new(inbox: Ring, outbox: Ring, is_near: bool) -> Self {
        Self { inbox, outbox, is_near, sent: 0, credited: 0, taken: 0, reported: 0, delivered: 0 }
    }

    /// The part of a flag that the receiver can predict: the message's number and the call's stamp.
    #[inline(always)]
    fn mark(count: u64, stamp: u32) -> u64 {
        ((count + 1) & 0xffff) << 32 | u64::from(stamp)
    }

    /// The number of flagged cache lines that carry a message of `len` bytes, or `None` if it goes in the slot's bulk
    /// area.
    #[inline(always)]
    fn lines(&self, len: usize) -> Option<usize> {
        (self.is_near && len <= MAX_FLAGGED_LEN).then_some(len.div_ceil(LINE_PAYLOAD).max(1))
    }

    /// Where a slot's payload lies, if it is not in the lines.
    #[inline(always)]
    fn payload_offset(&self, slot: usize) -> usize {
        if self.is_near { bulk_offset(slot) } else { header_offset(slot) + FLAG }
    }

    /// Lets the next message be taken, now that its receive has completed.
    #[inline]
    pub(super) fn deliver_message(&mut self) {
        let slot = self.delivered as usize % SLOTS;
        let flag = self.inbox.word(header_offset(slot)).load(Relaxed);
        self.inbox.word(flag_offset(slot, 0)).store(flag, Relaxed);
        self.accept_credit(flag);
        self.delivered += 1;
    }

    /// Whether a message has been delivered and not yet taken.
    #[inline(always)]
    pub(super) fn has_delivered(&self) -> bool {
        self.delivered > self.taken
    }

    /// Accepts a credit that came through an adapter. It carries no count: the peer sends one after taking exactly
    /// `CREDIT_EVERY` messages since its last message or credit, and those arrive in order.
    #[inline]
    pub(super) fn deliver_credit(&mut self) {
        self.credited += CREDIT_EVERY as u64;
    }

    /// The slot for the next message, if it is free.
    #[inline(always)]
    pub fn free_slot(&mut self) -> Option<usize> {
        if self.sent - self.credited == SLOTS as u64 {
            self.look_for_credit();
        }
        (self.sent - self.credited < SLOTS as u64).then_some(self.sent as usize % SLOTS)
    }

    /// Looks for credit in the credit word, and in the flags of messages that have arrived. Untaken messages count
    /// too, because this rank may take them only after it has sent.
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
    /// There is a [free slot](Self::free_slot), `len` is at most `MAX_EAGER_LEN`, and those bytes can be read.
    #[inline(always)]
    pub unsafe fn post(&mut self, len: usize, stamp: u32, from: *const u8) {
        let Some(lines) = self.lines(len) else {
            // SAFETY: the caller's promise.
            return unsafe { self.post_bulk(stamp, |to| racy::copy(from, to, len)) };
        };
        let (slot, flag) = self.count_post(stamp);
        let (first, last) = (self.outbox.at(flag_offset(slot, 0) - LINE_PAYLOAD), lines - 1);
        // SAFETY: the lines lie in the slot, each ends with its flag, and the peer has taken what they held.
        let send = |line: usize, len| unsafe {
            racy::copy(from.add(line * LINE_PAYLOAD), first.add(line * LINE), len);
            AtomicU64::from_ptr(first.add(line * LINE + LINE_PAYLOAD).cast()).store(flag, Release);
        };
        // Each line is written in one go, so that the polling receiver does not pull it away between the payload and
        // the flag.
        (0..last).for_each(|line| send(line, LINE_PAYLOAD));
        send(last, len - last * LINE_PAYLOAD);
        // Owning the next slot's line in advance saves the next message one trip between the cores.
        prefetch::for_writing(self.outbox.at(flag_offset((slot + 1) % SLOTS, 0) - LINE_PAYLOAD), LINE);
    }

    /// Sends the `len` bytes that `fill` writes to the address that it is given.
    ///
    /// # Safety
    /// As for [`post`](Self::post), and `fill` writes exactly `len` bytes.
    #[inline(never)]
    pub unsafe fn post_gathered(&mut self, len: usize, stamp: u32, fill: impl FnOnce(*mut u8)) {
        let mut payload = MaybeUninit::<[u8; MAX_FLAGGED_LEN]>::uninit();
        // SAFETY: the caller's promise. What goes in lines fits the array.
        unsafe {
            if self.lines(len).is_none() {
                return self.post_bulk(stamp, fill);
            }
            fill(payload.as_mut_ptr().cast());
            self.post(len, stamp, payload.as_ptr().cast());
        }
    }

    #[inline(always)]
    unsafe fn post_bulk(&mut self, stamp: u32, fill: impl FnOnce(*mut u8)) {
        let (slot, flag) = self.count_post(stamp);
        fill(self.outbox.at(self.payload_offset(slot)));
        let place = if self.is_near { flag_offset(slot, 0) } else { header_offset(slot) };
        self.outbox.word(place).store(flag, Release);
    }

    /// Counts a message as sent, and returns its slot and flag.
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
            // All flags are loaded, with no short circuit, so that the cache misses overlap.
            let is_there =
                |line| self.inbox.word(flag_offset(slot, line)).load(Acquire) >> ACKNOWLEDGED_BITS == mark;
            if (0..lines).fold(true, |all, line| all & is_there(line)) {
                return true;
            }
        }
        // There is no pause between polls, because on some cores one takes half as long as a line's trip between
        // cores.
        spin_loop();
        false
    }

    /// Whether the next message is there, and belongs to another call.
    pub fn holds_other_call(&self, stamp: u32) -> bool {
        self.next_stamp().is_some_and(|found| found != stamp)
    }

    /// The stamp of the next message, if that is there.
    pub fn next_stamp(&self) -> Option<u32> {
        let flag = self.inbox.word(flag_offset(self.taken as usize % SLOTS, 0)).load(Relaxed);
        let mark = flag >> ACKNOWLEDGED_BITS;
        (mark == Self::mark(self.taken, mark as u32)).then_some(mark as u32)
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
                None => racy::copy(self.inbox.at(self.payload_offset(slot)), to, len),
                Some(lines) => {
                    let (first, last) = (self.inbox.at(flag_offset(slot, 0) - LINE_PAYLOAD), lines - 1);
                    let fetch = |line: usize, len| {
                        racy::copy(first.add(line * LINE), to.add(line * LINE_PAYLOAD), len)
                    };
                    (0..last).for_each(|line| fetch(line, LINE_PAYLOAD));
                    fetch(last, len - last * LINE_PAYLOAD);
                }
            }
        }
        self.free(slot);
    }

    /// Calls `drain` with the address of the whole, contiguous message, and frees its slot.
    ///
    /// # Safety
    /// It [has arrived](Self::has_arrived), and `drain` reads no more than its `len` bytes.
    #[inline(always)]
    pub unsafe fn take_with(&mut self, len: usize, drain: impl FnOnce(*const u8)) {
        let slot = self.taken as usize % SLOTS;
        match self.lines(len) {
            None => drain(self.inbox.at(self.payload_offset(slot))),
            Some(1) => drain(self.inbox.at(flag_offset(slot, 0) - LINE_PAYLOAD)),
            Some(_) => {
                let mut payload = MaybeUninit::<[u8; MAX_FLAGGED_LEN]>::uninit();
                // SAFETY: it has arrived, and what comes in lines fits the array.
                unsafe { self.take(len, payload.as_mut_ptr().cast()) };
                return drain(payload.as_ptr().cast());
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
