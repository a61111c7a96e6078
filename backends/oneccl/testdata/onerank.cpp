// A libccl.so.2 for one rank, on a real SYCL runtime: every collective is a copy on the queue that it is given.
// It also makes the queues and the work that a program's own kernels would.
#define SYCL_DISABLE_FSYCL_SYCLHPP_WARNING
#include <sycl/sycl.hpp>

#include <atomic>
#include <stdexcept>
#include <unistd.h>

namespace {

struct id { char bytes[4096]; };
std::atomic<bool> held;

sycl::device device() {
  for (const auto &platform : sycl::platform::get_platforms())
    if (platform.get_backend() == sycl::backend::opencl) return platform.get_devices().at(0);
  throw std::runtime_error("no OpenCL device");
}

sycl::context context() { return device().get_platform().khr_get_default_context(); }

// Like oneCCL, it takes only device memory of the default context.
int copy(const void *send, void *recv, size_t count, int dtype, sycl::queue *queue) {
  static const size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  for (const void *buffer : {send, static_cast<const void *>(recv)})
    if (sycl::get_pointer_type(buffer, context()) != sycl::usm::alloc::device) return 11;
  if (!queue->is_in_order() || queue->get_context() != context()) return 11;
  if (send != recv) queue->memcpy(recv, send, count * sizes[dtype]);
  return 0;
}

} // namespace

extern "C" {

int onecclGetVersion(int *version) { return *version = 20220000, 0; }
const char *onecclGetLastError(void *) { return "a buffer or queue is not of the default context"; }
int onecclSetDevice(uint32_t) { return 0; }
int onecclGetUniqueId(id *) { return 0; }
int onecclCommInitRank(void **comm, size_t ranks, id, int) { return *comm = &held, ranks == 1 ? 0 : 12; }
int onecclCommInitRankConfig(void **comm, size_t ranks, id i, int rank, const void *) { return onecclCommInitRank(comm, ranks, i, rank); }
int onecclCommDestroy(void *) { return 0; }
int onecclCommDevice(void *, int *index) { return *index = 0; }
int onecclAllReduce(void *s, void *r, size_t n, int t, int, void *, sycl::queue *q) { return copy(s, r, n, t, q); }
int onecclBroadcast(void *s, void *r, size_t n, int t, int, void *, sycl::queue *q) { return copy(s, r, n, t, q); }
int onecclReduceScatter(void *s, void *r, size_t n, int t, int, void *, sycl::queue *q) { return copy(s, r, n, t, q); }
int onecclAllGather(void *s, void *r, size_t n, int t, void *, sycl::queue *q) { return copy(s, r, n, t, q); }
int onecclAllToAll(void *s, void *r, size_t n, int t, void *, sycl::queue *q) { return copy(s, r, n, t, q); }
int onecclSend() { return 12; }
int onecclRecv() { return 12; }

// 0 makes a good queue, 1 one that is out of order, and 2 one of another context.
long test_new_queue(long kind) {
  sycl::property_list order = kind == 1 ? sycl::property_list{} : sycl::property_list{sycl::property::queue::in_order{}};
  return reinterpret_cast<long>(new sycl::queue(kind == 2 ? sycl::context(device()) : context(), device(), order));
}

// Queues work that lasts until test_release.
long test_hold(long queue) {
  held = true;
  reinterpret_cast<sycl::queue *>(queue)->submit([](sycl::handler &h) { h.host_task([] { while (held) usleep(1000); }); });
  return 0;
}

long test_release(long) { return held = false; }

// Queues work that fails.
long test_fail(long queue) {
  reinterpret_cast<sycl::queue *>(queue)->submit([](sycl::handler &h) { h.host_task([] { throw std::runtime_error("the kernel failed"); }); });
  return 0;
}
}
