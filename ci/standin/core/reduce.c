// Arithmetic on every element type.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

size_t sim_type_size(enum sim_type type) {
  switch (type) {
  case SIM_I8: case SIM_U8: case SIM_E4M3: case SIM_E5M2: return 1;
  case SIM_I16: case SIM_U16: case SIM_F16: case SIM_BF16: return 2;
  case SIM_I32: case SIM_U32: case SIM_F32: return 4;
  case SIM_I64: case SIM_U64: case SIM_F64: return 8;
  }
  abort();
}

// A small float format. Codes above the largest finite one are infinity, if it has one, and then NaN.
struct format {
  int exponent_bits, fraction_bits;
  unsigned largest;
  bool has_infinity, saturates;
};

static const struct format F16 = {5, 10, 0x7bff, true, false}, BF16 = {8, 7, 0x7f7f, true, false},
                           E4M3 = {4, 3, 0x7e, false, true}, E5M2 = {5, 2, 0x7b, true, true};

static unsigned sign_bit(struct format f) { return 1u << (f.exponent_bits + f.fraction_bits); }
static int lowest_exponent(struct format f) { return 2 - (1 << (f.exponent_bits - 1)); }

static double decode(struct format f, unsigned code) {
  unsigned magnitude = code & (sign_bit(f) - 1), one = 1u << f.fraction_bits, exponent = magnitude / one;
  double v = magnitude == f.largest + 1 && f.has_infinity ? INFINITY
             : magnitude > f.largest                      ? NAN
             : exponent == 0 ? ldexp(magnitude, lowest_exponent(f) - f.fraction_bits)
                             : ldexp(one + magnitude % one, lowest_exponent(f) + (int)exponent - 1 - f.fraction_bits);
  return code & sign_bit(f) ? -v : v;
}

static unsigned encode(struct format f, double v) {
  if (isnan(v)) return sign_bit(f) - 1;
  unsigned code = f.largest + 1;
  if (!isinf(v)) {
    int exponent = v != 0 && ilogb(v) > lowest_exponent(f) ? ilogb(v) : lowest_exponent(f);
    code = ((unsigned)(exponent - lowest_exponent(f)) << f.fraction_bits) + (unsigned)rint(ldexp(fabs(v), f.fraction_bits - exponent));
  }
  if (code > f.largest) code = f.largest + !f.saturates;
  return signbit(v) ? code | sign_bit(f) : code;
}

#define FOLD_INTEGERS(T)                                                         \
  for (size_t i = 0; i < count; i++) {                                           \
    T a = ((T *)parts)[(n - 1) * count + i];                                     \
    for (int p = n - 2; p >= 0; p--) {                                           \
      T b = ((T *)parts)[p * count + i];                                         \
      a = reduction == SIM_MAX    ? (a > b ? a : b)                              \
          : reduction == SIM_MIN  ? (a < b ? a : b)                              \
          : reduction == SIM_PROD ? (T)((uint64_t)a * (uint64_t)b)               \
                                  : (T)((uint64_t)a + (uint64_t)b);              \
    }                                                                            \
    ((T *)dst)[i] = reduction == SIM_AVG ? a / (T)n : a;                         \
  }                                                                              \
  return

#define FOLD_FLOATS(T, LOAD, STORE)                                              \
  for (size_t i = 0; i < count; i++) {                                           \
    double a = 0;                                                                \
    for (int p = n - 1; p >= 0; p--) {                                           \
      double b = LOAD(((T *)parts)[p * count + i]);                              \
      if (reduction == SIM_AVG) b = LOAD(STORE(b * LOAD(STORE(1.0 / n))));       \
      a = p == n - 1              ? b                                            \
          : reduction == SIM_MAX  ? fmax(a, b)                                   \
          : reduction == SIM_MIN  ? fmin(a, b)                                   \
          : reduction == SIM_PROD ? LOAD(STORE(a * b))                           \
                                  : LOAD(STORE(a + b));                          \
    }                                                                            \
    ((T *)dst)[i] = STORE(a);                                                    \
  }                                                                              \
  return

#define DECODE(code) decode(format, code)
#define ENCODE(value) encode(format, value)

void fold(enum sim_type type, enum sim_reduction reduction, char *dst, const char *parts, int n, size_t count) {
  struct format format = type == SIM_F16 ? F16 : type == SIM_BF16 ? BF16 : type == SIM_E4M3 ? E4M3 : E5M2;
  switch (type) {
  case SIM_I8: FOLD_INTEGERS(int8_t);
  case SIM_I16: FOLD_INTEGERS(int16_t);
  case SIM_I32: FOLD_INTEGERS(int32_t);
  case SIM_I64: FOLD_INTEGERS(int64_t);
  case SIM_U8: FOLD_INTEGERS(uint8_t);
  case SIM_U16: FOLD_INTEGERS(uint16_t);
  case SIM_U32: FOLD_INTEGERS(uint32_t);
  case SIM_U64: FOLD_INTEGERS(uint64_t);
  case SIM_F32: FOLD_FLOATS(float, (double), (float));
  case SIM_F64: FOLD_FLOATS(double, (double), (double));
  case SIM_F16: case SIM_BF16: FOLD_FLOATS(uint16_t, DECODE, ENCODE);
  case SIM_E4M3: case SIM_E5M2: FOLD_FLOATS(uint8_t, DECODE, ENCODE);
  }
}
