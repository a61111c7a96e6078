//go:build oneccl && cgo

#include "binding.h"

#include <limits.h>
#include <string.h>

static one_status failure(const char *call, int code, const char *text) {
  return (one_status){.call = call, .code = code, .text = strdup(text ? text : "")};
}

// Only 0 is a success. That includes "in progress", since oneCCL has no call that would tell how the work ended.
#define CALL(table, explanation, name, ...)                         \
  ({                                                                \
    int code = table->name(__VA_ARGS__);                            \
    code ? failure(#name, code, explanation) : (one_status){NULL};  \
  })
#define CCL(...) CALL(api, api->onecclGetLastError(NULL), __VA_ARGS__)
#define SYCL(...) CALL(shim, shim->gocclSyclLastError(), __VA_ARGS__)

// Returns the status of a call that writes its result to out.
#define RETURN_WITH(type, call)   \
  type out = 0;                   \
  one_status status = call;       \
  status.value = (uintptr_t)out;  \
  return status

one_status one_version(const one_api *api) { RETURN_WITH(int, CCL(onecclGetVersion, &out)); }
one_status one_set_device(const one_api *api, int device) { return CCL(onecclSetDevice, device); }
one_status one_new_id(const one_api *api, one_id *id) { return CCL(onecclGetUniqueId, id); }
one_status one_device_of(const one_api *api, one_handle comm) { RETURN_WITH(int, CCL(onecclCommDevice, (void *)comm, &out)); }
one_status one_destroy(const one_api *api, one_handle comm) { return CCL(onecclCommDestroy, (void *)comm); }

one_status one_join(const one_api *api, const one_id *id, int rank, int size, bool threads, int version) {
  // The library copies as much as its own release's structure has, so a longer one must find zeros.
  struct { one_config config; char spare[256]; } padded = {{
      .size = sizeof(one_config), .magic = 0xcafebeef, .version = version, .blocking = INT_MIN,
      .unused = {INT_MIN, INT_MIN, INT_MIN}, .split_share = INT_MIN, .multi_threaded = threads ? 1 : INT_MIN,
  }, {0}};
  RETURN_WITH(void *, CCL(onecclCommInitRankConfig, &out, size, *id, rank, &padded.config));
}

static one_status take_step(const one_api *api, const one_step *s, void *comm, void *queue) {
  void *dst = (void *)s->dst, *src = (void *)s->src;
  switch (s->kind) {
  case ONE_ALL_REDUCE: return CCL(onecclAllReduce, src, dst, s->count, s->dtype, s->op, comm, queue);
  case ONE_BROADCAST: return CCL(onecclBroadcast, src, dst, s->count, s->dtype, s->peer, comm, queue);
  case ONE_ALL_GATHER: return CCL(onecclAllGather, src, dst, s->count, s->dtype, comm, queue);
  case ONE_REDUCE_SCATTER: return CCL(onecclReduceScatter, src, dst, s->count, s->dtype, s->op, comm, queue);
  case ONE_ALL_TO_ALL: return CCL(onecclAllToAll, src, dst, s->count, s->dtype, comm, queue);
  case ONE_SEND: return CCL(onecclSend, src, s->count, s->dtype, s->peer, comm, queue);
  case ONE_RECV: break;
  }
  return CCL(onecclRecv, dst, s->count, s->dtype, s->peer, comm, queue);
}

one_status one_issue(one_batch *b) {
  const one_shim *shim = b->shim;
  void *queue = (void *)b->queue, *event = (void *)b->event;
  one_status status = b->after ? SYCL(gocclSyclQueueFollow, queue, (void *)b->after) : (one_status){NULL};
  b->begun = !status.call;
  b->marked = false;
  for (size_t i = 0; i < b->length && !status.call && !__atomic_load_n(&b->stop, __ATOMIC_RELAXED); i++)
    status = take_step(b->api, &b->steps[i], (void *)b->comm, queue);
  if (status.call || !shim) return status;
  status = SYCL(gocclSyclEventRecord, queue, &event);
  b->event = (one_handle)event;
  b->marked = !status.call;
  return status;
}

int one_shim_version(const one_shim *shim) { return shim->gocclSyclVersion(); }
one_status one_count_devices(const one_shim *shim) { RETURN_WITH(int, SYCL(gocclSyclDeviceCount, &out)); }
one_status one_describe(const one_shim *shim, int device, goccl_sycl_info *info) { return SYCL(gocclSyclDescribe, device, info); }
one_status one_alloc(const one_shim *shim, int device, size_t size) { RETURN_WITH(void *, SYCL(gocclSyclAlloc, device, size, 0, &out)); }
one_status one_free(const one_shim *shim, int device, one_handle memory) { return SYCL(gocclSyclFree, device, (void *)memory); }
one_status one_new_queue(const one_shim *shim, int device) { RETURN_WITH(void *, SYCL(gocclSyclQueueCreate, device, &out)); }
one_status one_free_queue(const one_shim *shim, one_handle queue) { return SYCL(gocclSyclQueueDestroy, (void *)queue); }
one_status one_check_queue(const one_shim *shim, int device, one_handle queue) { return SYCL(gocclSyclQueueCheck, device, (void *)queue); }
one_status one_poll_queue(const one_shim *shim, one_handle queue) {
  int done = -1;
  one_status status = SYCL(gocclSyclQueueQuery, (void *)queue, &done);
  status.value = done < 0 ? ONE_UNKNOWN : done ? ONE_IDLE : ONE_RUNNING;
  return status;
}

one_status one_poll_event(const one_shim *shim, one_handle event) { RETURN_WITH(int, SYCL(gocclSyclEventQuery, (void *)event, &out)); }
one_status one_free_event(const one_shim *shim, one_handle event) { return SYCL(gocclSyclEventDestroy, (void *)event); }

one_status one_alloc_pinned(const one_shim *shim, int device, size_t size, void **memory) {
  return SYCL(gocclSyclAlloc, device, size, 1, memory);
}

one_status one_copy(const one_shim *shim, one_handle queue, one_handle dst, one_handle src, size_t size) {
  return SYCL(gocclSyclCopy, (void *)queue, (void *)dst, (void *)src, size);
}
