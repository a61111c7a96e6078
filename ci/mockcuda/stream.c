// Streams, events and launches. A stream is a queue and a thread, and an event is a position in a stream.
#include <pthread.h>
#include <stdlib.h>

#include "mock.h"

struct work {
  void (*run)(void *);
  void *argument;
  struct work *next;
};

// Streams are never freed, since events may point to them.
struct stream {
  int device;
  bool has_thread, destroyed;
  atomic_bool capturing;
  _Atomic uint64_t queued, done;
  struct work *first, *last;
  pthread_cond_t changed;
  struct stream *next;
};

struct event {
  struct stream *stream; // NULL until it is recorded
  uint64_t position;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct stream *streams, *default_streams[MAX_GPUS];

static struct stream *new_stream_locked(void) {
  struct stream *stream = zalloc(sizeof *stream);
  *stream = (struct stream){.device = current_device(), .changed = PTHREAD_COND_INITIALIZER, .next = streams};
  return streams = stream;
}

// The handles 0, 1 (legacy) and 2 (per thread) all stand for one stream of the thread's device.
struct stream *stream_of(void *handle) {
  if ((uintptr_t)handle > 2) return handle;
  struct stream **stream = &default_streams[current_device()];
  pthread_mutex_lock(&lock);
  if (!*stream) *stream = new_stream_locked();
  pthread_mutex_unlock(&lock);
  return *stream;
}

static void *serve(void *argument) {
  struct stream *stream = argument;
  pthread_mutex_lock(&lock);
  while (stream->first || !stream->destroyed) {
    struct work *work = stream->first;
    if (!work) {
      pthread_cond_wait(&stream->changed, &lock);
      continue;
    }
    stream->first = work->next;
    pthread_mutex_unlock(&lock);
    work->run(work->argument);
    free(work);
    pthread_mutex_lock(&lock);
    stream->done++;
    pthread_cond_broadcast(&stream->changed);
  }
  pthread_mutex_unlock(&lock);
  return NULL;
}

void stream_queue(struct stream *stream, void (*run)(void *), void *argument) {
  struct work *work = zalloc(sizeof *work);
  *work = (struct work){run, argument, NULL};
  pthread_mutex_lock(&lock);
  if (stream->destroyed) fatal("work was queued on a destroyed stream");
  *(stream->first ? &stream->last->next : &stream->first) = work;
  stream->last = work;
  stream->queued++;
  if (!stream->has_thread) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, stream) != 0) fatal("cannot start a stream's thread");
    pthread_detach(thread);
    stream->has_thread = true;
  }
  pthread_cond_broadcast(&stream->changed);
  pthread_mutex_unlock(&lock);
}

static struct event end_of(struct stream *stream) { return (struct event){stream, stream->queued}; }
static bool reached(struct event event) { return !event.stream || event.stream->done >= event.position; }
bool stream_idle(struct stream *stream) { return reached(end_of(stream)); }

static int await(struct event event) {
  pthread_mutex_lock(&lock);
  while (!reached(event)) pthread_cond_wait(&event.stream->changed, &lock);
  pthread_mutex_unlock(&lock);
  return SUCCESS;
}

void await_device(int device) {
  size_t count = 0;
  pthread_mutex_lock(&lock);
  for (struct stream *stream = streams; stream; stream = stream->next) count++;
  struct event *ends = zalloc((count + 1) * sizeof *ends), *end = ends;
  for (struct stream *stream = streams; stream; stream = stream->next)
    if (device == ALL_DEVICES || device == stream->device) *end++ = end_of(stream);
  pthread_mutex_unlock(&lock);
  while (end > ends) await(*--end);
  free(ends);
}

// ---- Streams ----

int cuStreamCreate(struct stream **stream) {
  pthread_mutex_lock(&lock);
  *stream = new_stream_locked();
  pthread_mutex_unlock(&lock);
  return SUCCESS;
}

int cuStreamDestroy_v2(struct stream *stream) {
  pthread_mutex_lock(&lock);
  stream->destroyed = true;
  pthread_cond_broadcast(&stream->changed);
  pthread_mutex_unlock(&lock);
  return SUCCESS;
}

int cuStreamQuery(void *handle) { return stream_idle(stream_of(handle)) ? SUCCESS : NOT_READY; }
int cuStreamSynchronize(void *handle) { return await(end_of(stream_of(handle))); }

int cudaStreamGetId(void *handle, uint64_t *id) {
  *id = (uintptr_t)stream_of(handle);
  return SUCCESS;
}

ALIAS(cudaStreamCreateWithFlags, cuStreamCreate);
ALIAS(cudaStreamCreateWithPriority, cuStreamCreate);
ALIAS(cudaStreamDestroy, cuStreamDestroy_v2);
ALIAS(cudaStreamQuery, cuStreamQuery);
ALIAS(cudaStreamSynchronize, cuStreamSynchronize);

