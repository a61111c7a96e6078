// What the models of the CUDA driver and of the runtimes that copy CUDA's have in common.
#ifndef DEVICE_H
#define DEVICE_H

#include <stdio.h>

#include "sim.h"

enum { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101, NO_CONTEXT = 201, NOT_READY = 600,
       CAPTURE_IMPLICIT = 906, UNKNOWN = 999 };

static int status_of(enum sim_status status) {
  static const int codes[] = {[SIM_OK] = OK, [SIM_PENDING] = NOT_READY, [SIM_INVALID] = INVALID_VALUE,
                              [SIM_NO_DEVICE] = NO_CONTEXT, [SIM_NO_MEMORY] = OUT_OF_MEMORY, [SIM_ABORTED] = UNKNOWN};
  return codes[status];
}

static const char *status_text(int status) {
  return status == OUT_OF_MEMORY ? "out of memory" : status == NO_DEVICE ? "no device is detected" : status == UNKNOWN ? "unknown error" : "invalid use";
}

// The body of a function, and of one that releases something even when it is made to fail.
#define DO(status) return sim_enter(__func__) ? UNKNOWN : (status)
#define RELEASE(status)                 \
  bool fail = sim_enter(__func__);      \
  int result = (status);                \
  return fail ? UNKNOWN : result

static int check_device(int device) {
  return device >= 0 && device < sim_device_count() ? OK : (sim_violation("there is no device %d", device), INVALID_DEVICE);
}

static int device_name(char *name, int size, int device) { return snprintf(name, size, "Stand-in GPU"), check_device(device); }
static int bus_id(char *id, int size, int device) { return snprintf(id, size, "0000:%02X:00.0", 0x1a + device), check_device(device); }

// Freeing waits for all work on the process's devices, even for a collective whose peers never come.
static int free_memory(void *address, bool pinned) {
  int device = sim_device();
  for (int other = 0; device >= 0 && other < sim_device_count(); other++) sim_set_device(other), sim_device_wait(-1);
  sim_set_device(device);
  return status_of(sim_free(address, pinned));
}

// While STANDIN_CAPTURING is set, every stream is capturing a graph, except the default one, which would wait for them.
static int is_capturing(sim_stream *stream, int *capturing) {
  *capturing = !sim_no_work && sim_option("STANDIN_CAPTURING", 0);
  return sim_device() < 0 ? NO_CONTEXT : *capturing && !stream ? CAPTURE_IMPLICIT : OK;
}

static int create_stream(sim_stream **stream, unsigned flags) {
  return status_of(flags == 1 ? sim_stream_create(stream) : sim_violation("the stream would wait for the default stream"));
}

static int wait_event(sim_stream *stream, sim_event *event, unsigned flags) {
  return status_of(flags == 0 ? sim_stream_follow(stream, event) : sim_violation("unknown flags for waiting"));
}

#endif
