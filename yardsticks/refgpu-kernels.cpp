// The product's own kernels, built for the CPU, for refgpu.cpp to run one thread after the other. schedule.cu and
// posting.cu are built apart, since their threads wait for each other.
#include <cstdint>
#include <cstring>
#include <dlfcn.h>

struct Index { unsigned x; };
static Index blockIdx, threadIdx, blockDim, gridDim;
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
static void atomicMin(unsigned long long *at, unsigned long long value) { if (value < *at) *at = value; }

#include "../collectives/kernels/reduce.cu"
#include "../src/measure/kernels/pattern.cu"
#include "../src/measure/kernels/payload.cu"

// The benchmark of the collectives' kernel holds it against this one.
extern "C" void empty() {}

// Every argument has 64 bits, so one signature calls them all.
using Kernel = void (*)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

void *find_kernel(const char *name) {
  Dl_info self;
  dladdr((void *)find_kernel, &self);
  return dlsym(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
}

void run_thread(void *kernel, const uint64_t *a) { ((Kernel)kernel)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9]); }

void run_kernel(void *kernel, unsigned blocks, unsigned threads, const uint64_t *a) {
  gridDim.x = blocks, blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
    for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) run_thread(kernel, a);
}
