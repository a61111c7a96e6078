// Communicators, and the jobs that they run in the background.
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "family.h"

typedef struct { char internal[128]; } unique_id;

static char last_error[1024];
static pthread_mutex_t last_error_lock = PTHREAD_MUTEX_INITIALIZER;

__thread int group_depth;
static __thread bool leaked_group;
static __thread struct comm *thread_job;
static __thread bool thread_job_ended;
static __thread struct comm *grouped_abort;

int warn(int result, const char *text) {
  if (getenv("NCCL_DEBUG")) printf("NCCL WARN %s\n", text); // and never flushed
  pthread_mutex_lock(&last_error_lock);
  snprintf(last_error, sizeof last_error, "%s", text);
  pthread_mutex_unlock(&last_error_lock);
  return result;
}

int refuse(int result, const char *why) { return sim_violation("%s", why), warn(result, why); }
int injected(const char *call) { return warn(INTERNAL_ERROR, call); }

int result_of(enum sim_status status) {
  if (status == SIM_OK) return SUCCESS;
  return warn(status == SIM_INVALID ? INVALID_ARGUMENT : status == SIM_NO_DEVICE ? DEVICE_ERROR : SYSTEM_ERROR, sim_last_violation());
}

static int64_t now_us(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000 + t.tv_nsec / 1000;
}

int thread_is_fit(void) {
  if (leaked_group) return refuse(INVALID_USAGE, "a failed call left a group open on this thread");
  if (thread_job) return refuse(INVALID_USAGE, "this thread still holds the state of a call that was in progress");
  return SUCCESS;
}

static void release_thread(struct comm *c) {
  if (!c->thread) return;
  if (c->thread != &thread_job) sim_violation("a call in progress is concluded on another thread than made it");
  else thread_job = NULL;
  c->thread = NULL;
}

// Before 2.19 only GroupStart concludes a thread's job, and it can come a moment too early.
int finish_thread_job(void) {
  if (VERSION >= 21900 || !thread_job || thread_job->job != IDLE) return SUCCESS;
  if (!thread_job_ended) return thread_job_ended = true, INVALID_USAGE;
  release_thread(thread_job);
  return SUCCESS;
}

static int enter(struct comm *c) {
  if (!c || c->magic != ALIVE) return refuse(INVALID_ARGUMENT, "the communicator does not exist");
  if (atomic_exchange(&c->inside, true)) return refuse(INVALID_USAGE, "two threads are in one communicator");
  return SUCCESS;
}

int leave(struct comm *c, int result) {
  c->inside = false;
  return result;
}

static int state(struct comm *c) {
  return c->error ? c->error : sim_comm_error(c->sim) ? sim_comm_error(c->sim) : c->job ? IN_PROGRESS : SUCCESS;
}

int enter_ready(struct comm *c) {
  int result = enter(c);
  if (result) return result;
  if ((result = state(c)) == IN_PROGRESS) result = c->error = refuse(INVALID_ARGUMENT, "the previous call is still in progress");
  if (!result && VERSION >= 21900) release_thread(c);
  return result ? leave(c, result) : SUCCESS;
}

// Two ranks may share a device only if they pose as different hosts.
static uint64_t place(int device) {
  uint64_t host = 0;
  for (const char *id = getenv("NCCL_HOSTID"); id && *id; id++) host = host * 131 + *id;
  return host << 8 | device;
}

static int create(struct comm **out, const char *name, int size, int rank, bool blocking, bool inside) {
  sim_comm *sim;
  int result = result_of(sim_comm_open(&sim, name, size, rank, place(sim_device())));
  if (result) return result;
  struct comm *c = calloc(1, sizeof *c);
  *c = (struct comm){ALIVE, sim_device(), .blocking = blocking, .inside = inside, .sim = sim};
  __atomic_store_n(out, c, __ATOMIC_RELEASE);
  return SUCCESS;
}

static void die(int number) { _exit(128 + number); }

// A network plugin is loaded for the id or for joining, and may bring signal handlers.
static void load_plugin(void) {
  if (sim_option("STANDIN_PLUGIN", 0)) signal(SIGSEGV, die);
}

static int joined(struct comm *c) {
  load_plugin();
  if (sim_comm_await(c->sim, 0) != SIM_OK) return IN_PROGRESS;
  for (int a = 0; a < sim_comm_size(c->sim); a++)
    for (int b = 0; b < a; b++)
      if (sim_comm_note(c->sim, a) == sim_comm_note(c->sim, b)) return warn(INVALID_USAGE, "Duplicate GPU detected");
  return SUCCESS;
}

static int split(struct comm *c) {
  uint64_t posted[SIM_MAX_RANKS]; // color, then key
  if (!c->child) {
    if (!sim_comm_collect(c->sim, posted)) return IN_PROGRESS;
    int me = sim_comm_rank(c->sim), rank = 0, size = 0;
    for (int r = 0; r < sim_comm_size(c->sim); r++) {
      if ((int)(posted[r] >> 32) != c->color) continue;
      size++;
      rank += (int)posted[r] < (int)posted[me] || (posted[r] == posted[me] && r < me);
    }
    char name[SIM_NAME_SIZE];
    sim_derive_name(name, sim_comm_name(c->sim), c->split_round << 32 | c->color);
    int result = create(&c->child, name, size, rank, c->blocking, false);
    if (result) return result;
  }
  int result = joined(c->child);
  if (result != IN_PROGRESS) *c->child_out = c->child, c->child = NULL;
  return result;
}

