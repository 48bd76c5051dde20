//! Time that does not depend on any core's frequency.

use std::sync::OnceLock;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// The kernel's monotonic time, which all processes of a host share.
#[inline]
pub fn host_time() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock").into()
}

/// The cheapest steady counter: the processor's where its rate is constant, else the kernel's.
pub struct Clock {
    counter: quanta::Clock,
    origin: (u64, Duration),
}

impl Clock {
    pub fn get() -> &'static Self {
        static CLOCK: OnceLock<Clock> = OnceLock::new();
        CLOCK.get_or_init(|| {
            let counter = quanta::Clock::new();
            Self { origin: read_both(&counter), counter }
        })
    }

    #[inline(always)]
    pub fn ticks(&self) -> u64 {
        self.counter.raw()
    }

    /// The length of a tick, measured over the clock's whole life. quanta calibrates for only half a millisecond, so
    /// one interrupt could put its own scale out by a percent.
    pub fn picoseconds_per_tick(&self) -> f64 {
        const MIN_BASE: Duration = Duration::from_millis(5);
        std::thread::sleep(MIN_BASE.saturating_sub(host_time() - self.origin.1));
        let (ticks, time) = read_both(&self.counter);
        (time - self.origin.1).as_secs_f64() * 1e12 / ticks.wrapping_sub(self.origin.0) as f64
    }
}

/// Both clocks at one instant: the tightest of several tries, so that no interrupt came between them.
fn read_both(counter: &quanta::Clock) -> (u64, Duration) {
    let tries = (0..8).map(|_| {
        let (before, time, after) = (counter.raw(), host_time(), counter.raw());
        (after.wrapping_sub(before), before, time)
    });
    tries.min().map(|(width, before, time)| (before + width / 2, time)).expect("there are tries")
}
