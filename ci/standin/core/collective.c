// Operations. In a collective every rank sends every rank a message, if only an empty one, so all must agree and arrive.
#include <stdlib.h>
#include <string.h>

#include "internal.h"

// What one rank sends to and receives from each peer, in bytes from the start of its buffers.
struct shape {
  struct part { size_t at, size; } out[SIM_MAX_RANKS], in[SIM_MAX_RANKS];
  size_t send_size, recv_size;
  bool may_overlap;
};

struct item {
  struct sim_op op;
  struct shape shape;
  struct view send, recv;
};

struct job {
  struct task task;
  sim_comm *comm;
  struct turn turn;
  int n;
  struct item items[];
};

static bool point_to_point(enum sim_kind kind) { return kind == SIM_SEND || kind == SIM_RECV; }
static bool rooted(enum sim_kind k) { return k == SIM_REDUCE || k == SIM_BROADCAST || k == SIM_GATHER || k == SIM_SCATTER; }

static bool reduces(enum sim_kind k) {
  return k == SIM_ALL_REDUCE || k == SIM_REDUCE || k == SIM_REDUCE_SCATTER || k == SIM_REDUCE_SCATTER_V;
}

static void measure(struct shape *s, const struct sim_op *op, int rank, int size) {
  size_t width = op->kind == SIM_BARRIER ? 0 : sim_type_size(op->type), bytes = op->count * width;
  const struct part none = {0, 0}, whole = {0, bytes};
  bool root = rank == op->peer;
  *s = (struct shape){0};
  for (int p = 0; p < size; p++) {
    struct part own = {p * bytes, bytes}, out = none, in = none;
    if (op->send_counts) out = (struct part){op->send_offsets[p] * width, op->send_counts[p] * width};
    if (op->recv_counts) in = (struct part){op->recv_offsets[p] * width, op->recv_counts[p] * width};
    switch (op->kind) {
    case SIM_ALL_REDUCE: out = in = whole; break;
    case SIM_REDUCE: out = p == op->peer ? whole : none, in = root ? whole : none; break;
    case SIM_BROADCAST: out = root ? whole : none, in = p == op->peer ? whole : none; break;
    case SIM_ALL_GATHER: out = whole, in = own; break;
    case SIM_ALL_GATHER_V: out = whole; break;
    case SIM_REDUCE_SCATTER: out = own, in = whole; break;
    case SIM_REDUCE_SCATTER_V: in = whole; break;
    case SIM_GATHER: out = p == op->peer ? whole : none, in = root ? own : none; break;
    case SIM_SCATTER: out = root ? own : none, in = p == op->peer ? whole : none; break;
    case SIM_ALL_TO_ALL: out = in = own; break;
    case SIM_SEND: out = p == op->peer ? whole : none; break;
    case SIM_RECV: in = p == op->peer ? whole : none; break;
    case SIM_ALL_TO_ALL_V:
    case SIM_BARRIER: break;
    }
    s->out[p] = out;
    s->in[p] = in;
    if (out.size && out.at + out.size > s->send_size) s->send_size = out.at + out.size;
    if (in.size && in.at + in.size > s->recv_size) s->recv_size = in.at + in.size;
  }
  // In place means that what a rank sends to itself is already where it belongs.
  bool allowed = op->kind != SIM_ALL_TO_ALL && !op->send_counts && !op->recv_counts;
  s->may_overlap = allowed && (uintptr_t)op->send + s->out[rank].at == (uintptr_t)op->recv + s->in[rank].at;
}

static void release(struct item *item) {
  view_drop(&item->send);
  view_drop(&item->recv);
}

