// Groups and data calls.
#include <stdlib.h>

#include "family.h"

static __thread struct call *group;
static __thread int group_length, group_error;

static bool is_message(const struct call *call) { return call->op.kind == SIM_SEND || call->op.kind == SIM_RECV; }

// A group's collectives keep no order, so here they run backwards, and before its messages.
int launch(struct comm *c) {
  int n = 0, result = connected(c);
  if (result) return result;
  struct sim_op *messages = calloc(c->length, sizeof *messages);
  for (int i = c->length - 1; i >= 0 && !result; i--)
    if (!is_message(&c->calls[i])) result = result_of(sim_enqueue(c->sim, c->calls[i].stream, &c->calls[i].op, 1));
  for (int i = 0; i < c->length; i++)
    if (is_message(&c->calls[i])) messages[n++] = c->calls[i].op;
  if (!result) result = result_of(sim_enqueue(c->sim, c->calls[0].stream, messages, n));
  free(messages);
  free(c->calls);
  c->calls = NULL;
  return result;
}

static int close_group(void) {
  if (--group_depth > 0) return SUCCESS;
  struct call *calls = group;
  int length = group_length, result = group_error;
  group = NULL;
  group_length = group_error = 0;
  int aborted = finish_grouped_abort();
  if (!result) result = aborted;
  if (result || length == 0 || (result = enter_ready(calls->comm))) return free(calls), result;
  struct comm *c = calls->comm;
  c->calls = calls;
  c->length = length;
  return leave(c, start_job(c, LAUNCHING));
}

int API(GroupStart)(void) {
  if (sim_enter(__func__)) return injected(__func__);
  int result = finish_thread_job();
  if (result || (result = thread_is_fit())) return result;
  if (group_depth++ == 0 && !sim_no_work) sim_count("open-group", 1);
  return SUCCESS;
}

int API(GroupEnd)(void) {
  if (sim_enter(__func__)) group_error = injected(__func__);
  if (group_depth == 0) return refuse(INVALID_USAGE, "no group is open on this thread");
  if (group_depth == 1 && !sim_no_work) sim_count("open-group", -1);
  return close_group();
}

static int translate(struct comm *c, struct sim_op *op, int dtype, int redop) {
  static const enum sim_type types[] = {SIM_I8,  SIM_U8,  SIM_I32, SIM_U32,  SIM_I64,  SIM_U64,
                                        SIM_F16, SIM_F32, SIM_F64, SIM_BF16, SIM_E4M3, SIM_E5M2};
  static const enum sim_reduction reductions[] = {SIM_SUM, SIM_PROD, SIM_MAX, SIM_MIN, SIM_AVG};
  int type_count = VERSION >= FLOAT8_SINCE ? 12 : VERSION >= 21003 ? 10 : 9, redop_count = VERSION >= 21003 ? 5 : 4;
  if (dtype < 0 || dtype >= type_count) return refuse(INVALID_ARGUMENT, "invalid type");
  if (redop < 0 || redop >= redop_count) return refuse(INVALID_ARGUMENT, "invalid reduction operation");
  if (dtype >= 10 && op->kind != SIM_SEND && op->kind != SIM_RECV) {
    bool reduces = op->kind == SIM_ALL_REDUCE || op->kind == SIM_REDUCE || op->kind == SIM_REDUCE_SCATTER;
    if (reductions[redop] == SIM_AVG && sim_comm_size(c->sim) == 1) return refuse(INVALID_ARGUMENT, "one rank has no such kernel");
#ifdef FROM_RCCL
    if (reduces) return refuse(INVALID_ARGUMENT, "this device would reduce 8-bit floats as FNUZ");
#else
    if ((reduces || VERSION < 22803) && sim_option("STANDIN_CAPABILITY", 9) < 9) return refuse(INVALID_ARGUMENT, "8-bit floats need sm90");
#endif
  }
  op->type = types[dtype];
  op->reduction = reductions[redop];
  return SUCCESS;
}

static int check(struct comm *c, struct sim_op *op, int dtype, int redop) {
  int result = enter_ready(c);
  if (result) return result;
  if (!(result = thread_is_fit()) && !(result = translate(c, op, dtype, redop))) result = result_of(sim_check(c->sim, op));
  if (!result && group_length && group->comm != c) result = refuse(INVALID_USAGE, "one group has two communicators");
  return leave(c, result);
}

