//go:build gloo && cgo

// The quirks named here are those of Gloo at commits 5b14351 and 5354032, which Debian 12 and 13 have.

#include "transport.hh"

#include <algorithm>
#include <thread>
#include <utility>

#include <gloo/transport/tcp/context.h>
#include <gloo/transport/tcp/pair.h>
#include <gloo/transport/tcp/unbound_buffer.h>

#include "device.hh"

namespace cg {

// Buffer is memory that Gloo sends from or receives into. Its destructor waits until the I/O thread has let go of it.
class Buffer final : public tcp::UnboundBuffer {
public:
  Buffer(const std::shared_ptr<tcp::Context> &context, void *ptr, size_t size, Alarm &alarm)
      : tcp::UnboundBuffer(context, ptr, size), alarm_(alarm) {
    alarm_.add(this);
  }
  ~Buffer() override { alarm_.remove(this); }

  void wake(std::exception_ptr why) { signalException(why); }

  void send(int peer, uint64_t slot, size_t offset, size_t bytes) override {
    post(peer, [&] { tcp::UnboundBuffer::send(peer, sized(slot, offset, bytes), offset, bytes); });
  }
  void recv(int peer, uint64_t slot, size_t offset, size_t bytes) override {
    post(peer, [&] { tcp::UnboundBuffer::recv(peer, sized(slot, offset, bytes), offset, bytes); });
  }

private:
  // Gloo takes a message that is too short without a word, and asserts on one that is too long. With the length
  // in the slot, below the byte that names the operation, neither meets its receive.
  uint64_t sized(uint64_t slot, size_t offset, size_t bytes) const {
    return slot ^ (bytes == kUnspecifiedByteCount ? size - offset : bytes);
  }

  template <class F> void post(int peer, F start) {
    alarm_.check();
    try {
      start();
    } catch (const gloo::IoException &) {
      alarm_.raise({CG_LOST, peer, std::current_exception()});
      throw;
    }
  }

  Alarm &alarm_;
};

void Alarm::raise(Cause cause) noexcept {
  std::lock_guard lock(mutex_);
  if (cause_.status != CG_OK) return;
  cause_ = cause;
  for (Buffer *buffer : buffers_) buffer->wake(stopped_);
}

Alarm::Cause Alarm::cause() noexcept {
  std::lock_guard lock(mutex_);
  return cause_;
}

void Alarm::check() {
  if (cause().status != CG_OK) std::rethrow_exception(stopped_);
}

void Alarm::add(Buffer *buffer) {
  std::lock_guard lock(mutex_);
  buffers_.push_back(buffer);
}

void Alarm::remove(Buffer *buffer) noexcept {
  std::lock_guard lock(mutex_);
  buffers_.erase(std::find(buffers_.rbegin(), buffers_.rend(), buffer).base() - 1);
}

namespace {

// Pair is the connection to one peer.
class Pair final : public tcp::Pair {
public:
  Pair(tcp::Context *context, tcp::Device *device, int peer, Alarm &alarm)
      : tcp::Pair(context, device, peer, gloo::kNoTimeout), alarm_(alarm) {}

  // Gloo's close() resets the connection, which discards what a completed send left in the kernel. This does not.
  ~Pair() override {
    std::lock_guard lock(m_);
    if (state_ != CLOSED) changeState(CLOSED);
  }

  // Runs on the I/O thread, where Gloo catches nothing: a malformed message would abort.
  void handleEvents(int events) noexcept override {
    std::unique_lock lock(m_, std::try_to_lock); // the holder may be waiting for this thread
    if (!lock) {
      // The event comes again at once, so spinning here could keep the holder from the very core that it needs.
      std::this_thread::sleep_for(std::chrono::microseconds(1));
      return;
    }
    try {
      alarm_.check(); // once its buffer is gone, a message would be offered again and again
      if (state_ == CONNECTED) handleReadWrite(events);
    } catch (...) {
      alarm_.raise({CG_LOST, rank_, std::current_exception()});
      if (state_ != CLOSED) signalException(std::current_exception());
    }
  }

  // Has the I/O thread look at this pair soon.
  void nudge() noexcept {
    std::lock_guard lock(m_);
    if (state_ == CONNECTED) watch(EPOLLIN | EPOLLOUT);
  }