// From 2.31 the ranks of a host wait for each other.
static void start_finalizing(struct comm *c) {
  c->finalized = true;
  if (VERSION >= 23100) sim_comm_post(c->sim, 0);
}

static int finalized(struct comm *c) {
  uint64_t posted[SIM_MAX_RANKS];
  return VERSION < 23100 || sim_comm_collect(c->sim, posted) ? SUCCESS : IN_PROGRESS;
}

static void advance(struct comm *c) {
  if (c->job == IDLE || (!c->aborting && (c->polls-- > 0 || now_us() < c->due_us))) return;
  int device = sim_device();
  sim_set_device(c->device);
  int result = c->aborting            ? INTERNAL_ERROR
               : c->job == JOINING    ? joined(c)
               : c->job == SPLITTING  ? split(c)
               : c->job == FINALIZING ? finalized(c)
                                      : launch(c);
  sim_set_device(device);
  if (result != IN_PROGRESS) c->job = IDLE, c->error = result;
}

int start_job(struct comm *c, int job) {
  c->job = job;
  bool connects = job == LAUNCHING && start_connecting(c);
  long delay = job == LAUNCHING ? sim_option("STANDIN_LAUNCH_US", 0) : 0;
  c->polls = 0;
  c->due_us = now_us() + delay;
  // Before 2.23, a non-blocking communicator too launches on the caller's thread unless it has to connect.
  if (c->blocking || (VERSION < 22300 && job == LAUNCHING && !connects && !delay)) {
    for (advance(c); c->job; advance(c)) usleep(200);
    return c->error;
  }
#ifndef FROM_RCCL
  if (VERSION < 22400 && c->device != 0 && sim_option("STANDIN_EXCLUSIVE", 0))
    return c->job = IDLE, c->error = warn(DEVICE_ERROR, "the job's thread cannot make a context on GPU 0");
#endif
  c->polls = 2;
  if (THREAD_BOUND) thread_job = c, thread_job_ended = false, c->thread = &thread_job;
  return IN_PROGRESS;
}

int API(GetVersion)(int *version) {
  if (sim_enter(__func__)) return injected(__func__);
  return *version = VERSION, SUCCESS;
}

int API(GetUniqueId)(unique_id *id) {
  if (sim_enter(__func__)) return injected(__func__);
  load_plugin();
  memset(id, 0x7f, sizeof *id);
  sim_unique_name(id->internal + sizeof *id - SIM_NAME_SIZE); // at the end, so that a short copy is noticed
  return SUCCESS;
}

static int init(struct comm **out, int size, unique_id *id, int rank, bool blocking) {
  if (id->internal[0] != 0x7f) return refuse(INVALID_ARGUMENT, "the id is damaged");
#ifdef HAS_MSCCL
  if (!getenv("RCCL_MSCCL_ENABLE")) return refuse(INVALID_USAGE, "MSCCL is on by default, and ranks may choose different programs");
  if (VERSION >= 22800 && !getenv("RCCL_DDA_ENABLE")) return refuse(INVALID_USAGE, "DDA is on by default, and cannot be aborted");
#endif
  int result = thread_is_fit();
  if (!result && group_depth) result = refuse(INVALID_USAGE, "joining inside a group");
  if (!result) result = create(out, id->internal + sizeof *id - SIM_NAME_SIZE, size, rank, blocking, true);
  if (!result) warn(SUCCESS, "NVML is not loaded, which does no harm");
  return result ? result : leave(*out, start_job(*out, JOINING));
}

int API(CommInitRank)(struct comm **out, int size, unique_id id, int rank) {
  return sim_enter(__func__) ? injected(__func__) : init(out, size, &id, rank, true);
}

#if VERSION >= 21403
// Returns whether the communicator is to be blocking, or -1.
static int read_config(const char *config) {
  size_t length = *(const size_t *)config;
  unsigned magic = *(const unsigned *)(config + 8), version = *(const unsigned *)(config + 12);
  int blocking = *(const int *)(config + 16);
  if (length < 24 || magic != 0xcafebeef || version < 21400 || version > VERSION || (blocking != 0 && blocking != 1))
    return refuse(-1, "the configuration is not initialised");
  for (size_t at = 20; at < length && at < 48; at += 4)
    if (*(const int *)(config + at) != (at == 32 || at == 36 ? 0 : INT_MIN)) return refuse(-1, "a field is set by accident");
  if (version >= 22700 && length >= 56 && getenv("NCCL_DEBUG")) printf("NCCL INFO Comm name %s\n", *(const char *const *)(config + 48));
  return sim_option(SETTING("COMM_BLOCKING"), blocking);
}

