// A model of the CUDA driver.
#include "../family/device.h"

typedef unsigned long long device_pointer;

static _Atomic bool initialised;
static struct context { _Atomic int references; } contexts[64];

// A device's handle is not its ordinal.
enum { HANDLE_BASE = 1000 };

static int ready(void) { return initialised ? OK : (sim_violation("cuInit was not called"), 3); }
static int check_handle(int device) { return ready() ? 3 : check_device(device - HANDLE_BASE); }

static int start(void) {
  initialised = true;
  return OK;
}

static int retain(struct context *context) {
  context->references++;
  return OK;
}

int cuInit(unsigned flags) { DO(flags ? INVALID_VALUE : sim_device_count() == 0 ? NO_DEVICE : start()); }
int cuDeviceGetCount(int *count) { DO((*count = sim_device_count(), ready())); }
int cuDeviceGet(int *device, int ordinal) { DO(check_handle(*device = HANDLE_BASE + ordinal)); }
int cuDeviceGetName(char *name, int size, int device) { DO(device_name(name, size, device - HANDLE_BASE)); }
int cuDeviceGetPCIBusId(char *id, int size, int device) { DO(bus_id(id, size, device - HANDLE_BASE)); }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  DO(attribute == 75 ? (*value = sim_option("STANDIN_CAPABILITY", 9), check_handle(device)) : INVALID_VALUE);
}

int cuDevicePrimaryCtxRetain(struct context **context, int device) {
  DO(check_handle(device) ? INVALID_DEVICE : retain(*context = &contexts[device - HANDLE_BASE]));
}

int cuCtxSetCurrent(struct context *context) {
  DO(context && !context->references ? NO_CONTEXT : (sim_set_device(context ? context - contexts : -1), OK));
}

int cuMemAlloc_v2(device_pointer *address, size_t size) { DO(status_of(sim_alloc((void **)address, size, false))); }
int cuMemFree_v2(device_pointer address) { RELEASE(free_memory((void *)address, false)); }
int cuMemHostAlloc(void **address, size_t size, unsigned flags) { DO(flags > 1 ? INVALID_VALUE : status_of(sim_alloc(address, size, true))); }
int cuMemFreeHost(void *address) { RELEASE(free_memory(address, true)); }

int cuMemcpyAsync(device_pointer dst, device_pointer src, size_t size, sim_stream *stream) {
  DO(status_of(sim_copy(stream, (void *)dst, (void *)src, size)));
}

int cuMemsetD8Async(device_pointer dst, unsigned char byte, size_t size, sim_stream *stream) {
  DO(status_of(sim_fill(stream, (void *)dst, byte, size)));
}

int cuStreamCreate(sim_stream **stream, unsigned flags) { DO(create_stream(stream, flags)); }
int cuStreamQuery(sim_stream *stream) { DO(status_of(sim_stream_wait(stream, 0))); }
int cuStreamIsCapturing(sim_stream *stream, int *capturing) { DO(is_capturing(stream, capturing)); }
int cuStreamWaitEvent(sim_stream *stream, sim_event *event, unsigned flags) { DO(wait_event(stream, event, flags)); }
int cuStreamDestroy_v2(sim_stream *stream) { RELEASE(status_of(sim_stream_destroy(stream))); }
int cuEventCreate(sim_event **event, unsigned flags) { DO(flags > 3 ? INVALID_VALUE : status_of(sim_event_create(event))); }
int cuEventRecord(sim_event *event, sim_stream *stream) { DO(status_of(sim_event_record(event, stream))); }
int cuEventQuery(sim_event *event) { DO(status_of(sim_event_wait(event, 0))); }
int cuEventDestroy_v2(sim_event *event) { RELEASE(status_of(sim_event_destroy(event))); }
int cuGetErrorString(int status, const char **text) { return *text = status_text(status), OK; }

// The driver keeps its first ABI under the plain names.
#define LEGACY(name) int name(void) { return sim_violation(#name " is not the _v2 function"), NO_CONTEXT; }
LEGACY(cuMemAlloc)
LEGACY(cuMemFree)
LEGACY(cuStreamDestroy)
LEGACY(cuEventDestroy)
