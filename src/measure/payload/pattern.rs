//! The payloads of collectives. Each element is one of a table of 256, picked by a hash of its index. Reducing the
//! ranks' tables gives the table of the result, so that a check takes no longer for more ranks.

use std::ops::Range;

use railgauge_transfer::{Result, Watch, Window};

use super::{CHUNK, Mismatch, gpu, in_chunks};

/// Memory that this rank has to itself for now.
pub enum Bytes<'a> {
    Host(&'a mut [u8]),
    Gpu { ordinal: usize, window: &'a Window, range: Range<usize> },
}

impl Bytes<'_> {
    pub fn part(&mut self, part: Range<usize>) -> Bytes<'_> {
        match self {
            Self::Host(bytes) => Bytes::Host(&mut bytes[part]),
            Self::Gpu { ordinal, window, range } => {
                assert!(part.end <= range.len());
                let range = range.start + part.start..range.start + part.end;
                Bytes::Gpu { ordinal: *ordinal, window, range }
            }
        }
    }

    /// Brings the host's bytes into this core's cache, as a program that uses them does.
    #[inline]
    pub fn consume(&self) {
        if let Self::Host(bytes) = self {
            std::hint::black_box(bytes.iter().step_by(64).fold(0, |all, byte| all ^ byte));
        }
    }

    /// Sets every byte to `value`. On a GPU they start at a word.
    #[inline]
    pub fn fill_with(&mut self, value: u8) -> Result<()> {
        match self {
            Self::Host(bytes) => bytes.fill(value),
            Self::Gpu { ordinal, window, range } => gpu::fill_with(*ordinal, window, range, value)?,
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Pattern {
    /// Adding N to the seed shifts the pattern by N elements.
    pub seed: u64,
    /// The size of an element, which takes the low bytes of an entry of the table.
    pub size: usize,
    pub table: [u64; 256],
}

/// Spreads neighbouring numbers over all 64 bits.
pub fn scramble(number: u64) -> u64 {
    let mixed = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

impl Pattern {
    pub fn of_bytes(seed: u64) -> Self {
        Self { seed, size: 1, table: std::array::from_fn(|byte| byte as u64) }
    }

    /// The bytes from `start` on, which is a multiple of the elements' size.
    fn generate(&self, start: usize, out: &mut [u8]) {
        fn each<const SIZE: usize>(pattern: &Pattern, start: usize, out: &mut [u8]) {
            for (element, index) in out.as_chunks_mut::<SIZE>().0.iter_mut().zip((start / SIZE) as u64..) {
                let entry = pattern.table[(scramble(pattern.seed.wrapping_add(index)) >> 56) as usize];
                element.copy_from_slice(&entry.to_le_bytes()[..SIZE]);
            }
        }
        [each::<1>, each::<2>, each::<4>, each::<8>][self.size.ilog2() as usize](self, start, out);
    }

    pub fn fill(&self, bytes: Bytes, watch: &Watch) -> Result<()> {
        match bytes {
            Bytes::Host(bytes) => in_chunks(0..bytes.len(), watch, |start, len| {
                self.generate(start, &mut bytes[start..start + len]);
                Ok(())
            }),
            Bytes::Gpu { ordinal, window, range } => gpu::fill_pattern(ordinal, self, window, &range),
        }
    }

    pub fn compare(&self, bytes: Bytes, watch: &Watch) -> Result<Option<Mismatch>> {
        let (mut expected, mut mismatch) = ([0; CHUNK], None);
        let mut compare = |start: usize, found: &[u8]| {
            let expected = &mut expected[..found.len()];
            self.generate(start, expected);
            mismatch = mismatch.take().or_else(|| Mismatch::first(start, found, expected));
            Ok(())
        };
        match bytes {
            Bytes::Host(bytes) => {
                in_chunks(0..bytes.len(), watch, |start, len| compare(start, &bytes[start..start + len]))?
            }
            // The kernel finds the place, and only that element is fetched to say what is wrong.
            Bytes::Gpu { ordinal, window, range } => {
                if let Some(at) = gpu::first_off_pattern(ordinal, self, window, &range)? {
                    let (start, found) = (at - at % self.size, &mut [0; 8][..self.size]);
                    window.read(range.start + start, found).and_then(|()| compare(start, found))?;
                    // What the kernel saw counts, even if the right bytes have arrived since.
                    let byte = found[at - start];
                    mismatch.get_or_insert(Mismatch { offset: at, found: byte, expected: byte });
                }
            }
        }
        Ok(mismatch)
    }
}
