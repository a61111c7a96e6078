//go:build gloo && cgo

#include "bridge.h"
#include "supported.hh" // before Gloo's headers, so that its error comes first

#include <algorithm>
#include <cstdio>

#include <link.h>

#include <gloo/allgather.h>
#include <gloo/allgatherv.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/alltoallv.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/gather.h>
#include <gloo/reduce.h>
#include <gloo/scatter.h>

#include "reduce.hh"
#include "transport.hh"

struct cg_conn {
  std::shared_ptr<cg::Mesh> mesh;
  std::vector<uint64_t> scratch;
};

namespace {

// Gloo's Reduce needs a full output on every rank, so it is run on this many bytes at a time.
constexpr size_t kReduceWindow = 8 << 20;

// Gloo's collectives use the prefixes from 1 up.
constexpr uint64_t kMessageSlot = uint64_t(0x80) << 56;

uint8_t *bytes(const cg_mem &m) { return reinterpret_cast<uint8_t *>(m.at); }

// Of a reduction's type Gloo needs only the size.
template <class F> void withWidth(size_t width, F f) {
  if (width == 1) f(uint8_t());
  else if (width == 2) f(uint16_t());
  else if (width == 4) f(uint32_t());
  else f(uint64_t());
}

template <class Options> void setReduction(Options &o, cg::Reducer reducer, void *dst, void *src, size_t size) {
  o.setReduceFunction(reducer.fold);
  withWidth(reducer.width, [&](auto element) {
    using T = decltype(element);
    if (src != dst) o.setInput(static_cast<T *>(src), size / sizeof(T));
    o.setOutput(static_cast<T *>(dst), size / sizeof(T));
  });
}

void reduce(cg_conn &c, const cg_op &op) {
  const bool root = op.peer == c.mesh->rank;
  const size_t words = (std::min(op.src.size, kReduceWindow) + 7) / 8;
  if (!root && c.scratch.size() < words) c.scratch.resize(words);
  for (size_t at = 0; at < op.src.size; at += kReduceWindow) {
    gloo::ReduceOptions o(c.mesh);
    void *dst = root ? static_cast<void *>(bytes(op.dst) + at) : c.scratch.data();
    setReduction(o, cg::reducerOf(op.dtype, op.reduction), dst, bytes(op.src) + at, std::min(kReduceWindow, op.src.size - at));
    o.setRoot(op.peer);
    gloo::reduce(o);
  }
}

// Whatever only moves data moves bytes.
void collective(cg_conn &c, const cg_op &op, const size_t *parts) {
  const size_t rank = c.mesh->rank, ranks = c.mesh->size;
  const bool root = op.peer == c.mesh->rank;
  uint8_t *dst = bytes(op.dst), *src = bytes(op.src);
  switch (op.kind) {
  case CG_ALLREDUCE: {
    gloo::AllreduceOptions o(c.mesh);
    setReduction(o, cg::reducerOf(op.dtype, op.reduction), dst, src, op.src.size);
    return gloo::allreduce(o);
  }
  case CG_REDUCE:
    return reduce(c, op);
  case CG_BROADCAST: {
    gloo::BroadcastOptions o(c.mesh);
    o.setOutput(dst, op.dst.size);
    o.setRoot(op.peer);
    return gloo::broadcast(o);
  }
  case CG_ALLGATHER: {
    gloo::AllgatherOptions o(c.mesh);
    if (src != dst + rank * op.src.size) o.setInput(src, op.src.size);
    o.setOutput(dst, op.dst.size);
    return gloo::allgather(o);
  }
  case CG_ALLGATHERV: {
    gloo::AllgathervOptions o(c.mesh);
    o.setInput(src, op.src.size);
    o.setOutput(dst, std::vector<size_t>(parts + op.dst.parts, parts + op.dst.parts + ranks));
    return gloo::allgatherv(o);
  }
  case CG_GATHER: {
    gloo::GatherOptions o(c.mesh);
    o.setInput(src, op.src.size);
    if (root) o.setOutput(dst, op.dst.size);
    o.setRoot(op.peer);
    return gloo::gather(o);
  }
  case CG_SCATTER: {
    gloo::ScatterOptions o(c.mesh);
    std::vector<uint8_t *> inputs;
    for (size_t to = 0; root && to < ranks; to++) inputs.push_back(src + to * op.dst.size);
    o.setInputs(inputs, op.dst.size);
    o.setOutput(dst, op.dst.size);
    o.setRoot(op.peer);
    return gloo::scatter(o);
  }
  case CG_ALLTOALL: {
    gloo::AlltoallOptions o(c.mesh);
    o.setInput(src, op.src.size);
    o.setOutput(dst, op.dst.size);
    return gloo::alltoall(o);
  }
  case CG_ALLTOALLV: {
    gloo::AlltoallvOptions o(c.mesh);
    o.setInput(src, std::vector<int64_t>(parts + op.src.parts, parts + op.src.parts + ranks));
    o.setOutput(dst, std::vector<int64_t>(parts + op.dst.parts, parts + op.dst.parts + ranks));
    return gloo::alltoallv(o);
  }
  case CG_BARRIER: {
    gloo::BarrierOptions o(c.mesh);
    return gloo::barrier(o);
  }
  default:
    throw std::invalid_argument("not a collective");
  }
}

// Runs the sends and receives at the head of ops, all at once, and returns their number.
size_t messages(cg::Mesh &mesh, const cg_op *ops, size_t count) {
  std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> buffers;
  for (size_t i = 0; i < count && (ops[i].kind == CG_SEND || ops[i].kind == CG_RECV); i++) {
    const cg_mem &m = ops[i].kind == CG_SEND ? ops[i].src : ops[i].dst;
    buffers.push_back(mesh.createUnboundBuffer(bytes(m), m.size));
    if (ops[i].kind == CG_SEND) buffers[i]->send(ops[i].peer, kMessageSlot);
    else buffers[i]->recv(ops[i].peer, kMessageSlot);
  }
  for (size_t i = 0; i < buffers.size(); i++) {
    if (ops[i].kind == CG_SEND) buffers[i]->waitSend();
    else buffers[i]->waitRecv();
  }
  const size_t done = buffers.size();
  while (!buffers.empty()) buffers.pop_back(); // the alarm finds the newest soonest
  return done;
}

cg_status report(const cg::Alarm::Cause &cause, cg_error *error) noexcept {
  error->peer = cause.peer;
  std::snprintf(error->text, sizeof error->text, "no reason given");
  try {
    if (cause.exception) std::rethrow_exception(cause.exception);
  } catch (const std::exception &e) {
    std::snprintf(error->text, sizeof error->text, "%s", e.what());
  } catch (...) {
  }
  return cause.status;
}

} // namespace

