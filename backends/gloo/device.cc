//go:build gloo && cgo

#include "device.hh"

#include <stdexcept>
#include <utility>

#include <signal.h>

#if __has_include(<gloo/transport/tcp/listener.h>)

// Set from just before openDevice makes a device until the constructor below has run for it.
static thread_local bool listenerDue = false;

// In Debian 13's Gloo each device has a Listener, which accepts anyone for as long as the device lives and cannot be
// turned off. The loader binds the library's call of its constructor to this one, which opens no socket.
cg::tcp::Listener::Listener(std::shared_ptr<Loop> loop, const attr &attr) : loop_(std::move(loop)), addr_(attr.ai_addr) {
  if (!std::exchange(listenerDue, false))
    throw std::logic_error("ccl's gloo backend keeps this libgloo from listening, so nothing else in the process can use it");
}

static std::shared_ptr<cg::tcp::Device> newDevice(const cg::tcp::attr &attr) {
  listenerDue = true;
  auto device = std::make_shared<cg::tcp::Device>(attr);
  if (std::exchange(listenerDue, false))
    throw std::runtime_error("this libgloo opens a port that ccl cannot guard; link it without -Bsymbolic");
  return device;
}

#else

static std::shared_ptr<cg::tcp::Device> newDevice(const cg::tcp::attr &attr) { return std::make_shared<cg::tcp::Device>(attr); }

#endif

namespace cg {

namespace {

// Gloo writes without MSG_NOSIGNAL, and SIGPIPE on a thread that Go did not start ends the process.
// A thread that is started while a NoSigpipe exists inherits its mask.
class NoSigpipe {
public:
  NoSigpipe() {
    sigset_t pipe;
    sigemptyset(&pipe);
    sigaddset(&pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe, &before_);
  }
  ~NoSigpipe() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
  sigset_t before_;
};

} // namespace

std::shared_ptr<tcp::Device> openDevice(const char *ip) {
  tcp::attr attr = tcp::CreateDeviceAttr(ip);
  attr.ai_socktype |= SOCK_CLOEXEC;
  NoSigpipe masked;
  return newDevice(attr);
}

} // namespace cg
