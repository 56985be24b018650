// In place of CUDA's driver: what the engine calls to launch our kernels, and libtorch to load those that it compiles.
#include <cuda.h>

#include <cstdint>
#include <string>

#include "card.h"

using namespace stand_in;

struct CUmod_st {
  int card;
};

struct CUfunc_st {
  int card;
  std::string entry;
  // Whether it is one of Triton's. The others come from NVRTC.
  bool is_ours;
  int shared_limit = DEFAULT_SHARED_BYTES;
};

namespace {

// A card has only its primary context.
CUcontext context_of(int index) { return reinterpret_cast<CUcontext>(static_cast<intptr_t>(index) + 1); }

CUresult as_result(cudaError_t error) { return error == cudaSuccess ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS; }

}  // namespace

extern "C" {

CUresult cuInit(unsigned) { return visible_cards().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_13;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = visible_cards().size();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return is_visible(index) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  *value = attribute(which);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  opened(device);
  *context = context_of(device);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* is_active) {
  if (!is_visible(device)) return CUDA_ERROR_INVALID_DEVICE;
  *flags = 0;
  *is_active = visible_cards()[device].has_context;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  if (context) current_index = reinterpret_cast<intptr_t>(context) - 1;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  bool has_context = is_visible(current_index) && visible_cards()[current_index].has_context;
  *context = has_context ? context_of(current_index) : nullptr;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream) { return as_result(count(&Counts::waits)); }

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  *module = new CUmod_st{current_index};
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  delete module;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  std::string entry = name;
  // Only ours have their dtype behind two underscores.
  bool is_ours = entry.find("__") != std::string::npos;
  if (!is_ours) current().counts.kernels_compiled++;
  *function = new CUfunc_st{module->card, entry, is_ours};
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
  if (value > MOST_SHARED_BYTES) return CUDA_ERROR_INVALID_VALUE;
  function->shared_limit = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned programs, unsigned, unsigned, unsigned threads, unsigned,
                        unsigned, unsigned shared_bytes, CUstream, void** parameters, void**) {
  if (function->card != current_index) return CUDA_ERROR_INVALID_HANDLE;
  if (programs == 0 || threads > MOST_THREADS || static_cast<int>(shared_bytes) > function->shared_limit) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (!function->is_ours) return as_result(count_idle(&Counts::libtorch_launches));
  if (count(&Counts::own_launches) != cudaSuccess) return CUDA_ERROR_ILLEGAL_ADDRESS;
  // As on a card, a fault shows only in the calls that come after the launch.
  if (!is_hollow() && interpreter.load()(function->entry.c_str(), programs, parameters) != 0) current().is_dead = true;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult, const char** name) {
  *name = "STAND_IN_ERROR";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_ILLEGAL_ADDRESS ? "an illegal memory access was encountered" : "the stand-in refuses it";
  return CUDA_SUCCESS;
}

// NVRTC asks for a private table, and does without it.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }
}
