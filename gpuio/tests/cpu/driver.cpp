// As much of the CUDA driver as a session calls, with kernels that really run side by side. Device memory is a
// memfd, which an adapter or VFIO takes as a dma-buf. While a kernel runs, the calls that would wait for it abort.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "warps.h"

namespace {

enum Status { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_FOUND = 500, NOT_READY = 600, ALREADY_REGISTERED = 712, NOT_PERMITTED = 800 };
constexpr size_t kMemory = 1 << 30;

// Every kernel takes one or two structures. Those of over 16 bytes are passed in memory, so one signature calls them all.
struct First { uint64_t words[13]; };
struct Second { uint64_t words[16]; };
// A second structure of this size is passed in registers.
struct Small { uint64_t words[2]; };
struct Function { void (*kernel)(First, Second); size_t first_size, second_size; };
struct Allocation { size_t length; int file; };

struct Stream {
  std::thread work;
  std::atomic<bool> is_busy{false};
  void wait() { if (work.joinable()) work.join(); }
};

std::mutex lock;
std::map<uint64_t, Allocation> allocations;
// The end of each range of host memory that is registered, by its start.
std::map<char*, char*> registered;
size_t allocated;
std::atomic<int> running;
thread_local intptr_t context;

void need_idle(const char* call) {
  if (running) fprintf(stderr, "%s would wait for a running kernel\n", call), abort();
}

bool has_dma_buf() { return !getenv("CPU_GPU_NO_DMABUF"); }

}  // namespace

