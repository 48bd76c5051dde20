//! The contents of the store, and the checksums with which the CPU checks the GPU's results.

use railgauge_gpuio::Store;
use railgauge_transfer::{Result, Watch};

const PAGE: usize = 4096;
/// The bytes that the host handles at once.
pub const CHUNK: usize = 16 << 20;

/// SplitMix64: a counter with its bits well mixed, so that any place of the stream can be had at once.
pub struct Random(pub u64);

impl Random {
    #[inline]
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(1);
        let mut bits = self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    pub fn below(&mut self, end: u64) -> u64 {
        ((u128::from(self.next()) * u128::from(end)) >> 64) as u64
    }

    /// From 0 up to 1.
    pub fn fraction(&mut self) -> f64 {
        (self.next() >> 11) as f64 / (1u64 << 53) as f64
    }
}

fn generate(offset: u64, words: &mut [u32]) {
    let mut random = Random(offset / 8);
    for pair in words.as_chunks_mut::<2>().0 {
        let bits = random.next();
        *pair = [bits as u32, (bits >> 32) as u32];
    }
}

/// Fills a writable store with generated data. A read-only store keeps its own.
pub fn fill(store: &mut Store, bytes: u64, watch: &Watch) -> Result<()> {
    if !store.is_writable() {
        return Ok(());
    }
    let mut words = vec![0; CHUNK / 4];
    for offset in (0..bytes).step_by(CHUNK) {
        let words = &mut words[..(bytes - offset).min(CHUNK as u64) as usize / 4];
        generate(offset, words);
        store.write(offset, bytemuck::cast_slice(words))?;
        watch.check()?;
    }
    store.flush()
}

/// Calls `visit` with the `len` bytes at each of `offsets`, which are multiples of it, as they were after `fill`.
pub fn visit(store: &mut Store, offsets: &[u64], len: usize, mut visit: impl FnMut(&[u32])) -> Result<()> {
    if !store.is_writable() {
        return visit_stored(store, offsets, len, visit);
    }
    let mut words = vec![0; len / 4];
    for &offset in offsets {
        generate(offset, &mut words);
        visit(&words);
    }
    Ok(())
}

/// As `visit`, for what the store holds now. `len` divides a page.
pub fn visit_stored(
    store: &mut Store,
    offsets: &[u64],
    len: usize,
    mut visit: impl FnMut(&[u32]),
) -> Result<()> {
    let page_of = |offset: &u64| offset - offset % PAGE as u64;
    for offsets in offsets.chunks(CHUNK / PAGE) {
        let runs = || offsets.chunk_by(|a, b| page_of(a) == page_of(b));
        let pages: Vec<_> = runs().map(|run| page_of(&run[0])).collect();
        let mut words = vec![0u32; pages.len() * PAGE / 4];
        store.read_each(&pages, bytemuck::cast_slice_mut(&mut words))?;
        for (run, page) in runs().zip(words.chunks(PAGE / 4)) {
            run.iter().for_each(|&offset| visit(&page[offset as usize % PAGE / 4..][..len / 4]));
        }
    }
    Ok(())
}

/// The checksum of the data at each offset.
pub fn checksums(store: &mut Store, offsets: &[u64], len: usize) -> Result<Vec<u32>> {
    let mut sums = Vec::with_capacity(offsets.len());
    visit(store, offsets, len, |words| sums.push(checksum(words))).map(|()| sums)
}

/// Computes the same checksum as the kernels' `weigh`.
fn checksum(words: &[u32]) -> u32 {
    let weighed = words.iter().enumerate().map(|(nth, word)| word.wrapping_mul(2 * nth as u32 + 1));
    weighed.fold(0, u32::wrapping_add)
}

/// The `nth` of the numbers below `count` in a random order, which takes no table.
pub fn shuffled(nth: u64, count: u64, seed: u64) -> u64 {
    let half_bits = (count.max(2) - 1).ilog2() / 2 + 1;
    let (mask, mut value) = ((1 << half_bits) - 1, nth);
    // A Feistel network permutes the next power of four. Following its cycle leads back below `count`.
    loop {
        for round in 0..4 {
            let (high, low) = (value >> half_bits, value & mask);
            value = low << half_bits | (high ^ Random(low ^ (4 * seed + round) << 40).next()) & mask;
        }
        if value < count {
            return value;
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shuffle_has_each_number_once() {
        for count in [1, 2, 3, 4, 5, 17, 1000, 1024] {
            let mut numbers: Vec<_> = (0..count).map(|nth| super::shuffled(nth, count, count)).collect();
            assert!(count < 17 || !numbers.is_sorted());
            numbers.sort();
            assert_eq!(numbers, Vec::from_iter(0..count));
        }
    }
}
