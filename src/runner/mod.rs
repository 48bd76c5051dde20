//! One driver for all benchmarks: joining, discovery, planning, skipping, progress, saving, counters, thresholds and
//! the exit status.

mod backup;
mod benchmark;
mod counters;
mod job;
mod kind;
mod pacing;
mod reporter;
mod schedule;
pub mod signals;
mod skipped;

pub use self::backup::{BACKUP_RANK, Backup};
pub use self::benchmark::{AnyBenchmark, Benchmark, BenchmarkFlags, Given, Leader, Planner, RunContext};
pub use self::job::{Work, run as run_job};
pub use self::kind::{Entry, Kind, examples};
pub use self::pacing::Pacing;
pub use self::reporter::{Reporter, with_heartbeat};
pub use self::skipped::Skipped;
