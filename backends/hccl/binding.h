//go:build hccl && cgo

// ACL keeps the current context and the text of the last error per thread, and goroutines move between threads.
// So each function here sets the context, does its work and takes the text within one call from Go.

#ifndef CCL_HCCL_BINDING_H
#define CCL_HCCL_BINDING_H

#include <stdbool.h>

#include "abi.h"

// The functions of one installation. Those that it lacks are NULL.
typedef struct {
#define X(required, result, name, parameters) result(*name) parameters;
  CANN_FUNCTIONS(X)
#undef X
} cann_api;

typedef struct {
  const char *name; // NULL after the last
  int required;
} cann_symbol;

typedef struct {
  const char *call; // the function that failed, or NULL
  char *text;       // ACL's account of the failure, or NULL; the receiver frees it
  int code;
  uintptr_t value; // the result, where there is one
} cann_status;

typedef struct {
  const cann_api *api;
  cann_handle context;
  int32_t ordinal;
} cann_device;

cann_symbol cann_symbol_at(int index);

void cann_version(const cann_api *api, char version[128]);
void cann_bus_id(const cann_api *api, int32_t ordinal, char id[64]);
const char *cann_chip(const cann_api *api);
cann_status cann_count_devices(const cann_api *api);
cann_status cann_ordinal(const cann_api *api, int32_t physical);
cann_status cann_open_device(const cann_api *api, int32_t ordinal); // gives the context
cann_status cann_close_device(cann_device d);
cann_status cann_abort_device(cann_device d, uint32_t timeout_ms);

cann_status cann_alloc(cann_device d, size_t size);
cann_status cann_free(cann_device d, cann_address address);
cann_status cann_alloc_pinned(cann_device d, size_t size, void **memory);
cann_status cann_free_pinned(cann_device d, cann_address address);
cann_status cann_copy(cann_device d, cann_handle stream, cann_address dst, cann_address src, size_t size, int kind);
cann_status cann_new_stream(cann_device d);
// Gives 1 if a caller's stream is capturing a graph. Otherwise it sets the stream to stop on failure.
cann_status cann_adopt_stream(cann_device d, cann_handle stream);
cann_status cann_free_stream(cann_device d, cann_handle stream);
cann_status cann_free_event(cann_device d, cann_handle event);

// Gives 1 if the stream is idle.
cann_status cann_poll_stream(cann_device d, cann_handle stream);
// Gives 1 if the event has completed. It also reports the asynchronous error of comm, unless that is 0.
cann_status cann_poll_event(cann_device d, cann_handle event, cann_handle comm);

// HCCL remembers the first device that it saw on a thread, whatever the context says later (CANN 8.5).
// cann_claim_thread gives this thread to a device, and returns 0 if it already belongs to another.
int cann_claim_thread(int32_t ordinal);

// These need a claimed thread.
uint32_t cann_capability(const cann_api *api);
cann_status cann_new_root_info(cann_device d, cann_root_info *info);
typedef struct {
  // One of these three says how to join.
  const char *table; // the rank table's path
  const cann_root_info *root;
  cann_handle parent;
  uint32_t *members; // with parent: its ranks that form this communicator
  uint64_t id;       // with parent: unique among its children
  uint32_t rank, size;
  uint32_t mode, deterministic, buffer_size;
  char name[128];
} cann_joining;
cann_status cann_join(cann_device d, cann_joining j); // gives the communicator
cann_status cann_destroy(cann_device d, cann_handle comm);

enum {
  CANN_ALL_REDUCE,
  CANN_REDUCE,
  CANN_BROADCAST,
  CANN_ALL_GATHER,
  CANN_ALL_GATHER_V,
  CANN_REDUCE_SCATTER,
  CANN_REDUCE_SCATTER_V,
  CANN_SCATTER,
  CANN_ALL_TO_ALL,
  CANN_ALL_TO_ALL_V,
  CANN_ALL_TO_ALL_VC,
  CANN_MESSAGES,
};

// One call into HCCL.
typedef struct {
  int32_t call, dtype, op;
  uint32_t root;
  uint64_t count; // elements; items for CANN_MESSAGES
  cann_address src, dst;
  uint64_t first; // where its items start, or its arrays of one word per rank
} cann_step;

typedef struct {
  cann_device device;
  cann_handle comm, stream;
  cann_handle after, oldest, event; // these and the next three are those of accel.Batch
  bool begun, marked, oldest_done;
  bool bridge;  // whether to take a place in ACL's default stream too
  int32_t stop; // set from another thread to leave out the remaining steps
  uint32_t ranks, nsteps;
  cann_step *steps;
  uint64_t *words;
  cann_item *items;
} cann_batch;

// Queues a batch, and records its event also when a step fails. On another device's thread it does nothing.
cann_status cann_issue(cann_batch *b);

#endif
