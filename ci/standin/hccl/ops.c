// Collectives and messages: libhccl.so.
#define _GNU_SOURCE
#include <stdlib.h>

#include "model.h"

#define MAX_COUNT 0x7FFFFFFFFull

// CALL runs body with the communicator in use.
#define CALL(body)                                       \
  if (sim_no_work) return 0;                             \
  int result = begin(c, stream);                         \
  if (result) return result;                             \
  result = sim_enter(__func__) ? fail(HCCL_INTERNAL, "injected failure") : (body); \
  c->state = IDLE;                                       \
  return result

static int begin(struct comm *c, sim_stream *stream) {
  if (!c || !stream) return refuse(HCCL_PTR, "a null communicator or stream");
  if (hccl_enter()) return HCCL_RUNTIME;
  if (c->suspended) return fail(HCCL_SUSPENDED, "the communicator is suspended");
  if (change_stream(stream, 0, 0) & STREAM_CAPTURES) sim_violation("a call is captured into a graph, and so does not run");
  enum state seen = IDLE;
  if (atomic_compare_exchange_strong(&c->state, &seen, IN_USE)) return 0;
  return refuse(HCCL_PARA, "a communicator is used %s", seen == DESTROYED ? "after its end" : "by two threads");
}

static int check(struct comm *c, const struct sim_op *op, bool matrix) {
  bool reduces = op->kind == SIM_ALL_REDUCE || op->kind == SIM_REDUCE || op->kind == SIM_REDUCE_SCATTER ||
                 op->kind == SIM_REDUCE_SCATTER_V;
  if (!op->type || (reduces && !op->reduction)) return refuse(HCCL_PARA, "an unknown type or reduction");
  if (op->count > MAX_COUNT) return refuse(HCCL_PARA, "a count of %lu", op->count);
  if (!supported(op, sim_comm_size(c->sim), matrix) || (RELEASE < 900 && op->type >= SIM_E4M3))
    return refuse(HCCL_NOT_SUPPORT, "%s has no call %d of type %d with reduction %d", soc_name(), op->kind, op->type,
                  op->reduction);
  return sim_check(c->sim, op) ? fail(HCCL_PARA, sim_last_violation()) : 0;
}

static int issue(struct comm *c, sim_stream *stream, struct sim_op op, bool matrix) {
  bool uneven = op.send_counts || op.recv_counts, root = op.peer == sim_comm_rank(c->sim);
  if (op.kind != SIM_BARRIER) {
    if (!uneven && op.count == 0) return 0;
    if (!op.recv || (!op.send && (op.kind != SIM_SCATTER || root))) return refuse(HCCL_PTR, "a null buffer");
    if (uneven && op.send == op.recv) return refuse(HCCL_PARA, "sendBuf and recvBuf cannot be the same");
  }
  if (product() == DUO && (op.kind == SIM_BROADCAST || op.kind == SIM_REDUCE))
    return sim_violation("on a 300I Duo, Broadcast and Reduce succeed and do nothing"), 0;
  int result = check(c, &op, matrix);
  // The algorithm, and so the links, depend on the size. AlltoAllV gathers its counts on the host each time.
  uint64_t size_class = uneven || !op.count ? 0 : (64 - __builtin_clzll(op.count)) / 4;
  if (!result) result = comm_link(c, op.kind == SIM_ALL_TO_ALL_V ? 0 : op.kind << 8 | size_class);
  if (!result) result = comm_enqueue(c, stream, &op);
  // Nothing promises that the receive buffer of a rank other than the root stays unwritten.
  if (!result && op.kind == SIM_REDUCE && !root && sim_fill(stream, op.recv, 0x5b, op.count * sim_type_size(op.type)))
    result = fail(HCCL_PARA, sim_last_violation());
  return result;
}

#define OP(kind, dtype, ...) ((struct sim_op){kind, type_of(dtype), __VA_ARGS__})

int HcclAllReduce(void *send, void *recv, uint64_t count, int dtype, int op, struct comm *c, sim_stream *stream) {
  CALL(issue(c, stream, OP(SIM_ALL_REDUCE, dtype, reduction_of(op), 0, send, recv, count), false));
}

int HcclReduce(void *send, void *recv, uint64_t count, int dtype, int op, uint32_t root, struct comm *c,
               sim_stream *stream) {
  CALL(issue(c, stream, OP(SIM_REDUCE, dtype, reduction_of(op), root, send, recv, count), false));
}

int HcclBroadcast(void *buffer, uint64_t count, int dtype, uint32_t root, struct comm *c, sim_stream *stream) {
  CALL(issue(c, stream, OP(SIM_BROADCAST, dtype, 0, root, buffer, buffer, count), false));
}

int HcclAllGather(void *send, void *recv, uint64_t count, int dtype, struct comm *c, sim_stream *stream) {
  CALL(issue(c, stream, OP(SIM_ALL_GATHER, dtype, 0, 0, send, recv, count), false));
}

int HcclReduceScatter(void *send, void *recv, uint64_t count, int dtype, int op, struct comm *c, sim_stream *stream) {
  CALL(issue(c, stream, OP(SIM_REDUCE_SCATTER, dtype, reduction_of(op), 0, send, recv, count), false));
}

int HcclScatter(void *send, void *recv, uint64_t count, int dtype, uint32_t root, struct comm *c, sim_stream *stream) {
  CALL(issue(c, stream, OP(SIM_SCATTER, dtype, 0, root, send, recv, count), false));
}

