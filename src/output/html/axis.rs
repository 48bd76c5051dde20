//! Mapping a figure to its position in a chart.

use crate::model::human_size;

const MAX_TICKS: usize = 7;

pub struct Axis {
    is_logarithmic: bool,
    /// The figures at its ends, and their places.
    ends: [f64; 2],
    places: [f64; 2],
    pub ticks: Vec<(f64, String)>,
}

fn extremes(values: impl Iterator<Item = f64>) -> [f64; 2] {
    let [least, most] =
        values.filter(|&it| it > 0.0).fold([f64::MAX, 0.0], |[a, b], it| [a.min(it), it.max(b)]);
    [least.min(most), most].map(|end| end.clamp(1e-9, 1e18))
}

fn labelled(value: f64) -> (f64, String) {
    // Printing as f32 hides the rounding error in a power of ten.
    (value, (value as f32).to_string())
}

impl Axis {
    pub fn from_zero(values: impl Iterator<Item = f64>, places: [f64; 2]) -> Self {
        let [_, most] = extremes(values);
        let power = 10_f64.powf((most / 5.0).log10().floor());
        let round_steps = [1.0, 2.0, 5.0].map(|digit| digit * power);
        let step = round_steps.into_iter().find(|step| most <= step * 6.0).unwrap_or(10.0 * power);
        let steps = (most / step).ceil();
        let ticks = (0..=steps as usize).map(|index| labelled(index as f64 * step)).collect();
        Self { is_logarithmic: false, ends: [0.0, steps * step], places, ticks }
    }

    pub fn logarithmic(values: impl Iterator<Item = f64>, places: [f64; 2]) -> Self {
        let [least, most] = extremes(values);
        let digits: &[f64] = if most / least < 100.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let round = (-10..=19).flat_map(|power| digits.iter().map(move |digit| digit * 10_f64.powi(power)));
        let round = Vec::from_iter(round);
        let round =
            &round[round.partition_point(|&it| it <= least) - 1..=round.partition_point(|&it| it <= most)];
        let ticks =
            round.iter().step_by(round.len().div_ceil(MAX_TICKS + 1)).copied().map(labelled).collect();
        Self { is_logarithmic: true, ends: [round[0], round[round.len() - 1]], places, ticks }
    }

    pub fn of_sizes(values: impl Iterator<Item = f64>, places: [f64; 2]) -> Self {
        let [least, most] = extremes(values).map(f64::log2);
        let powers = least.floor() as u32..=(most.ceil() as u32).max(least as u32 + 1);
        let ends = [powers.start(), powers.end()].map(|&power| 2_f64.powi(power as i32));
        let ticks = powers.clone().step_by(powers.count().div_ceil(MAX_TICKS));
        let ticks = ticks.map(|power| 1_u64 << power).map(|size| (size as f64, human_size(size))).collect();
        Self { is_logarithmic: true, ends, places, ticks }
    }

    /// The value's position, rounded to a tenth to keep the page small.
    pub fn place(&self, value: f64) -> f64 {
        let [least, most, value] = [self.ends[0], self.ends[1], value.clamp(self.ends[0], self.ends[1])]
            .map(|it| if self.is_logarithmic { it.ln() } else { it });
        let place = self.places[0] + (self.places[1] - self.places[0]) * (value - least) / (most - least);
        (place * 10.0).round() / 10.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_axis_holds_its_figures_in_order() {
        for values in [&[0.0][..], &[1.0], &[8.0, 8.0], &[0.97, 346.0], &[1e-30, 1e30], &[3.0, 397.4]] {
            for make in [Axis::from_zero, Axis::logarithmic, Axis::of_sizes] {
                let axis = make(values.iter().copied(), [0.0, 100.0]);
                let places = Vec::from_iter(values.iter().map(|&value| axis.place(value)));
                assert!(places.is_sorted(), "{values:?}");
                assert!(places.iter().all(|place| (0.0..=100.0).contains(place)), "{values:?}");
                assert!((2..=8).contains(&axis.ticks.len()), "{values:?}");
            }
        }
        let axis = Axis::from_zero([397.4].into_iter(), [200.0, 0.0]);
        assert_eq!((axis.place(100.0), &axis.ticks[4].1[..]), (150.0, "400"));
    }
}