  // Returns when the I/O thread is not in the middle of reporting this pair's failure.
  void settle() noexcept { std::lock_guard lock(m_); }

  // Takes a connected, non-blocking socket in place of any listener that Gloo's constructor opened.
  void adopt(int socket) {
    std::lock_guard lock(m_);
    if (fd_ >= 0) ::close(fd_);
    fd_ = socket;
    sockaddr_storage peer = {}; // only for messages
    socklen_t length = sizeof peer;
    getpeername(fd_, reinterpret_cast<sockaddr *>(&peer), &length);
    peer_ = tcp::Address(peer);
    changeState(CONNECTED);
    device_->registerDescriptor(fd_, EPOLLIN, this);
  }

private:
  void changeState(state next) noexcept override {
    // Gloo wakes nobody for a message that is partly transferred.
    if (next == CLOSED && busy()) alarm_.raise({CG_LOST, rank_, ex_});
    // Gloo aborts if it closes a socket that it does not watch yet.
    if (next == CLOSED && fd_ >= 0 && !watch(EPOLLIN)) {
      ::close(fd_);
      fd_ = -1;
      state_ = CLOSED;
    }
    tcp::Pair::changeState(next);
  }

  // An idle connection may end: its peer has completed all that it had to do with this rank so far.
  bool busy() const { return !tx_.empty() || rx_.nread > 0 || !localPendingSend_.empty() || !localPendingRecv_.empty(); }

  bool watch(int events) noexcept try {
    device_->registerDescriptor(fd_, events, this);
    return true;
  } catch (...) {
    return false;
  }

  Alarm &alarm_;
};

class Transport final : public tcp::Context {
public:
  Transport(std::shared_ptr<tcp::Device> device, int rank, int size, Alarm &alarm)
      : tcp::Context(std::move(device), rank, size), alarm_(alarm) {}

  // Once the pair exists it owns the socket, which is then set to -1.
  void adopt(int peer, int &socket) {
    pairs_[peer] = std::make_unique<Pair>(this, device_.get(), peer, alarm_);
    static_cast<Pair &>(*pairs_[peer]).adopt(std::exchange(socket, -1));
  }

  std::unique_ptr<gloo::transport::UnboundBuffer> createUnboundBuffer(void *ptr, size_t size) override {
    return std::make_unique<Buffer>(shared_from_this(), ptr, size, alarm_);
  }

private:
  Alarm &alarm_;
};

Pair &pairOf(Mesh &mesh, int peer) { return static_cast<Pair &>(*mesh.getPair(peer)); }

// Limits are the caller's business, but Gloo's waits have no "never".
constexpr auto kCentury = std::chrono::hours(100 * 365 * 24);

} // namespace

Mesh::Mesh(const char *ip, int rank, int size, int *sockets) : gloo::Context(rank, size) {
  const std::shared_ptr<tcp::Device> device = openDevice(ip);
  // Until it is complete the transport is local, so that an exception destroys it before the alarm.
  auto transport = std::make_shared<Transport>(device, rank, size, alarm);
  setTimeout(kCentury);
  transport->setTimeout(kCentury);
  const Pause pause(*device); // ends first, for a pair cannot close without the I/O thread
  for (int peer = 0; peer < size; peer++)
    if (peer != rank) transport->adopt(peer, sockets[peer]);
  transportContext_ = std::move(transport);
}

// Any other thread than the I/O thread waits up to 10 ms for each socket that it closes, so that one goes first.
Mesh::~Mesh() {
  alarm.raise({CG_INTERRUPTED, -1, nullptr});
  for (int peer = 0; peer < size; peer++)
    if (peer != rank) pairOf(*this, peer).nudge();
  transportContext_.reset();
}

Alarm::Cause Mesh::fail(std::exception_ptr exception) noexcept {
  // Gloo wakes the waiter before the pair gets to say that it was the cause.
  for (int peer = 0; peer < size; peer++)
    if (peer != rank) pairOf(*this, peer).settle();
  alarm.raise({CG_THREW, -1, exception});
  return alarm.cause();
}

} // namespace cg
