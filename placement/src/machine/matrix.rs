//! A matrix of distances, for those that a tree cannot express.

/// A square, symmetric matrix.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    len: usize,
    cells: Vec<f64>,
}

impl Matrix {
    /// Calls `cell` once for each pair of different rows. The diagonal is 0.
    pub fn new(len: usize, mut cell: impl FnMut(usize, usize) -> f64) -> Self {
        let mut cells = vec![0.0; len * len];
        for (row, column) in pairs(len) {
            cells[row * len + column] = cell(row, column);
            cells[column * len + row] = cells[row * len + column];
        }
        Self { len, cells }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn get(&self, row: usize, column: usize) -> f64 {
        self.cells[row * self.len + column]
    }

    /// A row's cells off the diagonal.
    pub fn others(&self, row: usize) -> impl Iterator<Item = f64> {
        (0..self.len).filter(move |&column| column != row).map(move |column| self.get(row, column))
    }

    /// The cells above the diagonal, row by row.
    pub fn triangle(&self) -> impl Iterator<Item = f64> {
        pairs(self.len).map(|(row, column)| self.get(row, column))
    }
}

/// Every pair from `0..len`, with the lower number first.
pub fn pairs(len: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..len).flat_map(move |row| (row + 1..len).map(move |column| (row, column)))
}
