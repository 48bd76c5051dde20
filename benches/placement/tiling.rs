//! The best tiling of a stencil by nested boxes, found by trying them all.

/// The axes of a stencil: each one's length, and the weight of its edges.
pub struct Stencil<'a> {
    pub extents: &'a [usize],
    pub weights: &'a [f64],
    pub wraps: bool,
}

impl Stencil<'_> {
    /// `shape` and `distances` go from the outermost level in. None if no boxes fit.
    pub fn best_tiling(&self, shape: &[usize], distances: &[f64]) -> Option<f64> {
        self.within(self.extents, &shape[1..], distances)
    }

    /// The cost of the edges inside the boxes of size `outer`.
    fn within(&self, outer: &[usize], shape: &[usize], distances: &[f64]) -> Option<f64> {
        let cost = |inner: Vec<usize>| {
            let rest =
                if shape.is_empty() { 0.0 } else { self.within(&inner, &shape[1..], &distances[1..])? };
            Some((self.cut(&inner) - self.cut(outer)) * distances[0] + rest)
        };
        boxes(outer, shape.iter().product()).into_iter().filter_map(cost).min_by(f64::total_cmp)
    }

    /// The weight of the edges between boxes of this size.
    fn cut(&self, size: &[usize]) -> f64 {
        let ranks: usize = self.extents.iter().product();
        let along = |axis: usize| {
            let pieces = self.extents[axis] / size[axis];
            let planes = if self.wraps && pieces > 1 { pieces } else { pieces - 1 };
            (planes * ranks / self.extents[axis]) as f64 * self.weights[axis]
        };
        (0..size.len()).map(along).sum()
    }
}

/// The boxes of `volume` that divide `outer`.
fn boxes(outer: &[usize], volume: usize) -> Vec<Vec<usize>> {
    let Some((&first, rest)) = outer.split_first() else { return vec![Vec::new(); usize::from(volume == 1)] };
    let sides = (1..=first).filter(|&side| first.is_multiple_of(side) && volume.is_multiple_of(side));
    sides
        .flat_map(|side| boxes(rest, volume / side).into_iter().map(move |it| [vec![side], it].concat()))
        .collect()
}
