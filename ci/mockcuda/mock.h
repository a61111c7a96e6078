// A mock CUDA under NVIDIA's real NCCL. docs/mock-cuda.md says how to use it and what it can show.
//
// One shared object is both the CUDA driver and the library that ccl loads, and depends on the real NCCL. A function
// with a CUDA name stands for that function. Trailing parameters that the mock has no use for are left out, which the
// x86-64 calling convention allows.
#ifndef MOCK_H
#define MOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "internal.h" // the stand-ins' element types and arithmetic

// Results, which the driver and the runtime number alike.
enum {
  SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, NOT_FOUND = 500, NOT_READY = 600,
  NOT_SUPPORTED = 801,
};

enum { MAX_GPUS = 16, MAX_RANKS = 64, FIRST_BUS = 0xa0 };

// ALIAS(name, function) exports a function of the same file under a second name.
#define ALIAS(name, function) extern __typeof__(function) name __attribute__((alias(#function)))
// IGNORED(name) is a function that has nothing to do here.
#define IGNORED(name) \
  int name(void) { return SUCCESS; }

// ---- Settings and reports (settings.c) ----

// The values in MOCKCUDA. A fault counts down, and strikes when it reaches 0.
struct settings {
  atomic_long gpus, capability, no_work, trace;
  atomic_long kill_at, freeze_at, hang_at, kill_in_split, freeze_in_call, refuse_call;
};
extern struct settings settings;

bool strikes(atomic_long *fault);
const char *run_folder(void); // shared by all processes under one ci/mockcuda/run

#define PRINTF __attribute__((format(printf, 1, 2)))
void trace(const char *format, ...) PRINTF;
void violation(const char *format, ...) PRINTF; // makes ci/mockcuda/run fail
_Noreturn void fatal(const char *format, ...) PRINTF;

// ---- Devices (device.c) ----

int current_device(void);
void make_context(int device);

// ---- Streams (stream.c) ----

struct stream;
struct stream *stream_of(void *handle);
bool stream_idle(struct stream *stream);
// Has the stream's thread call run(argument) after the work that is already queued.
void stream_queue(struct stream *stream, void (*run)(void *), void *argument);

enum { ALL_DEVICES = -1 };
void await_device(int device); // waits for the work that is queued now

// ---- Memory (memory.c) ----

struct allocation;
struct block {
  char *start;
  size_t size;
  int device;
  struct allocation *allocation; // NULL unless it is from cuMemMap
};
void block_add(struct block block);
bool block_find(const void *address, struct block *block);
bool block_remove(const void *address, struct block *block);

// ---- The imitated kernel (kernel.c) and what it is told (wrappers.c) ----

// Sends and receives are ordered apart from collectives, as in NCCL.
enum lane { MESSAGES, COLLECTIVES, LANES };

struct comm {
  uint64_t id; // the same on all ranks
  int rank, size;
  bool ended;
  atomic_bool *aborted;
  _Atomic uint64_t sent[LANES][MAX_RANKS], received[LANES][MAX_RANKS];
};

struct operation {
  enum sim_kind kind;
  struct comm *comm;
  const char *send;
  char *recv;
  size_t count;
  enum sim_type type;
  enum sim_reduction reduction;
  int peer; // or root
  struct stream *stream;
  struct operation *next;
};

// Removes and returns the operations that NCCL was given for a stream and has not launched.
struct operation *take_operations(struct stream *stream);
bool awaits_launch(struct stream *stream);
void free_operations(struct operation *list);
void run_kernel(void *operations); // and frees them

#endif
