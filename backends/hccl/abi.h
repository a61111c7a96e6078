//go:build hccl && cgo

// The part of HCCL's and ACL's interface that this backend uses, as of CANN 8.1 to 9.2, on LP64.
// Handles and device addresses are integers here, so that Go never takes them for pointers.

#ifndef CCL_HCCL_ABI_H
#define CCL_HCCL_ABI_H

#include <stddef.h>
#include <stdint.h>

typedef uintptr_t cann_handle;  // a context, stream, event or communicator
typedef uintptr_t cann_address; // device or pinned memory

typedef struct {
  char bytes[4108];
} cann_root_info;

typedef struct {
  int kind; // CANN_ITEM_SEND or CANN_ITEM_RECV
  cann_address buffer;
  uint64_t count;
  int dtype;
  uint32_t peer;
} cann_item;

// HcclCommConfig, version 11.
typedef struct {
  uint64_t size;
  uint32_t magic, version;
  uint64_t reserved;
  uint32_t buffer_size, deterministic;
  char name[128], udi[128];
  uint32_t mode, traffic_class, service_level, world_rank;
  uint64_t job;
  uint8_t zero_copy;
  int32_t exec_timeout;
  char algo[1600], retry_enable[50], retry_params[128], buffer_name[128];
  uint32_t qos;
  uint64_t symmetric_window;
  uint32_t queue_depth;
} cann_config;

typedef struct {
  char version[128], parts[384];
} cann_package_version;

enum {
  CANN_ITEM_SEND = 0,
  CANN_ITEM_RECV = 1,
  CANN_HOST_TO_DEVICE = 1,
  CANN_DEVICE_TO_HOST = 2,
  CANN_DEVICE_TO_DEVICE = 3,
  CANN_HUGE_FIRST = 0,
  CANN_EVENT_SYNC = 1,
  CANN_EVENT_COMPLETE = 1,  // events and streams
  CANN_STREAM_COMPLETE = 0, // count in opposite ways
  CANN_STOP_ON_FAILURE = 1,
  CANN_PACKAGE_CANN = 0,
  CANN_REPEATED_INIT = 100002,
  CANN_NOT_SUPPORTED = 207000,
};

// X(required, result, name, parameters)
#define CANN_FUNCTIONS(X)                                                                                        \
  X(1, int, aclInit, (const char *))                                                                             \
  X(0, const char *, aclGetRecentErrMsg, (void))                                                                 \
  X(0, int, aclsysGetVersionStr, (char *, char *))                                                               \
  X(0, int, aclsysGetCANNVersion, (int, cann_package_version *))                                                 \
  X(1, const char *, aclrtGetSocName, (void))                                                                    \
  X(1, int, aclrtGetDeviceCount, (uint32_t *))                                                                   \
  X(0, int, aclrtDeviceGetPCIBusId, (int32_t, char *, int32_t))                                                  \
  X(0, int, aclrtGetLogicDevIdByPhyDevId, (int32_t, int32_t *))                                                  \
  X(1, int, aclrtSetDevice, (int32_t))                                                                           \
  X(1, int, aclrtResetDevice, (int32_t))                                                                         \
  X(0, int, aclrtDeviceTaskAbort, (int32_t, uint32_t))                                                           \
  X(1, int, aclrtGetCurrentContext, (cann_handle *))                                                             \
  X(1, int, aclrtSetCurrentContext, (cann_handle))                                                               \
  X(1, int, aclrtMalloc, (cann_address *, size_t, int))                                                          \
  X(1, int, aclrtFree, (cann_address))                                                                           \
  X(1, int, aclrtMallocHost, (void **, size_t))                                                                  \
  X(1, int, aclrtFreeHost, (cann_address))                                                                       \
  X(1, int, aclrtMemset, (cann_address, size_t, int32_t, size_t))                                                \
  X(1, int, aclrtMemcpyAsync, (cann_address, size_t, cann_address, size_t, int, cann_handle))                    \
  X(1, int, aclrtCreateStream, (cann_handle *))                                                                  \
  X(1, int, aclrtSetStreamFailureMode, (cann_handle, uint64_t))                                                  \
  X(0, int, aclmdlRICaptureGetInfo, (cann_handle, int *, cann_handle *))                                         \
  X(1, int, aclrtDestroyStream, (cann_handle))                                                                   \
  X(1, int, aclrtStreamQuery, (cann_handle, int *))                                                              \
  X(1, int, aclrtStreamWaitEvent, (cann_handle, cann_handle))                                                    \
  X(1, int, aclrtCreateEventExWithFlag, (cann_handle *, uint32_t))                                               \
  X(1, int, aclrtDestroyEvent, (cann_handle))                                                                    \
  X(1, int, aclrtRecordEvent, (cann_handle, cann_handle))                                                        \
  X(1, int, aclrtQueryEventStatus, (cann_handle, int *))                                                         \
  X(1, int, HcclGetRootInfo, (cann_root_info *))                                                                 \
  X(1, int, HcclCommInitRootInfoConfig,                                                                          \
    (uint32_t, const cann_root_info *, uint32_t, cann_config *, cann_handle *))                                  \
  X(1, int, HcclCommInitClusterInfoConfig, (const char *, uint32_t, cann_config *, cann_handle *))               \
  X(0, int, HcclCreateSubCommConfig,                                                                             \
    (cann_handle *, uint32_t, uint32_t *, uint64_t, uint32_t, cann_config *, cann_handle *))                     \
  X(1, uint32_t, HcclGetCommConfigCapability, (void))                                                            \
  X(1, int, HcclCommDestroy, (cann_handle))                                                                      \
  X(0, int, HcclGetCommAsyncError, (cann_handle, int *))                                                         \
  X(1, int, HcclAllReduce, (cann_address, cann_address, uint64_t, int, int, cann_handle, cann_handle))           \
  X(0, int, HcclReduce, (cann_address, cann_address, uint64_t, int, int, uint32_t, cann_handle, cann_handle))    \
  X(0, int, HcclBroadcast, (cann_address, uint64_t, int, uint32_t, cann_handle, cann_handle))                    \
  X(1, int, HcclAllGather, (cann_address, cann_address, uint64_t, int, cann_handle, cann_handle))                \
  X(0, int, HcclAllGatherV,                                                                                      \
    (cann_address, uint64_t, cann_address, const void *, const void *, int, cann_handle, cann_handle))           \
  X(0, int, HcclReduceScatter, (cann_address, cann_address, uint64_t, int, int, cann_handle, cann_handle))       \
  X(0, int, HcclReduceScatterV,                                                                                  \
    (cann_address, const void *, const void *, cann_address, uint64_t, int, int, cann_handle, cann_handle))      \
  X(0, int, HcclScatter, (cann_address, cann_address, uint64_t, int, uint32_t, cann_handle, cann_handle))        \
  X(0, int, HcclAlltoAll, (cann_address, uint64_t, int, cann_address, uint64_t, int, cann_handle, cann_handle))  \
  X(0, int, HcclAlltoAllV,                                                                                       \
    (cann_address, const void *, const void *, int, cann_address, const void *, const void *, int, cann_handle,  \
     cann_handle))                                                                                               \
  X(0, int, HcclAlltoAllVC, (cann_address, const void *, int, cann_address, int, cann_handle, cann_handle))      \
  X(0, int, HcclBatchSendRecv, (cann_item *, uint32_t, cann_handle, cann_handle))

#endif
