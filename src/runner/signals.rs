//! Ctrl-C, and the end of a rank that has stalled.

use std::time::Duration;

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use railgauge_transfer::{Error, ErrorKind, Result, Watch};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::model::system_error;

/// Calls `react` on Ctrl-C, on the loss of the terminal, and on the signal with which launchers and schedulers end a job.
pub fn on_interrupt(react: impl Fn() + Send + 'static) -> Result<()> {
    let caught = [SIGINT, SIGTERM].into_iter().chain((!ignores_hangups()).then_some(SIGHUP));
    let mut signals = Signals::new(caught).map_err(|cause| system_error("catch signals", cause))?;
    std::thread::spawn(move || signals.forever().for_each(|_| react()));
    Ok(())
}

/// A run under `nohup` has to outlive its terminal.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (SIGHUP - 1) & 1 == 1)
}

/// Makes an interruption end every wait on `watch`.
pub fn raise_on_interrupt(watch: &Watch) -> Result<()> {
    let watch = watch.clone();
    on_interrupt(move || watch.raise(Error::new(ErrorKind::Interrupted, "was interrupted")))
}

/// Has the kernel kill this process if it stands still for `timeout`.
///
/// The other ranks have given up on it by then, but cannot kill it, and plain `srun` would wait for ever.
pub fn die_if_stalled(timeout: Duration) {
    std::thread::spawn(move || {
        let kill = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 });
        let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, kill)?;
        loop {
            if let Err(cause) = timer.set(Expiration::OneShot(timeout.into()), TimerSetTimeFlags::empty()) {
                return nix::Result::<()>::Err(cause);
            }
            std::thread::sleep(timeout / 12);
        }
    });
}
