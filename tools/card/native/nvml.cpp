// In place of NVML. torch and Ray count the cards with it, and libtorch asks who else uses one when memory runs out.
#include <cstdint>
#include <cstdio>

#include "card.h"

using namespace stand_in;

// From nvml.h, which torch's wheels lack.
constexpr int SUCCESS = 0;
constexpr int NOT_SUPPORTED = 3;

extern "C" {

int nvmlInit() { return SUCCESS; }
int nvmlInit_v2() { return SUCCESS; }
int nvmlInitWithFlags() { return SUCCESS; }
int nvmlShutdown() { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = cards_on_machine();
  return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned number, uintptr_t* handle) {
  *handle = number + 1;
  return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char*, uintptr_t* handle) { return nvmlDeviceGetHandleByIndex_v2(0, handle); }

int nvmlDeviceGetName(uintptr_t, char* name, unsigned room) {
  std::snprintf(name, room, "%s", NAME);
  return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses(uintptr_t, unsigned* count) {
  *count = 0;
  return SUCCESS;
}

// libtorch insists that these exist.
int nvmlDeviceGetNvLinkRemoteDeviceType() { return NOT_SUPPORTED; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return NOT_SUPPORTED; }
int nvmlDeviceGetGpuFabricInfoV() { return NOT_SUPPORTED; }
int nvmlSystemGetCudaDriverVersion_v2() { return NOT_SUPPORTED; }
}
