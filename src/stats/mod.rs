//! Clocks and statistics.

mod clock;
mod distribution;
mod pace;
mod sets;
mod steadiness;
mod stopwatch;

pub use self::sets::Sets;
pub use clock::{Clock, host_time};
pub use distribution::{Distribution, PackedDistribution};
pub use pace::{Lap, Pace};
pub use steadiness::Steadiness;
pub use stopwatch::Stopwatch;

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
