// The calls into oneCCL and the shim. Each function here is one cgo call, and reads a failure's text on its own thread.
#include <stdbool.h>
#include <stdint.h>

#include "shim.h"

// Handles and device addresses are integers, which Go's collector leaves alone.
typedef uintptr_t one_handle;

// oneCCL's interface is declared here, because its own header is C++.
typedef struct { char bytes[4096]; } one_id;

typedef struct {
  size_t size;
  unsigned magic, version;
  int blocking, unused[3];
  const char *net_name;
  int split_share, multi_threaded;
  unsigned plugin;
} one_config;

enum { ONE_NOT_IMPLEMENTED = 12 };

// Each field is bound to the symbol of its name.
typedef struct {
  int (*onecclGetVersion)(int *version);
  const char *(*onecclGetLastError)(void *comm);
  int (*onecclSetDevice)(uint32_t index);
  int (*onecclGetUniqueId)(one_id *id);
  int (*onecclCommInitRankConfig)(void **comm, size_t ranks, one_id id, int rank, const one_config *config);
  int (*onecclCommDestroy)(void *comm);
  int (*onecclCommDevice)(void *comm, int *device);
  int (*onecclAllReduce)(void *send, void *recv, size_t count, int dtype, int op, void *comm, void *queue);
  int (*onecclBroadcast)(const void *send, void *recv, size_t count, int dtype, int root, void *comm, void *queue);
  int (*onecclAllGather)(const void *send, void *recv, size_t count, int dtype, void *comm, void *queue);
  int (*onecclReduceScatter)(const void *send, void *recv, size_t count, int dtype, int op, void *comm, void *queue);
  int (*onecclAllToAll)(const void *send, void *recv, size_t count, int dtype, void *comm, void *queue);
  int (*onecclSend)(const void *send, size_t count, int dtype, int peer, void *comm, void *queue);
  int (*onecclRecv)(void *recv, size_t count, int dtype, int peer, void *comm, void *queue);
} one_api;

#define ONE_FIELD(name) __typeof__(name) *name
typedef struct {
  ONE_FIELD(gocclSyclVersion);
  ONE_FIELD(gocclSyclLastError);
  ONE_FIELD(gocclSyclDeviceCount);
  ONE_FIELD(gocclSyclDescribe);
  ONE_FIELD(gocclSyclAlloc);
  ONE_FIELD(gocclSyclFree);
  ONE_FIELD(gocclSyclCopy);
  ONE_FIELD(gocclSyclQueueCreate);
  ONE_FIELD(gocclSyclQueueDestroy);
  ONE_FIELD(gocclSyclQueueCheck);
  ONE_FIELD(gocclSyclQueueFollow);
  ONE_FIELD(gocclSyclQueueQuery);
  ONE_FIELD(gocclSyclEventRecord);
  ONE_FIELD(gocclSyclEventDestroy);
  ONE_FIELD(gocclSyclEventQuery);
} one_shim;

typedef struct {
  const char *call; // the function that failed, or NULL
  char *text;       // its explanation, for the caller to free
  int code;
  uintptr_t value;
} one_status;

typedef enum { ONE_ALL_REDUCE, ONE_BROADCAST, ONE_ALL_GATHER, ONE_REDUCE_SCATTER, ONE_ALL_TO_ALL, ONE_SEND, ONE_RECV } one_kind;

typedef struct {
  one_kind kind;
  int dtype, op, peer;
  one_handle dst, src;
  size_t count;
} one_step;

typedef struct {
  const one_api *api;
  const one_shim *shim; // NULL on the host, where each step is complete when its call returns
  one_handle comm, queue, after;
  one_step *steps;
  size_t length;
  int32_t stop; // set by another thread, to leave out the steps that have not begun

  one_handle event;
  bool begun, marked;
} one_batch;

// The value of one_poll_queue, with a failure too. It is unknown if the query itself failed.
enum { ONE_UNKNOWN, ONE_RUNNING, ONE_IDLE };

one_status one_version(const one_api *api);
one_status one_set_device(const one_api *api, int device);
one_status one_new_id(const one_api *api, one_id *id);
one_status one_join(const one_api *api, const one_id *id, int rank, int size, bool threads, int version);
one_status one_device_of(const one_api *api, one_handle comm);
one_status one_destroy(const one_api *api, one_handle comm);
one_status one_issue(one_batch *batch);

int one_shim_version(const one_shim *shim);
one_status one_count_devices(const one_shim *shim);
one_status one_describe(const one_shim *shim, int device, goccl_sycl_info *info);
one_status one_alloc(const one_shim *shim, int device, size_t size);
one_status one_alloc_pinned(const one_shim *shim, int device, size_t size, void **memory);
one_status one_free(const one_shim *shim, int device, one_handle memory);
one_status one_copy(const one_shim *shim, one_handle queue, one_handle dst, one_handle src, size_t size);
one_status one_new_queue(const one_shim *shim, int device);
one_status one_free_queue(const one_shim *shim, one_handle queue);
one_status one_check_queue(const one_shim *shim, int device, one_handle queue);
one_status one_poll_queue(const one_shim *shim, one_handle queue);
one_status one_poll_event(const one_shim *shim, one_handle event);
one_status one_free_event(const one_shim *shim, one_handle event);
