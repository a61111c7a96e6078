//go:build cgo && linux

// The C half of the binding. Addresses and streams cross to Go as integers.
#ifndef XCCL_H
#define XCCL_H

#include <stdbool.h>
#include <stdint.h>

#include "abi.h"

// What the functions here return. After XCCL_PENDING, call the same function again.
enum { XCCL_DONE, XCCL_PENDING, XCCL_FAILED };

// The first call that failed. The texts are copied at once, since the vendor reuses their buffers.
struct xccl_failure {
  const char *slot;
  int code;
  bool of_device;
  char text[160], hint[640];
};

struct xccl_device {
  const struct xccl_api *api;
  int ordinal;
  xccl_context_t context; // with the CUDA driver only
};

struct xccl_device_info {
  char name[256], bus_id[32];
  int capability; // the major compute capability, or 0
};

// ---- device.c ----

int xccl_device_count(const struct xccl_api *api, int *count, struct xccl_failure *f);
int xccl_device_describe(const struct xccl_api *api, int ordinal, struct xccl_device_info *info, struct xccl_failure *f);
int xccl_device_retain(struct xccl_device *d, struct xccl_failure *f);

enum xccl_resource { XCCL_MEMORY, XCCL_PINNED, XCCL_STREAM, XCCL_EVENT }; // xccl_issue makes the events;
struct xccl_handle {
  uintptr_t address; // of memory or a stream
  void *pinned;
};
int xccl_acquire(const struct xccl_device *d, enum xccl_resource kind, size_t size, struct xccl_handle *out, struct xccl_failure *f);
int xccl_release(const struct xccl_device *d, enum xccl_resource kind, uintptr_t handle, struct xccl_failure *f);
int xccl_copy(const struct xccl_device *d, uintptr_t stream, uintptr_t dst, uintptr_t src, size_t size, struct xccl_failure *f);
int xccl_zero(const struct xccl_device *d, uintptr_t stream, uintptr_t dst, size_t size, struct xccl_failure *f);
int xccl_stream_poll(const struct xccl_device *d, uintptr_t stream, struct xccl_failure *f);
// Polls whether a batch has left the device, and first records its event if that is not marked.
int xccl_drain(const struct xccl_device *d, uintptr_t event, uintptr_t stream, bool *marked, struct xccl_failure *f);
int xccl_stream_capturing(const struct xccl_device *d, uintptr_t stream, struct xccl_failure *f); // XCCL_PENDING if it is

// For comm.c.
int xccl_enter(const struct xccl_device *d, struct xccl_failure *f);
void xccl_enter_to_release(const struct xccl_device *d, struct xccl_failure *f);
int xccl_device_status(const struct xccl_api *api, const char *slot, int status, struct xccl_failure *f);
#define XCCL_DEVICE_CALL(api, f, slot, ...) xccl_device_status(api, #slot, (api)->slot(__VA_ARGS__), f)

// ---- comm.c ----

enum xccl_kind {
  XCCL_SEND = 1, XCCL_RECV, XCCL_ALL_REDUCE, XCCL_REDUCE, XCCL_BROADCAST, XCCL_ALL_GATHER, XCCL_REDUCE_SCATTER,
  XCCL_GATHER, XCCL_SCATTER, XCCL_ALL_TO_ALL, XCCL_ALL_TO_ALL_V,
};

struct xccl_op {
  enum xccl_kind kind;
  int dtype, redop, peer;
  uintptr_t send, recv;
  size_t count; // for XCCL_ALL_TO_ALL_V, where its four arrays start in xccl_comm.counts
};

struct xccl_comm {
  const struct xccl_device *device;
  xccl_comm_t handle; // NULL once it is given up; the library writes it while it is still joining
  int size;
  bool thread_bound; // see xccl_settle
  bool unsettled;    // the library may still be at work on the latest call

  // The batch being issued.
  struct xccl_op *ops;
  size_t *counts;
  int length, next;
  uintptr_t stream, after, oldest, event; // these and the next three are those of accel.Batch
  bool begun, marked, oldest_done;

  struct xccl_failure issue_failure, poll_failure;
};

int xccl_version(const struct xccl_api *api, int *version, struct xccl_failure *f);
int xccl_unique_id(const struct xccl_api *api, struct xccl_id *id, struct xccl_failure *f);
const char *xccl_latest_warning(const struct xccl_api *api);
void xccl_buffer_stdout_by_line(void);
// A name must last as long as the process, and is only for a library from XCCL_NAMED_CONFIG on.
struct xccl_config xccl_configure(bool blocking, const char *name);
// These three leave c, or the parent, unsettled.
int xccl_init(struct xccl_comm *c, const struct xccl_id *id, int rank, struct xccl_config config, struct xccl_failure *f);
int xccl_split(struct xccl_comm *parent, int color, int key, struct xccl_comm *child, struct xccl_config config, struct xccl_failure *f);
int xccl_finalize(struct xccl_comm *c, struct xccl_failure *f);
int xccl_settle(struct xccl_comm *c, struct xccl_failure *f);
// These two run for every batch, so they take the comm as an integer, which spares cgo's checks of a pointer.
int xccl_issue(uintptr_t comm);
int xccl_poll(uintptr_t comm, uintptr_t event); // without an event, whether the communicator is sound and at rest
bool xccl_interrupt(struct xccl_comm *c, struct xccl_failure *f);
enum xccl_ending { XCCL_DESTROY, XCCL_ABORT, XCCL_AFTER_INTERRUPT };
int xccl_end(const struct xccl_device *d, xccl_comm_t handle, enum xccl_ending how, struct xccl_failure *f);

#endif
