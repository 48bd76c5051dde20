//! A sparse matrix in CSR form, which is also a directed graph, and the CPU's reference results for it.

use super::super::data::{Random, shuffled};

pub const UNSEEN: u32 = u32::MAX;

/// A row, a column and a value.
pub type Entry = (u32, u32, f32);

#[derive(Debug, PartialEq)]
pub struct Matrix {
    /// The offset of each row's first entry, and then the number of entries.
    pub row_starts: Vec<u64>,
    pub columns: Vec<u32>,
    pub values: Vec<f32>,
    pub width: usize,
}

impl Matrix {
    /// The host's memory that building and checking one takes, at most.
    pub fn footprint(rows: u64, width: u64, entries: u64) -> u128 {
        36 * u128::from(rows.max(width)) + 32 * u128::from(entries)
    }

    pub fn new(rows: usize, width: usize, entries: &[Entry]) -> Self {
        let mut row_starts = vec![0u64; rows + 1];
        entries.iter().for_each(|&(row, ..)| row_starts[row as usize] += 1);
        (0..rows).for_each(|row| row_starts[row + 1] += row_starts[row]);
        let (mut columns, mut values) = (vec![0; entries.len()], vec![0.0; entries.len()]);
        // Filling each row from its end leaves its count at its start.
        for &(row, column, value) in entries.iter().rev() {
            row_starts[row as usize] -= 1;
            let at = row_starts[row as usize] as usize;
            (columns[at], values[at]) = (column, value);
        }
        Self { row_starts, columns, values, width }
    }

    /// 2^`scale` vertices with `degree` edges each on average: Graph 500's Kronecker graph, or a uniform one.
    pub fn generate(scale: u32, degree: usize, is_skewed: bool) -> Self {
        // The quadrants' chances of 57, 19, 19 and 5%, added up, in 16 bits.
        const LIMITS: [u16; 3] = [37_356, 49_807, 62_259];
        let (vertices, mut random) = (1u64 << scale, Random(1 << 62));
        let labels: Vec<_> = (0..vertices).map(|vertex| shuffled(vertex, vertices, 2) as u32).collect();
        let edge = |_| {
            let (mut from, mut to, mut bits) = (0, 0, 0);
            for level in 0..if is_skewed { scale } else { 0 } {
                bits = if level % 4 == 0 { random.next() } else { bits >> 16 };
                let quadrant = LIMITS.iter().filter(|&&limit| bits as u16 >= limit).count() as u64;
                (from, to) = (2 * from + quadrant / 2, 2 * to + quadrant % 2);
            }
            if !is_skewed {
                (from, to) = (random.below(vertices), random.below(vertices));
            }
            (labels[from as usize], labels[to as usize], random.fraction() as f32)
        };
        Self::new(labels.len(), labels.len(), &Vec::from_iter((0..labels.len() * degree).map(edge)))
    }

    pub fn rows(&self) -> usize {
        self.row_starts.len() - 1
    }

    fn row(&self, row: usize) -> std::ops::Range<usize> {
        self.row_starts[row] as usize..self.row_starts[row + 1] as usize
    }

    /// The first vertex with the most edges, so that the search gets far.
    pub fn source(&self) -> u32 {
        (0..self.rows()).rev().max_by_key(|&row| self.row(row).len()).unwrap_or(0) as u32
    }

    pub fn levels(&self, source: u32) -> Vec<u32> {
        let (mut levels, mut reached, mut done) = (vec![UNSEEN; self.rows()], vec![source], 0);
        levels[source as usize] = 0;
        while let Some(&vertex) = reached.get(done) {
            for &next in &self.columns[self.row(vertex as usize)] {
                if levels[next as usize] == UNSEEN {
                    levels[next as usize] = levels[vertex as usize] + 1;
                    reached.push(next);
                }
            }
            done += 1;
        }
        levels
    }

    /// For each row, its product with `x`, and how far rounding can take a warp's sum from that.
    pub fn product(&self, x: &[f32]) -> Vec<(f64, f64)> {
        let product = |row: usize| {
            let terms =
                self.row(row).map(|at| f64::from(self.values[at]) * f64::from(x[self.columns[at] as usize]));
            let (sum, size) = terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
            let additions = (self.row(row).len() / 8 + 8) as f64;
            (sum, additions * (size * f64::from(f32::EPSILON) + f64::from(f32::MIN_POSITIVE)))
        };
        (0..self.rows()).map(product).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_graph_has_the_levels_and_the_product_worked_out_by_hand() {
        let matrix = Matrix::new(5, 5, &[(3, 0, 2.0), (1, 3, 1.0), (1, 2, -4.0), (4, 1, 0.5), (3, 3, 3.0)]);
        assert_eq!((matrix.source(), matrix.levels(1)), (1, vec![2, 0, 1, 1, UNSEEN]));
        let sums: Vec<_> = matrix.product(&[1.0, 2.0, 3.0, 4.0, 5.0]).iter().map(|row| row.0).collect();
        assert_eq!(sums, [0.0, -8.0, 0.0, 14.0, 1.0]);
    }

    #[test]
    fn only_a_kronecker_graph_has_hubs() {
        let most = |is_skewed| {
            let matrix = Matrix::generate(10, 16, is_skewed);
            matrix.row(matrix.source() as usize).len()
        };
        // The first vertex has 0.76^10 of the 16384 edges, which is 1053.
        assert!((950..1150).contains(&most(true)) && most(false) < 40, "{} and {}", most(true), most(false));
    }
}
