// The arithmetic of src/reduce/host.rs, for a GPU. Both give the same bits.
#pragma once

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

enum Operator { SUM, MIN, MAX };
struct Half { u16 bits; };
struct Bfloat { u16 bits; };

#define HELPER static __device__ __forceinline__

template <typename To, typename From> HELPER To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <Operator op, typename Unsigned, typename Signed> HELPER Signed combine_integers(Signed a, Signed b) {
  return op == SUM ? (Signed)((Unsigned)a + (Unsigned)b) : (op == MIN) == (a < b) ? a : b;
}

template <Operator op, typename Bits, typename Float> HELPER Float combine_floats(Float a, Float b, Bits quiet_nan) {
  // `one` and `two` differ only for +0 and -0. Merging their bits makes the result independent of the operands'
  // order.
  Bits one = same_bits<Bits>((op == MIN ? a < b : a > b) ? a : b), two = same_bits<Bits>((op == MIN ? b < a : b > a) ? b : a);
  Float sum = a + b;
  bool is_nan = op == SUM ? sum != sum : a != a || b != b;
  return same_bits<Float>(is_nan ? quiet_nan : op == SUM ? same_bits<Bits>(sum) : op == MIN ? one | two : one & two);
}

template <Operator op> HELPER int combine(int a, int b) { return combine_integers<op, u32>(a, b); }
template <Operator op> HELPER long long combine(long long a, long long b) { return combine_integers<op, u64>(a, b); }
template <Operator op> HELPER float combine(float a, float b) { return combine_floats<op>(a, b, 0x7fc00000u); }
template <Operator op> HELPER double combine(double a, double b) { return combine_floats<op>(a, b, 0x7ff8ull << 48); }

#ifdef __CUDA_ARCH__
HELPER float widen(Half half) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(half.bits));
  return wide;
}
HELPER Half narrow(float wide) {
  Half half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(wide));
  return half;
}
#else
HELPER float widen(Half half) { return same_bits<_Float16>(half); }
HELPER Half narrow(float wide) { return same_bits<Half>((_Float16)wide); }
#endif

template <Operator op> HELPER Half combine(Half a, Half b) {
  float wide = combine<op>(widen(a), widen(b));
  return wide != wide ? Half{0x7e00} : narrow(wide);
}

template <Operator op> HELPER Bfloat combine(Bfloat a, Bfloat b) {
  u32 bits = same_bits<u32>(combine<op>(same_bits<float>((u32)a.bits << 16), same_bits<float>((u32)b.bits << 16)));
  u32 to_nearest_even = op == SUM ? 0x7fff + (bits >> 16 & 1) : 0;
  return Bfloat{(u16)((bits + to_nearest_even) >> 16)};
}

// The last step of an average, as in src/reduce/average.rs.
HELPER int divide(int sum, u32 ranks) { return sum / (int)ranks; }
HELPER long long divide(long long sum, u32 ranks) { return sum / (long long)ranks; }
HELPER float divide(float sum, u32 ranks) { return sum != sum ? same_bits<float>(0x7fc00000u) : sum / (float)ranks; }
HELPER double divide(double sum, u32 ranks) { return sum != sum ? same_bits<double>(0x7ff8ull << 48) : sum / (double)ranks; }

HELPER Half divide(Half sum, u32 ranks) {
  float wide = divide(widen(sum), ranks);
  return wide != wide ? Half{0x7e00} : narrow(wide);
}

HELPER Bfloat divide(Bfloat sum, u32 ranks) {
  u32 bits = same_bits<u32>(divide(same_bits<float>((u32)sum.bits << 16), ranks));
  return Bfloat{(u16)((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

struct alignas(16) Words { u32 x, y, z, w; };
template <typename T> struct Lanes { T lane[16 / sizeof(T)]; };

template <Operator op, typename T> HELPER Words combine_vectors(Words one, Words other) {
  Lanes<T> a = same_bits<Lanes<T>>(one), b = same_bits<Lanes<T>>(other);
#pragma unroll
  for (u64 lane = 0; lane < 16 / sizeof(T); lane++) a.lane[lane] = combine<op>(a.lane[lane], b.lane[lane]);
  return same_bits<Words>(a);
}

template <typename T> HELPER Words divide_vector(Words sums, u32 ranks) {
  Lanes<T> lanes = same_bits<Lanes<T>>(sums);
#pragma unroll
  for (u64 lane = 0; lane < 16 / sizeof(T); lane++) lanes.lane[lane] = divide(lanes.lane[lane], ranks);
  return same_bits<Words>(lanes);
}
