// The functions that Gloo reduces with. Its own will not do: they overflow signed integers, drop a NaN in min and max,
// and assign float16 through an operator that skips some values.
#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <type_traits>

#include <gloo/types.h>

#include "bridge.h"

namespace cg {

struct Half {
  uint16_t bits;
};

template <cg_reduction R, class T> T combine(T a, T b) {
  if constexpr (std::is_same_v<T, Half>) {
    gloo::float16 x, y;
    x.x = a.bits;
    y.x = b.bits;
    const float p = gloo::cpu_half2float(x), q = gloo::cpu_half2float(y);
    return (R == CG_MAX ? p > q : p < q) || p != p ? a : b;
  } else if constexpr (R == CG_MAX) {
    return a > b || a != a ? a : b;
  } else if constexpr (R == CG_MIN) {
    return a < b || a != a ? a : b;
  } else if constexpr (std::is_integral_v<T>) {
    using Wrapping = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    return T(R == CG_SUM ? Wrapping(a) + Wrapping(b) : Wrapping(a) * Wrapping(b));
  } else {
    return R == CG_SUM ? a + b : a * b;
  }
}

// dst is either a or apart from both inputs.
template <cg_reduction R, class T> void fold(void *dst, const void *a, const void *b, size_t count) {
  for (size_t i = 0; i < count; i++)
    static_cast<T *>(dst)[i] = combine<R>(static_cast<const T *>(a)[i], static_cast<const T *>(b)[i]);
}

struct Reducer {
  void (*fold)(void *dst, const void *a, const void *b, size_t count);
  size_t width; // bytes in an element
};

template <class T> Reducer reducerOf(cg_reduction reduction) {
  switch (reduction) {
  case CG_SUM: return {fold<CG_SUM, T>, sizeof(T)};
  case CG_PROD: return {fold<CG_PROD, T>, sizeof(T)};
  case CG_MAX: return {fold<CG_MAX, T>, sizeof(T)};
  case CG_MIN: return {fold<CG_MIN, T>, sizeof(T)};
  }
  throw std::invalid_argument("unknown reduction");
}

inline Reducer reducerOf(cg_type type, cg_reduction reduction) {
  switch (type) {
  case CG_INT8: return reducerOf<int8_t>(reduction);
  case CG_INT16: return reducerOf<int16_t>(reduction);
  case CG_INT32: return reducerOf<int32_t>(reduction);
  case CG_INT64: return reducerOf<int64_t>(reduction);
  case CG_UINT8: return reducerOf<uint8_t>(reduction);
  case CG_UINT16: return reducerOf<uint16_t>(reduction);
  case CG_UINT32: return reducerOf<uint32_t>(reduction);
  case CG_UINT64: return reducerOf<uint64_t>(reduction);
  case CG_FLOAT16: // its sums and products come as float32
    if (reduction == CG_MAX) return {fold<CG_MAX, Half>, sizeof(Half)};
    if (reduction == CG_MIN) return {fold<CG_MIN, Half>, sizeof(Half)};
    break;
  case CG_FLOAT32: return reducerOf<float>(reduction);
  case CG_FLOAT64: return reducerOf<double>(reduction);
  }
  throw std::invalid_argument("unknown type");
}

} // namespace cg
