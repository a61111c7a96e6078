//go:build cgo && linux

// Our declarations of the vendors' functions. ci/real-libraries compares them with the vendors' headers, by defining
// XCCL_VENDOR_TYPES and the types below as the vendor's own.
#ifndef XCCL_ABI_H
#define XCCL_ABI_H

#include <stddef.h>

struct xccl_id { char bytes[128]; }; // passed by value

// The start of the configuration. A library reads as much of it as size says, and no field newer than version.
struct xccl_config {
  size_t size;
  unsigned magic, version;
  int blocking, cga_cluster_size; // the oldest form ends here; the second fills its padding, so it must read as unset
  int min_ctas, max_ctas;
  const char *net_name;
  int split_share, traffic_class;
  const char *name;
};

enum { XCCL_OLDEST_CONFIG = 21400, XCCL_NAMED_CONFIG = 22700 };
#define XCCL_CONFIG_MAGIC 0xcafebeefu

// Results of the collective library.
enum { XCCL_INVALID_USAGE = 5, XCCL_REMOTE_ERROR = 6, XCCL_IN_PROGRESS = 7 };

// Results and flags of the device library.
enum { XCCL_NO_MEMORY = 2, XCCL_INVALID_HANDLE = 400, XCCL_NOT_READY = 600, XCCL_CAPTURE_IMPLICIT = 906 };
enum { XCCL_STREAM_PER_THREAD = 2 };
enum { XCCL_STREAM_NON_BLOCKING = 1, XCCL_EVENT_NO_TIMING = 2, XCCL_COPY_INFERRED = 4, XCCL_CAPABILITY_MAJOR = 75 };

#ifndef XCCL_VENDOR_TYPES
typedef int xccl_result_t, xccl_dtype_t, xccl_redop_t, xccl_status_t, xccl_copy_kind_t, xccl_attribute_t, xccl_capture_t;
typedef void *xccl_comm_t, *xccl_stream_t, *xccl_event_t, *xccl_context_t;
typedef struct xccl_id xccl_id_t;
typedef struct xccl_config xccl_config_t;
#endif

#define XCCL_ON xccl_comm_t, xccl_stream_t

