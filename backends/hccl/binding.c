//go:build hccl && cgo

#include "binding.h"

#include <stdlib.h>
#include <string.h>

#define OK(result) ((cann_status){.value = (uintptr_t)(result)})

// CALL gives the status of one call through api, and TRY returns it if it failed.
#define CALL(name, ...) check(api, #name, api->name(__VA_ARGS__))
#define TRY(name, ...)                        \
  do {                                        \
    cann_status s_ = CALL(name, __VA_ARGS__); \
    if (s_.call) return s_;                   \
  } while (0)
#define ENTER(device)                 \
  const cann_api *api = (device).api; \
  TRY(aclrtSetCurrentContext, (device).context)
// A release that fails is never repeated, as that could free a thing twice. The step before it can be.
#define ENTER_TO_RELEASE(device)      \
  const cann_api *api = (device).api; \
  if (ignore(CALL(aclrtSetCurrentContext, (device).context))) TRY(aclrtSetCurrentContext, (device).context)

static cann_status check(const cann_api *api, const char *call, int code) {
  if (code == 0) return OK(0);
  const char *text = api->aclGetRecentErrMsg ? api->aclGetRecentErrMsg() : NULL;
  return (cann_status){.call = call, .code = code, .text = text ? strndup(text, 4096) : NULL};
}

// Drops a failure, and returns whether there was one. Its text was taken, so it cannot cling to the thread's next.
static int ignore(cann_status s) {
  free(s.text);
  return s.call != NULL;
}

cann_symbol cann_symbol_at(int index) {
  static const cann_symbol symbols[] = {
#define X(required, result, name, parameters) {#name, required},
      CANN_FUNCTIONS(X)
#undef X
      {NULL, 0}};
  return symbols[index];
}

void cann_version(const cann_api *api, char version[128]) {
  cann_package_version v = {0};
  if (api->aclsysGetVersionStr) ignore(CALL(aclsysGetVersionStr, (char[]){"hccl"}, v.version));
  if (!v.version[0] && api->aclsysGetCANNVersion) ignore(CALL(aclsysGetCANNVersion, CANN_PACKAGE_CANN, &v));
  memcpy(version, v.version, 127);
  version[127] = 0;
}

void cann_bus_id(const cann_api *api, int32_t ordinal, char id[64]) {
  memset(id, 0, 64);
  if (api->aclrtDeviceGetPCIBusId) ignore(CALL(aclrtDeviceGetPCIBusId, ordinal, id, 63));
}

const char *cann_chip(const cann_api *api) { return api->aclrtGetSocName(); }

// aclFinalize is never called: it would end ACL for everything else in the process.
cann_status cann_count_devices(const cann_api *api) {
  cann_status s = CALL(aclInit, NULL);
  if (s.call && s.code != CANN_REPEATED_INIT) return s;
  ignore(s);
  uint32_t count = 0;
  TRY(aclrtGetDeviceCount, &count);
  return OK(count);
}

// Despite its name, the function gives the number that aclrtSetDevice takes.
cann_status cann_ordinal(const cann_api *api, int32_t physical) {
  int32_t ordinal = 0;
  TRY(aclrtGetLogicDevIdByPhyDevId, physical, &ordinal);
  return OK(ordinal);
}

// This is the one aclrtSetDevice, since each adds a reference. The device's default context is the one that
// frameworks use, so their streams and memory work here.
cann_status cann_open_device(const cann_api *api, int32_t ordinal) {
  TRY(aclrtSetDevice, ordinal);
  cann_handle context = 0;
  cann_status s = CALL(aclrtGetCurrentContext, &context);
  if (!s.call) return OK(context);
  ignore(CALL(aclrtResetDevice, ordinal));
  return s;
}

cann_status cann_close_device(cann_device d) {
  ENTER_TO_RELEASE(d);
  return CALL(aclrtResetDevice, d.ordinal);
}

cann_status cann_abort_device(cann_device d, uint32_t timeout_ms) {
  ENTER(d);
  return CALL(aclrtDeviceTaskAbort, d.ordinal, timeout_ms);
}

cann_status cann_alloc(cann_device d, size_t size) {
  ENTER(d);
  cann_address address = 0;
  TRY(aclrtMalloc, &address, size, CANN_HUGE_FIRST);
  cann_status s = CALL(aclrtMemset, address, size, 0, size);
  if (!s.call) return OK(address);
  ignore(CALL(aclrtFree, address));
  return s;
}

cann_status cann_free(cann_device d, cann_address address) {
  ENTER_TO_RELEASE(d);
  return CALL(aclrtFree, address);
}

