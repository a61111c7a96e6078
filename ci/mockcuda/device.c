// Devices, their contexts, and each thread's current one.
#include <stdio.h>
#include <string.h>

#include "mock.h"

#define NAME "Mock GPU"
enum { DRIVER_VERSION = 12090 };

// A device's primary context is its element here, which is true once the context has been made.
static atomic_bool contexts[MAX_GPUS];
static _Thread_local atomic_bool *current;

int current_device(void) { return current ? current - contexts : 0; }
void make_context(int device) { contexts[device] = true; }
int mockcuda_has_context(int device) { return contexts[device]; }

static bool exists(int device) { return device >= 0 && device < settings.gpus; }

int cuDevicePrimaryCtxRetain(atomic_bool **context, int device) {
  if (!exists(device)) return INVALID_DEVICE;
  make_context(device);
  *context = &contexts[device];
  return SUCCESS;
}

// From CUDA 12, choosing a device makes its context.
int cudaSetDevice(int device) { return cuDevicePrimaryCtxRetain(&current, device); }

int cuCtxSetCurrent(atomic_bool *context) {
  current = context;
  return SUCCESS;
}

int cuCtxGetCurrent(atomic_bool **context) {
  *context = current;
  return SUCCESS;
}

int cuCtxGetDevice(int *device) {
  *device = current_device();
  return SUCCESS;
}

int cuDeviceGet(int *device, int ordinal) {
  *device = ordinal;
  return exists(ordinal) ? SUCCESS : INVALID_DEVICE;
}

int cuDeviceGetCount(int *count) {
  *count = settings.gpus;
  return SUCCESS;
}

int cuDriverGetVersion(int *version) {
  *version = DRIVER_VERSION;
  return SUCCESS;
}

int cuDeviceGetName(char *name, int size) {
  snprintf(name, size, NAME);
  return SUCCESS;
}

int cudaDeviceCanAccessPeer(int *can) {
  *can = 1;
  return SUCCESS;
}

int cuDeviceGetPCIBusId(char *id, int size, int device) {
  snprintf(id, size, "0000:%02X:00.0", FIRST_BUS + device);
  return SUCCESS;
}

int cuDeviceGetUuid(char uuid[16], int device) {
  memset(uuid, device + 1, 16);
  return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute) {
  enum {
    MULTIPROCESSORS = 16, UNIFIED_ADDRESSING = 41, CAPABILITY_MAJOR = 75, MAX_SHARED_MEMORY = 97, VIRTUAL_MEMORY = 102,
    EXPORTS_DESCRIPTORS = 103, MEMORY_POOLS = 115,
  };
  switch (attribute) {
  case MULTIPROCESSORS: *value = 132; break;
  case CAPABILITY_MAJOR: *value = settings.capability; break;
  case MAX_SHARED_MEMORY: *value = 227 << 10; break;
  case UNIFIED_ADDRESSING: case VIRTUAL_MEMORY: case EXPORTS_DESCRIPTORS: case MEMORY_POOLS: *value = 1; break;
  default: *value = 0;
  }
  return SUCCESS;
}

// The part of cudaDeviceProp that CUDA 11 and 12 share.
struct properties {
  char name[256], uuid[16], unused[16];
  size_t memory;
  char limits[64];
  int major, minor;
  char rest[360];
};

int cudaGetDeviceProperties(struct properties *properties, int device) {
  *properties = (struct properties){.name = NAME, .memory = (size_t)80 << 30, .major = settings.capability};
  return cuDeviceGetUuid(properties->uuid, device);
}

const char *cudaGetErrorString(int result) {
  switch (result) {
  case INVALID_VALUE: return "invalid argument";
  case OUT_OF_MEMORY: return "out of memory";
  case INVALID_DEVICE: return "invalid device ordinal";
  case NOT_SUPPORTED: return "not supported by the mock CUDA";
  default: return "an error of the mock CUDA";
  }
}

int cuGetErrorString(int result, const char **text) {
  *text = cudaGetErrorString(result);
  return SUCCESS;
}

ALIAS(cudaGetDevice, cuCtxGetDevice);
ALIAS(cudaGetDeviceCount, cuDeviceGetCount);
ALIAS(cudaDriverGetVersion, cuDriverGetVersion);
ALIAS(cudaRuntimeGetVersion, cuDriverGetVersion);
ALIAS(cudaDeviceGetPCIBusId, cuDeviceGetPCIBusId);
ALIAS(cudaDeviceGetAttribute, cuDeviceGetAttribute);
ALIAS(cudaGetDeviceProperties_v2, cudaGetDeviceProperties);
ALIAS(cudaGetErrorName, cudaGetErrorString);
ALIAS(cuGetErrorName, cuGetErrorString);

IGNORED(cuInit)
IGNORED(cudaDeviceEnablePeerAccess)
IGNORED(cudaDeviceSetLimit)
IGNORED(cudaGetLastError)
IGNORED(cudaPeekAtLastError)
