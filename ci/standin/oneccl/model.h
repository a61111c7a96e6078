// What the stand-ins for oneCCL and for the SYCL shim share. Besides CCL_PLUGIN and CCL_BACKEND=stub, they read:
//
//   STANDIN_RESULT       the result of a call of oneCCL that is made to fail; 11 by default
//   STANDIN_VERSION      the release; 20220000 by default
//   STANDIN_FORGET       1 makes onecclSetDevice succeed and do nothing, so that communicators are for the CPU
//   STANDIN_SHIFT        is added to the device that a communicator gets, as when another thread has chosen since
//   STANDIN_NO_FLOAT64   1 makes the GPUs lack that type
//   STANDIN_NOTICE_EXIT  1 fails the work that waits for a rank which has destroyed its communicator. Otherwise it hangs
#include <pthread.h>
#include <stdatomic.h>

#include "sim.h"

enum { QUEUE_MAGIC = 0x51554555 };

// What a pointer to a sycl::queue points to here.
struct queue {
  int magic, device;
  bool in_order;
  sim_stream *stream;
  atomic_int failure; // of its work; it stays
};

struct comm {
  struct comm *next;
  sim_comm *sim; // NULL if the plug-in does nothing
  int device;    // -1 for the CPU
  bool threads, failed;
  pthread_t thread;
  sim_stream *host_stream;
  struct queue *last_queue;
  atomic_uint calls_with[SIM_MAX_RANKS];
};

// Sets the simulator's device to the queue's. It is a violation if the queue does not exist.
bool enter_queue(struct queue *q);

// Lists a communicator. It is a violation if another rank of it is in this process, unless both expect threads.
void comm_add(struct comm *c);
void comm_remove(struct comm *c);

// Ends the work of each communicator that can no longer complete it, and marks it and its last queue as failed.
void notice_failures(void);
