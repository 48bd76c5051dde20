//! The queue of moves, best gain first.

use super::graph::NONE;

/// A max-heap of vertices by gain. Among equal gains the newest comes first, so that consecutive moves stay in one
/// part of the boundary.
#[derive(Default)]
pub struct Heap {
    /// Each key packs the gain, then the time of insertion, then the vertex.
    keys: Vec<i128>,
    positions: Vec<u32>,
    clock: u32,
}

impl Heap {
    pub fn reset(&mut self, vertices: usize) {
        for key in self.keys.drain(..) {
            self.positions[key as u32 as usize] = NONE;
        }
        self.positions.resize(vertices.max(self.positions.len()), NONE);
        self.clock = 0;
    }

    pub fn best_gain(&self) -> Option<i64> {
        self.keys.first().map(|key| (key >> 64) as i64)
    }

    #[inline]
    pub fn set(&mut self, vertex: usize, gain: i64) {
        self.clock += 1;
        let key = i128::from(gain) << 64 | i128::from(self.clock) << 32 | vertex as i128;
        match self.positions[vertex] {
            NONE => {
                self.keys.push(key);
                self.raise(self.keys.len() - 1, key);
            }
            at if key > self.keys[at as usize] => self.raise(at as usize, key),
            at => self.lower(at as usize, key),
        }
    }

    pub fn pop(&mut self) -> Option<usize> {
        let best = *self.keys.first()? as u32 as usize;
        let last = self.keys.pop()?;
        if !self.keys.is_empty() {
            self.lower(0, last);
        }
        self.positions[best] = NONE;
        Some(best)
    }

    #[inline]
    fn put(&mut self, at: usize, key: i128) {
        self.keys[at] = key;
        self.positions[key as u32 as usize] = at as u32;
    }

    #[inline]
    fn raise(&mut self, mut at: usize, key: i128) {
        while at > 0 && self.keys[(at - 1) / 2] < key {
            self.put(at, self.keys[(at - 1) / 2]);
            at = (at - 1) / 2;
        }
        self.put(at, key);
    }

    #[inline]
    fn lower(&mut self, mut at: usize, key: i128) {
        while 2 * at + 1 < self.keys.len() {
            let (left, right) = (2 * at + 1, (2 * at + 2).min(self.keys.len() - 1));
            let child = left + usize::from(self.keys[right] > self.keys[left]);
            if self.keys[child] <= key {
                break;
            }
            self.put(at, self.keys[child]);
            at = child;
        }
        self.put(at, key);
    }
}