int HcclAllGatherV(void *send, uint64_t count, void *recv, const uint64_t *counts, const uint64_t *offsets, int dtype,
                   struct comm *c, sim_stream *stream) {
  CALL(count != counts[sim_comm_rank(c->sim)]
           ? refuse(HCCL_PARA, "sendCount is not this rank's recvCount")
           : issue(c, stream, OP(SIM_ALL_GATHER_V, dtype, 0, 0, send, recv, count, NULL, NULL, counts, offsets), false));
}

int HcclReduceScatterV(void *send, const uint64_t *counts, const uint64_t *offsets, void *recv, uint64_t count,
                       int dtype, int op, struct comm *c, sim_stream *stream) {
  CALL(count != counts[sim_comm_rank(c->sim)]
           ? refuse(HCCL_PARA, "recvCount is not this rank's sendCount")
           : issue(c, stream, OP(SIM_REDUCE_SCATTER_V, dtype, reduction_of(op), 0, send, recv, count, counts, offsets),
                   false));
}

int HcclAlltoAll(void *send, uint64_t send_count, int send_type, void *recv, uint64_t recv_count, int recv_type,
                 struct comm *c, sim_stream *stream) {
  CALL(send_count != recv_count || send_type != recv_type
           ? refuse(HCCL_PARA, "the two sides of an AlltoAll differ")
           : issue(c, stream, OP(SIM_ALL_TO_ALL, send_type, 0, 0, send, recv, send_count), false));
}

int HcclAlltoAllV(void *send, const uint64_t *send_counts, const uint64_t *send_offsets, int send_type, void *recv,
                  const uint64_t *recv_counts, const uint64_t *recv_offsets, int recv_type, struct comm *c,
                  sim_stream *stream) {
  CALL(send_type != recv_type
           ? refuse(HCCL_PARA, "the two sides of an AlltoAllV differ in type")
           : issue(c, stream,
                   OP(SIM_ALL_TO_ALL_V, send_type, 0, 0, send, recv, 0, send_counts, send_offsets, recv_counts, recv_offsets),
                   false));
}

#if RELEASE >= 805
static int issue_matrix(struct comm *c, sim_stream *stream, void *send, void *recv, const uint64_t *matrix, int dtype) {
  int n = sim_comm_size(c->sim), rank = sim_comm_rank(c->sim);
  uint64_t in[SIM_MAX_RANKS], in_at[SIM_MAX_RANKS + 1] = {0}, out_at[SIM_MAX_RANKS + 1] = {0};
  const uint64_t *out = matrix + rank * n;
  for (int p = 0; p < n; p++) {
    in[p] = matrix[p * n + rank];
    in_at[p + 1] = in_at[p] + in[p];
    out_at[p + 1] = out_at[p] + out[p];
  }
  return issue(c, stream, OP(SIM_ALL_TO_ALL_V, dtype, 0, 0, send, recv, 0, out, out_at, in, in_at), true);
}

int HcclAlltoAllVC(void *send, const uint64_t *matrix, int send_type, void *recv, int recv_type, struct comm *c,
                   sim_stream *stream) {
  CALL(send_type != recv_type ? refuse(HCCL_PARA, "the two sides of an AlltoAllVC differ in type")
                              : issue_matrix(c, stream, send, recv, matrix, send_type));
}
#endif

int HcclBarrier(struct comm *c, sim_stream *stream) { CALL(issue(c, stream, OP(SIM_BARRIER, 0), false)); }

struct item {
  uint32_t receiving, padding;
  void *buffer;
  uint64_t count;
  int dtype;
  uint32_t peer;
};

// Sends go by falling rank from this one, and receives by rising rank, wrapping round. For one peer the 950 takes
// larger counts first, then higher types. Otherwise the order is as given.
static int compare_items(const void *x, const void *y, void *sim) {
  const struct item *a = *(struct item *const *)x, *b = *(struct item *const *)y;
  int rank = sim_comm_rank(sim), size = sim_comm_size(sim), way = a->receiving ? 1 : -1;
  if (a->receiving != b->receiving) return way;
  if (a->peer != b->peer) return (way * ((int)a->peer - rank) + size) % size - (way * ((int)b->peer - rank) + size) % size;
  if (product() == A950 && a->count != b->count) return a->count > b->count ? -1 : 1;
  return product() == A950 && a->dtype != b->dtype ? b->dtype - a->dtype : a < b ? -1 : 1;
}

static int issue_items(struct comm *c, sim_stream *stream, struct item *items, uint32_t n) {
  struct item **order = calloc(n + 1, sizeof *order);
  struct sim_op *ops = calloc(n + 1, sizeof *ops);
  for (uint32_t i = 0; i < n; i++) order[i] = &items[i];
  qsort_r(order, n, sizeof *order, compare_items, c->sim);
  int result = 0;
  for (uint32_t i = 0; i < n && !result; i++) {
    struct item *it = order[i];
    ops[i] = OP(it->receiving ? SIM_RECV : SIM_SEND, it->dtype, 0, it->peer, it->buffer, it->buffer, it->count);
    result = !it->buffer || it->receiving > 1 ? refuse(HCCL_PTR, "a bad item") : check(c, &ops[i], false);
  }
  if (!result) result = comm_enqueue_messages(c, stream, ops, n);
  free(order);
  free(ops);
  return result;
}

int HcclBatchSendRecv(struct item *items, uint32_t n, struct comm *c, sim_stream *stream) {
  CALL(issue_items(c, stream, items, n));
}
