//! The uncertainty of a figure, by the method of batch means.
//!
//! Neighbouring rounds are correlated, so their own spread would understate it. They are pooled into at most 24
//! batches, which grow with the row, and the interval is Student's, for a ratio of sums.

const MAX_BATCHES: usize = 24;
const MIN_BATCHES: usize = 3;

/// The two-sided 95% point of Student's t. Beyond 23 degrees of freedom it stays there, which errs on the safe side.
pub fn student_t(degrees_of_freedom: usize) -> Option<f64> {
    const POINTS: [f64; MAX_BATCHES - 1] = [
        12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201, 2.179, 2.160, 2.145,
        2.131, 2.120, 2.110, 2.101, 2.093, 2.086, 2.080, 2.074, 2.069,
    ];
    Some(POINTS[degrees_of_freedom.min(POINTS.len()).checked_sub(1)?])
}

/// Estimates the sum of the amounts over the sum of the weights.
#[derive(Default)]
pub struct BatchMeans {
    batches: Vec<(f64, f64)>,
    rounds: u64,
    doublings: u32,
}

impl BatchMeans {
    pub fn add(&mut self, amount: f64, weight: f64) {
        if (self.rounds >> self.doublings) as usize == MAX_BATCHES {
            self.batches =
                self.batches.chunks(2).map(|two| (two[0].0 + two[1].0, two[0].1 + two[1].1)).collect();
            self.doublings += 1;
        }
        let index = (self.rounds >> self.doublings) as usize;
        self.batches.resize(index + 1, (0.0, 0.0));
        self.batches[index].0 += amount;
        self.batches[index].1 += weight;
        self.rounds += 1;
    }

    pub fn rounds(&self) -> u64 {
        self.rounds
    }

    /// Half the width of the 95% interval, as a percentage of the figure.
    pub fn uncertainty_percent(&self) -> Option<f64> {
        self.interval(|residuals| {
            residuals.iter().map(|residual| residual * residual).sum::<f64>() / residuals.len() as f64
        })
    }

    /// What the uncertainty would be if the worst quarter of the batches were like the rest. A few stalls
    /// leave this low, and more time then dilutes them. Noise in every batch does not.
    pub fn pervasive_uncertainty_percent(&self) -> Option<f64> {
        const NORMAL_UPPER_QUARTILE_OF_MAGNITUDE: f64 = 1.15;
        self.interval(|residuals| {
            let quartile = residuals.select_nth_unstable_by(residuals.len() * 3 / 4, f64::total_cmp).1;
            (*quartile / NORMAL_UPPER_QUARTILE_OF_MAGNITUDE).powi(2)
        })
    }

    fn interval(&self, variance: fn(&mut [f64]) -> f64) -> Option<f64> {
        let student =
            student_t(self.batches.len().checked_sub(1)?).filter(|_| self.batches.len() >= MIN_BATCHES)?;
        let (amount, weight) =
            self.batches.iter().fold((0.0, 0.0), |sum, batch| (sum.0 + batch.0, sum.1 + batch.1));
        let (figure, count) = (amount / weight, self.batches.len() as f64);
        let mut residuals: Vec<_> =
            self.batches.iter().map(|(amount, weight)| (amount - figure * weight).abs()).collect();
        let squares = variance(&mut residuals) * count;
        Some(100.0 * student * (squares * count / (count - 1.0)).sqrt() / amount)
            .filter(|percent| percent.is_finite())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uncertainty(amounts: impl IntoIterator<Item = f64>) -> Option<f64> {
        let mut batch_means = BatchMeans::default();
        amounts.into_iter().for_each(|amount| batch_means.add(amount, 1.0));
        batch_means.uncertainty_percent()
    }

    #[test]
    fn equal_weights_give_students_interval() {
        assert_eq!(uncertainty([9.0, 11.0]), None);
        assert!((uncertainty([9.0, 10.0, 11.0]).unwrap() - 43.03 / 3f64.sqrt()).abs() < 1e-9);
    }

    #[test]
    fn a_drift_stays_uncertain_however_many_rounds_it_has() {
        assert!(uncertainty((0..100_000).map(|round| 100.0 + f64::from(round) / 5000.0)).unwrap() > 2.0);
    }

    #[test]
    fn the_interval_covers_the_truth_in_95_percent_of_seeded_rows() {
        let mut state = 1u64;
        let mut noisy = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            95.0 + 10.0 * (state >> 11) as f64 / (1u64 << 53) as f64
        };
        let covers = |rounds: &usize| {
            let amounts: Vec<_> = (0..*rounds).map(|_| noisy()).collect();
            let mean = amounts.iter().sum::<f64>() / *rounds as f64;
            (mean - 100.0).abs() <= uncertainty(amounts).unwrap() * mean / 100.0
        };
        let covered = (0..2000).map(|row| 8 + row % 200).filter(covers).count();
        assert!((1860..=1940).contains(&covered), "{covered} of 2000");
    }
}