extern "C" {

Status cuInit(unsigned) { return OK; }
Status cuDriverGetVersion(int* version) { return *version = 12080, OK; }
Status cuGetErrorString(Status status, const char** words) { return *words = status == OUT_OF_MEMORY ? "out of memory" : "misuse", OK; }
Status cuDeviceGetCount(int* count) { return *count = 1, OK; }
Status cuDeviceGet(int* device, int) { return *device = 0, OK; }
Status cuDeviceGetName(char* name, int length, int) { return snprintf(name, length, "CPU threads"), OK; }
Status cuDeviceGetPCIBusId(char* address, int length, int) { return snprintf(address, length, "0000:13:00.0"), OK; }
Status cuDeviceGetUuid_v2(char* uuid, int) { return memset(uuid, 1, 16), OK; }
Status cuDeviceGetAttribute(int* value, int attribute, int) {
  enum { WRITES_ORDERING = 118, ORDERED_FOR_OWNER = 100, DMA_BUF = 124 };
  if (attribute == WRITES_ORDERING) return *value = getenv("CPU_GPU_UNORDERED") ? 0 : ORDERED_FOR_OWNER, OK;
  return *value = attribute != DMA_BUF || has_dma_buf(), OK;
}
Status cuDevicePrimaryCtxRetain(intptr_t* retained, int) { return *retained = 1, OK; }
Status cuCtxGetCurrent(intptr_t* current) { return *current = context, OK; }
Status cuCtxSetCurrent(intptr_t current) { return context = current, OK; }

Status cuMemGetInfo_v2(size_t* free, size_t* total) {
  std::lock_guard guard(lock);
  return *free = kMemory - allocated, *total = kMemory, OK;
}

Status cuMemAlloc_v2(uint64_t* address, size_t length) {
  std::lock_guard guard(lock);
  if (length > kMemory - allocated) return OUT_OF_MEMORY;
  int file = memfd_create("device", MFD_CLOEXEC);
  if (ftruncate(file, length)) return OUT_OF_MEMORY;
  *address = uint64_t(mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  allocations[*address] = {length, file}, allocated += length;
  return OK;
}

Status cuMemFree_v2(uint64_t address) {
  need_idle("cuMemFree");
  std::lock_guard guard(lock);
  Allocation gone = allocations.extract(address).mapped();
  munmap(reinterpret_cast<void*>(address), gone.length), close(gone.file), allocated -= gone.length;
  return OK;
}

Status cuMemGetAddressRange_v2(uint64_t* base, size_t* length, uint64_t address) {
  std::lock_guard guard(lock);
  return *base = address, *length = allocations.at(address).length, OK;
}

Status cuMemGetHandleForAddressRange(int* file, uint64_t address, size_t, int, uint64_t) {
  std::lock_guard guard(lock);
  return *file = dup(allocations.at(address).file), OK;
}

// Nothing of a session is another process's business.
Status cuIpcGetMemHandle(void*, uint64_t) { return INVALID_VALUE; }
Status cuPointerSetAttribute(const void*, int, uint64_t) { return OK; }
Status cuMemHostRegister_v2(char* start, size_t length, unsigned flags) {
  enum { DEVICE_MAP = 2, IO_MEMORY = 4 };
  if (flags & IO_MEMORY && getenv("CPU_GPU_NO_PEER_MAPPING")) return NOT_PERMITTED;
  need_idle("cuMemHostRegister");
  std::lock_guard guard(lock);
  auto after = registered.lower_bound(start + length);
  if (after != registered.begin() && std::prev(after)->second > start) return ALREADY_REGISTERED;
  return flags & DEVICE_MAP ? (registered[start] = start + length, OK) : INVALID_VALUE;
}
Status cuMemHostGetDevicePointer_v2(void** on_device, void* on_host, unsigned) { return *on_device = on_host, OK; }
Status cuMemHostUnregister(char* start) {
  need_idle("cuMemHostUnregister");
  std::lock_guard guard(lock);
  return registered.erase(start) ? OK : INVALID_VALUE;
}

Status cuStreamCreate(Stream** stream, unsigned) { return *stream = new Stream, OK; }
Status cuStreamSynchronize(Stream* stream) { return stream->wait(), OK; }
Status cuStreamQuery(Stream* stream) { return stream->is_busy ? NOT_READY : OK; }
Status cuStreamDestroy_v2(Stream* stream) { return stream->wait(), delete stream, OK; }
Status cuMemcpyAsync(void* to, const void* from, size_t length, Stream* stream) { return stream->wait(), memmove(to, from, length), OK; }
Status cuMemsetD8Async(void* to, unsigned char value, size_t length, Stream* stream) { return stream->wait(), memset(to, value, length), OK; }

Status cuModuleLoadData(std::string** module, const char* ptx) { return need_idle("cuModuleLoadData"), *module = new std::string(ptx), OK; }

// The kernel has to be in the PTX too, which also says how large its arguments are.
Status cuModuleGetFunction(Function** function, std::string* ptx, const char* name) {
  need_idle("cuModuleGetFunction");
  Dl_info self;
  dladdr(reinterpret_cast<void*>(cuInit), &self);
  void* kernel = dlsym(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
  auto size_of = [&](const char* parameter) -> size_t {
    std::string declaration = " " + std::string(name) + parameter;
    size_t at = ptx->find(declaration);
    return at == std::string::npos ? 0 : strtoul(&(*ptx)[at + declaration.size()], nullptr, 10);
  };
  if (!kernel || !size_of("_param_0[")) return NOT_FOUND;
  *function = new Function{reinterpret_cast<void (*)(First, Second)>(kernel), size_of("_param_0["), size_of("_param_1[")};
  return OK;
}

// The CPU has no such figure. The length of the arguments at least differs between kernels.
Status cuFuncGetAttribute(int* value, int, Function* function) { return *value = function->second_size, OK; }

Status cuLaunchKernel(Function* function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned,
                      Stream* stream, void** arguments, void**) {
  First first{};
  Second second{};
  if (!blocks || !threads || function->first_size > sizeof first || function->second_size > sizeof second) return INVALID_VALUE;
  memcpy(&first, arguments[0], function->first_size);
  if (function->second_size) memcpy(&second, arguments[1], function->second_size);
  stream->wait();
  running++, stream->is_busy = true;
  stream->work = std::thread([=] {
    auto with_small = reinterpret_cast<void (*)(First, Small)>(function->kernel);
    warps::run_grid(blocks * threads, [&] {
      if (function->second_size > sizeof(Small)) return function->kernel(first, second);
      with_small(first, Small{second.words[0], second.words[1]});
    });
    running--, stream->is_busy = false;
  });
  if (getenv("CUDA_LAUNCH_BLOCKING")) stream->wait();
  return OK;
}
}
