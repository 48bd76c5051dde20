//! Waiting that always ends: on a timeout, or as soon as the job has failed.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result};

/// The polls between two reads of the clock. They are few enough to notice a failure within a millisecond, and enough
/// that a wait of a few microseconds never reads it.
const POLLS_PER_CHECK: u32 = 1 << 13;
/// A yield costs about a microsecond, which matters little to a wait that has already taken this long.
const YIELD_AFTER: Duration = Duration::from_micros(100);

/// A timeout for waits, which can also cancel them. The watch from [`Job::watch`](crate::Job::watch) cancels them
/// when any rank fails.
#[derive(Clone, Debug)]
#[doc(alias("timeout", "cancellation"))]
pub struct Watch(Arc<State>);

#[derive(Debug)]
struct State {
    timeout: Duration,
    failure: OnceLock<Error>,
    progressed: AtomicBool,
    /// Counts the heartbeats that told of progress on any rank.
    progress_reports: AtomicU64,
}

impl Watch {
    /// A watch that belongs to no job.
    pub fn new(timeout: Duration) -> Self {
        Self(Arc::new(State {
            timeout,
            failure: OnceLock::new(),
            progressed: false.into(),
            progress_reports: 0.into(),
        }))
    }

    /// The longest wait without progress.
    pub fn timeout(&self) -> Duration {
        self.0.timeout
    }

    /// Ends every wait on this watch with `error`. A job hears of it at its next call or heartbeat.
    pub fn raise(&self, error: Error) {
        self.0.failure.get_or_init(|| error);
    }

    /// # Errors
    /// The first failure that was raised, if any.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        match self.0.failure.get() {
            None => Ok(()),
            Some(error) => Err(error.clone()),
        }
    }

    /// Starts one wait, for a loop that polls.
    #[inline]
    pub fn spinner(&self) -> Spinner<'_> {
        Spinner { watch: self, polls: 0, since: None }
    }

    /// Says that this rank is at work, so that ranks which wait for it in a job's call do not time out.
    #[inline]
    pub fn note_progress(&self) {
        if !self.0.progressed.load(Relaxed) {
            self.0.progressed.store(true, Relaxed);
        }
    }

    /// Fails once a wait has outlasted the timeout.
    pub(crate) fn check_waited(&self, waited: Duration, awaited: &str) -> Result<()> {
        if waited <= self.timeout() {
            return Ok(());
        }
        let message = format!("waited {:?} for {awaited}", self.timeout());
        Err(Error::new(ErrorKind::Timeout, message).with_remedy(
            "check the link and its error counters; raise the timeout if one message can take this long",
        ))
    }

    pub(crate) fn take_progress(&self) -> bool {
        self.0.progressed.swap(false, Relaxed)
    }

    pub(crate) fn progress_reports(&self) -> &AtomicU64 {
        &self.0.progress_reports
    }
}

impl Default for Watch {
    /// A timeout of 30 seconds.
    fn default() -> Self {
        Self::new(Duration::from_secs(30))
    }
}

/// Why a queue pair's wait timed out, where the link is not the first suspect.
pub(crate) enum Stall {
    PeerEnded,
    /// An adapter reports a silent peer before the timeout, so a send that is still under way is being turned away.
    NoReceive,
    NoMessage,
}

impl Stall {
    pub(crate) fn explain(self, timeout: &Error) -> Error {
        let (cause, remedy) = match self {
            Self::PeerEnded => {
                ("the peer has ended, or dropped its queue pair", "look at its log and its exit status")
            }
            Self::NoReceive => (
                "the peer has posted no receive",
                "post one for each send and each write with an immediate; raise the timeout if one can take this long",
            ),
            Self::NoMessage => (
                "the peer has sent none",
                "check that it is alive and sends; the watch of a `Job` ends a wait as soon as a rank is lost",
            ),
        };
        Error::new(ErrorKind::Timeout, format!("{timeout}: {cause}")).with_remedy(remedy)
    }
}

/// One wait in a polling loop.
#[derive(Debug)]
pub struct Spinner<'a> {
    watch: &'a Watch,
    polls: u32,
    since: Option<Instant>,
}

impl Spinner<'_> {
    /// Call after each poll that found nothing. A long wait yields the core now and then, and returns
    /// true when it has: a good moment for checks that are too slow for every poll.
    ///
    /// # Errors
    /// [`ErrorKind::Timeout`], naming `awaited`, or the failure that was raised on the watch.
    #[inline(always)]
    pub fn spin(&mut self, awaited: &str) -> Result<bool> {
        self.polls = self.polls.wrapping_add(1);
        if !self.polls.is_multiple_of(POLLS_PER_CHECK) {
            return Ok(false);
        }
        check_wait(self.watch, *self.since.get_or_insert_with(Instant::now), awaited)
    }

    /// Starts the timeout again, after progress.
    #[inline]
    pub fn reset(&mut self) {
        self.since = None;
    }
}

#[cold]
#[inline(never)]
fn check_wait(watch: &Watch, since: Instant, awaited: &str) -> Result<bool> {
    watch.check()?;
    let waited = since.elapsed();
    watch.check_waited(waited, awaited)?;
    if waited > YIELD_AFTER {
        std::thread::yield_now();
    }
    Ok(waited > YIELD_AFTER)
}