int API(CommInitRankConfig)(struct comm **out, int size, unique_id id, int rank, const char *config) {
  if (sim_enter(__func__)) return leaked_group = true, injected(__func__);
  int blocking = read_config(config);
  return blocking < 0 ? INVALID_ARGUMENT : init(out, size, &id, rank, blocking);
}

int API(CommFinalize)(struct comm *c) {
  if (sim_enter(__func__)) return injected(__func__);
  int result = enter_ready(c);
  if (result) return result;
  if (c->finalized) return leave(c, refuse(INVALID_ARGUMENT, "finalizing twice"));
  start_finalizing(c);
  return leave(c, start_job(c, FINALIZING));
}
#endif

#ifdef SPLIT_IS_UNKNOWN
int API(CommSplit)(void) { return refuse(INVALID_USAGE, "no header says what this split takes"); }
#elif VERSION >= 21801
// It returns 0 even while in progress, and writes *out later.
int API(CommSplit)(struct comm *c, int color, int key, struct comm **out, const char *config) {
  if (sim_enter(__func__)) return injected(__func__);
  if (color < 0) return refuse(INVALID_ARGUMENT, "a rank with no color crashes if the split fails");
  if (sim_option(SETTING("COMM_SPLIT_SHARE_RESOURCES"), 0)) return refuse(INVALID_USAGE, "the child would share the abort flag");
  if (config && read_config(config) != c->blocking) return refuse(INVALID_ARGUMENT, "the child has another mode");
  int result = enter_ready(c);
  if (result) return result;
  if ((result = thread_is_fit())) return leave(c, result);
  *(c->child_out = out) = NULL;
  c->color = color;
  c->split_round = sim_comm_post(c->sim, (uint64_t)color << 32 | (unsigned)key);
  result = start_job(c, SPLITTING);
  return leave(c, result == IN_PROGRESS ? SUCCESS : result);
}
#endif

static void end(struct comm *c) {
  c->magic = 0;
  release_thread(c);
  if (c->child) *c->child_out = c->child; // half made, and the caller's to abort
  free(c->calls);
  sim_comm_close(c->sim);
}

int API(CommDestroy)(struct comm *c) {
  bool fail = sim_enter(__func__);
  if (!c) return SUCCESS;
  int result = thread_is_fit();
  if (result || (result = enter_ready(c))) return refuse(result, "destroying a communicator that is not ready, which leaks it");
  if (sim_comm_busy(c->sim)) sim_violation("destroying a communicator with unfinished work, which waits for its peers");
  if (!c->finalized) start_finalizing(c);
  while (finalized(c)) usleep(200);
  end(c);
  return fail ? (leaked_group = true, injected(__func__)) : SUCCESS;
}

static int reclaim(struct comm *c) {
  int result = enter(c);
  if (!result) end(c);
  return result;
}

int API(CommAbort)(struct comm *c) {
  bool fail = sim_enter(__func__);
  if (!c) return SUCCESS;
  if (c->magic != ALIVE) return refuse(INVALID_ARGUMENT, "the communicator does not exist");
  c->aborting = true;
  sim_comm_stop_waiting(c->sim);
  int result = GROUPED_ABORT && group_depth ? (grouped_abort = c, SUCCESS) : reclaim(c);
  return fail ? injected(__func__) : result;
}

int finish_grouped_abort(void) {
  struct comm *c = grouped_abort;
  grouped_abort = NULL;
  return c ? reclaim(c) : SUCCESS;
}

// On a blocking communicator it only reads, so it may run beside another call.
int API(CommGetAsyncError)(struct comm *c, int *out) {
  if (sim_no_work && !c->job) return *out = SUCCESS, SUCCESS;
  if (sim_enter(__func__)) return injected(__func__);
  if (c && c->magic == ALIVE && c->blocking) return *out = sim_comm_error(c->sim), SUCCESS;
  int result = enter(c);
  if (result) return result;
  advance(c);
  *out = state(c);
  return leave(c, SUCCESS);
}

int API(CommCount)(struct comm *c, int *size) {
  if (sim_no_work && !c->thread) return *size = sim_comm_size(c->sim), SUCCESS;
  if (sim_enter(__func__)) return injected(__func__);
  int result = enter_ready(c);
  return result ? result : (*size = sim_comm_size(c->sim), leave(c, SUCCESS));
}

int API(DEVICE_QUERY)(struct comm *c, int *device) {
  if (sim_enter(__func__)) return injected(__func__);
  int result = enter_ready(c);
  return result ? result : (*device = c->device, leave(c, SUCCESS));
}

const char *API(GetErrorString)(int result) {
  static const char *const texts[] = {"no error",         "device error",  "system error", "internal error",
                                      "invalid argument", "invalid usage", "remote error", "in progress"};
  return result >= 0 && result <= IN_PROGRESS ? texts[result] : "unknown result code";
}

#if VERSION >= 21304
const char *API(GetLastError)(struct comm *ignored) { return (void)ignored, last_error; }
#endif
