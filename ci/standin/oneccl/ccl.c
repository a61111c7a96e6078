// libccl.so.2 with its three plug-ins. It has no abort, and a send waits for its receive, in the order of the calls.
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { SUCCESS, ERROR, INVALID_ARGUMENT = 4, INVALID_USAGE, EXCEPTION = 11, NOT_IMPLEMENTED };
enum plugin { NONE, GPU, CPU, NOTHING };

struct id { char data[4096]; };

struct config {
  size_t size;
  unsigned magic, version;
  int blocking, cluster_size, min_ctas, max_ctas;
  const char *net_name;
  int split_share, multi_threaded;
  unsigned plugin;
};

static __thread int chosen_device = -1;
static __thread const char *last_error = "";

static int refuse(int code, const char *text) { return last_error = text, code; }
static int broken_rule(void) { return refuse(EXCEPTION, sim_last_violation()); }
#define VIOLATION(...) (sim_violation(__VA_ARGS__), broken_rule())

static bool variable_is(const char *name, const char *value) { return getenv(name) && strcmp(getenv(name), value) == 0; }

// A path is taken for the null plug-in's.
static enum plugin plugin(void) {
  const char *name = getenv("CCL_PLUGIN");
  if ((!name || !*name) && sim_option("STANDIN_NO_SYCL", 0)) return CPU; // the GPU plug-in does not load
  if (!name || !*name) return sim_device_count() > 0 ? GPU : NONE;
  if (variable_is("CCL_PLUGIN", "ONECCL_LEGACY")) return GPU;
  if (variable_is("CCL_PLUGIN", "ONECCL_LEGACY_CPU")) return CPU;
  return variable_is("CCL_PLUGIN", "ONECCL_NULL") || *name == '/' ? NOTHING : NONE;
}

static int enter(const char *call) {
  if (sim_enter(call)) return refuse(sim_option("STANDIN_RESULT", EXCEPTION), "an injected failure");
  return plugin() == NONE ? refuse(ERROR, "no plug-in could be loaded") : SUCCESS;
}

static int enter_comm(const char *call, struct comm *c) {
  if (!pthread_equal(c->thread, pthread_self())) return VIOLATION("%s is not on the thread that made the communicator", call);
  return enter(call);
}

const char *onecclGetLastError(struct comm *c) { return (void)c, last_error; }

int onecclGetVersion(int *version) { return enter(__func__) ?: (*version = sim_option("STANDIN_VERSION", 20220000), SUCCESS); }

int onecclSetDevice(uint32_t index) {
  int result = enter(__func__);
  if (result || plugin() == NOTHING) return result;
  if (plugin() == CPU) return refuse(NOT_IMPLEMENTED, "");
  if (index >= (uint32_t)sim_device_count()) return VIOLATION("device %u is past the end of the list", index);
  chosen_device = sim_option("STANDIN_FORGET", 0) ? -1 : (int)index;
  return SUCCESS;
}

// The name is at the end, so that an id which is cut short is noticed.
static char *name_in(struct id *id) { return id->data + sizeof id->data - SIM_NAME_SIZE; }

int onecclGetUniqueId(struct id *id) { return enter(__func__) ?: (sim_unique_name(name_in(id)), SUCCESS); }

static void destroy(struct comm *c) {
  if (c->sim) {
    comm_remove(c);
    sim_set_device(sim_comm_device(c->sim));
    if (c->host_stream) sim_stream_destroy(c->host_stream);
    sim_comm_close(c->sim);
  }
  free(c);
}

// One that is made to fail still meets its peers, which would otherwise wait for ever.
int onecclCommInitRankConfig(struct comm **comm, size_t ranks, struct id id, int rank, const struct config *config) {
  int result = enter(__func__);
  if (!config || config->size != sizeof *config || config->magic != 0xcafebeef || config->blocking == 1 || config->plugin)
    return VIOLATION("the configuration is not as its initializer makes it");
  struct comm *c = calloc(1, sizeof *c);
  c->thread = pthread_self();
  c->device = plugin() == NOTHING ? 0 : plugin() == CPU || chosen_device < 0 ? -1 : chosen_device + sim_option("STANDIN_SHIFT", 0);
  c->threads = config->multi_threaded == 1 && plugin() == GPU;
  if (plugin() != NOTHING && !variable_is("CCL_BACKEND", "stub")) {
    sim_set_device(c->device < 0 ? 0 : c->device);
    if (sim_comm_open(&c->sim, name_in(&id), ranks, rank, 0)) return free(c), broken_rule();
    if (c->device < 0) sim_stream_create(&c->host_stream);
    comm_add(c);
    sim_comm_await(c->sim, -1);
  }
  if (result) destroy(c);
  else *comm = c;
  return result;
}

int onecclCommInitRank(struct comm **comm, size_t ranks, struct id id, int rank) {
  return onecclCommInitRankConfig(comm, ranks, id, rank, &(struct config){sizeof(struct config), 0xcafebeef});
}

int onecclCommDestroy(struct comm *c) {
  int result = enter_comm(__func__, c);
  if (c->sim && sim_comm_busy(c->sim)) return VIOLATION("destroying a communicator that has unfinished work");
  destroy(c);
  return result;
}

int onecclCommDevice(struct comm *c, int *device) {
  int result = enter_comm(__func__, c);
  if (result) return result;
  if (c->device < 0) return refuse(plugin() == CPU ? NOT_IMPLEMENTED : INVALID_USAGE, "the communicator has no device");
  *device = c->device;
  return SUCCESS;
}

