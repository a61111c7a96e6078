// What runs in place of NCCL's kernels. Ranks pass their data as files in the run's folder.
//
// An abort acts as it does on a device: it only ends the waiting. The kernel takes its remaining steps with whatever
// its buffers hold, so its neighbour can complete, without an error, on wrong data.
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mock.h"

enum { FIRST_PAUSE_US = 20, LONGEST_PAUSE_US = 500 };

// What a link holds before a send has to wait for its receiver.
enum { LINK_MESSAGES = 8, LINK_BYTES = 4 << 20 };

static void name_file(char path[PATH_MAX], const struct comm *comm, enum lane lane, int from, int to, uint64_t number) {
  snprintf(path, PATH_MAX, "%s/%" PRIx64 "-%d-%d-%d-%" PRIu64, run_folder(), comm->id, lane, from, to, number);
}

// Every send and every receive is a step, and the faults strike before one.
static void begin_step(const struct comm *comm) {
  if (strikes(&settings.kill_at)) raise(SIGKILL);
  if (strikes(&settings.freeze_at)) raise(SIGSTOP);
  if (strikes(&settings.hang_at))
    while (!*comm->aborted) usleep(LONGEST_PAUSE_US);
}

// Waits until a file exists, or until it is gone. Returns false if an abort ended the waiting.
static bool await_file(const struct comm *comm, const char *path, bool exists) {
  for (int pause = FIRST_PAUSE_US; (access(path, F_OK) == 0) != exists;) {
    if (*comm->aborted) return false;
    usleep(pause);
    if (pause < LONGEST_PAUSE_US) pause += pause / 2;
  }
  return true;
}

// Never waits. The file gets its name only when it is whole.
static void send_to(struct comm *comm, enum lane lane, int peer, const char *bytes, size_t size) {
  begin_step(comm);
  char path[PATH_MAX], draft[PATH_MAX + 8];
  name_file(path, comm, lane, comm->rank, peer, comm->sent[lane][peer]++);
  snprintf(draft, sizeof draft, "%s.draft", path);
  FILE *file = fopen(draft, "we");
  if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0 || rename(draft, path) != 0)
    fatal("cannot write %s: %m", path);
}

static void receive_from(struct comm *comm, enum lane lane, int peer, char *bytes, size_t size) {
  begin_step(comm);
  char path[PATH_MAX];
  name_file(path, comm, lane, peer, comm->rank, comm->received[lane][peer]++);
  if (!await_file(comm, path, true)) return;
  FILE *file = fopen(path, "re");
  if (!file) fatal("cannot read %s: %m", path);
  if (fread(bytes, 1, size, file) != size) trace("rank %d got a short message from rank %d", comm->rank, peer);
  fclose(file);
  unlink(path);
}

static int neighbour(const struct comm *comm, int distance) { return (comm->rank + comm->size + distance) % comm->size; }

// Passes every rank's part round the ring, and returns them all in rank order.
static char *circulate(struct comm *comm, const char *own, size_t size) {
  char *parts = zalloc(comm->size * size);
  memcpy(parts + comm->rank * size, own, size);
  for (int step = 0; step < comm->size - 1; step++) {
    send_to(comm, COLLECTIVES, neighbour(comm, 1), parts + neighbour(comm, -step) * size, size);
    receive_from(comm, COLLECTIVES, neighbour(comm, -1), parts + neighbour(comm, -step - 1) * size, size);
  }
  return parts;
}

static void broadcast(const struct operation *op, size_t size) {
  struct comm *comm = op->comm;
  if (comm->rank == op->peer) memmove(op->recv, op->send, size);
  else receive_from(comm, COLLECTIVES, neighbour(comm, -1), op->recv, size);
  if (neighbour(comm, 1) != op->peer) send_to(comm, COLLECTIVES, neighbour(comm, 1), op->recv, size);
}

// Everything else is a ring, after which each rank picks out its own result.
static void ring(const struct operation *op, size_t size) {
  struct comm *comm = op->comm;
  bool scatters = op->kind == SIM_REDUCE_SCATTER;
  char *parts = circulate(comm, op->send, scatters ? comm->size * size : size);
  for (int rank = 0; scatters && rank < comm->size; rank++)
    memmove(parts + rank * size, parts + (rank * comm->size + comm->rank) * size, size);
  if (op->kind == SIM_ALL_GATHER) memcpy(op->recv, parts, comm->size * size);
  else if (op->kind != SIM_REDUCE || comm->rank == op->peer) fold(op->type, op->reduction, op->recv, parts, comm->size, op->count);
  free(parts);
}

static size_t size_of(const struct operation *op) { return op->count * sim_type_size(op->type); }

// Waits until the link holds no more than it can of what was sent.
static void await_room(const struct operation *send) {
  const struct comm *comm = send->comm;
  uint64_t sent = comm->sent[MESSAGES][send->peer], held = size_of(send) > LINK_BYTES ? 0 : LINK_MESSAGES;
  if (sent <= held) return;
  char path[PATH_MAX];
  name_file(path, comm, MESSAGES, comm->rank, send->peer, sent - held - 1);
  await_file(comm, path, false);
}

// The sends go first and wait last, since a group's messages progress together.
void run_kernel(void *operations) {
  for (struct operation *op = operations; op; op = op->next)
    if (op->kind == SIM_SEND) send_to(op->comm, MESSAGES, op->peer, op->send, size_of(op));
  for (struct operation *op = operations; op; op = op->next) {
    if (op->kind == SIM_RECV) receive_from(op->comm, MESSAGES, op->peer, op->recv, size_of(op));
    else if (op->kind == SIM_BROADCAST) broadcast(op, size_of(op));
    else if (op->kind != SIM_SEND) ring(op, size_of(op));
  }
  for (struct operation *op = operations; op; op = op->next)
    if (op->kind == SIM_SEND) await_room(op);
  free_operations(operations);
}