cann_status cann_alloc_pinned(cann_device d, size_t size, void **memory) {
  ENTER(d);
  return CALL(aclrtMallocHost, memory, size);
}

cann_status cann_free_pinned(cann_device d, cann_address address) {
  ENTER_TO_RELEASE(d);
  return CALL(aclrtFreeHost, address);
}

cann_status cann_copy(cann_device d, cann_handle stream, cann_address dst, cann_address src, size_t size, int kind) {
  ENTER(d);
  return CALL(aclrtMemcpyAsync, dst, size, src, size, kind, stream);
}

// By default a stream carries on after a task fails, its events complete, and only the next to synchronize with it
// is told. Set to stop, it makes every later query in the context return the error, until the device is aborted.
cann_status cann_new_stream(cann_device d) {
  ENTER(d);
  cann_handle stream = 0;
  TRY(aclrtCreateStream, &stream);
  cann_status s = CALL(aclrtSetStreamFailureMode, stream, CANN_STOP_ON_FAILURE);
  if (!s.call) return OK(stream);
  ignore(CALL(aclrtDestroyStream, stream));
  return s;
}

// The context's mode does not cover a stream on every chip. Setting the mode that a stream has succeeds (CANN 8.5
// and 9.2), and must be repeated, since the handle may by now be a new stream's.
cann_status cann_adopt_stream(cann_device d, cann_handle stream) {
  ENTER(d);
  int capturing = 0;
  cann_handle graph = 0;
  cann_status s = api->aclmdlRICaptureGetInfo ? CALL(aclmdlRICaptureGetInfo, stream, &capturing, &graph) : OK(0);
  if (s.call && s.code != CANN_NOT_SUPPORTED) return s;
  if (!ignore(s) && capturing) return OK(1);
  return CALL(aclrtSetStreamFailureMode, stream, CANN_STOP_ON_FAILURE);
}

cann_status cann_free_stream(cann_device d, cann_handle stream) {
  ENTER_TO_RELEASE(d);
  return CALL(aclrtDestroyStream, stream);
}

cann_status cann_free_event(cann_device d, cann_handle event) {
  ENTER_TO_RELEASE(d);
  return CALL(aclrtDestroyEvent, event);
}

cann_status cann_poll_stream(cann_device d, cann_handle stream) {
  ENTER(d);
  int state = !CANN_STREAM_COMPLETE;
  TRY(aclrtStreamQuery, stream, &state);
  return OK(state == CANN_STREAM_COMPLETE);
}

static cann_status poll_event(const cann_api *api, cann_handle event, cann_handle comm) {
  int state = !CANN_EVENT_COMPLETE;
  TRY(aclrtQueryEventStatus, event, &state);
  if (comm && api->HcclGetCommAsyncError) {
    int error = 0; // the 950 leaves it unwritten
    TRY(HcclGetCommAsyncError, comm, &error);
    if (error) return check(api, "HcclGetCommAsyncError", error);
  }
  return OK(state == CANN_EVENT_COMPLETE);
}

cann_status cann_poll_event(cann_device d, cann_handle event, cann_handle comm) {
  ENTER(d);
  return poll_event(api, event, comm);
}

int cann_claim_thread(int32_t ordinal) {
  static __thread int32_t owner = -1;
  if (owner < 0) owner = ordinal;
  return owner == ordinal;
}

uint32_t cann_capability(const cann_api *api) { return api->HcclGetCommConfigCapability(); }

cann_status cann_new_root_info(cann_device d, cann_root_info *info) {
  ENTER(d);
  return CALL(HcclGetRootInfo, info);
}

cann_status cann_join(cann_device d, cann_joining j) {
  ENTER(d);
  // The 950 copies and writes its own idea of the struct whatever our size says, so leave room for it to grow.
  union {
    cann_config c;
    char room[8192];
  } u;
  memset(&u, 0, sizeof u);
  u.c.size = sizeof u.c;
  u.c.magic = 0xf0f0f0f0;
  u.c.version = 11;
  u.c.traffic_class = u.c.service_level = u.c.qos = u.c.queue_depth = UINT32_MAX;
  u.c.exec_timeout = -1;
  u.c.symmetric_window = 16;
  u.c.mode = j.mode;
  u.c.deterministic = j.deterministic;
  u.c.buffer_size = j.buffer_size;
  memcpy(u.c.name, j.name, sizeof j.name - 1);

  cann_handle comm = 0;
  if (j.parent) TRY(HcclCreateSubCommConfig, &j.parent, j.size, j.members, j.id, j.rank, &u.c, &comm);
  else if (j.table) TRY(HcclCommInitClusterInfoConfig, j.table, j.rank, &u.c, &comm);
  else TRY(HcclCommInitRootInfoConfig, j.size, j.root, j.rank, &u.c, &comm);
  return OK(comm);
}

