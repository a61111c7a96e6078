// Stops the build on a Gloo whose TCP transport is not the one that this package subclasses.
// All of them call themselves 0.5.0, so they are told apart by what they declare.
#pragma once

#include <type_traits>

#include <gloo/config.h>
#include <gloo/transport/pair.h>

#define CG_SUPPORTED "ccl needs the libgloo-dev of Debian 12 (commit 5b14351) or Debian 13 (5354032); see docs/gloo.md"

#ifndef GLOO_HAVE_TRANSPORT_TCP_TLS // defined, as 0 or 1, since September 2020
static_assert(false, "this Gloo is too old: " CG_SUPPORTED);
#endif

namespace cg {

// Pair has had this method since January 2024.
template <class Pair, class = void> constexpr bool kHasIsConnected = false;
template <class Pair> constexpr bool kHasIsConnected<Pair, std::void_t<decltype(&Pair::isConnected)>> = true;

static_assert(!kHasIsConnected<gloo::transport::Pair>, "this Gloo is too new: " CG_SUPPORTED);

} // namespace cg
