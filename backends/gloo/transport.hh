// Gloo's TCP transport, subclassed so that its waits can be ended and its I/O thread cannot end the process.
#pragma once

#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "supported.hh"

#include <gloo/context.h>

#include "bridge.h"

namespace cg {

class Buffer;

// Alarm holds a connection's first failure, and wakes whoever waits on its buffers.
class Alarm {
public:
  struct Cause {
    cg_status status = CG_OK;
    int peer = -1;
    std::exception_ptr exception; // null if interrupted
  };

  void raise(Cause cause) noexcept;
  Cause cause() noexcept;
  void check(); // throws if raised

  void add(Buffer *buffer);
  void remove(Buffer *buffer) noexcept;

private:
  const std::exception_ptr stopped_ = std::make_exception_ptr(std::exception());
  std::mutex mutex_; // taken after a pair's and before a buffer's
  Cause cause_;
  std::vector<Buffer *> buffers_;
};

// Mesh is a Gloo context with a connection to every other rank. Its arguments are those of cg_open.
class Mesh final : public gloo::Context {
public:
  Mesh(const char *ip, int rank, int size, int *sockets);
  ~Mesh() override;

  // Raises the alarm for an exception that a call caught, and returns the first cause.
  Alarm::Cause fail(std::exception_ptr exception) noexcept;

  Alarm alarm;
};

} // namespace cg
