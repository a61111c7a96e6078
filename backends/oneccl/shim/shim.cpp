// libgoccl_sycl.so. It has no kernels, so any C++17 compiler builds it; docs/oneccl.md has the command.
#define SYCL_DISABLE_FSYCL_SYCLHPP_WARNING
#include <sycl/sycl.hpp>

#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <vector>

#include "../shim.h"

// oneCCL uses only Level Zero. The shim's own test names opencl, which has a device on any x86 processor.
#ifndef GOCCL_SYCL_BACKEND
#define GOCCL_SYCL_BACKEND ext_oneapi_level_zero
#endif

static_assert(GOCCL_SYCL_NO_MEMORY == static_cast<int>(sycl::errc::memory_allocation));

namespace {

thread_local char last_error[1024];

// An exception that reached Go would end the process.
template <typename Call> int guarded(Call call) noexcept {
  try {
    call();
    return 0;
  } catch (const std::exception &e) {
    std::snprintf(last_error, sizeof last_error, "%s", e.what());
    auto *from_sycl = dynamic_cast<const sycl::exception *>(&e);
    return from_sycl && from_sycl->code().value() ? from_sycl->code().value() : 1;
  } catch (...) {
    std::snprintf(last_error, sizeof last_error, "an exception of unknown type");
    return 1;
  }
}

// SYCL reports a failure of queued work once. This keeps it, so that no later query takes that work for a success.
class Failure {
  std::mutex lock;
  std::exception_ptr first;

public:
  void note(const sycl::exception_list &errors) {
    std::lock_guard held(lock);
    if (!first && errors.size()) first = *errors.begin();
  }
  std::exception_ptr get() {
    std::lock_guard held(lock);
    return first;
  }
};

struct Queue {
  int device;
  std::shared_ptr<Failure> failure;
  sycl::queue queue;
  std::mutex asking; // or one thread could find nothing while another is still noting the failure

  Queue(int device, const sycl::context &context, const sycl::device &target)
      : device(device), failure(std::make_shared<Failure>()),
        queue(context, target, [to = failure](sycl::exception_list errors) { to->note(errors); }, sycl::property::queue::in_order{}) {}

  std::exception_ptr failed() {
    std::lock_guard held(asking);
    queue.throw_asynchronous();
    return failure->get();
  }
};

struct Event {
  sycl::event event;
  std::shared_ptr<Queue> owner; // null if the queue is the caller's
};

struct State {
  std::vector<sycl::device> devices;
  std::mutex lock;
  std::map<void *, std::shared_ptr<Queue>> in_use;
  // oneCCL keeps every queue that it has seen, so ours are used again and not made anew.
  std::multimap<int, std::shared_ptr<Queue>> spare;

  State() {
    for (const auto &platform : sycl::platform::get_platforms())
      if (platform.get_backend() == sycl::backend::GOCCL_SYCL_BACKEND) {
        devices = platform.get_devices();
        break;
      }
  }
};

// It is never destroyed, since the runtime may have shut down first.
State &state() {
  static State *only = new State;
  return *only;
}

const sycl::device &device_at(int index) { return state().devices.at(index); }

// The context in which oneCCL works. Before oneAPI 2025.2 the call has another name.
template <typename Platform> auto default_context(const Platform &p, int) -> decltype(p.khr_get_default_context()) {
  return p.khr_get_default_context();
}
template <typename Platform> sycl::context default_context(const Platform &p, long) { return p.ext_oneapi_get_default_context(); }
sycl::context context_of(int device) { return default_context(device_at(device).get_platform(), 0); }

sycl::queue &as_queue(void *queue) { return *static_cast<sycl::queue *>(queue); }

std::shared_ptr<Queue> owner_of(void *queue) {
  std::lock_guard held(state().lock);
  auto found = state().in_use.find(queue);
  return found == state().in_use.end() ? nullptr : found->second;
}

void rethrow_failure(const std::shared_ptr<Queue> &owner) {
  if (auto failure = owner ? owner->failed() : nullptr) std::rethrow_exception(failure);
}

} // namespace

int gocclSyclVersion(void) { return GOCCL_SYCL_VERSION; }
const char *gocclSyclLastError(void) { return last_error; }

