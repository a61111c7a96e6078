// What the stand-ins for CANN's libraries share. RELEASE is 100 times the major number plus the minor.
//
//   STANDIN_SOC         the chip's name; Ascend910B3 by default
//   STANDIN_FIRST_NPU   the physical id of device 0, as in a container that has only later NPUs
//   STANDIN_NAME        what the name of every communicator must start with
//   STANDIN_CONNECT_MS  how long init and link set-up wait for peers
//   STANDIN_EXEC_MS     how long work on a stream waits for peers
//
// Both limits are two minutes, and shrink once a fault has been injected, so that tests need not sit them out.
#ifndef ASCEND_MODEL_H
#define ASCEND_MODEL_H

#include <pthread.h>
#include <stdatomic.h>

#include "sim.h"

enum { HCCL_PARA = 1, HCCL_PTR = 2, HCCL_INTERNAL = 4, HCCL_NOT_SUPPORT = 5, HCCL_UNAVAILABLE = 7, HCCL_TIMEOUT = 9,
       HCCL_OPEN_FILE = 10, HCCL_RUNTIME = 15, HCCL_AGAIN = 20, HCCL_SUSPENDED = 22 };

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

// Installs handlers that end the process, unless ASCEND_COREDUMP_SIGNAL is none.
void take_signals(void);

// ---- Devices and streams (model.c) ----
//
// By default a task that fails does not stop its stream, and the next to synchronize with the stream learns of it.
// Once any stream is set to stop on failure, a failed task fails its whole context, until the device is aborted.
// On the 950 that holds only for a task on such a stream.

enum { MAX_DEVICES = 64 };
struct context {
  atomic_int references, blocks, events, comms;
  atomic_bool joining, has_table, stops_on_failure, failed;
};
extern struct context contexts[MAX_DEVICES];

enum stream_flag { STREAM_FAILED = 1, STREAM_STOPS = 2, STREAM_CAPTURES = 4 };
// Sets and then clears flags, and returns those that the stream had before.
unsigned change_stream(sim_stream *stream, unsigned set, unsigned clear);

// ---- Communicators (model.c) ----

enum state { IDLE, IN_USE, LINKING, DESTROYED };
enum engine { HOST, HOST_TS, AI_CPU, AIV };

// The engine and twice the buffer's size show among the live things, as engine-NAME and buffer-mb.
struct config {
  uint32_t mode, deterministic, buffer_mb;
  enum engine engine;
  char name[128];
};

// It is never freed, so that using one after its end is caught.
struct comm {
  struct comm *next, *parent;
  sim_comm *sim;
  struct config config;
  _Atomic enum state state;
  atomic_bool closing, timed_out, suspended, unlimited;
  bool from_table, first;
  _Atomic(sim_stream *) stream; // the latest
  _Atomic int64_t issued_ms;
  pthread_t watchdog;
  uint64_t links[1024];
  int nlinks;
  // Sends run in one queue and receives in another. Each direction to each peer is a communicator of two.
  sim_stream *queues[2];
  _Atomic(sim_comm *) channels[SIM_MAX_RANKS][2];
};

int comm_create(struct comm **comm, const char *name, uint32_t size, uint32_t rank, const struct config *config);
void comm_destroy(struct comm *comm);
// The first call with each key blocks until every rank has made it. The key 0 always does.
int comm_link(struct comm *comm, uint64_t key);
int comm_enqueue(struct comm *comm, sim_stream *stream, const struct sim_op *op);
// Blocks until each peer that is new has named this rank too. Then queues the sends, one after another,
// and beside them the receives.
int comm_enqueue_messages(struct comm *comm, sim_stream *stream, const struct sim_op *ops, int n);
// Drops the device's work, and suspends every communicator of the process.
void abort_device(int device);

#endif
