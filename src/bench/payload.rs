//! What messages carry: bytes that differ with the flow and the offset, so that none passes for another.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use railgauge_transfer::{Result, Watch, Window};

/// A latency row alternates between two payloads, the second of which starts this far into the first.
pub(super) const SHIFT: usize = 64;
/// The last bytes of those two. Neither is 0, which is what a slot starts with.
pub(super) const FLAGS: [u8; 2] = [0xa5, 0x5a];
const CHUNK: usize = 32 << 10;

#[derive(Clone, Copy)]
pub(super) struct Payload {
    pub seed: u64,
    pub len: usize,
}

/// The first byte that is not the payload's.
#[derive(Debug, PartialEq)]
pub(super) struct Mismatch {
    pub offset: usize,
    pub found: u8,
    pub expected: u8,
}

impl std::fmt::Display for Mismatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "byte {} is {:#04x}, and {:#04x} was sent", self.offset, self.found, self.expected)
    }
}

impl Payload {
    /// The bytes of a source that holds both payloads.
    pub(super) fn source_len(self) -> usize {
        self.len + SHIFT
    }

    /// The source's bytes from `start`, a multiple of 8, on.
    fn generate(self, start: usize, out: &mut [u8; CHUNK], len: usize) {
        for (word, index) in out[..len.next_multiple_of(8)].chunks_exact_mut(8).zip(start as u64 / 8..) {
            let mixed = self.seed.wrapping_add(index).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            word.copy_from_slice(&(mixed ^ mixed >> 29).to_le_bytes());
        }
        for (flag, offset) in FLAGS.into_iter().zip([self.len - 1, self.len - 1 + SHIFT]) {
            if (start..start + len).contains(&offset) {
                out[offset - start] = flag;
            }
        }
    }

    pub(super) fn fill(self, watch: &Watch, mut write: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let mut chunk = [0; CHUNK];
        in_chunks(self.source_len(), watch, |start, len| {
            self.generate(start, &mut chunk, len);
            write(start, &chunk[..len])
        })
    }

    /// Compares what lies at `offset` with the payload that starts `shift` bytes into the source.
    pub(super) fn compare(
        self,
        window: &Window,
        offset: usize,
        shift: usize,
        watch: &Watch,
    ) -> Result<Option<Mismatch>> {
        let (mut found, mut expected, mut mismatch) = ([0; CHUNK], [0; CHUNK], None);
        in_chunks(self.len, watch, |start, len| {
            if mismatch.is_none() {
                self.generate(shift + start, &mut expected, len);
                window.read(offset + start, &mut found[..len])?;
                if found[..len] != expected[..len] {
                    let at = (0..len).find(|&at| found[at] != expected[at]);
                    mismatch = at.map(|at| Mismatch {
                        offset: start + at,
                        found: found[at],
                        expected: expected[at],
                    });
                }
            }
            Ok(())
        })?;
        Ok(mismatch)
    }
}

pub(super) fn is_blank(window: &Window, range: Range<usize>) -> bool {
    window.cells().is_some_and(|cells| cells[range].iter().all(|cell| cell.load(Relaxed) == 0))
}

/// In a new window this touches every page, so that it lies near this core and no message faults it in.
pub(super) fn wipe(window: &Window, watch: &Watch) -> Result<()> {
    in_chunks(window.len(), watch, |start, len| window.write(start, &[0; CHUNK][..len]))
}

fn in_chunks(len: usize, watch: &Watch, mut each: impl FnMut(usize, usize) -> Result<()>) -> Result<()> {
    (0..len)
        .step_by(CHUNK)
        .try_for_each(|start| super::step(watch).and_then(|()| each(start, CHUNK.min(len - start))))
}

#[cfg(test)]
mod tests {
    use railgauge_transfer::{Memory, Shm, Transport};

    use super::*;

    #[test]
    fn one_wrong_bit_is_found_wherever_it_is() {
        let watch = Watch::default();
        for len in [1, 7, 8, 64, 65, CHUNK, 2 * CHUNK + 3] {
            let payload = Payload { seed: 7, len };
            let window = Shm::new().window(payload.source_len(), Memory::Host).unwrap();
            assert!(payload.compare(&window, 0, 0, &watch).unwrap().is_some(), "zeros pass for {len} bytes");
            payload.fill(&watch, |offset, bytes| window.write(offset, bytes)).unwrap();
            assert_eq!(payload.compare(&window, SHIFT, SHIFT, &watch).unwrap(), None);
            assert!(payload.compare(&window, 0, SHIFT, &watch).unwrap().is_some());
            for offset in [0, len / 2, len - 1] {
                let flip = || window.cells().unwrap()[offset].fetch_xor(0x10, Relaxed);
                let expected = flip();
                let mismatch = Mismatch { offset, found: expected ^ 0x10, expected };
                assert_eq!(payload.compare(&window, 0, 0, &watch).unwrap(), Some(mismatch));
                flip();
                assert_eq!(payload.compare(&window, 0, 0, &watch).unwrap(), None);
            }
        }
    }
}
