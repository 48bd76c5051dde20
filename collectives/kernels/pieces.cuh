// Copies and reductions in the memory of this GPU and its peers.
#pragma once

// The threads that share a task, and this thread's place among them.
struct Group {
  u64 index;
  u64 size;
};

// One kernel serves all types, so that the driver compiles it once. The branch is uniform, and NVLink is slower.
SUBROUTINE Words reduce(u64 reduction, Words a, Words b) {
#define CASES(index, T)                                    \
  case 3 * index + SUM: return combine_vectors<SUM, T>(a, b); \
  case 3 * index + MIN: return combine_vectors<MIN, T>(a, b); \
  case 3 * index + MAX: return combine_vectors<MAX, T>(a, b);
  switch (reduction) {
    CASES(0, int)
    CASES(1, long long)
    CASES(2, float)
    CASES(3, double)
    CASES(4, Half)
    CASES(5, Bfloat)
  }
#undef CASES
  return a;
}

// ---- A piece is up to 8 bytes at any address.

HELPER u64 piece_len(const Task &task, u64 offset) { return task.len - offset < 8 ? task.len - offset : 8; }

HELPER u64 load_piece(u64 address, u64 len) {
  const auto *bytes = (const unsigned char *)readable(address, len);
  if (len == 8 && address % 8 == 0) return *(const u64 *)bytes;
  u64 piece = 0;
#pragma unroll
  for (u32 at = 0; at < 8; at++) {
    if (at < len) piece |= (u64)bytes[at] << 8 * at;
  }
  return piece;
}

HELPER void store_piece(u64 address, u64 len, u64 piece) {
  auto *bytes = (unsigned char *)writable(address, len);
  if (len == 8 && address % 8 == 0) {
    *(u64 *)bytes = piece;
    return;
  }
#pragma unroll 1
  for (u32 at = 0; at < len; at++) bytes[at] = piece >> 8 * at;
}

HELPER u64 reduce_pieces(u64 reduction, u64 a, u64 b) {
  Words both = reduce(reduction, Words{(u32)a, (u32)(a >> 32), 0, 0}, Words{(u32)b, (u32)(b >> 32), 0, 0});
  return (u64)both.y << 32 | both.x;
}

// ---- A vector is 16 aligned bytes. A load from a peer takes microseconds, so a thread starts several at once.

HELPER void copy_vectors(const Task &task, u64 count, Group group) {
  constexpr u32 kDepth = 4;
  const auto *from = (const Words *)readable(task.from[0], task.len);
  auto *to = (Words *)writable(task.to, task.len);
#pragma unroll 1
  for (u64 first = group.index; first < count; first += kDepth * group.size) {
    Words vectors[kDepth] = {};
#pragma unroll
    for (u32 turn = 0; turn < kDepth; turn++) {
      if (first + turn * group.size < count) vectors[turn] = from[first + turn * group.size];
    }
#pragma unroll
    for (u32 turn = 0; turn < kDepth; turn++) {
      if (first + turn * group.size < count) to[first + turn * group.size] = vectors[turn];
    }
  }
}

HELPER void reduce_vectors(const Task &task, u64 reduction, u64 count, Group group) {
  const u32 operands = task.operands;
  const Words *from[kMaxOperands] = {};
#pragma unroll
  for (u32 k = 0; k < kMaxOperands; k++) {
    if (k < operands) from[k] = (const Words *)readable(task.from[k], task.len);
  }
  auto *to = (Words *)writable(task.to, task.len);
#pragma unroll 1
  for (u64 at = group.index; at < count; at += group.size) {
    Words vectors[kMaxOperands] = {};
#pragma unroll
    for (u32 k = 0; k < kMaxOperands; k++) {
      if (k < operands) vectors[k] = from[k][at];
    }
#pragma unroll
    for (u32 k = 1; k < kMaxOperands; k++) {
      if (k < operands) vectors[0] = reduce(reduction, vectors[0], vectors[k]);
    }
    to[at] = vectors[0];
  }
}

// The target may be one of the operands.
HELPER void move(const Task &task, u64 reduction, Group group) {
  u64 addresses = task.to;
#pragma unroll
  for (u32 k = 0; k < kMaxOperands; k++) addresses |= task.from[k];
  const u64 vectors = addresses % 16 ? 0 : task.len / 16;
  if (task.operands == 1) {
    copy_vectors(task, vectors, group);
  } else {
    reduce_vectors(task, reduction, vectors, group);
  }
#pragma unroll 1
  for (u64 offset = 16 * vectors + 8 * group.index; offset < task.len; offset += 8 * group.size) {
    const u64 len = piece_len(task, offset);
    u64 piece = load_piece(task.from[0] + offset, len);
#pragma unroll 1
    for (u32 k = 1; k < task.operands; k++) piece = reduce_pieces(reduction, piece, load_piece(task.from[k] + offset, len));
    store_piece(task.to + offset, len, piece);
  }
}

// ---- The last step of an average.

SUBROUTINE Words divide_sums(u64 reduction, Words sums, u32 ranks) {
  switch (reduction / 3) {
    case 0: return divide_vector<int>(sums, ranks);
    case 1: return divide_vector<long long>(sums, ranks);
    case 2: return divide_vector<float>(sums, ranks);
    case 3: return divide_vector<double>(sums, ranks);
    case 4: return divide_vector<Half>(sums, ranks);
    default: return divide_vector<Bfloat>(sums, ranks);
  }
}

HELPER void divide_target(const Task &task, const Phase &phase, Group group) {
  const u64 vectors = task.to % 16 ? 0 : task.len / 16;
  auto *to = (Words *)writable(task.to, task.len);
#pragma unroll 1
  for (u64 at = group.index; at < vectors; at += group.size) to[at] = divide_sums(phase.reduction, to[at], phase.divisor);
#pragma unroll 1
  for (u64 offset = 16 * vectors + 8 * group.index; offset < task.len; offset += 8 * group.size) {
    const u64 len = piece_len(task, offset), sums = load_piece(task.to + offset, len);
    const Words means = divide_sums(phase.reduction, Words{(u32)sums, (u32)(sums >> 32), 0, 0}, phase.divisor);
    store_piece(task.to + offset, len, (u64)means.y << 32 | means.x);
  }
}
