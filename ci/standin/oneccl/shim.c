// libgoccl_sycl.so, over the simulator in place of SYCL. Queues and events are never freed, so that a late use is caught.
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

#ifndef VERSION
#define VERSION 1
#endif

enum { RUNTIME = 1, INVALID = 8, MEMORY_ALLOCATION = 9 }; // of sycl::errc

struct event {
  sim_event *sim;
  struct queue *queue;
};

struct info {
  char name[128], bus_id[32];
  int has_float64;
};

static __thread const char *last_error = "";

static int refuse(int code, const char *text) { return last_error = text, code; }
static int injected(void) { return refuse(RUNTIME, "an injected failure"); }
static int invalid(void) { return refuse(INVALID, sim_last_violation()); }

static int result_of(enum sim_status status) {
  return status == SIM_OK ? 0 : status == SIM_NO_MEMORY ? refuse(MEMORY_ALLOCATION, "cannot allocate") : invalid();
}

static bool enter_device(int device) {
  if (device < 0 || device >= sim_device_count()) return sim_violation("there is no device %d", device), false;
  sim_set_device(device);
  return true;
}

int gocclSyclVersion(void) { return VERSION; }
const char *gocclSyclLastError(void) { return last_error; }

int gocclSyclDeviceCount(int *count) {
  if (sim_enter(__func__)) return injected();
  *count = sim_device_count();
  return 0;
}

int gocclSyclDescribe(int device, struct info *info) {
  if (sim_enter(__func__)) return injected();
  if (!enter_device(device)) return invalid();
  *info = (struct info){"Intel(R) stand-in GPU", .has_float64 = !sim_option("STANDIN_NO_FLOAT64", 0)};
  snprintf(info->bus_id, sizeof info->bus_id, "0000:%02X:00.0", 0x3a + device);
  return 0;
}

int gocclSyclAlloc(int device, size_t size, int pinned, void **memory) {
  if (sim_enter(__func__)) return injected();
  if (!enter_device(device)) return invalid();
  enum sim_status status = sim_alloc(memory, size, pinned);
  if (status || pinned) return result_of(status);
  void *zeros = calloc(1, size);
  status = sim_copy_now(*memory, zeros, size);
  free(zeros);
  return result_of(status);
}

int gocclSyclFree(int device, void *memory) {
  bool fail = sim_enter(__func__);
  if (!enter_device(device)) return invalid();
  return result_of(sim_free(memory, sim_place_of(memory) == SIM_PINNED)) ?: fail ? injected() : 0;
}

int gocclSyclCopy(struct queue *q, void *dst, const void *src, size_t size) {
  if (sim_enter(__func__)) return injected();
  return enter_queue(q) ? result_of(sim_copy(q->stream, dst, src, size)) : invalid();
}

int gocclSyclQueueCreate(int device, struct queue **queue) {
  if (sim_enter(__func__)) return injected();
  if (!enter_device(device)) return invalid();
  struct queue *q = *queue = calloc(1, sizeof *q);
  *q = (struct queue){QUEUE_MAGIC, device, .in_order = true};
  return result_of(sim_stream_create(&q->stream));
}

// For tests: makes a queue one that runs its work in any order.
long standin_disorder(long queue) { return ((struct queue *)queue)->in_order = false; }

// For tests: makes a queue one on which some work has failed. As in SYCL, the rest still runs.
long standin_fail_queue(long queue) { return ((struct queue *)queue)->failure = RUNTIME; }

int gocclSyclQueueDestroy(struct queue *q) {
  bool fail = sim_enter(__func__);
  if (!enter_queue(q)) return invalid();
  q->magic = 0;
  return result_of(sim_stream_destroy(q->stream)) ?: fail ? injected() : 0;
}

int gocclSyclQueueCheck(int device, struct queue *q) {
  if (sim_enter(__func__)) return injected();
  if (!enter_queue(q)) return invalid();
  return !q->in_order ? refuse(RUNTIME, "it is not in order") : q->device != device ? refuse(RUNTIME, "it is of another device") : 0;
}

int gocclSyclQueueFollow(struct queue *q, struct event *e) {
  if (sim_enter(__func__)) return injected();
  return enter_queue(q) ? result_of(sim_stream_follow(q->stream, e->sim)) : invalid();
}

int gocclSyclEventRecord(struct queue *q, struct event **event) {
  if (sim_enter(__func__)) return injected();
  if (!enter_queue(q)) return invalid();
  if (!*event) {
    *event = calloc(1, sizeof **event);
    sim_event_create(&(*event)->sim);
  }
  (*event)->queue = q;
  return result_of(sim_event_record((*event)->sim, q->stream));
}

int gocclSyclEventDestroy(struct event *e) {
  bool fail = sim_enter(__func__);
  sim_set_device(e->queue->device);
  return result_of(sim_event_destroy(e->sim)) ?: fail ? injected() : 0;
}

static int answer(struct queue *q, enum sim_status status, int *done) {
  if (status == SIM_PENDING) notice_failures();
  else if (status) return invalid();
  *done = status == SIM_OK;
  return q->failure ? refuse(q->failure, "the queue's work has failed") : 0;
}

int gocclSyclQueueQuery(struct queue *q, int *done) {
  if (sim_enter(__func__)) return injected();
  return enter_queue(q) ? answer(q, sim_stream_wait(q->stream, 0), done) : invalid();
}

int gocclSyclEventQuery(struct event *e, int *done) {
  if (sim_enter(__func__)) return injected();
  sim_set_device(e->queue->device);
  return answer(e->queue, sim_event_wait(e->sim, 0), done);
}
