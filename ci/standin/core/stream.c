// Streams, events and copies. Their structs are never freed, so that using one after its end is caught.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "internal.h"

enum { STREAM_MAGIC = 0x5354524d, EVENT_MAGIC = 0x45564e54, MAX_DEVICES = 64 };

struct sim_stream {
  int magic, device;
  sim_stream *next;
  struct task *head, *tail;
  uint64_t queued, wanted, finished; // counts of tasks
  pthread_cond_t wake, progress;
};

struct sim_event {
  int magic, device;
  sim_stream *stream;
  uint64_t place;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sim_stream *streams, *defaults[MAX_DEVICES];

static void wait_until(pthread_cond_t *cond, int64_t us) {
  struct timespec t = {us / 1000000, us % 1000000 * 1000};
  pthread_cond_clockwait(cond, &lock, CLOCK_MONOTONIC, &t);
}

static void *work(void *arg) {
  sim_stream *s = arg;
  pthread_mutex_lock(&lock);
  while (s->head || s->magic) {
    struct task *task = s->head;
    if (!task) {
      pthread_cond_wait(&s->wake, &lock);
    } else if (s->wanted <= s->finished && now_us() < task->due_us) {
      wait_until(&s->wake, task->due_us);
    } else {
      s->head = task->next;
      pthread_mutex_unlock(&lock);
      task->run(task);
      pthread_mutex_lock(&lock);
      s->finished++;
      pthread_cond_broadcast(&s->progress);
    }
  }
  sim_stream **link = &streams;
  while (*link != s) link = &(*link)->next;
  *link = s->next;
  pthread_mutex_unlock(&lock);
  return NULL;
}

// The lock is held.
static sim_stream *start(int device) {
  sim_stream *s = zalloc(sizeof *s);
  *s = (sim_stream){STREAM_MAGIC, device, streams, .wake = PTHREAD_COND_INITIALIZER, .progress = PTHREAD_COND_INITIALIZER};
  streams = s;
  pthread_t thread;
  if (pthread_create(&thread, NULL, work, s)) abort();
  pthread_detach(thread);
  return s;
}

// Hurries the stream on to place, and waits for it. The lock is held.
static enum sim_status reach(sim_stream *s, uint64_t place, long ms) {
  if (s->wanted < place) {
    s->wanted = place;
    pthread_cond_signal(&s->wake);
  }
  int64_t limit = ms < 0 ? INT64_MAX / 2 : now_us() + ms * 1000;
  while (s->finished < place) {
    if (now_us() >= limit) return SIM_PENDING;
    wait_until(&s->progress, limit);
  }
  return SIM_OK;
}

static enum sim_status need_device(void) {
  return sim_device() >= 0 ? SIM_OK : (sim_violation("a stream or event is used on a thread with no device"), SIM_NO_DEVICE);
}

enum sim_status stream_resolve(sim_stream **stream) {
  if (need_device()) return SIM_NO_DEVICE;
  int device = sim_device();
  pthread_mutex_lock(&lock);
  if (!*stream) *stream = defaults[device] = defaults[device] ? defaults[device] : start(device);
  sim_stream *s = streams;
  while (s && s != *stream) s = s->next;
  const char *wrong = !s || !s->magic ? "does not exist" : s->device != device ? "is not of the thread's device" : NULL;
  pthread_mutex_unlock(&lock);
  return wrong ? sim_violation("stream %p %s", (void *)*stream, wrong) : SIM_OK;
}

void stream_push(sim_stream *s, struct task *task) {
  task->next = NULL;
  task->due_us = now_us() + sim_option("STANDIN_LAG_US", 2000);
  pthread_mutex_lock(&lock);
  if (s->head) s->tail->next = task;
  else s->head = task, pthread_cond_signal(&s->wake);
  s->tail = task;
  s->queued++;
  pthread_mutex_unlock(&lock);
}

enum sim_status sim_stream_create(sim_stream **stream) {
  if (need_device()) return SIM_NO_DEVICE;
  pthread_mutex_lock(&lock);
  *stream = start(sim_device());
  pthread_mutex_unlock(&lock);
  sim_count("stream", 1);
  return SIM_OK;
}

enum sim_status sim_stream_destroy(sim_stream *s) {
  enum sim_status status = s ? stream_resolve(&s) : sim_violation("destroying the default stream");
  if (status) return status;
  pthread_mutex_lock(&lock);
  s->magic = 0;
  pthread_cond_signal(&s->wake);
  pthread_mutex_unlock(&lock);
  sim_count("stream", -1);
  return SIM_OK;
}

enum sim_status sim_stream_wait(sim_stream *s, long ms) {
  if (sim_no_work) return SIM_OK;
  enum sim_status status = stream_resolve(&s);
  if (status) return status;
  pthread_mutex_lock(&lock);
  status = reach(s, s->queued, ms);
  pthread_mutex_unlock(&lock);
  return status;
}

enum sim_status sim_device_wait(long ms) {
  enum sim_status status = need_device();
  pthread_mutex_lock(&lock);
  // A stream that ends meanwhile leaves the list, but still leads on to the rest of it.
  for (sim_stream *s = streams; s && !status; s = s->next)
    if (s->device == sim_device()) status = reach(s, s->queued, ms);
  pthread_mutex_unlock(&lock);
  return status;
}

struct copy {
  struct task task;
  struct view dst, src; // no src for a fill
  int byte;
  size_t size;
};

static void run_copy(struct task *task) {
  struct copy *c = (struct copy *)task;
  if (c->src.bytes) memcpy(c->dst.bytes, c->src.bytes, c->size);
  else memset(c->dst.bytes, c->byte, c->size);
  view_drop(&c->dst);
  view_drop(&c->src);
  free(c);
}

static enum sim_status queue_copy(sim_stream *s, void *dst, const void *src, bool fill, int byte, size_t size) {
  if (sim_no_work) return SIM_OK;
  struct copy c = {{.run = run_copy}, .byte = byte, .size = size};
  enum sim_status status = stream_resolve(&s);
  if (!status) status = view_hold(&c.dst, dst, size, s->device, true);
  if (!status && !fill) status = view_hold(&c.src, src, size, s->device, true);
  if (status || size == 0) return view_drop(&c.dst), status;
  stream_push(s, memcpy(zalloc(sizeof c), &c, sizeof c));
  return SIM_OK;
}

enum sim_status sim_copy(sim_stream *s, void *dst, const void *src, size_t size) {
  uintptr_t to = (uintptr_t)dst, from = (uintptr_t)src;
  if (to < from + size && from < to + size) return sim_violation("a copy's two sides overlap");
  return queue_copy(s, dst, src, false, 0, size);
}

enum sim_status sim_fill(sim_stream *s, void *dst, int byte, size_t size) {
  return queue_copy(s, dst, NULL, true, byte, size);
}

static enum sim_status check_event(sim_event *e) {
  if (need_device()) return SIM_NO_DEVICE;
  if (!e || e->magic != EVENT_MAGIC) return sim_violation("event %p does not exist", (void *)e);
  return e->device == sim_device() ? SIM_OK : sim_violation("event %p is not of the thread's device", (void *)e);
}

enum sim_status sim_event_create(sim_event **event) {
  if (need_device()) return SIM_NO_DEVICE;
  *event = zalloc(sizeof **event);
  **event = (sim_event){.magic = EVENT_MAGIC, .device = sim_device()};
  sim_count("event", 1);
  return SIM_OK;
}

enum sim_status sim_event_destroy(sim_event *e) {
  enum sim_status status = check_event(e);
  if (status) return status;
  e->magic = 0;
  sim_count("event", -1);
  return SIM_OK;
}

enum sim_status sim_event_record(sim_event *e, sim_stream *s) {
  if (sim_no_work) return SIM_OK;
  enum sim_status status = check_event(e);
  if (status || (status = stream_resolve(&s))) return status;
  pthread_mutex_lock(&lock);
  e->stream = s;
  e->place = s->queued;
  pthread_mutex_unlock(&lock);
  return SIM_OK;
}

enum sim_status sim_event_wait(sim_event *e, long ms) {
  if (sim_no_work) return SIM_OK;
  enum sim_status status = check_event(e);
  if (status) return status;
  pthread_mutex_lock(&lock);
  if (e->stream) status = reach(e->stream, e->place, ms);
  pthread_mutex_unlock(&lock);
  return status;
}

struct follow {
  struct task task;
  sim_event record;
};

static void run_follow(struct task *task) {
  sim_event *record = &((struct follow *)task)->record;
  pthread_mutex_lock(&lock);
  if (record->stream) reach(record->stream, record->place, -1);
  pthread_mutex_unlock(&lock);
  free(task);
}

enum sim_status sim_stream_follow(sim_stream *s, sim_event *e) {
  if (sim_no_work) return SIM_OK;
  enum sim_status status = check_event(e);
  if (status || (status = stream_resolve(&s))) return status;
  struct follow *f = zalloc(sizeof *f);
  pthread_mutex_lock(&lock);
  *f = (struct follow){{.run = run_follow}, *e};
  pthread_mutex_unlock(&lock);
  stream_push(s, &f->task);
  return SIM_OK;
}