// ---- Capture. There are no graphs: a program can only see that a stream is capturing, and NCCL never does. ----

int cuStreamBeginCapture_v2(void *handle) {
  stream_of(handle)->capturing = true;
  return SUCCESS;
}

int cuStreamEndCapture(void *handle, void **graph) {
  stream_of(handle)->capturing = false;
  *graph = NULL;
  return SUCCESS;
}

int cuStreamIsCapturing(void *handle, int *status) {
  *status = stream_of(handle)->capturing;
  return SUCCESS;
}

int cudaStreamIsCapturing(void *handle, int *status) {
  (void)handle;
  *status = 0;
  return SUCCESS;
}

ALIAS(cudaStreamGetCaptureInfo, cudaStreamIsCapturing);
ALIAS(cudaStreamGetCaptureInfo_v2, cudaStreamIsCapturing);
ALIAS(cudaStreamGetCaptureInfo_v3, cudaStreamIsCapturing);
IGNORED(cudaThreadExchangeStreamCaptureMode)

// ---- Events ----

static struct event read_event(const struct event *event) {
  pthread_mutex_lock(&lock);
  struct event copy = *event;
  pthread_mutex_unlock(&lock);
  return copy;
}

int cuEventCreate(struct event **event) {
  *event = zalloc(sizeof **event);
  return SUCCESS;
}

int cuEventDestroy_v2(struct event *event) {
  free(event);
  return SUCCESS;
}

int cuEventQuery(struct event *event) { return reached(read_event(event)) ? SUCCESS : NOT_READY; }
int cuEventSynchronize(struct event *event) { return await(read_event(event)); }

int cudaEventRecord(struct event *event, void *handle) {
  struct stream *stream = stream_of(handle);
  pthread_mutex_lock(&lock);
  *event = end_of(stream);
  pthread_mutex_unlock(&lock);
  return SUCCESS;
}

// Only the program records through the driver. NCCL does it through the runtime, and rightly before a launch too.
int cuEventRecord(struct event *event, void *handle) {
  if (awaits_launch(stream_of(handle))) violation("an event was recorded before its kernel was launched");
  return cudaEventRecord(event, handle);
}

static void await_and_free(void *event) {
  await(*(struct event *)event);
  free(event);
}

int cuStreamWaitEvent(void *handle, struct event *event) {
  struct event now = read_event(event);
  if (reached(now)) return SUCCESS;
  struct event *copy = zalloc(sizeof *copy);
  *copy = now;
  stream_queue(stream_of(handle), await_and_free, copy);
  return SUCCESS;
}

ALIAS(cudaEventCreate, cuEventCreate);
ALIAS(cudaEventCreateWithFlags, cuEventCreate);
ALIAS(cudaEventDestroy, cuEventDestroy_v2);
ALIAS(cudaEventQuery, cuEventQuery);
ALIAS(cudaEventSynchronize, cuEventSynchronize);
ALIAS(cudaEventRecordWithFlags, cudaEventRecord);
ALIAS(cudaStreamWaitEvent, cuStreamWaitEvent);

// ---- Launches. Whichever kernel NCCL launches, the imitation runs in its place. ----

static int launch(void *handle) {
  struct stream *stream = stream_of(handle);
  if (stream->capturing) violation("a kernel was launched on a capturing stream");
  struct operation *operations = take_operations(stream);
  if (operations) stream_queue(stream, run_kernel, operations);
  return SUCCESS;
}

struct dimensions {
  unsigned x, y, z;
};

// The start of both CUlaunchConfig and cudaLaunchConfig_t.
struct launch_config {
  struct dimensions grid, block;
  size_t shared_memory;
  void *stream;
};

int cuLaunchKernelEx(const struct launch_config *config) { return launch(config->stream); }
ALIAS(cudaLaunchKernelExC, cuLaunchKernelEx);

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
int cuLaunchKernel(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared_memory, void *stream) {
  return launch(stream);
}

int cudaLaunchKernel(void *kernel, struct dimensions grid, struct dimensions block, void **arguments, size_t shared_memory,
                     void *stream) {
  return launch(stream);
}
#pragma GCC diagnostic pop

int cudaLaunchHostFunc(void *handle, void (*function)(void *), void *argument) {
  stream_queue(stream_of(handle), function, argument);
  return SUCCESS;
}

int cudaGetFuncBySymbol(void **kernel, void *symbol) {
  *kernel = symbol;
  return SUCCESS;
}

IGNORED(cudaFuncGetAttributes)
IGNORED(cudaFuncSetAttribute)
