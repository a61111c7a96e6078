// What a C program would call to queue n all-reduces on device 0. It is for benchmarks, when the stand-in does no work.
#include "model.h"

int aclrtSetCurrentContext(void *context);
int aclrtRecordEvent(void *event, void *stream);
int HcclAllReduce(void *send, void *recv, uint64_t count, int dtype, int op, void *comm, void *stream);

long baseline_all_reduce(long n) {
  int failed = 0;
  while (n--) failed |= aclrtSetCurrentContext(contexts) | HcclAllReduce(0, 0, 2, 2, 0, 0, 0) | aclrtRecordEvent(0, 0);
  return failed;
}
