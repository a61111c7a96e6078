// Device and pinned memory, which are both the host's, and copies between them.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mock.h"

// ---- The blocks that exist ----

struct entry {
  struct block block;
  struct entry *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry *entries;

void block_add(struct block block) {
  struct entry *entry = zalloc(sizeof *entry);
  pthread_mutex_lock(&lock);
  *entry = (struct entry){block, entries};
  entries = entry;
  pthread_mutex_unlock(&lock);
}

static bool look_up(const char *address, struct block *block, bool remove) {
  pthread_mutex_lock(&lock);
  struct entry **link = &entries, *entry;
  while ((entry = *link) && (address < entry->block.start || address >= entry->block.start + entry->block.size))
    link = &entry->next;
  bool found = entry;
  if (found) *block = entry->block;
  if (found && remove) {
    *link = entry->next;
    free(entry);
  }
  pthread_mutex_unlock(&lock);
  return found;
}

bool block_find(const void *address, struct block *block) { return look_up(address, block, false); }
bool block_remove(const void *address, struct block *block) { return look_up(address, block, true); }

// ---- Allocating and freeing ----

int cuMemAlloc_v2(void **address, size_t size) {
  if (size == 0) size = 1;
  void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return OUT_OF_MEMORY;
  block_add((struct block){start, size, current_device(), NULL});
  *address = start;
  return SUCCESS;
}

static void unmap(void *address) {
  struct block block;
  if (block_remove(address, &block)) munmap(block.start, block.size);
  else violation("%p was freed, but is not allocated", address);
}

static int free_after(int device, void *address) {
  make_context(current_device()); // which is what freeing NULL is for
  if (!address) return SUCCESS;
  await_device(device);
  unmap(address);
  return SUCCESS;
}

// The driver may make a free wait for the work of peer devices too. The program's frees always do; NCCL's own do not.
int cuMemFree_v2(void *address) { return free_after(ALL_DEVICES, address); }
int cudaFree(void *address) { return free_after(current_device(), address); }

int cudaFreeAsync(void *address, void *stream) {
  stream_queue(stream_of(stream), unmap, address);
  return SUCCESS;
}

ALIAS(cuMemHostAlloc, cuMemAlloc_v2);
ALIAS(cudaMalloc, cuMemAlloc_v2);
ALIAS(cudaMallocAsync, cuMemAlloc_v2);
ALIAS(cudaMallocFromPoolAsync, cuMemAlloc_v2);
ALIAS(cudaMallocHost, cuMemAlloc_v2);
ALIAS(cudaHostAlloc, cuMemAlloc_v2);
ALIAS(cuMemFreeHost, cuMemFree_v2);
ALIAS(cudaFreeHost, cudaFree);

int cudaMemPoolCreate(void **pool) {
  *pool = &entries; // any handle will do
  return SUCCESS;
}

IGNORED(cudaMemPoolSetAttribute)
IGNORED(cudaMemPoolDestroy)
IGNORED(cudaHostRegister)
IGNORED(cudaHostUnregister)

// ---- Questions about an address ----

int cudaHostGetDevicePointer(void **on_device, void *on_host) {
  *on_device = on_host;
  return SUCCESS;
}

int cuMemGetAddressRange_v2(void **start, size_t *size, void *address) {
  struct block block;
  if (!block_find(address, &block)) return NOT_FOUND;
  if (start) *start = block.start;
  if (size) *size = block.size;
  return SUCCESS;
}

enum { UNREGISTERED = 0, DEVICE_MEMORY = 2 };

struct pointer_attributes {
  int type, device;
  void *on_device, *on_host;
};

int cudaPointerGetAttributes(struct pointer_attributes *attributes, void *address) {
  struct block block;
  *attributes = block_find(address, &block) ? (struct pointer_attributes){DEVICE_MEMORY, block.device, address, NULL}
                                            : (struct pointer_attributes){UNREGISTERED, -1, NULL, address};
  return SUCCESS;
}

int cuPointerGetAttribute(int *value, int attribute, void *address) {
  enum { MEMORY_TYPE = 2, DEVICE_ORDINAL = 9 };
  struct block block;
  if (!block_find(address, &block)) return INVALID_VALUE;
  *value = attribute == MEMORY_TYPE ? DEVICE_MEMORY : attribute == DEVICE_ORDINAL ? block.device : 0;
  return SUCCESS;
}

// ---- Copying and filling. On an idle stream they happen at once. ----

int cudaMemcpy(void *dst, const void *src, size_t size) {
  memmove(dst, src, size);
  return SUCCESS;
}

// NCCL clears hundreds of megabytes that only its own kernels would use, so those pages are dropped, not written.
int cudaMemset(void *dst, int byte, size_t size) {
  struct block block;
  bool droppable = byte == 0 && ((uintptr_t)dst | size) % getpagesize() == 0 && block_find(dst, &block);
  if (!droppable || madvise(dst, size, block.allocation ? MADV_REMOVE : MADV_DONTNEED) != 0) memset(dst, byte, size);
  return SUCCESS;
}

struct write {
  void *dst;
  const void *src; // NULL to fill with byte
  int byte;
  size_t size;
  char staged[];
};

static void write_and_free(void *argument) {
  struct write *write = argument;
  if (write->src) cudaMemcpy(write->dst, write->src, write->size);
  else cudaMemset(write->dst, write->byte, write->size);
  free(write);
}

// A pageable source is read before the call returns, as CUDA does.
static int write_in_order(void *handle, void *dst, const void *src, int byte, size_t size) {
  struct stream *stream = stream_of(handle);
  struct block block;
  bool idle = stream_idle(stream), stage = !idle && src && !block_find(src, &block);
  struct write *write = zalloc(sizeof *write + (stage ? size : 0));
  *write = (struct write){dst, src, byte, size};
  if (stage) write->src = memcpy(write->staged, src, size);
  if (idle) write_and_free(write);
  else stream_queue(stream, write_and_free, write);
  return SUCCESS;
}

int cudaMemcpyAsync(void *dst, const void *src, size_t size, int direction, void *stream) {
  (void)direction;
  return write_in_order(stream, dst, src, 0, size);
}

int cudaMemsetAsync(void *dst, int byte, size_t size, void *stream) { return write_in_order(stream, dst, NULL, byte, size); }

// no-work spares only the program's copies, since NCCL needs its own.
int cuMemcpyAsync(void *dst, const void *src, size_t size, void *stream) {
  return settings.no_work ? SUCCESS : write_in_order(stream, dst, src, 0, size);
}

int cuMemsetD8Async(void *dst, unsigned char byte, size_t size, void *stream) {
  return settings.no_work ? SUCCESS : write_in_order(stream, dst, NULL, byte, size);
}
