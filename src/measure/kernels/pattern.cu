// Writes and checks the data of src/measure/payload/pattern.rs in GPU memory, so that it never passes the host.
#include "grid.cuh"

// As `Pattern::generate`: each element of `size` bytes is one of the 256 in `table`.
static __device__ u8 pattern_byte(const u64 *table, u64 seed, u64 size, u64 offset) {
  u64 mixed = (seed + offset / size) * 0x9e3779b97f4a7c15ull;
  return table[(mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9ull >> 56] >> offset % size * 8;
}

extern "C" __global__ void fill_pattern(u8 *bytes, u64 len, const u64 *table, u64 seed, u64 size) {
  FOR_EACH(at, len) bytes[at] = pattern_byte(table, seed, size, at);
}

// Lowers `first_wrong` to the offset of the first byte that is not the pattern's.
extern "C" __global__ void compare_pattern(const u8 *bytes, u64 len, const u64 *table, u64 seed, u64 size, u64 *first_wrong) {
  FOR_EACH(at, len) {
    if (bytes[at] != pattern_byte(table, seed, size, at)) {
      atomicMin(first_wrong, at);
      return;
    }
  }
}

// `bytes` is aligned to a word.
extern "C" __global__ void fill_with(u8 *bytes, u64 len, u64 value) {
  FOR_EACH(at, len / 8) ((u64 *)bytes)[at] = value * 0x0101010101010101ull;
  FOR_EACH(at, len % 8) bytes[len - 1 - at] = value;
}
