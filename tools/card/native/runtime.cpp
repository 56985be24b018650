// In place of CUDA's runtime, as far as libtorch calls it. Its kernels are counted, and do nothing.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <utility>

#include "card.h"

using namespace stand_in;

namespace {

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  void* stream;
};

thread_local cudaError_t last_error = cudaSuccess;
thread_local Configuration next_launch;

cudaError_t noted(cudaError_t error) {
  if (error != cudaSuccess) last_error = error;
  return error;
}

cudaError_t launch(dim3 grid, dim3 block) {
  bool is_empty = grid.x == 0 || grid.y == 0 || grid.z == 0;
  bool is_too_large = grid.y > 65535 || grid.z > 65535 || block.x * block.y * block.z > MOST_THREADS;
  if (is_empty || is_too_large) return noted(cudaErrorInvalidConfiguration);
  return noted(count_idle(&Counts::libtorch_launches));
}

cudaError_t wait() { return noted(count(&Counts::waits)); }

bool moves_bytes() { return !is_hollow() && !is_rehearsing; }

// A stream or an event. Work is done when it is given, so there is nothing to keep in one.
template <typename Handle>
cudaError_t make(Handle* handle) {
  static std::atomic<size_t> made{0};
  *handle = reinterpret_cast<Handle>(0x1000 + 16 * made++);
  return cudaSuccess;
}

int unsupported() { return cudaErrorNotSupported; }

}  // namespace

extern "C" {

// Cards.

cudaError_t cudaGetDeviceCount(int* count) {
  *count = visible_cards().size();
  return *count > 0 ? cudaSuccess : noted(cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int* index) {
  *index = current_index;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int index) {
  if (!is_visible(index)) return noted(cudaErrorInvalidDevice);
  current_index = index;
  opened(index);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index) {
  if (!is_visible(index)) return noted(cudaErrorInvalidDevice);
  *properties = {};
  std::snprintf(properties->name, sizeof properties->name, "%s", NAME);
  properties->major = MAJOR;
  properties->minor = MINOR;
  properties->totalGlobalMem = visible_cards()[index].counts.capacity_bytes;
  properties->l2CacheSize = 50 << 20;
  properties->multiProcessorCount = MULTIPROCESSORS;
  properties->warpSize = 32;
  properties->maxThreadsPerBlock = MOST_THREADS;
  properties->maxThreadsPerMultiProcessor = 2048;
  properties->maxBlocksPerMultiProcessor = 32;
  properties->regsPerBlock = 65536;
  properties->regsPerMultiprocessor = 65536;
  properties->sharedMemPerBlock = DEFAULT_SHARED_BYTES;
  properties->sharedMemPerBlockOptin = MOST_SHARED_BYTES;
  properties->sharedMemPerMultiprocessor = MOST_SHARED_BYTES + 1024;
  properties->maxThreadsDim[0] = MOST_THREADS;
  properties->maxThreadsDim[1] = MOST_THREADS;
  properties->maxThreadsDim[2] = 64;
  properties->maxGridSize[0] = attribute(cudaDevAttrMaxGridDimX);
  properties->maxGridSize[1] = 65535;
  properties->maxGridSize[2] = 65535;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int index) {
  if (!is_visible(index)) return noted(cudaErrorInvalidDevice);
  *value = attribute(which);
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
  *can = 0;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDA_13;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  *function = dlsym(RTLD_DEFAULT, name);
  // libtorch asks for many that it never calls.
  if (!*function) *function = reinterpret_cast<void*>(unsupported);
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// Memory.

cudaError_t cudaMalloc(void** address, size_t bytes) { return noted(allocate(address, bytes, current_index)); }

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned) { return noted(allocate(address, bytes, PINNED)); }

cudaError_t cudaFree(void* address) {
  release(address);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) { return cudaFree(address); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  Card& card = current();
  if (card.is_dead) return noted(cudaErrorIllegalAddress);
  long left = card.counts.capacity_bytes - card.counts.used_bytes;
  *free = left > 0 ? left : 0;
  *total = card.counts.capacity_bytes;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  *attributes = {};
  int owner = owner_of(address);
  if (owner == PINNED) {
    attributes->type = cudaMemoryTypeHost;
  } else if (owner != PAGEABLE) {
    attributes->type = cudaMemoryTypeDevice;
    attributes->device = owner;
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t) {
  if (current().is_dead) return noted(cudaErrorIllegalAddress);
  if (kind == cudaMemcpyDeviceToDevice) count(&Counts::libtorch_launches);
  if (moves_bytes()) {
    std::memmove(to, from, bytes);
  } else if (kind == cudaMemcpyDeviceToHost) {
    std::memset(to, 0, bytes);
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  return wait();
}

cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes, cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t) {
  if (moves_bytes()) std::memset(to, value, bytes);
  return noted(count(&Counts::libtorch_launches));
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) { return cudaMemsetAsync(to, value, bytes, nullptr); }

// Launches. The first four are what nvcc makes of `kernel<<<...>>>(...)`.

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* stream) {
  next_launch = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void** stream) {
  *grid = next_launch.grid;
  *block = next_launch.block;
  *shared_bytes = next_launch.shared_bytes;
  *stream = next_launch.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(void** kernel, void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(void*, dim3 grid, dim3 block, void**, size_t, cudaStream_t) {
  return launch(grid, block);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* configuration, const void*, void**) {
  return launch(configuration->gridDim, configuration->blockDim);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = MOST_THREADS;
  attributes->binaryVersion = 10 * MAJOR + MINOR;
  attributes->ptxVersion = 10 * MAJOR + MINOR;
  attributes->numRegs = 32;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) {
  *blocks = 2;
  return cudaSuccess;
}

// Streams and events.

cudaError_t cudaDeviceSynchronize() { return wait(); }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return wait(); }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return wait(); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) { return make(stream); }
cudaError_t cudaEventCreate(cudaEvent_t* event) { return make(event); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return make(event); }

cudaError_t cudaStreamQuery(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventRecordWithFlags(cudaEvent_t, cudaStream_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long*,
                                     cudaGraph_t*, const cudaGraphNode_t**, const cudaGraphEdgeData**, size_t*) {
  return cudaStreamIsCapturing(stream, status);
}
}