const char *cg_library(void) {
  const char *path = nullptr;
  dl_iterate_phdr(
      [](dl_phdr_info *object, size_t, void *found) {
        if (!std::strstr(object->dlpi_name, "/libgloo.so")) return 0;
        *static_cast<const char **>(found) = object->dlpi_name;
        return 1;
      },
      &path);
  return path;
}

cg_status cg_open(cg_conn **conn, const char *ip, int rank, int size, int *sockets, cg_error *error) try {
  auto c = std::make_unique<cg_conn>();
  c->mesh = std::make_shared<cg::Mesh>(ip, rank, size, sockets);
  *conn = c.release();
  return CG_OK;
} catch (...) {
  return report({CG_THREW, -1, std::current_exception()}, error);
}

cg_status cg_run(cg_conn *conn, const cg_op *ops, size_t count, const size_t *parts, cg_error *error) try {
  for (size_t i = messages(*conn->mesh, ops, count); i < count; i++) collective(*conn, ops[i], parts);
  return CG_OK;
} catch (...) {
  return report(conn->mesh->fail(std::current_exception()), error);
}

void cg_interrupt(cg_conn *conn) { conn->mesh->alarm.raise({CG_INTERRUPTED, -1, nullptr}); }

void cg_close(cg_conn *conn) { delete conn; }
