// libnvidia-ml.so.1: as much of NVML as NCCL's topology search needs. All the GPUs hang on one NVSwitch.
#include <stdio.h>
#include <string.h>

#include "mock.h"

enum { NVML_NOT_SUPPORTED = 3, NVML_NOT_FOUND = 6 };

// A device's handle is its index plus 1.
typedef intptr_t handle;

int nvmlDeviceGetCount(unsigned *count) {
  *count = settings.gpus;
  return SUCCESS;
}

int nvmlDeviceGetIndex(handle device, unsigned *index) {
  *index = device - 1;
  return SUCCESS;
}

int nvmlDeviceGetHandleByIndex(unsigned index, handle *device) {
  if (index >= settings.gpus) return NVML_NOT_FOUND;
  *device = index + 1;
  return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId(const char *id, handle *device) {
  unsigned bus;
  return sscanf(id, "%*x:%x", &bus) == 1 ? nvmlDeviceGetHandleByIndex(bus - FIRST_BUS, device) : NVML_NOT_FOUND;
}

const char *nvmlErrorString(int result) { return result == NVML_NOT_SUPPORTED ? "Not Supported" : "Not Found"; }

#pragma GCC diagnostic ignored "-Wunused-parameter" // all devices and links are alike

int nvmlDeviceGetCudaComputeCapability(handle device, int *major, int *minor) {
  *major = settings.capability;
  *minor = 0;
  return SUCCESS;
}

int nvmlDeviceGetP2PStatus(handle device, handle peer, int capability, int *status) {
  *status = SUCCESS;
  return SUCCESS;
}

int nvmlDeviceGetNvLinkState(handle device, unsigned link, int *active) {
  *active = 1;
  return SUCCESS;
}

int nvmlDeviceGetNvLinkCapability(handle device, unsigned link, int capability, unsigned *has) {
  *has = 1;
  return SUCCESS;
}

// NCCL takes a link to this address, which the host cannot see, for a link to a switch.
int nvmlDeviceGetNvLinkRemotePciInfo(handle device, unsigned link, char *bus_id) {
  strcpy(bus_id, "FFFFFFF:FFFF:FF");
  return SUCCESS;
}

struct field {
  unsigned id, scope;
  int64_t timestamp, latency;
  int type, result;
  uint64_t value;
};

int nvmlDeviceGetFieldValues(handle device, int count, struct field *fields) {
  enum { NVLINK_STATE = 165 };
  for (struct field *field = fields; field < fields + count; field++) {
    field->result = field->id == NVLINK_STATE ? SUCCESS : NVML_NOT_SUPPORTED;
    field->value = 1;
  }
  return SUCCESS;
}

ALIAS(nvmlDeviceGetCount_v2, nvmlDeviceGetCount);
ALIAS(nvmlDeviceGetHandleByIndex_v2, nvmlDeviceGetHandleByIndex);
ALIAS(nvmlDeviceGetHandleByPciBusId_v2, nvmlDeviceGetHandleByPciBusId);

IGNORED(nvmlInit)
IGNORED(nvmlInit_v2)
IGNORED(nvmlShutdown)

#define UNSUPPORTED(name) \
  int name(void) { return NVML_NOT_SUPPORTED; }

UNSUPPORTED(nvmlDeviceGetCurrPcieLinkGeneration)
UNSUPPORTED(nvmlDeviceGetCurrPcieLinkWidth)
UNSUPPORTED(nvmlDeviceGetGpuFabricInfoV)
UNSUPPORTED(nvmlDeviceGetMemoryErrorCounter)
UNSUPPORTED(nvmlDeviceGetName)
UNSUPPORTED(nvmlDeviceGetNvLinkRemoteDeviceType)
UNSUPPORTED(nvmlDeviceGetPciInfoExt)
UNSUPPORTED(nvmlDeviceGetPciInfo_v3)
UNSUPPORTED(nvmlDeviceGetPcieLinkMaxSpeed)
UNSUPPORTED(nvmlDeviceGetPlatformInfo)
UNSUPPORTED(nvmlSystemGetConfComputeSettings)
UNSUPPORTED(nvmlSystemGetConfComputeState)
UNSUPPORTED(nvmlSystemGetDriverVersion)
