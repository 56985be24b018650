// The calls of libtorch that tch lacks.
#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>

// libtorch keeps freed GPU memory for itself.
extern "C" void branchwise_release_device_memory() noexcept {
  try {
    at::accelerator::emptyCache();
  } catch (...) {
    // Nothing was allocated, so there is nothing to give back.
  }
}

// TF32 is a setting of the whole process, which a trainer in it may have turned on.
extern "C" void branchwise_forbid_tf32_on_this_thread() noexcept { thread_local at::NoTF32Guard guard; }
