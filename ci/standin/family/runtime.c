// A model of HIP and MACA. Each build gives its PREFIX, its names for HOST_ALLOC and HOST_FREE, and EVENT_FLAGS if
// the values of those are known.
#include "device.h"

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define API(name) PASTE(PREFIX, name)

int API(GetDeviceCount)(int *count) { DO(sim_device_count() == 0 ? NO_DEVICE : (*count = sim_device_count(), OK)); }
int API(SetDevice)(int device) { DO(!sim_no_work && check_device(device) ? INVALID_DEVICE : (sim_set_device(device), OK)); }
int API(DeviceGetName)(char *name, int size, int device) { DO(device_name(name, size, device)); }
int API(DeviceGetPCIBusId)(char *id, int size, int device) { DO(bus_id(id, size, device)); }
int API(Malloc)(void **address, size_t size) { DO(status_of(sim_alloc(address, size, false))); }
int API(Free)(void *address) { RELEASE(free_memory(address, false)); }
int HOST_ALLOC(void **address, size_t size, unsigned flags) { DO(flags ? INVALID_VALUE : status_of(sim_alloc(address, size, true))); }
int HOST_FREE(void *address) { RELEASE(free_memory(address, true)); }

int API(MemcpyAsync)(void *dst, const void *src, size_t size, int kind, sim_stream *stream) {
  DO(status_of(kind == 4 ? sim_copy(stream, dst, src, size) : sim_violation("only the inferred kind of copy is known")));
}

int API(MemsetAsync)(void *dst, int byte, size_t size, sim_stream *stream) { DO(status_of(sim_fill(stream, dst, byte, size))); }
int API(StreamCreateWithFlags)(sim_stream **stream, unsigned flags) { DO(create_stream(stream, flags)); }
int API(StreamQuery)(sim_stream *stream) { DO(status_of(sim_stream_wait(stream, 0))); }
int API(StreamIsCapturing)(sim_stream *stream, int *capturing) { DO(is_capturing(stream, capturing)); }
int API(StreamWaitEvent)(sim_stream *stream, sim_event *event, unsigned flags) { DO(wait_event(stream, event, flags)); }
int API(StreamDestroy)(sim_stream *stream) { RELEASE(status_of(sim_stream_destroy(stream))); }
int API(EventCreate)(sim_event **event) { DO(status_of(sim_event_create(event))); }

int API(EventCreateWithFlags)(sim_event **event, unsigned flags) {
  DO(status_of(EVENT_FLAGS && flags <= 3 ? sim_event_create(event) : sim_violation("unknown event flags")));
}

int API(EventRecord)(sim_event *event, sim_stream *stream) { DO(status_of(sim_event_record(event, stream))); }
int API(EventQuery)(sim_event *event) { DO(status_of(sim_event_wait(event, 0))); }
int API(EventDestroy)(sim_event *event) { RELEASE(status_of(sim_event_destroy(event))); }
const char *API(GetErrorString)(int status) { return status_text(status); }
int API(GetLastError)(void) { return OK; }
