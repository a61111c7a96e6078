// What the stand-ins for CANN's libraries share. RELEASE is 100 times the major number plus the minor.
//
//   STANDIN_SOC         the chip's name; Ascend910B3 by default
//   STANDIN_CONNECT_MS  how long init and link set-up wait for peers
//   STANDIN_EXEC_MS     how long work on a stream waits for peers
//
// Both limits are two minutes, and shrink once a fault has been injected, so that tests need not sit them out.
#ifndef ASCEND_MODEL_H
#define ASCEND_MODEL_H

#include <pthread.h>
#include <stdatomic.h>

#include "sim.h"

enum { HCCL_PARA = 1, HCCL_PTR = 2, HCCL_INTERNAL = 4, HCCL_NOT_SUPPORT = 5, HCCL_TIMEOUT = 9, HCCL_OPEN_FILE = 10,
       HCCL_RUNTIME = 15, HCCL_AGAIN = 20 };

// ---- Products (products.c) ----

enum product { FIRST_GENERATION, DUO, A2, A3, A950 };
const char *soc_name(void);
enum product product(void);

// These translate HcclDataType and HcclReduceOp, and give 0 for a number that has no meaning.
enum sim_type type_of(int dtype);
enum sim_reduction reduction_of(int op);
// Whether the product has that call. A matrix marks HcclAlltoAllVC.
bool supported(const struct sim_op *op, int ranks, bool matrix);

// ---- The calling thread (model.c) ----

// fail sets the text that aclGetRecentErrMsg gives, once, on this thread. refuse also records a violation.
// Both return code.
int fail(int code, const char *text);
#define refuse(code, ...) (sim_violation(__VA_ARGS__), fail(code, sim_last_violation()))
const char *take_error_text(void);

// Starts a call into HCCL, which needs a device and keeps to the first that it saw on the thread.
int hccl_enter(void);

// ---- Devices and streams (model.c) ----

enum { MAX_DEVICES = 64 };
struct context {
  atomic_int references, blocks, events, comms;
  atomic_bool joining, has_table;
};
extern struct context contexts[MAX_DEVICES];

// A task that fails does not stop its stream. The next to synchronize with the stream learns of it.
bool take_stream_failure(sim_stream *stream);

// ---- Communicators (model.c) ----

enum state { IDLE, IN_USE, LINKING, DESTROYED };

// It is never freed, so that using one after its end is caught.
struct comm {
  sim_comm *sim;
  _Atomic enum state state;
  atomic_bool interrupted, closing, timed_out;
  bool from_table;
  _Atomic(sim_stream *) stream; // the latest
  _Atomic int64_t issued_ms;
  pthread_t watchdog;
  uint64_t links[1024];
  int nlinks;
};

int comm_create(struct comm **comm, const char *name, uint32_t size, uint32_t rank, uint32_t settings);
void comm_destroy(struct comm *comm);
// The first call with each key blocks until every rank has made it. The key 0 always does.
int comm_link(struct comm *comm, uint64_t key);
int comm_enqueue(struct comm *comm, sim_stream *stream, const struct sim_op *ops, int n);

#endif
