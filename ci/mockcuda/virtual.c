// The driver's calls for virtual memory, by which NCCL shares buffers between processes. An allocation is a memfd.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mock.h"

struct allocation {
  int fd, device;
  atomic_int references;
};

static int adopt(struct allocation **allocation, int fd) {
  if (fd < 0) return OUT_OF_MEMORY;
  *allocation = zalloc(sizeof **allocation);
  **allocation = (struct allocation){fd, current_device(), 1};
  return SUCCESS;
}

int cuMemCreate(struct allocation **allocation, size_t size) {
  int fd = memfd_create("mockcuda", MFD_CLOEXEC);
  if (fd >= 0 && ftruncate(fd, size) != 0) {
    close(fd);
    return OUT_OF_MEMORY;
  }
  return adopt(allocation, fd);
}

int cuMemRelease(struct allocation *allocation) {
  if (--allocation->references > 0) return SUCCESS;
  close(allocation->fd);
  free(allocation);
  return SUCCESS;
}

int cuMemRetainAllocationHandle(struct allocation **allocation, void *address) {
  struct block block;
  if (!block_find(address, &block) || !block.allocation) return INVALID_VALUE;
  *allocation = block.allocation;
  block.allocation->references++;
  return SUCCESS;
}

int cuMemExportToShareableHandle(int *fd, struct allocation *allocation) {
  *fd = fcntl(allocation->fd, F_DUPFD_CLOEXEC, 0);
  return *fd < 0 ? OUT_OF_MEMORY : SUCCESS;
}

int cuMemImportFromShareableHandle(struct allocation **allocation, intptr_t fd) {
  return adopt(allocation, fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

struct allocation_properties {
  int type, handle_types, location_type, device;
  char rest[16];
};

int cuMemGetAllocationPropertiesFromHandle(struct allocation_properties *properties, struct allocation *allocation) {
  enum { PINNED = 1, AS_DESCRIPTOR = 1, ON_DEVICE = 1 };
  *properties = (struct allocation_properties){PINNED, AS_DESCRIPTOR, ON_DEVICE, allocation->device, {0}};
  return SUCCESS;
}

int cuMemGetAllocationGranularity(size_t *size) {
  *size = 2 << 20;
  return SUCCESS;
}

enum { UNBACKED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

int cuMemAddressReserve(void **address, size_t size) {
  *address = mmap(NULL, size, PROT_NONE, UNBACKED, -1, 0);
  return *address == MAP_FAILED ? OUT_OF_MEMORY : SUCCESS;
}

int cuMemAddressFree(void *address, size_t size) { return munmap(address, size) == 0 ? SUCCESS : INVALID_VALUE; }

int cuMemMap(void *address, size_t size, size_t offset, struct allocation *allocation) {
  if (mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, allocation->fd, offset) == MAP_FAILED)
    return INVALID_VALUE;
  allocation->references++;
  block_add((struct block){address, size, allocation->device, allocation});
  return SUCCESS;
}

int cuMemUnmap(void *address, size_t size) {
  struct block block;
  if (!block_remove(address, &block) || mmap(address, size, PROT_NONE, UNBACKED | MAP_FIXED, -1, 0) == MAP_FAILED)
    return INVALID_VALUE;
  return cuMemRelease(block.allocation);
}

IGNORED(cuMemSetAccess)
