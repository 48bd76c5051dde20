// A stand-in for the CUDA driver, for tests. `refgpu` beside this file builds it, and lists its settings.
//
// The CPU faults on its device pointers. Their bytes lie in a memfd, which refwire can register as a dma-buf
// or through refwire_peer_memory. A stream's work runs only when someone waits for it or has asked twice, so
// a missing wait shows. A call fails without a current context, and IPC fails within one process. Freeing
// memory that another process has open by IPC, which CUDA leaves undefined, ends the process.
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <dlfcn.h>
#include <fcntl.h>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <sstream>
#include <string>
#include <sys/file.h>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>
#include <utility>
#include <vector>

#include "warps.h"

extern "C" void run_schedule();
void *find_kernel(const char *name);
void run_thread(void *kernel, const uint64_t *arguments);
void run_kernel(void *kernel, unsigned blocks, unsigned threads, const uint64_t *arguments);

enum Status { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_CONTEXT = 201,
              PEER_ACCESS_UNSUPPORTED = 217, INVALID_HANDLE = 400, NOT_FOUND = 500, NOT_READY = 600, NOT_SUPPORTED = 801,
              LAUNCH_TOO_LARGE = 720, NOT_PERMITTED = 800, CAPTURE_UNSUPPORTED = 900 };

struct Allocation { size_t length; char *bytes; int file, gpu; bool imported, managed; };
// Each piece of work is called until it returns true.
using Work = std::deque<std::function<bool()>>;
struct Stream { intptr_t context; Work work; uint64_t done = 0; Work *graph = nullptr; };
struct Event { Stream *stream; uint64_t after; bool asked; };
struct Function { void *kernel; int arguments; bool has_warps; };
union Handle { struct { int process, file, gpu; size_t length; }; char reserved[64]; };

static std::recursive_mutex lock;
using Allocations = std::map<uint64_t, Allocation>;
static Allocations allocations;
static std::set<Stream *> streams;
static std::set<void *> unreached;
static std::vector<int> visible;
static thread_local intptr_t context;  // 1 more than the GPU's ordinal
static thread_local bool is_capturing;

#define ENTER() std::lock_guard<std::recursive_mutex> guard(lock); if (!context) return INVALID_CONTEXT

static long setting(const char *name, long otherwise = 0) { return getenv(name) ? atol(getenv(name)) : otherwise; }
static bool dma_buf_is(const char *word) { return !strcmp(getenv("REFGPU_DMABUF") ?: "", word); }

static std::pair<const uint64_t, Allocation> *find(uint64_t address, size_t length = 1, Allocations &all = allocations) {
  auto after = all.upper_bound(address);
  if (after == all.begin()) return nullptr;
  auto &found = *--after;
  return address + length <= found.first + found.second.length ? &found : nullptr;
}

// Leaves a host address as it is, and one that is out of bounds too, so that it faults.
static char *bytes_at(uint64_t address, size_t length = 1, Allocations &all = allocations) {
  auto *found = find(address, length, all);
  return found ? found->second.bytes + (address - found->first) : (char *)address;
}

static void tell_refwire(uint64_t address, char *bytes, size_t length) {
  auto peer_memory = (void (*)(void *, void *, size_t))dlsym(RTLD_DEFAULT, "refwire_peer_memory");
  if (peer_memory && setting("REFGPU_PEERMEM")) peer_memory((void *)address, bytes, length);
}

