// The interface of libgoccl_sycl.so, which gives C the part of SYCL that the backend needs.
//
// A function returns 0, or else a code whose text gocclSyclLastError has on that thread. A device is an index into
// the first Level Zero platform, as for onecclSetDevice. A queue is a pointer to a sycl::queue, ours or the caller's.
#ifndef GOCCL_SHIM_H
#define GOCCL_SHIM_H

#include <stddef.h>

// It changes with anything in this file, since users build the shim apart from their programs.
enum { GOCCL_SYCL_VERSION = 1 };

// The codes are those of sycl::errc.
enum { GOCCL_SYCL_NO_MEMORY = 9 };

typedef struct {
  char name[128], bus_id[32];
  int has_float64;
} goccl_sycl_info;

#ifdef __cplusplus
extern "C" {
#endif

int gocclSyclVersion(void);
const char *gocclSyclLastError(void);

int gocclSyclDeviceCount(int *count);
int gocclSyclDescribe(int device, goccl_sycl_info *info);

// Device memory is zeroed. Pinned memory is the host's.
int gocclSyclAlloc(int device, size_t size, int pinned, void **memory);
int gocclSyclFree(int device, void *memory);
int gocclSyclCopy(void *queue, void *dst, const void *src, size_t size);

int gocclSyclQueueCreate(int device, void **queue);
int gocclSyclQueueDestroy(void *queue);
// Fails unless the queue is in order, and of the device and its default context.
int gocclSyclQueueCheck(int device, void *queue);
// Later work on the queue waits for the event.
int gocclSyclQueueFollow(void *queue, void *event);

// Marks the end of the queue's work so far. It makes the event if *event is NULL.
int gocclSyclEventRecord(void *queue, void **event);
int gocclSyclEventDestroy(void *event);

// These do not wait. They fail once work on one of our queues has failed, and set *done then too.
int gocclSyclQueueQuery(void *queue, int *done);
int gocclSyclEventQuery(void *event, int *done);

#ifdef __cplusplus
}
#endif

#endif
