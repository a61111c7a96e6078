// The MOCKCUDA variable, and the mock's own reports.
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mock.h"

struct settings settings = {.gpus = 4, .capability = 9};

static const struct {
  const char *name;
  atomic_long *value;
  long limit;
} known[] = {
    {"gpus", &settings.gpus, MAX_GPUS},
    {"capability", &settings.capability, 12},
    {"no-work", &settings.no_work, 1},
    {"trace", &settings.trace, 1},
    {"kill-at", &settings.kill_at, INT_MAX},
    {"freeze-at", &settings.freeze_at, INT_MAX},
    {"hang-at", &settings.hang_at, INT_MAX},
    {"kill-in-split", &settings.kill_in_split, INT_MAX},
    {"freeze-in-call", &settings.freeze_in_call, INT_MAX},
    {"refuse-call", &settings.refuse_call, INT_MAX},
};

static void set_one(char *item) {
  const char *name = strsep(&item, "=");
  for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
    if (strcmp(name, known[i].name) != 0) continue;
    char *end = NULL;
    long value = item ? strtol(item, &end, 10) : 1;
    if ((item && (end == item || *end)) || value < 0 || value > known[i].limit)
      fatal("MOCKCUDA: %s must be a number from 0 to %ld, not \"%s\"", name, known[i].limit, item);
    *known[i].value = value;
    return;
  }
  fatal("MOCKCUDA: there is no setting \"%s\"; see docs/mock-cuda.md", name);
}

// Applies a list such as "gpus=2,no-work". A test can find this by symbol, to arm a fault when it is ready.
void mockcuda_set(const char *list) {
  char *copy = strdup(list), *rest = copy;
  for (char *item; (item = strsep(&rest, ","));)
    if (*item) set_one(item);
  free(copy);
}

bool strikes(atomic_long *fault) { return *fault > 0 && atomic_fetch_sub(fault, 1) == 1; }

const char *run_folder(void) {
  const char *folder = getenv("MOCKCUDA_FOLDER");
  if (!folder) fatal("start the program with ci/mockcuda/run");
  return folder;
}

static void report(FILE *file, const char *kind, const char *format, va_list arguments) {
  char text[512];
  vsnprintf(text, sizeof text, format, arguments);
  fprintf(file, "mockcuda[%d]: %s%s\n", getpid(), kind, text);
}

#define REPORT(file, kind)                 \
  do {                                     \
    va_list arguments;                     \
    va_start(arguments, format);           \
    report(file, kind, format, arguments); \
    va_end(arguments);                     \
  } while (0)

void trace(const char *format, ...) {
  if (settings.trace) REPORT(stderr, "");
}

void violation(const char *format, ...) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/violations", run_folder());
  FILE *file = fopen(path, "ae");
  if (!file) fatal("cannot write %s: %m", path);
  REPORT(file, "violation: ");
  fclose(file);
}

void fatal(const char *format, ...) {
  REPORT(stderr, "");
  _exit(2);
}

void *zalloc(size_t size) {
  void *memory = calloc(1, size);
  if (!memory) fatal("cannot allocate %zu bytes", size);
  return memory;
}

__attribute__((constructor)) static void start(void) {
  const char *list = getenv("MOCKCUDA");
  if (list) mockcuda_set(list);
}
