// The state behind CANN's libraries: threads, contexts, and communicators that block, time out and are suspended.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

static void die(int number) { _exit(128 + number); }

void take_signals(void) {
  const char *choice = getenv("ASCEND_COREDUMP_SIGNAL");
  if (!choice || strcmp(choice, "none") != 0) signal(SIGSEGV, die), signal(SIGTERM, die);
}

unsigned change_stream(sim_stream *stream, unsigned set, unsigned clear) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static struct entry { sim_stream *stream; unsigned flags; } entries[4096];
  static int used;
  pthread_mutex_lock(&lock);
  struct entry *e = entries;
  while (e < entries + used && e->stream != stream) e++;
  if (e == entries + 4096) abort();
  if (e == entries + used) entries[used++] = (struct entry){stream, 0};
  unsigned before = e->flags;
  if (!(e->flags = (before | set) & ~clear)) *e = entries[--used];
  pthread_mutex_unlock(&lock);
  return before;
}

static int64_t now_ms(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000 + t.tv_nsec / 1000000;
}

static bool expired(int64_t since_ms, long limit_ms, sim_comm *sim) {
  return now_ms() - since_ms > (sim_failures() || sim_comm_error(sim) ? 100 : limit_ms);
}

// The lock guards the list, and keeps its communicators from ending.
static pthread_mutex_t comms_lock = PTHREAD_MUTEX_INITIALIZER;
static struct comm *comms;

enum { MAX_PARTS = 1 + 2 * SIM_MAX_RANKS };

// Lists the communicator itself and its channels.
static int parts_of(struct comm *c, sim_comm *parts[MAX_PARTS]) {
  int n = 0;
  parts[n++] = c->sim;
  for (int i = 0; i < 2 * sim_comm_size(c->sim); i++)
    if ((parts[n] = c->channels[i / 2][i % 2])) n++;
  return n;
}

static bool busy(struct comm *c) {
  sim_comm *parts[MAX_PARTS];
  for (int n = parts_of(c, parts); n--;)
    if (sim_comm_busy(parts[n])) return true;
  return false;
}

static void *abort_part(void *part) { return sim_comm_abort(part), NULL; }

// Each part's work may be queued behind another's, so all are stopped at once.
static void abort_parts(sim_comm **parts, int n, bool whole_device) {
  pthread_t threads[n + 1];
  for (int i = 0; i < n; i++)
    if (pthread_create(&threads[i], NULL, abort_part, parts[i])) abort();
  if (whole_device) sim_device_wait(-1);
  for (int i = 0; i < n; i++) pthread_join(threads[i], NULL);
}

static void abort_comm(struct comm *c) {
  sim_comm *parts[MAX_PARTS];
  abort_parts(parts, parts_of(c, parts), false);
}

void abort_device(int device) {
  sim_comm *parts[32 * MAX_PARTS];
  int n = 0, current = sim_device();
  for (int d = 0; d < MAX_DEVICES; d++)
    if (contexts[d].joining) sim_violation("a device is aborted while a communicator is being made");
  pthread_mutex_lock(&comms_lock);
  for (struct comm *c = comms; c; c = c->next) {
    if (c->state == LINKING) sim_violation("a device is aborted while a call is setting up links");
    c->suspended = true;
    if (n > 31 * MAX_PARTS) abort();
    if (sim_comm_device(c->sim) == device) n += parts_of(c, parts + n);
  }
  sim_set_device(device);
  abort_parts(parts, n, true);
  sim_set_device(current);
  contexts[device].failed = false;
  pthread_mutex_unlock(&comms_lock);
}

// For tests: does what the end of the process would, on a chip that has no abort.
long standin_clear_device(long device) { return abort_device(device), 0; }

struct watch {
  struct comm *comm;
  long limit_ms;
};

