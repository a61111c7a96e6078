// NCCL's functions whose arguments the imitated kernel needs. Each notes them and calls the real one, which NCCL also
// exports with a p before its name. All other functions are found in NCCL itself.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "mock.h"

enum { NCCL_INVALID_ARGUMENT = 4, NCCL_IN_PROGRESS = 7 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// ---- Communicators ----

struct unique_id {
  char bytes[128];
};

int pncclCommInitRank(void **, int, struct unique_id, int);
int pncclCommInitRankConfig(void **, int, struct unique_id, int, void *);
int pncclCommSplit(void *, int, int, void **, void *);
int pncclCommAbort(void *);
int pncclCommDestroy(void *);
int pncclCommCount(void *, int *);
int pncclCommUserRank(void *, int *);

// Records are never freed, since a kernel may outlast its communicator.
struct record {
  struct comm comm;
  atomic_bool aborted;
  int splits;
  void *handle;
  void **slot; // where NCCL will write the handle, which a split does after it has returned
  struct record *next;
};
static struct record *records; // the newest first

static uint64_t hash(uint64_t state, const void *bytes, size_t size) { // FNV-1a
  for (size_t i = 0; i < size; i++) state = (state ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
  return state;
}

static struct record *expect(void **slot, uint64_t id, atomic_bool *shared_flag) {
  struct record *record = zalloc(sizeof *record);
  record->comm.id = id;
  record->comm.aborted = shared_flag ? shared_flag : &record->aborted;
  record->slot = slot;
  pthread_mutex_lock(&lock);
  record->next = records;
  records = record;
  pthread_mutex_unlock(&lock);
  return record;
}

// Takes the handle when the call that makes it returns, since the slot may not last.
static int settle(struct record *record, int result) {
  pthread_mutex_lock(&lock);
  if (record->slot && *record->slot) {
    record->handle = *record->slot;
    record->slot = NULL;
  }
  pthread_mutex_unlock(&lock);
  return result;
}

// Returns NULL for a handle that is not a communicator's, which NCCL will refuse.
static struct record *find(void *handle) {
  if (!handle) return NULL;
  pthread_mutex_lock(&lock);
  struct record *record = records;
  while (record && (record->slot ? *record->slot : record->handle) != handle) record = record->next;
  if (record) record->handle = handle, record->slot = NULL;
  pthread_mutex_unlock(&lock);
  return record;
}

static struct record *expect_first(void **slot, int size, const struct unique_id *id) {
  if (size > MAX_RANKS) fatal("a communicator can have at most %d ranks", MAX_RANKS);
  return expect(slot, hash(1, id, sizeof *id), NULL);
}

int ncclCommInitRank(void **handle, int size, struct unique_id id, int rank) {
  struct record *record = expect_first(handle, size, &id);
  return settle(record, pncclCommInitRank(handle, size, id, rank));
}

int ncclCommInitRankConfig(void **handle, int size, struct unique_id id, int rank, void *config) {
  struct record *record = expect_first(handle, size, &id);
  return settle(record, pncclCommInitRankConfig(handle, size, id, rank, config));
}

int ncclCommSplit(void *handle, int color, int key, void **child, void *config) {
  trace("ncclCommSplit, color %d", color);
  if (strikes(&settings.kill_in_split)) {
    usleep(300000); // for the peers to enter
    raise(SIGKILL);
  }
  struct record *parent = find(handle);
  if (!parent) return pncclCommSplit(handle, color, key, child, config);
  // A family that shares its resources has one abort flag.
  const char *share = getenv("NCCL_COMM_SPLIT_SHARE_RESOURCES");
  int which[] = {parent->splits++, color};
  struct record *record = expect(color < 0 ? NULL : child, hash(parent->comm.id, which, sizeof which),
                                 share && atoi(share) ? parent->comm.aborted : NULL);
  return settle(record, pncclCommSplit(handle, color, key, child, config));
}

static void forget(void *handle, bool abort) {
  struct record *record = find(handle);
  if (!record) return;
  if (abort) *record->comm.aborted = true;
  pthread_mutex_lock(&lock);
  record->handle = NULL;
  record->comm.ended = true;
  pthread_mutex_unlock(&lock);
}

int ncclCommAbort(void *handle) {
  trace("ncclCommAbort");
  forget(handle, true);
  return pncclCommAbort(handle);
}

int ncclCommDestroy(void *handle) {
  trace("ncclCommDestroy");
  forget(handle, false);
  return pncclCommDestroy(handle);
}

// ---- Operations that await their launch ----

static struct operation *noted; // the oldest first

void free_operations(struct operation *list) {
  for (struct operation *next; list; list = next) {
    next = list->next;
    free(list);
  }
}

struct operation *take_operations(struct stream *stream) {
  struct operation *taken = NULL, **end = &taken;
  pthread_mutex_lock(&lock);
  for (struct operation **link = &noted, *op; (op = *link);) {
    if (op->stream != stream) {
      link = &op->next;
      continue;
    }
    *link = op->next;
    op->next = NULL;
    if (op->comm->ended) free(op); // its launch failed, and its buffers may be gone
    else *end = op, end = &op->next;
  }
  pthread_mutex_unlock(&lock);
  return taken;
}

bool awaits_launch(struct stream *stream) {
  pthread_mutex_lock(&lock);
  struct operation *op = noted;
  while (op && (op->stream != stream || *op->comm->aborted)) op = op->next;
  pthread_mutex_unlock(&lock);
  return op;
}

static void note(struct operation op) {
  struct operation *copy = zalloc(sizeof *copy), **link = &noted;
  *copy = op;
  pthread_mutex_lock(&lock);
  while (*link) link = &(*link)->next;
  *link = copy;
  pthread_mutex_unlock(&lock);
}

static void note_message(struct operation op, enum sim_kind kind, int peer, size_t part) {
  size_t offset = part * op.count * sim_type_size(op.type);
  if (kind == SIM_SEND) op.send += offset;
  else op.recv += offset;
  op.kind = kind;
  op.peer = peer;
  note(op);
}

// NCCL makes sends and receives of Gather, Scatter and AlltoAll.
static void note_call(struct operation op) {
  bool all = op.kind == SIM_ALL_TO_ALL, root = op.comm->rank == op.peer;
  if (!all && op.kind != SIM_GATHER && op.kind != SIM_SCATTER) return note(op);
  if (!all) note_message(op, op.kind == SIM_GATHER ? SIM_SEND : SIM_RECV, op.peer, 0);
  for (int rank = 0; (all || root) && rank < op.comm->size; rank++) {
    if (op.kind != SIM_GATHER) note_message(op, SIM_SEND, rank, rank);
    if (op.kind != SIM_SCATTER) note_message(op, SIM_RECV, rank, rank);
  }
}

// ---- Collectives and messages ----

// By NCCL's numbers.
static const enum sim_type types[] = {SIM_I8,  SIM_U8,  SIM_I32, SIM_U32,  SIM_I64,  SIM_U64,
                                      SIM_F16, SIM_F32, SIM_F64, SIM_BF16, SIM_E4M3, SIM_E5M2};
static const enum sim_reduction reductions[] = {SIM_SUM, SIM_PROD, SIM_MAX, SIM_MIN, SIM_AVG};

static atomic_long calls;
long mockcuda_calls(void) { return calls; }

// Completes op, notes it, and returns true, unless there is no work to do or NCCL will refuse the call.
static bool before(struct operation *op, unsigned type, unsigned reduction, void *handle, void *stream) {
  if (settings.no_work || op->count == 0) return false;
  struct record *record = find(handle);
  if (!record || type >= sizeof types / sizeof *types || reduction >= sizeof reductions / sizeof *reductions) return false;
  struct comm *comm = op->comm = &record->comm;
  if (!comm->size && (pncclCommUserRank(handle, &comm->rank) != 0 || pncclCommCount(handle, &comm->size) != 0)) return false;
  op->type = types[type];
  op->reduction = reductions[reduction];
  op->stream = stream_of(stream);
  note_call(*op);
  return true;
}

// No launch follows a refusal. A collective on one rank has been launched by now, or was a plain copy.
static void after(const struct operation *op, int result) {
  bool refused = result != SUCCESS && result != NCCL_IN_PROGRESS, message = op->kind == SIM_SEND || op->kind == SIM_RECV;
  if (refused || (op->comm->size == 1 && !message)) free_operations(take_operations(op->stream));
}

// WRAP(name, kind, (parameters), (arguments), reduction, the operation's other fields...)
#define WRAP(name, KIND, parameters, arguments, reduction, ...)           \
  int p##name parameters;                                                 \
  int name parameters {                                                   \
    calls++;                                                              \
    if (settings.trace) trace(#name ", count %zu, type %d", count, type); \
    if (strikes(&settings.freeze_in_call)) raise(SIGSTOP);                \
    if (strikes(&settings.refuse_call)) return NCCL_INVALID_ARGUMENT;     \
    struct operation op = {.kind = KIND, .count = count, __VA_ARGS__};    \
    bool is_noted = before(&op, type, reduction, comm, stream);           \
    int result = p##name arguments;                                       \
    if (is_noted) after(&op, result);                                     \
    return result;                                                        \
  }

#define BUFFERS const void *send, void *recv, size_t count, int type
#define ON void *comm, void *stream
#define PLAIN(name, kind) \
  WRAP(name, kind, (BUFFERS, ON), (send, recv, count, type, comm, stream), 0, .send = send, .recv = recv)
#define REDUCING(name, kind) \
  WRAP(name, kind, (BUFFERS, int how, ON), (send, recv, count, type, how, comm, stream), how, .send = send, .recv = recv)
#define ROOTED(name, kind)                                                                                          \
  WRAP(name, kind, (BUFFERS, int root, ON), (send, recv, count, type, root, comm, stream), 0, .send = send, .recv = recv, \
       .peer = root)

REDUCING(ncclAllReduce, SIM_ALL_REDUCE)
REDUCING(ncclReduceScatter, SIM_REDUCE_SCATTER)
ROOTED(ncclBroadcast, SIM_BROADCAST)
PLAIN(ncclAllGather, SIM_ALL_GATHER)
WRAP(ncclReduce, SIM_REDUCE, (BUFFERS, int how, int root, ON), (send, recv, count, type, how, root, comm, stream), how,
     .send = send, .recv = recv, .peer = root)
WRAP(ncclSend, SIM_SEND, (const void *send, size_t count, int type, int peer, ON), (send, count, type, peer, comm, stream), 0,
     .send = send, .peer = peer)
WRAP(ncclRecv, SIM_RECV, (void *recv, size_t count, int type, int peer, ON), (recv, count, type, peer, comm, stream), 0,
     .recv = recv, .peer = peer)

#if NCCL_MINOR >= 28
ROOTED(ncclGather, SIM_GATHER)
ROOTED(ncclScatter, SIM_SCATTER)
PLAIN(ncclAlltoAll, SIM_ALL_TO_ALL)
#endif
