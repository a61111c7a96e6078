// A strict model of the libraries with NCCL's interface. Each build says which one it is:
//
//   PREFIX            nccl or mccl
//   VERSION           as GetVersion gives it; functions and types appear with the version that brought them
//   DEVICE_QUERY      CommCuDevice, or the vendor's spelling
//   ALL_TO_ALL        its spelling, if there is one; it brings Gather and Scatter
//   ALL_TO_ALL_V      its spelling, if there is one
//   FROM_RCCL         those four hide that they are in progress, and the all-to-alls hang on one rank
//   HAS_MSCCL         it has RCCL's own features, which are on unless a variable is set
//   SPLIT_IS_UNKNOWN  it exports CommSplit before its time, with arguments that nobody has seen
//   FLOAT8_SINCE      the first version with 8-bit floats
#ifndef FAMILY_H
#define FAMILY_H

#include <stdatomic.h>

#include "sim.h"

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define API(name) PASTE(PREFIX, name)
#define TEXT_(x) #x
#define TEXT(x) TEXT_(x)
#define SETTING(name) (TEXT(PREFIX)[0] == 'm' ? "MCCL_" name : "NCCL_" name)

// Until 2.27, a call that is in progress keeps its state in the calling thread.
#define THREAD_BOUND (VERSION < 22703)
// From 2.22, an abort inside a group frees nothing before the group ends, and collectives connect at first use.
#define GROUPED_ABORT (VERSION >= 22203)
#define RUNTIME_CONNECT (VERSION >= 22203)

enum { SUCCESS, DEVICE_ERROR, SYSTEM_ERROR, INTERNAL_ERROR, INVALID_ARGUMENT, INVALID_USAGE, REMOTE_ERROR, IN_PROGRESS };
enum { ALIVE = 0x636f6d6d };

struct call {
  struct sim_op op;
  struct comm *comm;
  sim_stream *stream;
};

// A comm is never freed, so that using one after its end is caught.
struct comm {
  int magic, device;
  atomic_int error;
  bool blocking;
  atomic_bool inside;   // a thread is in a call on it
  atomic_bool aborting; // the abort flag
  bool finalized;
  unsigned linked[SIM_MAX_RANKS], linking[SIM_MAX_RANKS]; // see connect.c
  sim_comm *sim;

  // What a non-blocking comm does "in the background" advances only when it is polled.
  enum { IDLE, JOINING, LAUNCHING, SPLITTING, FINALIZING } job;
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

int warn(int result, const char *text);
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
int finish_grouped_abort(void);
bool start_connecting(struct comm *c); // for its calls; false if they need no new link
int connected(struct comm *c);

#pragma GCC visibility pop

#endif