// X(result, slot, parameters...). The Go side decides which symbol fills a slot; some stay empty.
#define XCCL_FUNCTIONS(X)                                                                                       \
  X(xccl_result_t, GetVersion, int *)                                                                           \
  X(xccl_result_t, GetUniqueId, xccl_id_t *)                                                                    \
  X(xccl_result_t, CommInitRank, xccl_comm_t *, int, xccl_id_t, int)                                            \
  X(xccl_result_t, CommInitRankConfig, xccl_comm_t *, int, xccl_id_t, int, xccl_config_t *)                     \
  X(xccl_result_t, CommSplit, xccl_comm_t, int, int, xccl_comm_t *, xccl_config_t *)                            \
  X(xccl_result_t, CommFinalize, xccl_comm_t)                                                                   \
  X(xccl_result_t, CommDestroy, xccl_comm_t)                                                                    \
  X(xccl_result_t, CommAbort, xccl_comm_t)                                                                      \
  X(xccl_result_t, CommCount, xccl_comm_t, int *)                                                               \
  X(xccl_result_t, CommGetAsyncError, xccl_comm_t, xccl_result_t *)                                             \
  X(const char *, GetErrorString, xccl_result_t)                                                                \
  X(const char *, GetLastError, xccl_comm_t)                                                                    \
  X(xccl_result_t, GroupStart, void)                                                                            \
  X(xccl_result_t, GroupEnd, void)                                                                              \
  X(xccl_result_t, AllReduce, const void *, void *, size_t, xccl_dtype_t, xccl_redop_t, XCCL_ON)                \
  X(xccl_result_t, Reduce, const void *, void *, size_t, xccl_dtype_t, xccl_redop_t, int, XCCL_ON)              \
  X(xccl_result_t, Broadcast, const void *, void *, size_t, xccl_dtype_t, int, XCCL_ON)                         \
  X(xccl_result_t, AllGather, const void *, void *, size_t, xccl_dtype_t, XCCL_ON)                              \
  X(xccl_result_t, ReduceScatter, const void *, void *, size_t, xccl_dtype_t, xccl_redop_t, XCCL_ON)            \
  X(xccl_result_t, Gather, const void *, void *, size_t, xccl_dtype_t, int, XCCL_ON)                            \
  X(xccl_result_t, Scatter, const void *, void *, size_t, xccl_dtype_t, int, XCCL_ON)                           \
  X(xccl_result_t, AllToAll, const void *, void *, size_t, xccl_dtype_t, XCCL_ON)                               \
  X(xccl_result_t, AllToAllv, const void *, const size_t *, const size_t *, void *, const size_t *,             \
    const size_t *, xccl_dtype_t, XCCL_ON)                                                                      \
  X(xccl_result_t, Send, const void *, size_t, xccl_dtype_t, int, XCCL_ON)                                      \
  X(xccl_result_t, Recv, void *, size_t, xccl_dtype_t, int, XCCL_ON)                                            \
  /* The device library, in either style. */                                                                    \
  X(xccl_status_t, DeviceCount, int *)                                                                          \
  X(xccl_status_t, DeviceName, char *, int, int)                                                                \
  X(xccl_status_t, DeviceBusId, char *, int, int)                                                               \
  X(xccl_status_t, HostAlloc, void **, size_t, unsigned)                                                        \
  X(xccl_status_t, HostFree, void *)                                                                            \
  X(xccl_status_t, StreamCreate, xccl_stream_t *, unsigned)                                                     \
  X(xccl_status_t, StreamQuery, xccl_stream_t)                                                                  \
  X(xccl_status_t, StreamIsCapturing, xccl_stream_t, xccl_capture_t *)                                          \
  X(xccl_status_t, StreamWaitEvent, xccl_stream_t, xccl_event_t, unsigned)                                      \
  X(xccl_status_t, StreamDestroy, xccl_stream_t)                                                                \
  X(xccl_status_t, EventCreateWithFlags, xccl_event_t *, unsigned)                                              \
  X(xccl_status_t, EventRecord, xccl_event_t, xccl_stream_t)                                                    \
  X(xccl_status_t, EventQuery, xccl_event_t)                                                                    \
  X(xccl_status_t, EventDestroy, xccl_event_t)                                                                  \
  /* The style of a runtime: HIP and MACA. */                                                                   \
  X(xccl_status_t, SetDevice, int)                                                                              \
  X(xccl_status_t, Malloc, void **, size_t)                                                                     \
  X(xccl_status_t, Free, void *)                                                                                \
  X(xccl_status_t, Memcpy, void *, const void *, size_t, xccl_copy_kind_t, xccl_stream_t)                       \
  X(xccl_status_t, Memset, void *, int, size_t, xccl_stream_t)                                                  \
  X(xccl_status_t, EventCreate, xccl_event_t *)                                                                 \
  X(const char *, StatusText, xccl_status_t)                                                                    \
  X(xccl_status_t, ClearStatus, void)                                                                           \
  /* The style of the CUDA driver. */                                                                           \
  X(xccl_status_t, DriverInit, unsigned)                                                                        \
  X(xccl_status_t, DriverDevice, int *, int)                                                                    \
  X(xccl_status_t, DriverAttribute, int *, xccl_attribute_t, int)                                               \
  X(xccl_status_t, DriverRetain, xccl_context_t *, int)                                                         \
  X(xccl_status_t, DriverSetContext, xccl_context_t)                                                            \
  X(xccl_status_t, DriverMalloc, unsigned long long *, size_t)                                                  \
  X(xccl_status_t, DriverFree, unsigned long long)                                                              \
  X(xccl_status_t, DriverMemcpy, unsigned long long, unsigned long long, size_t, xccl_stream_t)                 \
  X(xccl_status_t, DriverMemset, unsigned long long, unsigned char, size_t, xccl_stream_t)                      \
  X(xccl_status_t, DriverStatusText, xccl_status_t, const char **)

struct xccl_api {
#define XCCL_FIELD(result, slot, ...) result (*slot)(__VA_ARGS__);
  XCCL_FUNCTIONS(XCCL_FIELD)
#undef XCCL_FIELD
};

#endif
