#include "model.h"

#include <string.h>

// A rank that leaves offers each peer this bit, and the number of calls that it made with that peer.
enum { LEFT = 1 << 30 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct comm *comms;

bool enter_queue(struct queue *q) {
  if (!q || q->magic != QUEUE_MAGIC) return sim_violation("queue %p does not exist", (void *)q), false;
  sim_set_device(q->device);
  return true;
}

void comm_add(struct comm *c) {
  pthread_mutex_lock(&lock);
  for (struct comm *other = comms; other; other = other->next)
    if (strcmp(sim_comm_name(other->sim), sim_comm_name(c->sim)) == 0 && !(c->threads && other->threads))
      sim_violation("two ranks of a communicator share a process, without multiThreaded or on the CPU");
  c->next = comms;
  comms = c;
  pthread_mutex_unlock(&lock);
}

void comm_remove(struct comm *c) {
  pthread_mutex_lock(&lock);
  struct comm **link = &comms;
  while (*link != c) link = &(*link)->next;
  *link = c->next;
  pthread_mutex_unlock(&lock);
  for (int peer = 0; peer < sim_comm_size(c->sim); peer++) sim_comm_offer(c->sim, peer, LEFT | c->calls_with[peer]);
}

static bool waits_for_one_that_left(struct comm *c) {
  for (int peer = 0; peer < sim_comm_size(c->sim); peer++) {
    unsigned offered = sim_comm_offered(c->sim, peer);
    if (offered & LEFT && (offered & ~LEFT) < c->calls_with[peer]) return true;
  }
  return false;
}

void notice_failures(void) {
  bool exits = sim_option("STANDIN_NOTICE_EXIT", 0);
  pthread_mutex_lock(&lock);
  for (struct comm *c = comms; c; c = c->next) {
    int code = sim_comm_error(c->sim) ?: exits && waits_for_one_that_left(c);
    if (!code || !sim_comm_busy(c->sim)) continue;
    c->failed = true;
    if (c->last_queue) c->last_queue->failure = code;
    sim_comm_abort(c->sim);
  }
  pthread_mutex_unlock(&lock);
}
