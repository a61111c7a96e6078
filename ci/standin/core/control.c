// Injected faults, stalls, and the counts that tests read.
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "internal.h"

enum { MAX_NAMES = 256 };

struct tally {
  struct { const char *name; long count; } rows[MAX_NAMES];
  int used;
};

bool sim_no_work;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tally calls, live;
static char failing[64], stalling[64], violations[8192];
static long countdown, failures, stalled;
static __thread char last_violation[512];

__attribute__((constructor)) static void start(void) {
  sim_no_work = sim_option("STANDIN_NO_WORK", 0);
  if (getenv("STANDIN_FAIL")) sim_fail(getenv("STANDIN_FAIL"), 1);
}

int64_t now_us(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000 + t.tv_nsec / 1000;
}

void *zalloc(size_t size) {
  void *p = calloc(1, size ? size : 1);
  if (!p) abort();
  return p;
}

long sim_option(const char *variable, long otherwise) {
  const char *text = getenv(variable);
  return text && *text ? strtol(text, NULL, 0) : otherwise;
}

static void add(struct tally *t, const char *name, long delta) {
  int i = 0;
  while (i < t->used && strcmp(t->rows[i].name, name) != 0) i++;
  if (i == MAX_NAMES) abort();
  if (i == t->used) t->rows[t->used++] = (typeof(t->rows[0])){name, 0};
  t->rows[i].count += delta;
}

static void report(const struct tally *t, char *text, size_t size) {
  size_t at = 0;
  text[0] = 0;
  pthread_mutex_lock(&lock);
  for (int i = 0; i < t->used && at < size; i++)
    if (t->rows[i].count) at += snprintf(text + at, size - at, "%s %ld\n", t->rows[i].name, t->rows[i].count);
  pthread_mutex_unlock(&lock);
}

void hold_if_stalled(const char *name, const atomic_bool *stop) {
  pthread_mutex_lock(&lock);
  while (strcmp(stalling, name) == 0 && !(stop && *stop)) {
    stalled++;
    pthread_mutex_unlock(&lock);
    usleep(10000);
    pthread_mutex_lock(&lock);
    stalled--;
  }
  pthread_mutex_unlock(&lock);
}

bool sim_enter(const char *call) {
  if (sim_no_work) return false;
  pthread_mutex_lock(&lock);
  add(&calls, call, 1);
  bool fail = countdown && strcmp(failing, call) == 0 && (countdown < 0 || --countdown == 0);
  failures += fail;
  pthread_mutex_unlock(&lock);
  hold_if_stalled(call, NULL);
  return fail;
}

enum sim_status sim_violation(const char *format, ...) {
  va_list args;
  va_start(args, format);
  vsnprintf(last_violation, sizeof last_violation, format, args);
  va_end(args);
  fprintf(stderr, "stand-in: violation: %s\n", last_violation);
  pthread_mutex_lock(&lock);
  size_t at = strlen(violations);
  if (at + sizeof last_violation + 1 < sizeof violations) sprintf(violations + at, "%s\n", last_violation);
  pthread_mutex_unlock(&lock);
  return SIM_INVALID;
}

const char *sim_last_violation(void) { return last_violation; }

void sim_count(const char *kind, int delta) {
  pthread_mutex_lock(&lock);
  add(&live, kind, delta);
  pthread_mutex_unlock(&lock);
}

void sim_reset(void) {
  pthread_mutex_lock(&lock);
  calls.used = 0;
  failing[0] = stalling[0] = violations[0] = 0;
  countdown = failures = 0;
  pthread_mutex_unlock(&lock);
}

void sim_fail(const char *call, long nth) {
  pthread_mutex_lock(&lock);
  snprintf(failing, sizeof failing, "%s", call);
  countdown = nth;
  pthread_mutex_unlock(&lock);
}

void sim_stall(const char *call) {
  pthread_mutex_lock(&lock);
  snprintf(stalling, sizeof stalling, "%s", call);
  pthread_mutex_unlock(&lock);
}

static long read_locked(const long *value) {
  pthread_mutex_lock(&lock);
  long v = *value;
  pthread_mutex_unlock(&lock);
  return v;
}

long sim_failures(void) { return read_locked(&failures); }
long sim_stalled(void) { return read_locked(&stalled); }
void sim_set_no_work(int on) { sim_no_work = on; }
void sim_report_calls(char *text, size_t size) { report(&calls, text, size); }
void sim_report_live(char *text, size_t size) { report(&live, text, size); }

void sim_report_violations(char *text, size_t size) {
  pthread_mutex_lock(&lock);
  snprintf(text, size, "%s", violations);
  pthread_mutex_unlock(&lock);
}
