// A strict model of the libraries with NCCL's interface. Each build says which one it is:
//
//   PREFIX            nccl or mccl
//   VERSION           as GetVersion gives it; functions and types appear with the version that brought them
//   DEVICE_QUERY      CommCuDevice, or the vendor's spelling
//   ALL_TO_ALL        its spelling, if there is one; it brings Gather and Scatter
//   ALL_TO_ALL_V      its spelling, if there is one
//   FROM_RCCL         those four hide that they are in progress, and the all-to-alls hang on one rank
//   FLOAT8_SINCE      the first version with 8-bit floats
#ifndef FAMILY_H
#define FAMILY_H

#include <stdatomic.h>

#include "sim.h"

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define API(name) PASTE(PREFIX, name)

// Until 2.27, a call that is in progress keeps its state in the calling thread.
#define THREAD_BOUND (VERSION < 22703)

enum { SUCCESS, DEVICE_ERROR, SYSTEM_ERROR, INTERNAL_ERROR, INVALID_ARGUMENT, INVALID_USAGE, REMOTE_ERROR, IN_PROGRESS };
enum { ALIVE = 0x636f6d6d };

struct call {
  struct sim_op op;
  struct comm *comm;
  sim_stream *stream;
};

// A comm is never freed, so that using one after its end is caught.
struct comm {
  int magic, device, error;
  bool blocking;
  atomic_bool inside; // a thread is in a call on it
  sim_comm *sim;

  // What a non-blocking comm does "in the background" advances only when it is polled.
  enum { IDLE, JOINING, LAUNCHING, SPLITTING } job;
  int polls;
  int64_t due_us;
  struct call *calls;
  int length;
  struct comm *child, **child_out;
  uint64_t split_round;
  int color;
  void *thread; // the one whose storage holds the job
};

#pragma GCC visibility push(hidden)

extern __thread int group_depth;

int refuse(int result, const char *why); // records a violation
int result_of(enum sim_status status);
int injected(const char *call);
int thread_is_fit(void);
// Every use of a comm lies between these. enter_ready also refuses one that is busy or has failed.
int enter_ready(struct comm *c);
int leave(struct comm *c, int result);
int start_job(struct comm *c, int job); // runs it to its end if c is blocking
int launch(struct comm *c);
int finish_thread_job(void);

#pragma GCC visibility pop

#endif