int gocclSyclDeviceCount(int *count) {
  return guarded([&] { *count = static_cast<int>(state().devices.size()); });
}

int gocclSyclDescribe(int device, goccl_sycl_info *info) {
  return guarded([&] {
    const sycl::device &d = device_at(device);
    *info = {};
    std::snprintf(info->name, sizeof info->name, "%s", d.get_info<sycl::info::device::name>().c_str());
    if (d.has(sycl::aspect::ext_intel_pci_address))
      std::snprintf(info->bus_id, sizeof info->bus_id, "%s", d.get_info<sycl::ext::intel::info::device::pci_address>().c_str());
    info->has_float64 = d.has(sycl::aspect::fp64);
  });
}

int gocclSyclAlloc(int device, size_t size, int pinned, void **memory) {
  return guarded([&] {
    sycl::context context = context_of(device);
    auto release = [&](void *p) { sycl::free(p, context); };
    std::unique_ptr<void, decltype(release)> made(
        pinned ? sycl::malloc_host(size, context) : sycl::malloc_device(size, device_at(device), context), release);
    if (!made) throw sycl::exception(sycl::errc::memory_allocation, "cannot allocate " + std::to_string(size) + " bytes");
    if (!pinned) {
      auto zeroing = std::make_shared<Queue>(device, context, device_at(device));
      zeroing->queue.memset(made.get(), 0, size).wait();
      rethrow_failure(zeroing);
    }
    *memory = made.release();
  });
}

int gocclSyclFree(int device, void *memory) {
  return guarded([&] { sycl::free(memory, context_of(device)); });
}

int gocclSyclCopy(void *queue, void *dst, const void *src, size_t size) {
  return guarded([&] { as_queue(queue).memcpy(dst, src, size); });
}

int gocclSyclQueueCreate(int device, void **queue) {
  return guarded([&] {
    std::lock_guard held(state().lock);
    auto spare = state().spare.extract(device);
    auto q = spare ? spare.mapped() : std::make_shared<Queue>(device, context_of(device), device_at(device));
    state().in_use[&q->queue] = q;
    *queue = &q->queue;
  });
}

int gocclSyclQueueDestroy(void *queue) {
  return guarded([&] {
    std::lock_guard held(state().lock);
    auto q = state().in_use.at(queue);
    state().in_use.erase(queue);
    if (q->queue.ext_oneapi_empty() && !q->failed()) state().spare.emplace(q->device, q);
  });
}

int gocclSyclQueueCheck(int device, void *queue) {
  return guarded([&] {
    const sycl::queue &q = as_queue(queue);
    if (!q.is_in_order()) throw std::invalid_argument("it is not in order");
    if (q.get_device() != device_at(device)) throw std::invalid_argument("it is of another device");
    if (q.get_context() != context_of(device)) throw std::invalid_argument("it is not of the platform's default context");
    if (q.ext_oneapi_get_state() == sycl::ext::oneapi::experimental::queue_state::recording)
      throw std::invalid_argument("it is recording a graph");
  });
}

// A barrier that is given the event would block the caller while that event is behind a host task.
int gocclSyclQueueFollow(void *queue, void *event) {
  return guarded([&] {
    as_queue(queue).submit([&](sycl::handler &h) {
      h.depends_on(static_cast<Event *>(event)->event);
      h.ext_oneapi_barrier();
    });
  });
}

int gocclSyclEventRecord(void *queue, void **event) {
  return guarded([&] {
    Event now{as_queue(queue).ext_oneapi_submit_barrier(), owner_of(queue)};
    if (!*event) *event = new Event;
    *static_cast<Event *>(*event) = std::move(now);
  });
}

int gocclSyclEventDestroy(void *event) {
  return guarded([&] { delete static_cast<Event *>(event); });
}

int gocclSyclQueueQuery(void *queue, int *done) {
  return guarded([&] {
    *done = as_queue(queue).ext_oneapi_empty();
    rethrow_failure(owner_of(queue));
  });
}

int gocclSyclEventQuery(void *event, int *done) {
  return guarded([&] {
    const Event &e = *static_cast<Event *>(event);
    *done = e.event.get_info<sycl::info::event::command_execution_status>() == sycl::info::event_command_status::complete;
    rethrow_failure(e.owner);
  });
}
