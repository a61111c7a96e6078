// Gloo's TCP device, which owns the I/O thread, kept from accepting anyone.
#pragma once

#include "supported.hh"

#include <future>
#include <memory>
#include <system_error>

#include <sys/eventfd.h>
#include <unistd.h>

#include <gloo/transport/tcp/device.h>

namespace cg {

namespace tcp = gloo::transport::tcp;

std::shared_ptr<tcp::Device> openDevice(const char *ip);

// In Debian 12's Gloo a new pair listens until it adopts its socket, and the I/O thread would accept whoever called
// meanwhile. That thread stands still while a Pause exists.
class Pause final : tcp::Handler {
public:
  explicit Pause(tcp::Device &device) {
    const int ready = eventfd(1, EFD_CLOEXEC);
    if (ready < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
    const std::future<void> begun = begun_.get_future();
    try {
      device.registerDescriptor(ready, EPOLLIN | EPOLLONESHOT, this);
    } catch (...) {
      ::close(ready);
      throw;
    }
    begun.wait();
    ::close(ready);
  }
  ~Pause() override { ended_.set_value(); }

private:
  // Uses only its own variables once the constructor may return.
  void handleEvents(int) override {
    const std::future<void> ended = ended_.get_future();
    std::promise<void>(std::move(begun_)).set_value();
    ended.wait();
  }

  std::promise<void> begun_, ended_;
};

} // namespace cg
