//go:build cgo && linux

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <time.h>

#include "xccl.h"

#define CALL(slot, ...) result_of(api, #slot, api->slot(__VA_ARGS__), f)
#define DEVICE_CALL(slot, ...) XCCL_DEVICE_CALL(api, f, slot, __VA_ARGS__)

// How long xccl_issue waits for one launch before it lets Go look at the context. From NCCL 2.23, every launch on a
// non-blocking communicator takes a new thread.
enum { SPIN_NS = 500000 };

const char *xccl_latest_warning(const struct xccl_api *api) {
  const char *text = api->GetLastError ? api->GetLastError(NULL) : NULL;
  return text ? text : "";
}

// The libraries log to C's stdout and never flush it, and neither does a Go program when it exits.
void xccl_buffer_stdout_by_line(void) { setvbuf(stdout, NULL, _IOLBF, 0); }

// "In progress" is no failure: settle follows every call that may say so.
static int result_of(const struct xccl_api *api, const char *slot, int result, struct xccl_failure *f) {
  if (result == 0 || result == XCCL_IN_PROGRESS) return XCCL_DONE;
  if (f->slot) return XCCL_FAILED;
  const char *text = api->GetErrorString(result);
  *f = (struct xccl_failure){.slot = slot, .code = result};
  snprintf(f->hint, sizeof f->hint, "%s", xccl_latest_warning(api));
  snprintf(f->text, sizeof f->text, "%s", text ? text : "unknown error");
  return XCCL_FAILED;
}

int xccl_version(const struct xccl_api *api, int *version, struct xccl_failure *f) { return CALL(GetVersion, version); }
int xccl_unique_id(const struct xccl_api *api, struct xccl_id *id, struct xccl_failure *f) { return CALL(GetUniqueId, id); }

struct xccl_config xccl_configure(bool blocking, const char *name) {
  return (struct xccl_config){
      .size = name ? sizeof(struct xccl_config) : offsetof(struct xccl_config, min_ctas),
      .magic = XCCL_CONFIG_MAGIC, .version = name ? XCCL_NAMED_CONFIG : XCCL_OLDEST_CONFIG, .blocking = blocking, .name = name,
      .cga_cluster_size = INT_MIN, .min_ctas = INT_MIN, .max_ctas = INT_MIN, .split_share = INT_MIN, .traffic_class = INT_MIN,
  };
}

int xccl_init(struct xccl_comm *c, const struct xccl_id *id, int rank, struct xccl_config config, struct xccl_failure *f) {
  const struct xccl_api *api = c->device->api;
  if (xccl_enter(c->device, f)) return XCCL_FAILED;
  c->unsettled = true;
  if (!api->CommInitRankConfig) return CALL(CommInitRank, &c->handle, c->size, *id, rank);
  return CALL(CommInitRankConfig, &c->handle, c->size, *id, rank, &config);
}

int xccl_split(struct xccl_comm *parent, int color, int key, struct xccl_comm *child, struct xccl_config config, struct xccl_failure *f) {
  const struct xccl_api *api = parent->device->api;
  if (xccl_enter(parent->device, f)) return XCCL_FAILED;
  parent->unsettled = true;
  return CALL(CommSplit, parent->handle, color, key, &child->handle, &config);
}

int xccl_finalize(struct xccl_comm *c, struct xccl_failure *f) {
  const struct xccl_api *api = c->device->api;
  if (xccl_enter(c->device, f)) return XCCL_FAILED;
  c->unsettled = true;
  return CALL(CommFinalize, c->handle);
}

static int async_state(struct xccl_comm *c, struct xccl_failure *f) {
  const struct xccl_api *api = c->device->api;
  int state = 0;
  if (CALL(CommGetAsyncError, c->handle, &state)) return XCCL_FAILED;
  return state == XCCL_IN_PROGRESS ? XCCL_PENDING : result_of(api, "CommGetAsyncError", state, f);
}

