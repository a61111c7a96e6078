// What a C program does to put an all-reduce on a stream and mark its end. The benchmark compares the binding with it.
#include <stddef.h>

typedef struct { char internal[128]; } unique_id;

int cuCtxSetCurrent(void *), cuDeviceGet(int *, int), cuDevicePrimaryCtxRetain(void **, int);
int cuEventCreate(void **, unsigned), cuEventRecord(void *, void *), cuEventQuery(void *), cuEventDestroy_v2(void *);
int ncclGetUniqueId(unique_id *), ncclCommInitRank(void **, int, unique_id, int), ncclCommDestroy(void *);
int ncclAllReduce(const void *, void *, size_t, int, int, void *, void *), ncclCommGetAsyncError(void *, int *);

// Returns 0 if n rounds succeeded. It needs the stand-in to be doing no work, and the driver to be initialised.
long baseline_all_reduce(long n) {
  int device, state = 0, failed = 0;
  void *context, *comm, *event;
  unique_id id;
  if (cuDeviceGet(&device, 0) || cuDevicePrimaryCtxRetain(&context, device) || cuCtxSetCurrent(context) ||
      ncclGetUniqueId(&id) || ncclCommInitRank(&comm, 1, id, 0) || cuEventCreate(&event, 2))
    return 1;
  for (long i = 0; i < n && !failed; i++)
    failed = cuCtxSetCurrent(context) || ncclAllReduce(NULL, NULL, 256, 7, 0, comm, NULL) ||
             ncclCommGetAsyncError(comm, &state) || state || cuEventRecord(event, NULL) || cuEventQuery(event);
  return cuEventDestroy_v2(event) | ncclCommDestroy(comm) | failed;
}
