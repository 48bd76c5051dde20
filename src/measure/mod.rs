//! What all benchmarks measure with: clocks, the sampler, histograms, payloads and their check, and connections.

mod batch_means;
mod clock;
pub mod connect;
mod distribution;
mod gpu_array;
pub mod gpu_posting;
mod kernel_wait;
mod length;
pub mod payload;
pub mod pipeline;
mod rounds;
mod sampler;
mod stopwatch;
mod verify;

use railgauge_transfer::{Result, Watch};

pub use self::batch_means::{BatchMeans, student_t};
pub use self::clock::{Clock, host_time};
pub use self::connect::{Connection, PreparedBatch};
pub use self::distribution::{Distribution, PackedDistribution};
pub use self::gpu_array::Array;
pub use self::kernel_wait::wait_for_kernels;
pub use self::length::Length;
pub use self::payload::Payload;
pub use self::pipeline::WritePipeline;
pub use self::rounds::{CountedRounds, Part, ROUNDS_OF_A_FIXED_COUNT, Round, time_each, time_rounds};
pub use self::sampler::Sampler;
pub use self::stopwatch::Stopwatch;
pub use self::verify::{Landing, Verify, verify};

/// Set-up and checks can outlast the job's timeout, so they call this after each step. It also notices Ctrl-C.
pub fn report_progress(watch: &Watch) -> Result<()> {
    watch.note_progress();
    watch.check()
}

/// Jain's index: 1 when all rates are equal, and 1/n when one of n has everything.
pub fn fairness(rates: &[f64]) -> f64 {
    rates.iter().sum::<f64>().powi(2)
        / (rates.len() as f64 * rates.iter().map(|rate| rate * rate).sum::<f64>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn fairness_runs_from_one_in_n_to_one() {
        assert_eq!(super::fairness(&[3.0, 3.0, 3.0]), 1.0);
        assert_eq!(super::fairness(&[8.0, 0.0, 0.0, 0.0]), 0.25);
        assert_eq!(super::fairness(&[3.0, 1.0]), 0.8);
    }
}