static bool is_message(const struct sim_op *op) { return op->kind == SIM_SEND || op->kind == SIM_RECV; }

static int enqueue(struct comm *c, sim_stream *stream, const struct sim_op *op) {
  if (sim_enqueue(c->sim, stream, op, 1)) return broken_rule();
  for (int peer = 0; peer < sim_comm_size(c->sim); peer++) c->calls_with[peer] += !is_message(op) || peer == op->peer;
  return SUCCESS;
}

// The simulator works only on device memory, so the buffers pass through some. The result is written last, however late.
static int run_on_host(struct comm *c, struct sim_op op) {
  size_t bytes = op.count * sim_type_size(op.type), all = bytes * sim_comm_size(c->sim);
  size_t in = op.kind == SIM_RECV ? 0 : op.kind == SIM_REDUCE_SCATTER || op.kind == SIM_ALL_TO_ALL ? all : bytes;
  size_t out = op.kind == SIM_SEND ? 0 : op.kind == SIM_ALL_GATHER || op.kind == SIM_ALL_TO_ALL ? all : bytes;
  if (sim_place_of(op.send) == SIM_DEVICE || sim_place_of(op.recv) == SIM_DEVICE) return VIOLATION("device memory without a queue");
  if (op.reduction && op.type == SIM_F16) return VIOLATION("reducing float16 may end the process on the CPU");
  char *memory;
  void *result_at = op.recv;
  sim_set_device(0);
  if (sim_alloc((void **)&memory, in + out, false)) return broken_rule();
  sim_copy_now(memory, op.send, in);
  op.send = memory;
  op.recv = memory + in;
  int result = enqueue(c, c->host_stream, &op);
  while (sim_stream_wait(c->host_stream, 10) == SIM_PENDING) notice_failures();
  if (!result && out) sim_copy_now(result_at, op.recv, out);
  sim_free(memory, false);
  return result ?: c->failed ? refuse(EXCEPTION, "the transport has failed") : SUCCESS;
}

static int call(const char *name, struct sim_op op, int dtype, int redop, struct comm *c, struct queue *q) {
  static const enum sim_type types[] = {SIM_I8, SIM_U8, SIM_I32, SIM_U32, SIM_I64, SIM_U64, SIM_F16, SIM_F32, SIM_F64, SIM_BF16};
  static const enum sim_reduction reductions[] = {SIM_SUM, SIM_PROD, SIM_MAX, SIM_MIN};
  int result = enter_comm(name, c);
  if (result || !c->sim || sim_no_work) return result;
  if (dtype < 0 || dtype > 9) return VIOLATION("%s: there is no type %d", name, dtype);
  if (redop < 0 || redop > 3) return VIOLATION("%s: reduction %d works only in some algorithms, or in none", name, redop);
  op.type = types[dtype];
  if (op.kind == SIM_ALL_REDUCE || op.kind == SIM_REDUCE_SCATTER) op.reduction = reductions[redop];
  if (op.count == 0) return VIOLATION("%s is empty", name);
  if (c->device < 0) return q ? VIOLATION("a communicator for the CPU is given a queue") : run_on_host(c, op);

  if (!enter_queue(q)) return broken_rule();
  if (!q->in_order) return VIOLATION("the queue is not in order");
  if (op.type == SIM_F64 && sim_option("STANDIN_NO_FLOAT64", 0)) return VIOLATION("this GPU has no float64");
  if (op.kind == SIM_BROADCAST && sim_place_of(op.send) != SIM_DEVICE) return VIOLATION("the send buffer is taken for the host's");
  c->last_queue = q;
  return enqueue(c, q->stream, &op);
}

#define ON struct comm *c, struct queue *q
#define OP(kind, peer_, send_, recv_) (struct sim_op){kind, .peer = peer_, .send = send_, .recv = recv_, .count = count}

int onecclAllReduce(void *send, void *recv, size_t count, int dtype, int redop, ON) {
  return call(__func__, OP(SIM_ALL_REDUCE, 0, send, recv), dtype, redop, c, q);
}

int onecclBroadcast(const void *send, void *recv, size_t count, int dtype, int root, ON) {
  return call(__func__, OP(SIM_BROADCAST, root, send, recv), dtype, 0, c, q);
}

int onecclAllGather(const void *send, void *recv, size_t count, int dtype, ON) {
  return call(__func__, OP(SIM_ALL_GATHER, 0, send, recv), dtype, 0, c, q);
}

int onecclReduceScatter(const void *send, void *recv, size_t count, int dtype, int redop, ON) {
  return call(__func__, OP(SIM_REDUCE_SCATTER, 0, send, recv), dtype, redop, c, q);
}

int onecclAllToAll(const void *send, void *recv, size_t count, int dtype, ON) {
  return call(__func__, OP(SIM_ALL_TO_ALL, 0, send, recv), dtype, 0, c, q);
}

int onecclSend(const void *send, size_t count, int dtype, int peer, ON) {
  return call(__func__, OP(SIM_SEND, peer, send, NULL), dtype, 0, c, q);
}

int onecclRecv(void *recv, size_t count, int dtype, int peer, ON) {
  return call(__func__, OP(SIM_RECV, peer, NULL, recv), dtype, 0, c, q);
}
