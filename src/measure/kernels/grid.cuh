// A loop that all threads of a grid share.
#pragma once

typedef unsigned long long u64;
typedef unsigned char u8;

#define FOR_EACH(index, count) \
  for (u64 index = (u64)blockIdx.x * blockDim.x + threadIdx.x; index < (count); index += (u64)gridDim.x * blockDim.x)
