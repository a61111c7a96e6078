// Communicators: ranks share a POSIX memory object that holds one mailbox for each ordered pair.
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "internal.h"

enum { CHUNK = 128 << 10 };

struct mailbox {
  atomic_bool full;
  uint64_t tag, total; // of the message that the chunk belongs to
  char chunk[CHUNK];
};

struct shared {
  atomic_int joined;
  struct {
    atomic_int size;  // as this rank believes; 0 until it joins
    atomic_uint bell; // a futex, rung when there may be something for the rank to do
    _Atomic uint64_t round;
    uint64_t note, posted[2];
    _Atomic uint64_t unawaited;        // the last collective that it queued before it stopped waiting
    atomic_uint offers[SIM_MAX_RANKS]; // by peer
  } ranks[SIM_MAX_RANKS];
  struct mailbox boxes[];
};

struct sim_comm {
  sim_comm *next;
  char name[SIM_NAME_SIZE];
  int rank, size, device;
  struct shared *shared;
  size_t mapped;
  atomic_int error;
  atomic_bool aborted;
  _Atomic uint64_t taken, ended; // turns
  _Atomic uint64_t collectives;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sim_comm *comms;

void sim_unique_name(char name[SIM_NAME_SIZE]) {
  uint64_t salt;
  if (getrandom(&salt, sizeof salt, 0) != sizeof salt) abort();
  sim_derive_name(name, "", salt);
}

void sim_derive_name(char name[SIM_NAME_SIZE], const char *from, uint64_t salt) {
  uint64_t hash = 0xcbf29ce484222325;
  for (; *from; from++) hash = (hash ^ (unsigned char)*from) * 0x100000001b3;
  snprintf(name, SIM_NAME_SIZE, "/ccl-standin-%016lx-%016lx", hash, salt);
}

static void ring(sim_comm *c, int rank) {
  c->shared->ranks[rank].bell++;
  syscall(SYS_futex, &c->shared->ranks[rank].bell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static unsigned bell(sim_comm *c) { return c->shared->ranks[c->rank].bell; }

// Sleeps until the bell has moved on from seen, or briefly: an abort rings no bell.
static void doze(sim_comm *c, unsigned seen) {
  struct timespec limit = {0, 20000000};
  syscall(SYS_futex, &c->shared->ranks[c->rank].bell, FUTEX_WAIT, seen, &limit, NULL, 0);
}

enum sim_status sim_comm_open(sim_comm **comm, const char *name, int size, int rank, uint64_t note) {
  if (sim_device() < 0) return sim_violation("joining on a thread with no device"), SIM_NO_DEVICE;
  if (size < 1 || size > SIM_MAX_RANKS || rank < 0 || rank >= size) return sim_violation("joining as rank %d of %d", rank, size);
  if (strnlen(name, SIM_NAME_SIZE) == SIM_NAME_SIZE || strncmp(name, "/ccl-standin-", 13) != 0)
    return sim_violation("joining with an id that this library did not make");
  size_t mapped = sizeof(struct shared) + sizeof(struct mailbox) * size * size;
  int fd = shm_open(name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0) return SIM_NO_MEMORY;
  struct shared *shared = ftruncate(fd, mapped) ? MAP_FAILED : mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  close(fd);
  if (shared == MAP_FAILED) return SIM_NO_MEMORY;
  if (atomic_exchange(&shared->ranks[rank].size, size)) return munmap(shared, mapped), sim_violation("rank %d joins twice", rank);

  sim_comm *c = *comm = zalloc(sizeof *c);
  *c = (sim_comm){.rank = rank, .size = size, .device = sim_device(), .shared = shared, .mapped = mapped};
  strcpy(c->name, name);
  shared->ranks[rank].note = note;
  if (++shared->joined == size) {
    shm_unlink(name);
    for (int r = 0; r < size; r++) {
      if (shared->ranks[r].size != size) sim_violation("ranks disagree on their number");
      ring(c, r);
    }
  }
  pthread_mutex_lock(&lock);
  c->next = comms;
  comms = c;
  pthread_mutex_unlock(&lock);
  sim_count("communicator", 1);
  return SIM_OK;
}

enum sim_status sim_comm_await(sim_comm *c, long ms) {
  for (int64_t limit = now_us() + ms * 1000;;) {
    unsigned seen = bell(c);
    if (c->shared->joined == c->size) return SIM_OK;
    if (c->aborted) return SIM_ABORTED;
    if (ms >= 0 && now_us() >= limit) return SIM_PENDING;
    doze(c, seen);
  }
}

uint64_t sim_comm_note(sim_comm *c, int rank) { return c->shared->ranks[rank].note; }
int sim_comm_rank(sim_comm *c) { return c->rank; }
int sim_comm_size(sim_comm *c) { return c->size; }
int sim_comm_device(sim_comm *c) { return c->device; }
const char *sim_comm_name(sim_comm *c) { return c->name; }
int sim_comm_error(sim_comm *c) { return c->error; }
bool sim_comm_busy(sim_comm *c) { return c->ended != c->taken; }

void sim_async_error(int code) {
  pthread_mutex_lock(&lock);
  for (sim_comm *c = comms; c; c = c->next) c->error = code;
  pthread_mutex_unlock(&lock);
}

void sim_comm_abort(sim_comm *c) {
  c->aborted = true;
  ring(c, c->rank);
  while (sim_comm_busy(c)) usleep(200);
}

void sim_comm_stop_waiting(sim_comm *c) {
  if (sim_comm_busy(c)) c->shared->ranks[c->rank].unawaited = c->collectives;
  c->aborted = true;
  for (int r = 0; r < c->size; r++) ring(c, r);
}

static bool released_by_peer(sim_comm *c, struct turn turn) {
  for (int r = 0; r < c->size && turn.collective; r++)
    if (r != c->rank && c->shared->ranks[r].unawaited >= turn.collective) return true;
  return false;
}

void sim_comm_close(sim_comm *c) {
  sim_comm_abort(c);
  pthread_mutex_lock(&lock);
  sim_comm **link = &comms;
  while (*link != c) link = &(*link)->next;
  *link = c->next;
  pthread_mutex_unlock(&lock);
  if (c->shared->joined < c->size) shm_unlink(c->name);
  munmap(c->shared, c->mapped);
  free(c);
  sim_count("communicator", -1);
}

// Two slots are enough: no rank can be two rounds ahead of another.
uint64_t sim_comm_post(sim_comm *c, uint64_t value) {
  uint64_t round = c->shared->ranks[c->rank].round + 1;
  c->shared->ranks[c->rank].posted[round % 2] = value;
  return c->shared->ranks[c->rank].round = round;
}

bool sim_comm_collect(sim_comm *c, uint64_t values[SIM_MAX_RANKS]) {
  uint64_t round = c->shared->ranks[c->rank].round;
  for (int r = 0; r < c->size; r++) {
    if (c->shared->ranks[r].round < round) return false;
    values[r] = c->shared->ranks[r].posted[round % 2];
  }
  return true;
}

void sim_comm_offer(sim_comm *c, int peer, unsigned bits) { c->shared->ranks[c->rank].offers[peer] |= bits; }
unsigned sim_comm_offered(sim_comm *c, int peer) { return c->shared->ranks[peer].offers[c->rank]; }

struct turn comm_take_turn(sim_comm *c, bool collective) { return (struct turn){c->taken++, collective ? ++c->collectives : 0}; }
void comm_end_turn(sim_comm *c) { c->ended++; }

enum step { BLOCKED, MOVED, MISMATCH };

static enum step step(sim_comm *c, struct transfer *t) {
  struct mailbox *box = &c->shared->boxes[t->sending ? c->rank * c->size + t->peer : t->peer * c->size + c->rank];
  if (box->full == t->sending) return BLOCKED;
  size_t size = t->size - t->moved < CHUNK ? t->size - t->moved : CHUNK;
  if (t->sending) {
    if (t->started && size == 0) return t->done = true, MOVED; // the peer has taken the last chunk
    box->tag = t->tag;
    box->total = t->size;
    if (size) memcpy(box->chunk, t->bytes + t->moved, size);
  } else {
    if (box->tag != t->tag || box->total != t->size) {
      // A collective that an abort has released leaves its messages behind, which is no fault of the next call's.
      for (int r = 0; r < c->size; r++)
        if (c->shared->ranks[r].unawaited) return BLOCKED;
      sim_violation("rank %d expects %zu bytes of call %#lx, but rank %d sends %lu bytes of call %#lx", c->rank, t->size,
                    t->tag, t->peer, box->total, box->tag);
      return MISMATCH;
    }
    if (size) memcpy(t->bytes + t->moved, box->chunk, size);
    t->done = t->moved + size == t->size;
  }
  t->started = true;
  t->moved += size;
  box->full = t->sending;
  ring(c, t->peer);
  return MOVED;
}

bool comm_exchange(sim_comm *c, struct turn turn, struct transfer *transfers, int n) {
  bool stuck = c->ended != turn.number && !c->aborted;
  if (stuck) sim_violation("a communicator's work on two streams is not ordered by an event");
  hold_if_stalled("work", &c->aborted);
  while (!c->aborted) {
    unsigned seen = bell(c);
    bool waiting[2][SIM_MAX_RANKS] = {0}, moved = false, finished = true; // messages to or from a peer go in order
    for (struct transfer *t = transfers; t < transfers + n; t++) {
      while (!t->done && !stuck && !c->error && !waiting[t->sending][t->peer]) {
        enum step s = step(c, t);
        moved |= s == MOVED;
        stuck = s == MISMATCH;
        if (s == BLOCKED) break;
      }
      if (!t->done) waiting[t->sending][t->peer] = true, finished = false;
    }
    if (finished || (!c->error && released_by_peer(c, turn))) return true;
    if (!moved) doze(c, seen);
  }
  return false;
}