static int call(const char *name, struct sim_op op, int dtype, int redop, struct comm *c, sim_stream *stream) {
  if (sim_no_work) return SUCCESS;
  int result = sim_enter(name) ? injected(name) : check(c, &op, dtype, redop);
  struct call entry = {op, c, stream};
  group_depth++;
  if (result) {
    group_error = result;
  } else if (op.count || op.send_counts || is_message(&entry)) { // an empty collective is no barrier
    group = realloc(group, (group_length + 1) * sizeof *group);
    group[group_length++] = entry;
  }
  int closed = close_group();
  return result ? result : closed;
}

#define ON struct comm *c, sim_stream *stream
#define OP(kind, peer_) (struct sim_op){kind, .peer = peer_, .send = send, .recv = recv, .count = count}

int API(AllReduce)(const void *send, void *recv, size_t count, int dtype, int redop, ON) {
  return call(__func__, OP(SIM_ALL_REDUCE, 0), dtype, redop, c, stream);
}

int API(Reduce)(const void *send, void *recv, size_t count, int dtype, int redop, int root, ON) {
  return call(__func__, OP(SIM_REDUCE, root), dtype, redop, c, stream);
}

int API(Broadcast)(const void *send, void *recv, size_t count, int dtype, int root, ON) {
  return call(__func__, OP(SIM_BROADCAST, root), dtype, 0, c, stream);
}

int API(AllGather)(const void *send, void *recv, size_t count, int dtype, ON) {
  return call(__func__, OP(SIM_ALL_GATHER, 0), dtype, 0, c, stream);
}

int API(ReduceScatter)(const void *send, void *recv, size_t count, int dtype, int redop, ON) {
  return call(__func__, OP(SIM_REDUCE_SCATTER, 0), dtype, redop, c, stream);
}

#if (VERSION >= 2703 && VERSION < 10000) || VERSION >= 20900
int API(Send)(const void *send, size_t count, int dtype, int peer, ON) {
  void *recv = NULL;
  return call(__func__, OP(SIM_SEND, peer), dtype, 0, c, stream);
}

int API(Recv)(void *recv, size_t count, int dtype, int peer, ON) {
  const void *send = NULL;
  return call(__func__, OP(SIM_RECV, peer), dtype, 0, c, stream);
}
#endif

#ifdef ALL_TO_ALL
static int composite(const char *name, struct sim_op op, int dtype, ON) {
#ifdef FROM_RCCL
  if ((op.kind == SIM_ALL_TO_ALL || op.kind == SIM_ALL_TO_ALL_V) && sim_comm_size(c->sim) == 1)
    return refuse(INTERNAL_ERROR, "an all-to-all on one GPU hangs");
  int result = call(name, op, dtype, 0, c, stream);
  return result == IN_PROGRESS ? SUCCESS : result;
#else
  return call(name, op, dtype, 0, c, stream);
#endif
}

int API(Gather)(const void *send, void *recv, size_t count, int dtype, int root, ON) {
  return composite(__func__, OP(SIM_GATHER, root), dtype, c, stream);
}

int API(Scatter)(const void *send, void *recv, size_t count, int dtype, int root, ON) {
  return composite(__func__, OP(SIM_SCATTER, root), dtype, c, stream);
}

int API(ALL_TO_ALL)(const void *send, void *recv, size_t count, int dtype, ON) {
  return composite(__func__, OP(SIM_ALL_TO_ALL, 0), dtype, c, stream);
}
#endif

#ifdef ALL_TO_ALL_V
// The arrays are read when the call is launched, which may be after it has returned.
int API(ALL_TO_ALL_V)(const void *send, const size_t *send_counts, const size_t *send_offsets, void *recv,
                      const size_t *recv_counts, const size_t *recv_offsets, int dtype, ON) {
  struct sim_op op = {SIM_ALL_TO_ALL_V,           .send = send,                 .recv = recv,
                      .send_counts = send_counts, .send_offsets = send_offsets, .recv_counts = recv_counts,
                      .recv_offsets = recv_offsets};
  return composite(__func__, op, dtype, c, stream);
}
#endif
