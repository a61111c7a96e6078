// The state behind CANN's libraries: threads, contexts, and communicators that block and time out but cannot abort.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "model.h"

struct context contexts[MAX_DEVICES];

static __thread char error_text[512];
static __thread bool error_unread;
static __thread int remembered_device = -1;

int fail(int code, const char *text) {
  snprintf(error_text, sizeof error_text, "EZ9999: Inner Error!\n        %s\n", text);
  error_unread = true;
  return code;
}

const char *take_error_text(void) {
  const char *text = error_unread ? error_text : NULL;
  error_unread = false;
  return text;
}

// For tests: the thread that last called HCCL.
static atomic_long last_thread;
long standin_last_thread(long unused) { return (void)unused, last_thread; }

int hccl_enter(void) {
  last_thread = gettid();
  if (sim_device() < 0) return refuse(HCCL_RUNTIME, "HCCL is called on a thread with no context");
  if (remembered_device < 0) remembered_device = sim_device();
  if (remembered_device == sim_device()) return 0;
  return refuse(HCCL_RUNTIME, "HCCL is called for device %d on a thread that it knows as device %d", sim_device(),
                remembered_device);
}

static _Atomic(sim_stream *) failed_streams[256];
static atomic_uint nfailed;

bool take_stream_failure(sim_stream *stream) {
  for (unsigned i = 0; stream && i < nfailed && i < 256; i++) {
    sim_stream *expected = stream;
    if (atomic_compare_exchange_strong(&failed_streams[i], &expected, NULL)) return true;
  }
  return false;
}

static void fail_stream(sim_stream *stream) { failed_streams[nfailed++ % 256] = stream; }

static int64_t now_ms(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000 + t.tv_nsec / 1000000;
}

static bool expired(int64_t since_ms, long limit_ms, sim_comm *sim) {
  return now_ms() - since_ms > (sim_failures() || sim_comm_error(sim) ? 100 : limit_ms);
}

struct watch {
  struct comm *comm;
  long limit_ms;
};

static void *watch(void *arg) {
  struct watch w = *(struct watch *)arg;
  free(arg);
  for (struct comm *c = w.comm; !c->closing && !c->timed_out; usleep(2000)) {
    if (!sim_comm_busy(c->sim) || !expired(c->issued_ms, w.limit_ms, c->sim)) continue;
    c->timed_out = true;
    fail_stream(c->stream);
    sim_comm_abort(c->sim);
  }
  return NULL;
}

static int meet(sim_comm *sim) {
  long limit_ms = sim_option("STANDIN_CONNECT_MS", 120000);
  for (int64_t start = now_ms(); sim_comm_await(sim, 10) == SIM_PENDING;)
    if (expired(start, limit_ms, sim)) return fail(HCCL_TIMEOUT, "not all ranks have connected");
  for (int r = 0; r < sim_comm_size(sim); r++) {
    uint64_t mine = sim_comm_note(sim, sim_comm_rank(sim)), theirs = sim_comm_note(sim, r);
    if (theirs >> 8 != mine >> 8) return refuse(HCCL_PARA, "ranks pass different configurations");
    if (theirs == mine && r != sim_comm_rank(sim)) return fail(HCCL_PARA, "two ranks use the same device");
  }
  return 0;
}

int comm_create(struct comm **comm, const char *name, uint32_t size, uint32_t rank, uint32_t settings) {
  struct context *context = &contexts[sim_device()];
  if (product() == DUO && context->blocks && !context->comms)
    return refuse(HCCL_INTERNAL, "a 300I Duo has device memory before its first communicator");
  if (atomic_exchange(&context->joining, true)) return refuse(HCCL_INTERNAL, "a device makes two communicators at once");
  sim_comm *sim = NULL;
  int result = sim_comm_open(&sim, name, size, rank, (uint64_t)settings << 8 | sim_device()) ? HCCL_PARA : meet(sim);
  context->joining = false;
  if (result) {
    if (sim) sim_comm_close(sim);
    return result;
  }
  struct comm *c = *comm = calloc(1, sizeof *c);
  struct watch *w = malloc(sizeof *w);
  c->sim = sim;
  *w = (struct watch){c, sim_option("STANDIN_EXEC_MS", 120000)};
  if (pthread_create(&c->watchdog, NULL, watch, w)) abort();
  context->comms++;
  return 0;
}

void comm_destroy(struct comm *c) {
  struct context *context = &contexts[sim_comm_device(c->sim)];
  c->closing = true;
  pthread_join(c->watchdog, NULL);
  if (sim_comm_busy(c->sim)) sim_violation("a communicator is destroyed while the device uses its buffers");
  sim_comm_close(c->sim);
  context->comms--;
  if (c->from_table) context->has_table = false;
}

int comm_link(struct comm *c, uint64_t key) {
  for (int i = 0; i < c->nlinks; i++)
    if (c->links[i] == key) return 0;
  uint64_t keys[SIM_MAX_RANKS];
  long limit_ms = sim_option("STANDIN_CONNECT_MS", 120000);
  int result = 0;
  sim_comm_post(c->sim, key);
  c->state = LINKING;
  for (int64_t start = now_ms(); !result && !sim_comm_collect(c->sim, keys); usleep(100)) {
    if (c->interrupted) result = fail(HCCL_INTERNAL, "Terminating operation due to external request");
    else if (expired(start, limit_ms, c->sim)) result = fail(HCCL_TIMEOUT, "a peer has not connected");
  }
  c->state = IN_USE;
  if (!result && c->interrupted) result = fail(HCCL_INTERNAL, "Terminating operation due to external request");
  if (!result && key && c->nlinks < 1024) c->links[c->nlinks++] = key;
  return result;
}

int comm_enqueue(struct comm *c, sim_stream *stream, const struct sim_op *ops, int n) {
  c->stream = stream;
  c->issued_ms = now_ms();
  if (sim_enqueue(c->sim, stream, ops, n)) return fail(HCCL_PARA, sim_last_violation());
  if (c->timed_out) fail_stream(stream);
  return 0;
}
