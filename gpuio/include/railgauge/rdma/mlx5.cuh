// The formats of a ConnectX's work queue entries (WQEs) and completion queue entries (CQEs).
//
// They are those of `--post direct`. A test in transfer/src/verbs/mlx5 holds each constant that names its origin against
// the bindings that the CPU's code uses.
#pragma once

#include "../gpuio/layout.cuh"

namespace railgauge::rdma {

using gpuio::Quad;
using gpuio::u32;
using gpuio::u64;
using gpuio::u8;

namespace mlx5 {

constexpr u32 kWrite = 0x08;  // MLX5_OPCODE_RDMA_WRITE
constexpr u32 kRead = 0x10;  // MLX5_OPCODE_RDMA_READ
constexpr u32 kCompareSwap = 0x11;  // MLX5_OPCODE_ATOMIC_CS
constexpr u32 kFetchAdd = 0x12;  // MLX5_OPCODE_ATOMIC_FA
// The adapter reads local memory and discards it. The kernel's driver has this opcode, and rdma-core's header lacks it.
constexpr u32 kDump = 0x23;

constexpr u32 kSignalled = 0x08;  // MLX5_WQE_CTRL_CQ_UPDATE
constexpr u32 kFence = 0x80;  // MLX5_WQE_CTRL_FENCE
constexpr u32 kInline = 0x80000000;  // MLX5_INLINE_SEG
constexpr u32 kBlock = 0x40;  // BLOCK
constexpr u32 kSegment = 0x10;  // SEGMENT
constexpr u32 kFlagsOffset = 0x0b;  // FLAGS_OFFSET

constexpr u32 kCompleted = 0x00;  // MLX5_CQE_REQ
constexpr u32 kInvalid = 0x0f;  // MLX5_CQE_INVALID
constexpr u32 kVendorErrorOffset = 0x36;  // mlx5_err_cqe.vendor_err_synd
constexpr u32 kSyndromeOffset = 0x37;  // mlx5_err_cqe.syndrome
constexpr u32 kCounterOffset = 0x3c;  // mlx5_err_cqe.wqe_counter
constexpr u32 kOwnerOffset = 0x3f;  // mlx5_err_cqe.op_own

// The adapter's numbers are big-endian.
RAILGAUGE_DEVICE u32 swapped(u32 value) { return value << 24 | (value & 0xff00) << 8 | (value >> 8 & 0xff00) | value >> 24; }

// The first eight bytes of a WQE, which are also what rings the doorbell for it.
RAILGAUGE_DEVICE u64 head(u32 index, u32 opcode, u32 queue_pair, u32 segments) {
  return u64(swapped(queue_pair << 8 | segments)) << 32 | swapped((index & 0xffff) << 8 | opcode);
}

RAILGAUGE_DEVICE Quad control_segment(u64 head, u32 flags) { return {u32(head), u32(head >> 32), swapped(flags), 0}; }

RAILGAUGE_DEVICE Quad address_segment(u64 address, u32 key) {
  return {swapped(u32(address >> 32)), swapped(u32(address)), swapped(key), 0};
}

RAILGAUGE_DEVICE Quad data_segment(u64 address, u32 key, u32 bytes) {
  return {swapped(bytes), swapped(key), swapped(u32(address >> 32)), swapped(u32(address))};
}

RAILGAUGE_DEVICE Quad inline_segment(u64 value) { return {swapped(kInline | 8), u32(value), u32(value >> 32), 0}; }

RAILGAUGE_DEVICE Quad atomic_segment(u64 operand, u64 expected) {
  return {swapped(u32(operand >> 32)), swapped(u32(operand)), swapped(u32(expected >> 32)), swapped(u32(expected))};
}

// A CQE's last word has its counter, its opcode and its owner, so one load shows all three together.
struct CqeEnd {
  u32 word;

  RAILGAUGE_DEVICE u32 opcode() const { return word >> 28; }
  // The adapter inverts this on each pass through the ring.
  RAILGAUGE_DEVICE bool owner() const { return word >> 24 & 1; }
  // The index of the WQE that has completed, in 16 bits.
  RAILGAUGE_DEVICE u32 counter() const { return swapped(word) >> 16; }
};

static_assert(kFlagsOffset == 11 && kOwnerOffset == kCounterOffset + 3 && kSyndromeOffset == kVendorErrorOffset + 1);
static_assert(sizeof(Quad) == kSegment && kVendorErrorOffset % 4 == 2);

}  // namespace mlx5
}  // namespace railgauge::rdma
