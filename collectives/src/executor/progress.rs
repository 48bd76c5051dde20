//! Waiting for a call: spinning, yielding, and finding out why it does not end.

use std::time::{Duration, Instant};

use railgauge_transfer::{Error, ErrorKind, Result, Watch};

use super::{Channel, Cursor, Plan};
use crate::invalid;

/// How often a message is polled for before anything else is checked. That takes about a microsecond.
const POLLS: u32 = 512;
/// With a CPU to itself, a rank yields only after this many rounds of polls. A yield would delay a short wait.
const YIELD_AFTER: u32 = 128;
/// The rounds of polls between two checks for a failure.
const CHECK_EVERY: u32 = 64;

/// A wait that may sleep yields for this long first.
const SLEEP_AFTER: Duration = Duration::from_millis(2);
/// It then sleeps so long between two polls.
const NAP: Duration = Duration::from_micros(50);

/// What a thread does with its core while a call waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waiting {
    /// It has the core to itself.
    Spin,
    Yield,
    /// It yields, and sleeps once the wait is long, because its caller is computing.
    Sleep,
}

impl Waiting {
    /// Gives the core away for a moment, in a wait that began at `since`.
    #[cold]
    pub fn give_way(self, since: Option<Instant>) {
        if self == Self::Sleep && since.is_some_and(|since| since.elapsed() > SLEEP_AFTER) {
            std::thread::sleep(NAP);
        } else {
            std::thread::yield_now();
        }
    }
}

pub(crate) const SAME_CALLS: &str =
    "make the same calls in the same order on all ranks, on buffers of the same number";

/// A call that is under way.
pub(crate) struct Progress {
    cursor: Cursor,
    stalls: u32,
    stalled_since: Option<Instant>,
    /// Whether an earlier check saw a message of another call. It takes two to fail, because one may see a flag that
    /// is half written.
    saw_other_call: bool,
}

/// The parts of a communicator that a running call uses.
pub(crate) struct Resources<'a> {
    pub plan: &'a Plan,
    pub channels: &'a mut [Channel],
    pub watch: &'a Watch,
    pub waiting: Waiting,
}

impl Progress {
    #[inline(always)]
    pub fn new(cursor: Cursor) -> Self {
        Self { cursor, stalls: 0, stalled_since: None, saw_other_call: false }
    }

    /// Advances the call, and returns whether it is over. With `blocks` it runs to the end, and otherwise until it
    /// would have to wait.
    ///
    /// # Safety
    /// As for [`Plan::advance`].
    #[inline(always)]
    pub unsafe fn run(&mut self, mut resources: Resources, blocks: bool) -> Result<bool> {
        let polls = if blocks && resources.waiting == Waiting::Spin { POLLS } else { 1 };
        loop {
            let before = self.cursor.next;
            // SAFETY: the caller's promise.
            if unsafe { resources.plan.advance(&mut self.cursor, resources.channels, polls) }? {
                resources.watch.note_progress();
                return Ok(true);
            }
            if self.cursor.next != before {
                *self = Self::new(self.cursor);
                resources.watch.note_progress();
            }
            self.stalls = self.stalls.wrapping_add(1);
            if !blocks || self.stalls.is_multiple_of(CHECK_EVERY) {
                self.check_stall(&mut resources)?;
            }
            if resources.waiting != Waiting::Spin
                || (blocks && self.stalls > YIELD_AFTER && self.stalls.is_multiple_of(8))
            {
                resources.waiting.give_way(self.stalled_since);
            }
            if !blocks {
                return Ok(false);
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn check_stall(&mut self, resources: &mut Resources) -> Result<()> {
        resources.watch.check()?;
        let waited = self.stalled_since.get_or_insert_with(Instant::now).elapsed();
        // A failed write shows only in its completion. All queue pairs are polled only after a millisecond, because
        // that would slow a short wait.
        if waited.as_millis() > 0 {
            resources
                .channels
                .iter_mut()
                .flat_map(|it| &mut it.rdma)
                .try_for_each(|rdma| rdma.is_idle().map(drop))?;
        }
        let awaited =
            resources.plan.awaited(&self.cursor).map(|(index, takes)| (&resources.channels[index], takes));
        if let Some((channel, true)) = awaited
            && waited.as_millis() > 0
            && channel.rings.holds_other_call(self.cursor.stamp)
            && std::mem::replace(&mut self.saw_other_call, true)
        {
            return Err(other_call(channel.link.peer));
        }
        // A kernel ends its own waits, and says whom it waited for.
        if waited > resources.watch.timeout() && !resources.plan.awaits_kernel(&self.cursor) {
            let what = awaited.map_or("a flush".into(), |(channel, _)| format!("rank {}", channel.link.peer));
            return Err(timed_out(resources.watch.timeout(), &what));
        }
        Ok(())
    }
}

pub(super) fn other_call(peer: usize) -> Error {
    invalid(format!("got a message from rank {peer}, which is in another call")).with_remedy(SAME_CALLS)
}

pub(super) fn timed_out(timeout: Duration, awaited: &str) -> Error {
    Error::new(ErrorKind::Timeout, format!("waited {timeout:?} for {awaited} in a collective"))
        .with_remedy("check that all ranks make the call, and the links between them; or raise the timeout")
}