cann_status cann_destroy(cann_device d, cann_handle comm) {
  ENTER_TO_RELEASE(d);
  return CALL(HcclCommDestroy, comm);
}

static cann_status issue_step(const cann_batch *b, const cann_step *s) {
  const cann_api *api = b->device.api;
  const cann_handle comm = b->comm, stream = b->stream;
#define ARRAY(i) (b->words + s->first + (size_t)(i) * b->ranks)
  switch (s->call) {
  case CANN_ALL_REDUCE:
    return CALL(HcclAllReduce, s->src, s->dst, s->count, s->dtype, s->op, comm, stream);
  case CANN_REDUCE:
    return CALL(HcclReduce, s->src, s->dst, s->count, s->dtype, s->op, s->root, comm, stream);
  case CANN_BROADCAST:
    return CALL(HcclBroadcast, s->dst, s->count, s->dtype, s->root, comm, stream);
  case CANN_ALL_GATHER:
    return CALL(HcclAllGather, s->src, s->dst, s->count, s->dtype, comm, stream);
  case CANN_ALL_GATHER_V:
    return CALL(HcclAllGatherV, s->src, s->count, s->dst, ARRAY(0), ARRAY(1), s->dtype, comm, stream);
  case CANN_REDUCE_SCATTER:
    return CALL(HcclReduceScatter, s->src, s->dst, s->count, s->dtype, s->op, comm, stream);
  case CANN_REDUCE_SCATTER_V:
    return CALL(HcclReduceScatterV, s->src, ARRAY(0), ARRAY(1), s->dst, s->count, s->dtype, s->op, comm, stream);
  case CANN_SCATTER:
    return CALL(HcclScatter, s->src, s->dst, s->count, s->dtype, s->root, comm, stream);
  case CANN_ALL_TO_ALL:
    return CALL(HcclAlltoAll, s->src, s->count, s->dtype, s->dst, s->count, s->dtype, comm, stream);
  case CANN_ALL_TO_ALL_V:
    return CALL(HcclAlltoAllV, s->src, ARRAY(0), ARRAY(1), s->dtype, s->dst, ARRAY(2), ARRAY(3), s->dtype, comm,
                stream);
  case CANN_ALL_TO_ALL_VC:
    return CALL(HcclAlltoAllVC, s->src, ARRAY(0), s->dtype, s->dst, s->dtype, comm, stream);
  case CANN_MESSAGES:
    return CALL(HcclBatchSendRecv, b->items + s->first, (uint32_t)s->count, comm, stream);
  }
#undef ARRAY
  return (cann_status){.call = "issue_step", .code = s->call};
}

static cann_status issue_steps(const cann_batch *b) {
  const cann_api *api = b->device.api;
  if (b->after) TRY(aclrtStreamWaitEvent, b->stream, b->after);
  if (b->bridge) {
    // A wait holds on to the record that it saw, so the batch's own event can serve here first.
    TRY(aclrtRecordEvent, b->event, 0);
    TRY(aclrtStreamWaitEvent, b->stream, b->event);
  }
  for (uint32_t i = 0; i < b->nsteps && !__atomic_load_n(&b->stop, __ATOMIC_SEQ_CST); i++) {
    cann_status s = issue_step(b, &b->steps[i]);
    if (s.call) return s;
  }
  return OK(0);
}

cann_status cann_issue(cann_batch *b) {
  if (!cann_claim_thread(b->device.ordinal)) return OK(0);
  ENTER(b->device);
  cann_status s = b->oldest ? poll_event(api, b->oldest, b->comm) : OK(0);
  if (s.call) return s;
  b->oldest_done = s.value;
  if (!b->event) {
    cann_handle event = 0;
    TRY(aclrtCreateEventExWithFlag, &event, CANN_EVENT_SYNC); // only the Ex kind may be recorded again without a reset
    b->event = event;
  }
  b->begun = true;
  s = issue_steps(b);
  cann_status mark = CALL(aclrtRecordEvent, b->event, b->stream);
  b->marked = !mark.call;
  if (s.call) return ignore(mark), s;
  return b->marked && b->bridge ? CALL(aclrtStreamWaitEvent, 0, b->event) : mark;
}
