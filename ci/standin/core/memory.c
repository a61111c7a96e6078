// Device and pinned memory. A device address points into an inaccessible mapping; the bytes lie elsewhere.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "internal.h"

struct block {
  struct block *next;
  char *address, *bytes;
  size_t size;
  int device, holds;
  bool pinned;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct block *blocks;
static __thread int current = -1;

int sim_device_count(void) { return sim_option("STANDIN_DEVICES", 8); }
int sim_device(void) { return current; }
void sim_set_device(int device) { current = device; }

static char *map(size_t size, int protection) {
  void *p = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (p == MAP_FAILED) abort();
  return p;
}

static struct block *find(const void *address) {
  struct block *b = blocks;
  while (b && (uintptr_t)address - (uintptr_t)b->address >= b->size) b = b->next;
  return b;
}

enum sim_status sim_alloc(void **address, size_t size, bool pinned) {
  if (current < 0) return sim_violation("allocating on a thread with no device"), SIM_NO_DEVICE;
  if (size == 0) return sim_violation("allocating 0 bytes");
  size_t room = (size_t)sim_option("STANDIN_MEMORY_MIB", 16 << 10) << 20, used = 0;
  pthread_mutex_lock(&lock);
  for (struct block *b = blocks; b; b = b->next)
    if (b->device == current && b->pinned == pinned) used += b->size;
  pthread_mutex_unlock(&lock);
  if (size > room || used > room - size) return SIM_NO_MEMORY;

  struct block *b = zalloc(sizeof *b);
  *b = (struct block){.bytes = map(size, PROT_READ | PROT_WRITE), .size = size, .device = current, .pinned = pinned};
  *address = b->address = pinned ? b->bytes : map(size, PROT_NONE);
  memset(b->bytes, 0x5b, size);
  pthread_mutex_lock(&lock);
  b->next = blocks;
  blocks = b;
  pthread_mutex_unlock(&lock);
  sim_count(pinned ? "pinned-memory" : "device-memory", 1);
  return SIM_OK;
}

enum sim_status sim_free(void *address, bool pinned) {
  if (current < 0) return sim_violation("freeing on a thread with no device"), SIM_NO_DEVICE;
  pthread_mutex_lock(&lock);
  struct block **link = &blocks;
  while (*link && (*link)->address != address) link = &(*link)->next;
  struct block *b = *link;
  const char *wrong = !b || b->pinned != pinned ? "was not allocated that way" : b->holds ? "queued work uses" : NULL;
  if (!wrong) *link = b->next;
  pthread_mutex_unlock(&lock);
  if (wrong) return sim_violation("freeing %p, which %s", address, wrong);
  munmap(b->bytes, b->size);
  if (!pinned) munmap(b->address, b->size);
  free(b);
  sim_count(pinned ? "pinned-memory" : "device-memory", -1);
  return SIM_OK;
}

enum sim_place sim_place_of(const void *address) {
  pthread_mutex_lock(&lock);
  struct block *b = find(address);
  enum sim_place place = !b ? SIM_PAGEABLE : b->pinned ? SIM_PINNED : SIM_DEVICE;
  pthread_mutex_unlock(&lock);
  return place;
}

enum sim_status view_hold(struct view *view, const void *address, size_t size, int device, bool allow_pinned) {
  *view = (struct view){0};
  if (size == 0) return SIM_OK;
  const char *wrong = NULL;
  pthread_mutex_lock(&lock);
  struct block *b = find(address);
  size_t offset = b ? (const char *)address - b->address : 0;
  if (!b || (b->pinned && !allow_pinned)) {
    wrong = allow_pinned ? "are neither device nor pinned memory" : "are not device memory";
  } else if (size > b->size - offset) {
    wrong = "run past the end of their allocation";
  } else if (!b->pinned && b->device != device) {
    wrong = "are on another device";
  } else {
    b->holds++;
    *view = (struct view){b, b->bytes + offset};
  }
  pthread_mutex_unlock(&lock);
  return wrong ? sim_violation("%zu bytes at %p %s", size, address, wrong) : SIM_OK;
}

void view_drop(struct view *view) {
  if (!view->block) return;
  pthread_mutex_lock(&lock);
  view->block->holds--;
  pthread_mutex_unlock(&lock);
  view->block = NULL;
}

enum sim_status sim_copy_now(void *dst, const void *src, size_t size) {
  if (current < 0) return sim_violation("copying on a thread with no device"), SIM_NO_DEVICE;
  struct view to = {.bytes = dst}, from = {.bytes = (char *)src};
  enum sim_status status = SIM_OK;
  if (sim_place_of(dst) != SIM_PAGEABLE) status = view_hold(&to, dst, size, current, true);
  if (!status && sim_place_of(src) != SIM_PAGEABLE) status = view_hold(&from, src, size, current, true);
  if (!status && size) memmove(to.bytes, from.bytes, size);
  view_drop(&to);
  view_drop(&from);
  return status;
}