static enum sim_status prepare(struct item *item, sim_comm *comm, const struct sim_op *op) {
  int size = sim_comm_size(comm), device = sim_comm_device(comm);
  *item = (struct item){.op = *op};
  if (sim_device() != device) return sim_violation("a communicator of device %d is used on a thread with device %d", device, sim_device());
  if (!point_to_point(op->kind) && !rooted(op->kind)) item->op.peer = 0;
  if (item->op.peer < 0 || item->op.peer >= size) return sim_violation("peer or root %d of %d ranks", op->peer, size);
  if (!reduces(op->kind)) item->op.reduction = 0;
  if (op->kind == SIM_BARRIER) item->op.type = SIM_U8;
  struct shape *s = &item->shape;
  measure(s, &item->op, sim_comm_rank(comm), size);
  uintptr_t send = s->send_size ? (uintptr_t)op->send : 0, recv = s->recv_size ? (uintptr_t)op->recv : 0;
  if (send < recv + s->recv_size && recv < send + s->send_size && !s->may_overlap)
    return sim_violation("send and receive buffers overlap, and not in place");
  if (reduces(op->kind) && (send | recv) % sim_type_size(op->type)) return sim_violation("a reduction's buffer is misaligned");
  enum sim_status status = view_hold(&item->send, op->send, s->send_size, device, false);
  if (!status) status = view_hold(&item->recv, op->recv, s->recv_size, device, false);
  if (status) release(item);
  return status;
}

enum sim_status sim_check(sim_comm *comm, const struct sim_op *op) {
  if (sim_no_work) return SIM_OK;
  struct item item;
  enum sim_status status = prepare(&item, comm, op);
  release(&item);
  return status;
}

static void run_messages(struct job *job) {
  struct transfer *transfers = zalloc(job->n * sizeof *transfers);
  for (int i = 0; i < job->n; i++) {
    struct item *item = &job->items[i];
    bool sending = item->op.kind == SIM_SEND;
    transfers[i] = (struct transfer){item->op.peer, sending, .bytes = sending ? item->send.bytes : item->recv.bytes,
                                     .size = item->shape.send_size + item->shape.recv_size, .tag = item->op.type};
  }
  comm_exchange(job->comm, job->turn, transfers, job->n);
  free(transfers);
}

static void run_collective(struct job *job) {
  struct item *item = job->items;
  struct shape *s = &item->shape;
  int size = sim_comm_size(job->comm);
  uint64_t tag = (uint64_t)item->op.kind << 48 | (uint64_t)item->op.reduction << 32 | item->op.peer << 16 | item->op.type;
  size_t total = 0;
  for (int p = 0; p < size; p++) total += s->in[p].size;
  char *inbox = zalloc(total), *at = inbox;
  struct transfer transfers[2 * SIM_MAX_RANKS];
  for (int p = 0; p < size; at += s->in[p++].size) {
    transfers[p] = (struct transfer){p, false, .bytes = at, .size = s->in[p].size, .tag = tag};
    transfers[size + p] = (struct transfer){p, true, .bytes = item->send.bytes + s->out[p].at, .size = s->out[p].size, .tag = tag};
  }
  if (comm_exchange(job->comm, job->turn, transfers, 2 * size) && total) {
    if (item->op.reduction) fold(item->op.type, item->op.reduction, item->recv.bytes, inbox, size, item->op.count);
    for (int p = 0; p < size && !item->op.reduction; p++)
      if (s->in[p].size) memcpy(item->recv.bytes + s->in[p].at, transfers[p].bytes, s->in[p].size);
  }
  free(inbox);
}

static void discard(struct job *job) {
  for (int i = 0; i < job->n; i++) release(&job->items[i]);
  free(job);
}

static void run_job(struct task *task) {
  struct job *job = (struct job *)task;
  sim_comm *comm = job->comm;
  (point_to_point(job->items[0].op.kind) ? run_messages : run_collective)(job);
  discard(job);
  comm_end_turn(comm);
}

enum sim_status sim_enqueue(sim_comm *comm, sim_stream *stream, const struct sim_op *ops, int n) {
  if (sim_no_work || n == 0) return SIM_OK;
  enum sim_status status = stream_resolve(&stream);
  struct job *job = zalloc(sizeof *job + n * sizeof job->items[0]);
  int to_self = 0;
  for (int i = 0; i < n && !status; i++) {
    if (n > 1 && !point_to_point(ops[i].kind)) abort();
    if (point_to_point(ops[i].kind) && ops[i].peer == sim_comm_rank(comm)) to_self += ops[i].kind == SIM_SEND ? 1 : -1;
    status = prepare(&job->items[job->n++], comm, &ops[i]);
  }
  if (!status && to_self) status = sim_violation("a message to oneself lacks its other half in the same group");
  if (status) return discard(job), status;
  job->task.run = run_job;
  job->comm = comm;
  job->turn = comm_take_turn(comm, !point_to_point(ops[0].kind));
  stream_push(stream, &job->task);
  return SIM_OK;
}
