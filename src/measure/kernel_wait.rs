//! Waiting for kernels that may outlast the job.

use std::time::{Duration, Instant};

use railgauge_transfer::{GpuStream, Result, Watch};

use crate::model::{Finding, Status};
use crate::output::announce;

/// A wait sleeps between two polls, to leave its core to a proxy. That adds little to a run of milliseconds.
const POLL_EVERY: Duration = Duration::from_micros(20);
/// The time that kernels get to end after an interruption.
const GRACE: Duration = Duration::from_secs(3);

/// Waits until the stream is idle, and calls `tend` between its polls.
pub fn wait_for_kernels(stream: &mut GpuStream, watch: &Watch, mut tend: impl FnMut()) -> Result<()> {
    let mut failed_since = None;
    while !stream.is_idle()? {
        tend();
        if let Err(failure) = watch.check()
            && failed_since.get_or_insert_with(Instant::now).elapsed() > GRACE
        {
            // Nothing but the end of its process stops a kernel, and freeing its memory would wait for it.
            announce(&Finding::from(&failure));
            signal_hook::low_level::exit(Status::from(&failure) as i32);
        }
        std::thread::sleep(POLL_EVERY);
    }
    stream.wait()
}
