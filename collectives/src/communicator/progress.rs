//! Waiting for a call: spinning, yielding, and finding out why it does not end.

use std::time::Instant;

use railgauge_transfer::{Error, ErrorKind, Result, Watch};

use crate::executor::{Channel, Cursor, Mover, Plan};
use crate::invalid;

/// Polls for a message between two looks at anything else: about a microsecond.
const POLLS: u32 = 512;
/// With a CPU to itself, a rank yields only after this many rounds of polls. A yield would delay a short wait.
const YIELD_AFTER: u32 = 128;
/// Rounds of polls between two looks for a failure.
const LOOK_EVERY: u32 = 64;

pub(super) const SAME_CALLS: &str =
    "make the same calls in the same order on all ranks, on buffers of the same number";

/// A call that is under way.
pub(super) struct Progress {
    cursor: Cursor,
    stalls: u32,
    stalled_since: Option<Instant>,
    /// A flag can be half written at one look, but not at two.
    saw_stranger: bool,
}

/// What a call runs on.
pub(super) struct Engine<'a> {
    pub plan: &'a Plan,
    pub channels: &'a mut [Channel],
    pub mover: &'a mut Mover,
    pub watch: &'a Watch,
    pub is_crowded: bool,
}

impl Progress {
    #[inline(always)]
    pub fn new(cursor: Cursor) -> Self {
        Self { cursor, stalls: 0, stalled_since: None, saw_stranger: false }
    }

    /// Runs the call to its end, or unless it `blocks` until it would have to wait. True at the end.
    ///
    /// # Safety
    /// As for [`Plan::advance`].
    #[inline(always)]
    pub unsafe fn run(&mut self, mut engine: Engine, blocks: bool) -> Result<bool> {
        let polls = if blocks && !engine.is_crowded { POLLS } else { 1 };
        loop {
            let before = self.cursor.next;
            // SAFETY: the caller's promise.
            if unsafe { engine.plan.advance(&mut self.cursor, engine.channels, engine.mover, polls) }? {
                engine.watch.note_progress();
                return Ok(true);
            }
            if self.cursor.next != before {
                *self = Self::new(self.cursor);
                engine.watch.note_progress();
            }
            self.stalls = self.stalls.wrapping_add(1);
            if !blocks || self.stalls.is_multiple_of(LOOK_EVERY) {
                self.look(&mut engine)?;
            }
            if engine.is_crowded || (blocks && self.stalls > YIELD_AFTER && self.stalls.is_multiple_of(8)) {
                std::thread::yield_now();
            }
            if !blocks {
                return Ok(false);
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn look(&mut self, engine: &mut Engine) -> Result<()> {
        engine.watch.check()?;
        let waited = self.stalled_since.get_or_insert_with(Instant::now).elapsed();
        // A write that failed is only seen in its completion. Polling all wires would slow a short wait.
        if waited.as_millis() > 0 {
            engine
                .channels
                .iter_mut()
                .flat_map(|it| &mut it.wire)
                .try_for_each(|wire| wire.is_idle().map(drop))?;
        }
        let awaited =
            engine.plan.awaited(&self.cursor).map(|(index, takes)| (&engine.channels[index], takes));
        if let Some((channel, true)) = awaited
            && waited.as_millis() > 0
            && channel.mailbox.holds_stranger(self.cursor.stamp)
            && std::mem::replace(&mut self.saw_stranger, true)
        {
            let message = format!("got a message from rank {}, which is in another call", channel.link.peer);
            return Err(invalid(message).with_remedy(SAME_CALLS));
        }
        if waited > engine.watch.timeout() {
            let what = awaited.map_or("a copy".into(), |(channel, _)| format!("rank {}", channel.link.peer));
            let message = format!("waited {:?} for {what} in a collective", engine.watch.timeout());
            return Err(Error::new(ErrorKind::Timeout, message).with_remedy(
                "check that all ranks make the call, and the links between them; or raise the timeout",
            ));
        }
        Ok(())
    }
}