static void *watch(void *arg) {
  struct watch w = *(struct watch *)arg;
  free(arg);
  for (struct comm *c = w.comm; !c->closing && !c->timed_out; usleep(2000)) {
    if (!busy(c) || c->unlimited || !expired(c->issued_ms, w.limit_ms, c->sim)) continue;
    struct context *context = &contexts[sim_comm_device(c->sim)];
    if (product() == A950 ? change_stream(c->stream, 0, 0) & STREAM_STOPS : context->stops_on_failure) {
      pthread_mutex_lock(&comms_lock);
      if (busy(c)) context->failed = true; // the work stays where it is
      pthread_mutex_unlock(&comms_lock);
    } else {
      c->timed_out = true;
      change_stream(c->stream, STREAM_FAILED, 0);
      abort_comm(c);
    }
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

static void count_config(const struct config *config, int delta) {
  static const char *const engines[] = {"engine-HOST", "engine-HOST_TS", "engine-AI_CPU", "engine-AIV"};
  sim_count(engines[config->engine], delta);
  sim_count("buffer-mb", delta * 2 * (int)config->buffer_mb);
}

static bool name_in_use(const char *name) {
  bool used = false;
  pthread_mutex_lock(&comms_lock);
  for (struct comm *c = comms; c; c = c->next)
    used |= *name && sim_comm_device(c->sim) == sim_device() && !strcmp(c->config.name, name);
  pthread_mutex_unlock(&comms_lock);
  return used;
}

int comm_create(struct comm **comm, const char *name, uint32_t size, uint32_t rank, const struct config *config) {
  take_signals(); // as a network plugin may
  if (name_in_use(config->name)) return refuse(HCCL_PARA, "the device already has a communicator %s", config->name);
  uint32_t settings = 0;
  for (size_t i = 0; i < sizeof *config; i++) settings = settings * 31 + ((const unsigned char *)config)[i];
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
  *c = (struct comm){.sim = sim, .config = *config, .first = context->comms++ == 0};
  count_config(config, 1);
  // Under AI_CPU HCCL makes streams of its own that stop on failure.
  if (config->engine == AI_CPU) context->stops_on_failure = true;
  *w = (struct watch){c, sim_option("STANDIN_EXEC_MS", 120000)};
  if (pthread_create(&c->watchdog, NULL, watch, w)) abort();
  pthread_mutex_lock(&comms_lock);
  c->next = comms;
  comms = c;
  pthread_mutex_unlock(&comms_lock);
  return 0;
}

void comm_destroy(struct comm *c) {
  struct context *context = &contexts[sim_comm_device(c->sim)];
  c->closing = true;
  pthread_join(c->watchdog, NULL);
  pthread_mutex_lock(&comms_lock);
  for (struct comm **link = &comms; *link;) {
    if ((*link)->parent == c && product() == A950) sim_violation("a 950's communicator is destroyed before its children");
    if (*link == c) *link = c->next;
    else link = &(*link)->next;
  }
  pthread_mutex_unlock(&comms_lock);
  if (busy(c)) sim_violation("a communicator is destroyed while the device uses its buffers"), abort_comm(c);
  sim_comm *parts[MAX_PARTS];
  for (int n = parts_of(c, parts); n--;) sim_comm_close(parts[n]);
  for (int i = 0; i < 2 && c->queues[i]; i++) sim_stream_destroy(c->queues[i]);
  count_config(&c->config, -1);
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
  for (int64_t start = now_ms(); !result && !sim_comm_collect(c->sim, keys); usleep(100))
    if (expired(start, limit_ms, c->sim)) result = fail(HCCL_TIMEOUT, "a peer has not connected");
  c->state = IN_USE;
  if (!result && key && c->nlinks < 1024) c->links[c->nlinks++] = key;
  return result;
}

static int link_peers(struct comm *c, const struct sim_op *ops, int n) {
  int rank = sim_comm_rank(c->sim), result = 0;
  long limit_ms = sim_option("STANDIN_CONNECT_MS", 120000);
  for (int i = 0; i < 2 * n; i++) {
    int peer = ops[i / 2].peer, receiving = i % 2;
    if (peer == rank || c->channels[peer][receiving]) continue;
    char name[SIM_NAME_SIZE];
    sim_comm *channel;
    sim_derive_name(name, sim_comm_name(c->sim), receiving ? peer << 8 | rank : rank << 8 | peer);
    if (sim_comm_open(&channel, name, 2, receiving, 0)) return fail(HCCL_INTERNAL, "cannot make a link");
    c->channels[peer][receiving] = channel;
  }
  int64_t start = now_ms();
  for (int i = 0; i < 2 * n && !result; i++) {
    sim_comm *channel = c->channels[ops[i / 2].peer][i % 2];
    while (channel && !result && sim_comm_await(channel, 0) == SIM_PENDING) {
      c->state = LINKING;
      usleep(100);
      if (expired(start, limit_ms, c->sim)) result = fail(HCCL_TIMEOUT, "a peer has not connected");
    }
  }
  c->state = IN_USE;
  return result;
}

static void begin_task(struct comm *c, sim_stream *stream, bool barrier) {
  // HcclBarrier asks for the longest wait, which only the device's task scheduler honours.
  c->unlimited = barrier && c->config.engine == (product() == A3 ? HOST : HOST_TS);
  c->stream = stream;
  c->issued_ms = now_ms();
  if (c->timed_out) change_stream(stream, STREAM_FAILED, 0);
}

int comm_enqueue(struct comm *c, sim_stream *stream, const struct sim_op *op) {
  begin_task(c, stream, op->kind == SIM_BARRIER);
  return sim_enqueue(c->sim, stream, op, 1) ? fail(HCCL_PARA, sim_last_violation()) : 0;
}

static enum sim_status follow(sim_stream *stream, sim_stream *leader) {
  sim_event *event;
  enum sim_status status = sim_event_create(&event);
  if (status) return status;
  if (!(status = sim_event_record(event, leader))) status = sim_stream_follow(stream, event);
  return sim_event_destroy(event), status;
}

int comm_enqueue_messages(struct comm *c, sim_stream *stream, const struct sim_op *ops, int n) {
  int result = link_peers(c, ops, n), nown = 0;
  if (result) return result;
  begin_task(c, stream, false);
  struct sim_op *own = calloc(n + 1, sizeof *own);
  for (int i = 0; i < n; i++)
    if (ops[i].peer == sim_comm_rank(c->sim)) own[nown++] = ops[i];
  enum sim_status status = sim_enqueue(c->sim, stream, own, nown);
  free(own);
  for (int q = 0; q < 2 && !status; q++)
    if (c->queues[q] || !(status = sim_stream_create(&c->queues[q]))) status = follow(c->queues[q], stream);
  for (int i = 0; i < n && !status; i++) {
    struct sim_op op = ops[i];
    int receiving = op.kind == SIM_RECV;
    sim_comm *channel = c->channels[op.peer][receiving];
    op.peer = !receiving;
    if (channel) status = sim_enqueue(channel, c->queues[receiving], &op, 1);
  }
  for (int q = 0; q < 2 && !status; q++) status = follow(stream, c->queues[q]);
  return status ? fail(HCCL_PARA, sim_last_violation()) : 0;
}
