// Connecting on first use. A launch waits, on the host, until the peers have asked for all the links that it lacks.
#include "family.h"

enum { SENDS = 1, RECEIVES = 2, TREE = 4, RING = 8 };

// The size from which a collective takes another algorithm. It is no round number, as on hardware.
enum { RING_BYTES = 3 << 20 };

static unsigned mirror(unsigned links) { return (links & (TREE | RING)) | (links & SENDS ? RECEIVES : 0) | (links & RECEIVES ? SENDS : 0); }

static unsigned links_of(const struct sim_op *op, int rank, int peer) {
  switch (op->kind) {
  case SIM_SEND: return peer == op->peer ? SENDS : 0;
  case SIM_RECV: return peer == op->peer ? RECEIVES : 0;
  case SIM_GATHER: return rank == op->peer ? RECEIVES : peer == op->peer ? SENDS : 0;
  case SIM_SCATTER: return rank == op->peer ? SENDS : peer == op->peer ? RECEIVES : 0;
  case SIM_ALL_TO_ALL: return SENDS | RECEIVES;
  case SIM_ALL_TO_ALL_V: return (op->send_counts[peer] ? SENDS : 0) | (op->recv_counts[peer] ? RECEIVES : 0);
  default: return !RUNTIME_CONNECT ? 0 : op->count * sim_type_size(op->type) < RING_BYTES ? TREE : RING;
  }
}

bool start_connecting(struct comm *c) {
  bool any = false;
  for (int rank = sim_comm_rank(c->sim), peer = 0; peer < sim_comm_size(c->sim); peer++) {
    unsigned links = 0;
    for (int i = 0; i < c->length && peer != rank; i++) links |= links_of(&c->calls[i].op, rank, peer);
    c->linking[peer] = links & ~c->linked[peer];
    sim_comm_offer(c->sim, peer, links);
    any |= c->linking[peer] != 0;
  }
  return any;
}

int connected(struct comm *c) {
  int rank = sim_comm_rank(c->sim), size = sim_comm_size(c->sim), result = SUCCESS;
  for (int peer = 0; peer < size; peer++) {
    unsigned theirs = mirror(sim_comm_offered(c->sim, peer)) & ~c->linked[peer], missing = c->linking[peer] & ~theirs;
    // Ranks that lie opposite each other ask for both directions in one message.
    if (missing && theirs & (SENDS | RECEIVES) && (rank + size / 2) % size == peer && size % 2 == 0)
      return warn(INTERNAL_ERROR, "Message truncated");
    if (missing) result = IN_PROGRESS;
  }
  for (int peer = 0; peer < size && !result; peer++) c->linked[peer] |= c->linking[peer];
  return result;
}
