// What the core's files share.
#ifndef SIM_INTERNAL_H
#define SIM_INTERNAL_H

#include <stdatomic.h>

#include "sim.h"

#pragma GCC visibility push(hidden)

int64_t now_us(void);
void *zalloc(size_t size);
// Blocks while that name is stalled and *stop is not set. stop may be NULL.
void hold_if_stalled(const char *name, const atomic_bool *stop);

// A view is the host's way into a run of device or pinned memory. The memory cannot be freed while it is held.
struct view {
  struct block *block;
  char *bytes;
};
enum sim_status view_hold(struct view *view, const void *address, size_t size, int device, bool allow_pinned);
void view_drop(struct view *view);

// A task is one piece of a stream's work. run frees the task.
struct task {
  void (*run)(struct task *task);
  struct task *next;
  int64_t due_us;
};
enum sim_status stream_resolve(sim_stream **stream); // checks the handle and the thread's device
void stream_push(sim_stream *stream, struct task *task);

// A transfer is one message to or from a peer. The tag must be equal at both ends.
struct transfer {
  int peer;
  bool sending, started, done;
  char *bytes;
  size_t size, moved;
  uint64_t tag;
};
// A turn is a place in the order of a communicator's work.
struct turn {
  uint64_t number;
  uint64_t collective; // counts those from 1, alike on all ranks; 0 for messages
};
struct turn comm_take_turn(sim_comm *comm, bool collective);
// Waits for the turn, then moves all transfers. False if the communicator was aborted. Call comm_end_turn in either case.
bool comm_exchange(sim_comm *comm, struct turn turn, struct transfer *transfers, int n);
void comm_end_turn(sim_comm *comm);

// Folds n arrays of count elements, which lie one after another in parts, into dst.
void fold(enum sim_type type, enum sim_reduction reduction, char *dst, const char *parts, int n, size_t count);

#pragma GCC visibility pop

#endif