static uint64_t map(int file, size_t length, int gpu, bool imported) {
  uint64_t address = (uint64_t)mmap(nullptr, length + 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  char *bytes = (char *)mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  allocations[address] = {length, bytes, file, gpu, imported, false};
  if (!imported) tell_refwire(address, bytes, length);
  return address;
}

static Status unmap(uint64_t address, bool imported) {
  auto found = allocations.find(address);
  if (found == allocations.end() || found->second.imported != imported) return INVALID_VALUE;
  Allocation &a = found->second;
  if (!imported && flock(a.file, LOCK_EX | LOCK_NB)) fputs("refgpu: freed memory that a peer has open by IPC\n", stderr), abort();
  if (!imported) tell_refwire(address, nullptr, 0);
  munmap(a.bytes, a.length), munmap((void *)address, a.length + 4096), close(a.file);
  allocations.erase(found);
  return OK;
}

static size_t total_memory() { return setting("REFGPU_MEMORY_MB", 1024) << 20; }
static size_t free_memory() {
  size_t free = total_memory();
  for (auto &[address, a] : allocations) free -= !a.imported && a.gpu == visible[context - 1] ? a.length : 0;
  return free;
}

// Returns whether the work is done. If some of it has to wait, other threads get the lock and the core meanwhile.
static bool run(Stream *stream, uint64_t until) {
  std::unique_lock<std::recursive_mutex> guard(lock);
  for (; stream->done < until && !stream->work.empty(); stream->done++, stream->work.pop_front())
    if (!stream->work.front()()) return guard.unlock(), usleep(100), false;
  return true;
}

static Status enqueue_polled(Stream *stream, std::function<bool()> work) { return (stream->graph ?: &stream->work)->push_back(work), OK; }
static Status enqueue(Stream *stream, std::function<void()> work) { return enqueue_polled(stream, [=] { return work(), true; }); }

// ---- The collectives' kernel and the posting kernels, whose warps run side by side with the host

// A lock would order the warps in ThreadSanitizer's eyes, so they have a copy of the allocations.
struct Grid { Allocations allocations; bool corrupts; std::atomic<bool> has_ended{false}; std::thread thread; };
static thread_local Grid *grid;

void *writable(unsigned long long address, unsigned long long length) { return bytes_at(address, length, grid->allocations); }
const void *readable(unsigned long long address, unsigned long long length) {
  static thread_local std::list<std::string> corrupted;
  char *bytes = (char *)writable(address, length);
  if (!grid->corrupts || length < 4096) return bytes;
  corrupted.emplace_back(bytes, length)[length / 3] ^= 0x10;
  return corrupted.back().data();
}

static std::function<bool()> grid_of(void *kernel, unsigned blocks, std::array<uint64_t, 10> arguments) {
  return [=, own = std::shared_ptr<Grid>()]() mutable {
    if (!own) {
      own.reset(new Grid{allocations, setting("REFGPU_CORRUPT") != 0});
      own->thread = std::thread([=, running = own.get()] {
        warps::run_grid(blocks * warps::kLanes, [=] { grid = running, run_thread(kernel, arguments.data()); });
        running->has_ended = true;
      });
    }
    return own->has_ended && (own->thread.join(), true);
  };
}

extern "C" {

Status cuDriverGetVersion(int *version) { return *version = setting("REFGPU_VERSION", 12080), OK; }
Status cuGetErrorString(Status status, const char **words) {
  *words = status == OUT_OF_MEMORY ? "out of memory" : status == NOT_SUPPORTED ? "operation not supported"
         : status == PEER_ACCESS_UNSUPPORTED ? "peer access is not supported between these two devices" : "misuse of the stand-in";
  return OK;
}

Status cuInit(unsigned) {
  std::lock_guard<std::recursive_mutex> guard(lock);
  int count = setting("REFGPU_COUNT", 2);
  visible.clear();
  std::istringstream list(getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2,3,4,5,6,7");
  for (int gpu; list >> gpu && gpu >= 0 && gpu < count; list.ignore()) visible.push_back(gpu);
  return visible.empty() ? NO_DEVICE : OK;
}

// ---- Devices

Status cuDeviceGetCount(int *count) { return *count = visible.size(), OK; }
Status cuDeviceGet(int *device, int ordinal) { return *device = ordinal, ordinal < (int)visible.size() ? OK : INVALID_DEVICE; }
Status cuDeviceGetName(char *name, int length, int) { return snprintf(name, length, "Stand-in GPU"), OK; }
Status cuDeviceGetPCIBusId(char *address, int length, int device) { return snprintf(address, length, "0000:%X3:00.0", 1 + visible[device]), OK; }
Status cuDeviceGetUuid_v2(char *uuid, int device) { return memset(uuid, 1 + visible[device], 16), OK; }
Status cuDeviceGetAttribute(int *value, int attribute, int) {
  enum { MULTIPROCESSORS = 16, MEMORY_KILOHERTZ = 36, BUS_BITS = 37, CACHE_BYTES = 38, DMA_BUF = 124 };
  std::map<int, int> known{{MULTIPROCESSORS, setting("REFGPU_SMS", 2)}, {MEMORY_KILOHERTZ, 1000000}, {BUS_BITS, 1024},
                           {CACHE_BYTES, 1 << 20}, {DMA_BUF, !dma_buf_is("no")}};
  return known.count(attribute) ? (*value = known[attribute], OK) : INVALID_VALUE;
}
Status cuDeviceCanAccessPeer(int *can, int device, int peer) { return *can = device != peer && !setting("REFGPU_NO_PEERS"), OK; }
Status cuDevicePrimaryCtxRetain(intptr_t *retained, int device) { return *retained = 1 + device, OK; }
Status cuCtxGetCurrent(intptr_t *current) { return *current = context, OK; }
Status cuCtxSetCurrent(intptr_t current) { return context = current, OK; }
Status cuCtxEnablePeerAccess(intptr_t, unsigned) { ENTER(); return OK; }

// ---- Memory

Status cuMemGetInfo_v2(size_t *free, size_t *total) { ENTER(); return *free = free_memory(), *total = total_memory(), OK; }
Status cuMemAlloc_v2(uint64_t *address, size_t length) {
  ENTER();
  if (is_capturing) return CAPTURE_UNSUPPORTED;
  if (!length || length > free_memory()) return length ? OUT_OF_MEMORY : INVALID_VALUE;
  int file = memfd_create("refgpu", MFD_CLOEXEC);
  if (ftruncate(file, length)) return OUT_OF_MEMORY;
  *address = map(file, length, visible[context - 1], false);
  *bytes_at(*address) = 0xee;  // device memory does not come cleared
  return OK;
}
Status cuMemAllocManaged(uint64_t *address, size_t length, unsigned) {
  ENTER();
  return cuMemAlloc_v2(address, length) ?: (allocations[*address].managed = true, OK);
}
Status cuMemFree_v2(uint64_t address) { ENTER(); return unmap(address, false); }
Status cuMemHostRegister_v2(void *start, size_t, unsigned flags) {
  enum { IO_MEMORY = 4 };
  ENTER();
  if (flags & IO_MEMORY && setting("REFGPU_LOSES_DOORBELLS")) unreached.insert(start);
  return flags & IO_MEMORY && setting("REFGPU_NO_PEER_MAPPING") ? NOT_PERMITTED : OK;
}
Status cuMemHostGetDevicePointer_v2(void **on_device, void *on_host, unsigned) {
  alignas(4096) static char nowhere[4096];
  ENTER();
  return *on_device = unreached.count(on_host) ? nowhere : on_host, OK;
}
Status cuMemHostUnregister(void *start) { ENTER(); return unreached.erase(start), OK; }
Status cuMemGetAddressRange_v2(uint64_t *base, size_t *length, uint64_t address) {
  ENTER();
  auto *found = find(address);
  return found ? (*base = found->first, *length = found->second.length, OK) : NOT_FOUND;
}
Status cuPointerSetAttribute(const void *, int, uint64_t address) { ENTER(); return find(address) ? OK : INVALID_VALUE; }
Status cuPointerGetAttribute(unsigned *value, int attribute, uint64_t address) {
  enum { MEMORY_TYPE = 2, IS_MANAGED = 8, ORDINAL = 9, DEVICE_MEMORY = 2 };
  ENTER();
  auto *found = find(address);
  if (!found) return INVALID_VALUE;
  unsigned ordinal = 0;
  while (ordinal < visible.size() && visible[ordinal] != found->second.gpu) ordinal++;
  *value = attribute == MEMORY_TYPE ? DEVICE_MEMORY : attribute == IS_MANAGED ? found->second.managed : ordinal;
  return OK;
}

// A memfd has no window onto a part of itself, so only a range from an allocation's first page can be exported.
Status cuMemGetHandleForAddressRange(int *file, uint64_t address, size_t length, int, uint64_t through_pcie) {
  ENTER();
  auto *found = find(address, length);
  if (dma_buf_is("no") || dma_buf_is("refused")) return NOT_SUPPORTED;
  if (!found || found->second.imported || address != found->first || length % 4096) return INVALID_VALUE;
  if (through_pcie && setting("REFGPU_VERSION", 12080) < 12080) return INVALID_VALUE;
  // O_APPEND lets refwire tell the two kinds apart.
  *file = open(("/proc/self/fd/" + std::to_string(found->second.file)).c_str(), O_RDWR | (through_pcie ? O_APPEND : 0));
  return OK;
}

Status cuIpcGetMemHandle(Handle *handle, uint64_t address) {
  ENTER();
  if (!allocations.count(address) || allocations[address].imported) return INVALID_VALUE;
  Allocation &a = allocations[address];
  handle->process = getpid(), handle->file = a.file, handle->gpu = a.gpu, handle->length = a.length;
  return OK;
}
Status cuIpcOpenMemHandle_v2(uint64_t *address, Handle handle, unsigned) {
  ENTER();
  if (handle.process == getpid()) return INVALID_CONTEXT;
  if (handle.gpu != visible[context - 1] && setting("REFGPU_NO_PEERS")) return PEER_ACCESS_UNSUPPORTED;
  int file = open(("/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file)).c_str(), O_RDWR | O_CLOEXEC);
  return file < 0 || flock(file, LOCK_SH | LOCK_NB) ? INVALID_HANDLE : (*address = map(file, handle.length, handle.gpu, true), OK);
}
Status cuIpcCloseMemHandle(uint64_t address) { ENTER(); return unmap(address, true); }

// ---- Work

Status cuStreamCreate(Stream **stream, unsigned) { ENTER(); return streams.insert(*stream = new Stream{context}), OK; }
Status cuStreamSynchronize(Stream *stream) {
  while (context && !run(stream, UINT64_MAX)) {}
  return context ? OK : INVALID_CONTEXT;
}
Status cuStreamQuery(Stream *stream) { return !context ? INVALID_CONTEXT : run(stream, UINT64_MAX) ? OK : NOT_READY; }
Status cuCtxSynchronize() {
  if (is_capturing) return CAPTURE_UNSUPPORTED;
  for (bool is_idle = false; !is_idle; usleep(100)) {
    ENTER();
    is_idle = true;
    for (Stream *stream : streams) is_idle &= stream->context != context || run(stream, UINT64_MAX);
  }
  return OK;
}
Status cuStreamDestroy_v2(Stream *stream) { ENTER(); return streams.erase(stream), delete stream, OK; }
Status cuEventCreate(Event **event, unsigned) { ENTER(); return *event = new Event{}, OK; }
Status cuEventRecord(Event *event, Stream *stream) { ENTER(); return *event = {stream, stream->done + stream->work.size(), false}, OK; }
Status cuEventQuery(Event *event) {
  if (!context) return INVALID_CONTEXT;
  return std::exchange(event->asked, true) && run(event->stream, event->after) ? OK : NOT_READY;
}
Status cuEventDestroy_v2(Event *event) { ENTER(); return delete event, OK; }

Status cuMemcpyAsync(uint64_t to, uint64_t from, size_t length, Stream *stream) {
  ENTER();
  return enqueue(stream, [=] {
    memmove(bytes_at(to, length), bytes_at(from, length), length);
    if (length >= 4096 && find(to) && setting("REFGPU_CORRUPT")) bytes_at(to)[length / 3] ^= 0x10;
  });
}
Status cuMemsetD8Async(uint64_t to, unsigned char value, size_t length, Stream *stream) {
  ENTER();
  return enqueue(stream, [=] { memset(bytes_at(to, length), value, length); });
}

Status cuModuleLoadData(std::string **module, const char *ptx) { ENTER(); return *module = new std::string(ptx), OK; }
// The kernel has to be in the PTX too, which also says how many arguments it takes.
Status cuModuleGetFunction(Function **function, std::string *ptx, const char *name) {
  ENTER();
  if (ptx->find(".entry " + std::string(name) + "(") == std::string::npos || !find_kernel(name)) return NOT_FOUND;
  int arguments = 0;
  while (ptx->find(".param .u64 " + std::string(name) + "_param_" + std::to_string(arguments)) != std::string::npos) arguments++;
  // The threads of a kernel that reads the timer wait for something.
  return *function = new Function{find_kernel(name), arguments, ptx->find("%globaltimer") != std::string::npos}, OK;
}
Status cuFuncGetAttribute(int *value, int attribute, Function *function) {
  enum { MAX_THREADS_PER_BLOCK = 0 };
  *value = function->has_warps ? warps::kLanes : 1024;
  return attribute == MAX_THREADS_PER_BLOCK ? OK : INVALID_VALUE;
}
Status cuLaunchKernel(Function *function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned,
                      Stream *stream, uint64_t **given, void **) {
  ENTER();
  std::array<uint64_t, 10> arguments{};
  if (!blocks || !threads || threads > 1024 || function->arguments > (int)arguments.size()) return INVALID_VALUE;
  for (int i = 0; i < function->arguments; i++) arguments[i] = (uint64_t)bytes_at(*given[i]);
  if (!function->has_warps) return enqueue(stream, [=] { run_kernel(function->kernel, blocks, threads, arguments.data()); });
  if (threads != warps::kLanes || (function->kernel == run_schedule && blocks > setting("REFGPU_SMS", 2))) return LAUNCH_TOO_LARGE;
  return enqueue_polled(stream, grid_of(function->kernel, blocks, arguments));
}

// ---- Graphs

Status cuStreamBeginCapture_v2(Stream *stream, int) { ENTER(); return stream->graph = new Work, is_capturing = true, OK; }
Status cuStreamIsCapturing(Stream *stream, int *status) { ENTER(); return *status = stream->graph != nullptr, OK; }
Status cuStreamEndCapture(Stream *stream, Work **graph) { ENTER(); return *graph = std::exchange(stream->graph, nullptr), is_capturing = false, OK; }
Status cuGraphInstantiateWithFlags(Work **executable, Work *graph, uint64_t) { ENTER(); return *executable = graph, OK; }
Status cuGraphLaunch(Work *graph, Stream *stream) { ENTER(); return stream->work.insert(stream->work.end(), graph->begin(), graph->end()), OK; }

// ---- For refnccl.cpp

// The number of the thread's GPU on its host, or -1.
int refgpu_current(void) { return context ? visible[context - 1] : -1; }
// Null unless all the bytes lie in one allocation.
char *refgpu_bytes(uint64_t address, size_t length) {
  std::lock_guard<std::recursive_mutex> guard(lock);
  return find(address, length) ? bytes_at(address, length) : nullptr;
}
// Adds work that is called again and again until it returns true.
Status refgpu_enqueue(Stream *stream, std::function<bool()> *work) { ENTER(); return enqueue_polled(stream, *work); }
}