// Asks whether the library has finished with the latest call. A result of 0 proves nothing: CommSplit, and RCCL's
// Gather, Scatter and all-to-alls, return it while they are still in progress.
//
// Up to NCCL 2.26, such a call's job lives in the calling thread's local storage, even after it has finished, and the
// thread's next call for another communicator would corrupt it. So a thread_bound communicator must settle on the
// thread that called, which CommCount then clears (from 2.19), or an empty group (before).
int xccl_settle(struct xccl_comm *c, struct xccl_failure *f) {
  const struct xccl_api *api = c->device->api;
  int outcome = async_state(c, f), size;
  if (outcome) return outcome;
  if (c->thread_bound) {
    if (CALL(CommCount, c->handle, &size)) return XCCL_FAILED;
    int result = api->GroupStart();
    if (result == XCCL_INVALID_USAGE) return XCCL_PENDING; // the job has reported, but not yet ended
    if (result_of(api, "GroupStart", result, f) || CALL(GroupEnd)) return XCCL_FAILED;
  }
  c->unsettled = false;
  return XCCL_DONE;
}

static int64_t now_ns(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

static int settle_spinning(struct xccl_comm *c, struct xccl_failure *f) {
  int outcome = xccl_settle(c, f);
  if (outcome != XCCL_PENDING) return outcome;
  for (int64_t limit = now_ns() + SPIN_NS; outcome == XCCL_PENDING && now_ns() < limit; outcome = xccl_settle(c, f)) sched_yield();
  return outcome;
}

// The async error is read after the event, because a kernel that gives up also lets its event complete.
static int poll_event(struct xccl_comm *c, uintptr_t event, struct xccl_failure *f) {
  const struct xccl_api *api = c->device->api;
  int outcome = DEVICE_CALL(EventQuery, (xccl_event_t)event);
  return outcome == XCCL_FAILED || async_state(c, f) == XCCL_FAILED ? XCCL_FAILED : outcome;
}

int xccl_poll(uintptr_t comm, uintptr_t event) {
  struct xccl_comm *c = (struct xccl_comm *)comm;
  struct xccl_failure *f = &c->poll_failure;
  return !event ? async_state(c, f) : xccl_enter(c->device, f) ? XCCL_FAILED : poll_event(c, event, f);
}

// Finds the batch an event, and puts its stream behind the batch before it.
static int begin(struct xccl_comm *c, struct xccl_failure *f) {
  const struct xccl_api *api = c->device->api;
  int oldest = c->oldest ? poll_event(c, c->oldest, f) : XCCL_PENDING;
  if (oldest == XCCL_FAILED) return XCCL_FAILED;
  c->oldest_done = oldest == XCCL_DONE;
  if (!c->event) {
    xccl_event_t event;
    if (api->EventCreate ? DEVICE_CALL(EventCreate, &event) : DEVICE_CALL(EventCreateWithFlags, &event, XCCL_EVENT_NO_TIMING))
      return XCCL_FAILED;
    c->event = (uintptr_t)event;
  }
  if (c->after && DEVICE_CALL(StreamWaitEvent, (xccl_stream_t)c->stream, (xccl_event_t)c->after, 0)) return XCCL_FAILED;
  c->begun = true;
  return XCCL_DONE;
}

static int issue_one(struct xccl_comm *c, struct xccl_failure *f) {
  const struct xccl_api *api = c->device->api;
  const struct xccl_op *op = &c->ops[c->next++];
  void *send = (void *)op->send, *recv = (void *)op->recv;
#define ON c->handle, (xccl_stream_t)c->stream
  switch (op->kind) {
  case XCCL_SEND: return CALL(Send, send, op->count, op->dtype, op->peer, ON);
  case XCCL_RECV: return CALL(Recv, recv, op->count, op->dtype, op->peer, ON);
  case XCCL_ALL_REDUCE: return CALL(AllReduce, send, recv, op->count, op->dtype, op->redop, ON);
  case XCCL_REDUCE: return CALL(Reduce, send, recv, op->count, op->dtype, op->redop, op->peer, ON);
  case XCCL_BROADCAST: return CALL(Broadcast, send, recv, op->count, op->dtype, op->peer, ON);
  case XCCL_ALL_GATHER: return CALL(AllGather, send, recv, op->count, op->dtype, ON);
  case XCCL_REDUCE_SCATTER: return CALL(ReduceScatter, send, recv, op->count, op->dtype, op->redop, ON);
  case XCCL_GATHER: return CALL(Gather, send, recv, op->count, op->dtype, op->peer, ON);
  case XCCL_SCATTER: return CALL(Scatter, send, recv, op->count, op->dtype, op->peer, ON);
  case XCCL_ALL_TO_ALL: return CALL(AllToAll, send, recv, op->count, op->dtype, ON);
  case XCCL_ALL_TO_ALL_V: {
    const size_t *a = c->counts + op->count, n = c->size;
    return CALL(AllToAllv, send, a, a + n, recv, a + 2 * n, a + 3 * n, op->dtype, ON);
  }
  }
  return XCCL_FAILED;
}

static bool message_is_next(const struct xccl_comm *c) {
  return c->next < c->length && (c->ops[c->next].kind == XCCL_SEND || c->ops[c->next].kind == XCCL_RECV);
}

static int issue_messages(struct xccl_comm *c, struct xccl_failure *f) {
  const struct xccl_api *api = c->device->api;
  if (CALL(GroupStart)) return XCCL_FAILED;
  int outcome = XCCL_DONE;
  while (outcome == XCCL_DONE && message_is_next(c)) outcome = issue_one(c, f);
  return CALL(GroupEnd) ? XCCL_FAILED : outcome;
}

// Only the sends and receives share a group. The library reorders and fuses a group's collectives, which would break
// the list's order, and hang ranks that divide the same calls into different batches.
static int launch(struct xccl_comm *c, struct xccl_failure *f) {
  int outcome = c->unsettled ? xccl_settle(c, f) : XCCL_DONE;
  while (!outcome && c->next < c->length) {
    c->unsettled = true;
    outcome = message_is_next(c) ? issue_messages(c, f) : issue_one(c, f);
    if (!outcome) outcome = settle_spinning(c, f);
  }
  return outcome;
}

// The event is recorded once the last call has settled: until then its kernel may not be on the stream.
int xccl_issue(uintptr_t comm) {
  struct xccl_comm *c = (struct xccl_comm *)comm;
  const struct xccl_api *api = c->device->api;
  struct xccl_failure *f = &c->issue_failure;
  int outcome = xccl_enter(c->device, f);
  if (!outcome && !c->begun) outcome = begin(c, f);
  if (!outcome) outcome = launch(c, f);
  if (!outcome) outcome = DEVICE_CALL(EventRecord, (xccl_event_t)c->event, (xccl_stream_t)c->stream);
  c->marked = !outcome;
  return outcome;
}

// Makes the call that another thread is blocked in return. CommAbort alone would free the communicator under that
// thread. Inside a group it only raises the abort flag, and leaves the freeing to GroupEnd.
//
// After true, this thread must call xccl_end with XCCL_AFTER_INTERRUPT, once the other has left the library.
// After false, nothing has happened: a call that joins may not have written the handle yet.
bool xccl_interrupt(struct xccl_comm *c, struct xccl_failure *f) {
  const struct xccl_api *api = c->device->api;
  xccl_comm_t handle = __atomic_load_n(&c->handle, __ATOMIC_ACQUIRE);
  if (!handle) return false;
  xccl_enter_to_release(c->device, f);
  if (CALL(GroupStart)) return false;
  CALL(CommAbort, handle);
  return true;
}

int xccl_end(const struct xccl_device *d, xccl_comm_t handle, enum xccl_ending how, struct xccl_failure *f) {
  const struct xccl_api *api = d->api;
  if (how == XCCL_AFTER_INTERRUPT) return CALL(GroupEnd);
  if (!handle) return XCCL_DONE;
  xccl_enter_to_release(d, f);
  return how == XCCL_ABORT ? CALL(CommAbort, handle) : CALL(CommDestroy, handle);
}
