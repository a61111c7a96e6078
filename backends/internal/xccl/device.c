//go:build cgo && linux

#include <stdio.h>
#include <string.h>

#include "xccl.h"

#define CALL(slot, ...) XCCL_DEVICE_CALL(api, f, slot, __VA_ARGS__)

int xccl_device_status(const struct xccl_api *api, const char *slot, int status, struct xccl_failure *f) {
  if (status == 0) return XCCL_DONE;
  // A runtime remembers even "not ready" for the thread, where the check after someone's kernel launch would find it.
  if (api->ClearStatus) api->ClearStatus();
  if (status == XCCL_NOT_READY && (strcmp(slot, "EventQuery") == 0 || strcmp(slot, "StreamQuery") == 0)) return XCCL_PENDING;
  if (f->slot) return XCCL_FAILED;
  const char *text = NULL;
  if (api->StatusText) text = api->StatusText(status);
  else if (api->DriverStatusText(status, &text) != 0) text = NULL;
  *f = (struct xccl_failure){.slot = slot, .code = status, .of_device = true};
  snprintf(f->text, sizeof f->text, "%s", text ? text : "unknown error");
  return XCCL_FAILED;
}

int xccl_enter(const struct xccl_device *d, struct xccl_failure *f) {
  const struct xccl_api *api = d->api;
  return api->SetDevice ? CALL(SetDevice, d->ordinal) : CALL(DriverSetContext, d->context);
}

// Nobody repeats a release, so it gets a second try here and then goes ahead regardless.
void xccl_enter_to_release(const struct xccl_device *d, struct xccl_failure *f) {
  struct xccl_failure first = {0};
  if (xccl_enter(d, &first)) xccl_enter(d, f);
}

int xccl_device_count(const struct xccl_api *api, int *count, struct xccl_failure *f) {
  if (api->DriverInit && CALL(DriverInit, 0)) return XCCL_FAILED;
  return CALL(DeviceCount, count);
}

int xccl_device_describe(const struct xccl_api *api, int device, struct xccl_device_info *info, struct xccl_failure *f) {
  if (api->DriverDevice && CALL(DriverDevice, &device, device)) return XCCL_FAILED;
  if (api->DriverAttribute && CALL(DriverAttribute, &info->capability, XCCL_CAPABILITY_MAJOR, device)) return XCCL_FAILED;
  if (api->DeviceName && CALL(DeviceName, info->name, sizeof info->name - 1, device)) return XCCL_FAILED;
  return api->DeviceBusId ? CALL(DeviceBusId, info->bus_id, sizeof info->bus_id - 1, device) : XCCL_DONE;
}

int xccl_device_retain(struct xccl_device *d, struct xccl_failure *f) {
  const struct xccl_api *api = d->api;
  int device;
  if (!api->DriverRetain) return XCCL_DONE;
  return CALL(DriverDevice, &device, d->ordinal) ? XCCL_FAILED : CALL(DriverRetain, &d->context, device);
}

int xccl_acquire(const struct xccl_device *d, enum xccl_resource kind, size_t size, struct xccl_handle *out, struct xccl_failure *f) {
  const struct xccl_api *api = d->api;
  if (xccl_enter(d, f)) return XCCL_FAILED;
  if (kind == XCCL_PINNED) return CALL(HostAlloc, &out->pinned, size, 0);
  void *pointer = NULL;
  unsigned long long address = 0;
  int outcome = kind == XCCL_STREAM ? CALL(StreamCreate, &pointer, XCCL_STREAM_NON_BLOCKING)
                : api->Malloc       ? CALL(Malloc, &pointer, size)
                                    : CALL(DriverMalloc, &address, size);
  out->address = pointer ? (uintptr_t)pointer : address;
  return outcome;
}

int xccl_release(const struct xccl_device *d, enum xccl_resource kind, uintptr_t handle, struct xccl_failure *f) {
  const struct xccl_api *api = d->api;
  xccl_enter_to_release(d, f);
  if (kind == XCCL_STREAM) return CALL(StreamDestroy, (xccl_stream_t)handle);
  if (kind == XCCL_EVENT) return CALL(EventDestroy, (xccl_event_t)handle);
  if (kind == XCCL_PINNED) return CALL(HostFree, (void *)handle);
  return api->Free ? CALL(Free, (void *)handle) : CALL(DriverFree, handle);
}

int xccl_copy(const struct xccl_device *d, uintptr_t stream, uintptr_t dst, uintptr_t src, size_t size, struct xccl_failure *f) {
  const struct xccl_api *api = d->api;
  if (xccl_enter(d, f)) return XCCL_FAILED;
  return api->Memcpy ? CALL(Memcpy, (void *)dst, (void *)src, size, XCCL_COPY_INFERRED, (xccl_stream_t)stream)
                     : CALL(DriverMemcpy, dst, src, size, (xccl_stream_t)stream);
}

int xccl_zero(const struct xccl_device *d, uintptr_t stream, uintptr_t dst, size_t size, struct xccl_failure *f) {
  const struct xccl_api *api = d->api;
  if (xccl_enter(d, f)) return XCCL_FAILED;
  return api->Memset ? CALL(Memset, (void *)dst, 0, size, (xccl_stream_t)stream)
                     : CALL(DriverMemset, dst, 0, size, (xccl_stream_t)stream);
}

int xccl_stream_poll(const struct xccl_device *d, uintptr_t stream, struct xccl_failure *f) {
  const struct xccl_api *api = d->api;
  return xccl_enter(d, f) ? XCCL_FAILED : CALL(StreamQuery, (xccl_stream_t)stream);
}

int xccl_drain(const struct xccl_device *d, uintptr_t event, uintptr_t stream, bool *marked, struct xccl_failure *f) {
  const struct xccl_api *api = d->api;
  if (xccl_enter(d, f)) return XCCL_FAILED;
  if (!*marked) *marked = !CALL(EventRecord, (xccl_event_t)event, (xccl_stream_t)stream);
  // A record that fails does not show that the work has stopped.
  return *marked ? CALL(EventQuery, (xccl_event_t)event) : CALL(StreamQuery, (xccl_stream_t)stream);
}

int xccl_stream_capturing(const struct xccl_device *d, uintptr_t stream, struct xccl_failure *f) {
  const struct xccl_api *api = d->api;
  xccl_capture_t capture = 0;
  if (!api->StreamIsCapturing) return XCCL_DONE;
  if (xccl_enter(d, f) || CALL(StreamIsCapturing, (xccl_stream_t)stream, &capture)) return XCCL_FAILED;
  return capture ? XCCL_PENDING : XCCL_DONE;
}
