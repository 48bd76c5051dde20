//! What the annealer moves things among: a machine's slots, or the rows of a matrix.

use fastrand::Rng;

use super::anneal::Space;
use crate::Machine;
use crate::machine::Matrix;

impl Space for Machine {
    fn size(&self) -> usize {
        self.slots()
    }

    #[inline]
    fn distance(&self, from: u32, to: u32) -> f64 {
        self.between(from, to)
    }

    /// Picks a slot, usually in the same innermost group, and less often with each level further out.
    fn near(&self, slot: u32, rng: &mut Rng) -> u32 {
        let mut id = self.home(slot);
        while id != 0 && (self.groups()[id].capacity == 1 || rng.u8(..5) == 0) {
            id = self.groups()[id].parent;
        }
        while let Some(&child) = rng.choice(&self.groups()[id].children) {
            id = child;
        }
        rng.u32(self.groups()[id].slots.clone())
    }
}

impl Space for Matrix {
    fn size(&self) -> usize {
        self.len()
    }

    #[inline]
    fn distance(&self, from: u32, to: u32) -> f64 {
        self.get(from as usize, to as usize)
    }
}
