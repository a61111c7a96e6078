// Which calls each product has.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

const char *soc_name(void) {
  const char *name = getenv("STANDIN_SOC");
  return name && *name ? name : "Ascend910B3";
}

enum product product(void) {
  const char *n = soc_name() + strlen("Ascend");
  if (!strncmp(n, "310P", 4)) return DUO;
  if (!strncmp(n, "910B", 4) && isdigit(n[4])) return A2;
  if (!strncmp(n, "910_93", 6)) return A3;
  if (!strncmp(n, "950", 3) || !strncmp(n, "910_95", 6)) return A950;
  return FIRST_GENERATION;
}

enum sim_type type_of(int dtype) {
  static const enum sim_type types[] = {SIM_I8,  SIM_I16, SIM_I32, SIM_F16,  SIM_F32,         SIM_I64, SIM_U64, SIM_U8,
                                        SIM_U16, SIM_U32, SIM_F64, SIM_BF16, [15] = SIM_E4M3, SIM_E5M2};
  return dtype >= 0 && dtype <= 16 ? types[dtype] : 0;
}

enum sim_reduction reduction_of(int op) {
  static const enum sim_reduction reductions[] = {SIM_SUM, SIM_PROD, SIM_MAX, SIM_MIN};
  return op >= 0 && op <= 3 ? reductions[op] : 0;
}

#define T(type) (1u << (SIM_##type - SIM_I8))
enum {
  R = T(I8) | T(I16) | T(I32) | T(F16) | T(F32) | T(BF16),
  W = R | T(U8) | T(U16) | T(U32) | T(I64) | T(U64) | T(F64),
};

static unsigned duo_types(const struct sim_op *op, int ranks, bool matrix) {
  bool sum = op->reduction == SIM_SUM;
  switch (op->kind) {
  case SIM_ALL_REDUCE:
  case SIM_REDUCE_SCATTER: return R & ~T(BF16) & ~(sum ? 0 : T(I16));
  case SIM_REDUCE_SCATTER_V: return sum && ranks <= 4 ? T(I16) | T(F16) | T(F32) : 0;
  case SIM_SEND:
  case SIM_RECV:
  case SIM_ALL_GATHER: return W & ~T(BF16);
  case SIM_ALL_GATHER_V:
  case SIM_ALL_TO_ALL:
  case SIM_ALL_TO_ALL_V: return ranks <= 4 && !matrix ? W & ~T(BF16) : 0;
  default: return 0;
  }
}

static unsigned types(const struct sim_op *op, int ranks, bool matrix) {
  enum product p = product();
  bool prod = op->reduction == SIM_PROD, uneven = op->kind == SIM_REDUCE_SCATTER_V;
  if (p == DUO) return duo_types(op, ranks, matrix);
  if (p == FIRST_GENERATION && (uneven || matrix || op->kind == SIM_ALL_GATHER_V)) return 0;
  if (p == FIRST_GENERATION) return op->reduction ? T(I8) | T(I32) | T(I64) | T(F16) | T(F32) : W & ~T(BF16);
  if (!op->reduction) return p == A950 ? W | T(E4M3) | T(E5M2) : W;
  if (uneven && prod && p != A950) return 0;
  unsigned set = uneven ? (p == A2 ? R : R | T(I64)) : p == A950 ? R | T(I64) | T(U64) | T(F64) : R | T(I64);
  return prod ? set & ~(T(I16) | T(BF16)) : set;
}

bool supported(const struct sim_op *op, int ranks, bool matrix) {
  if (op->kind == SIM_BARRIER) return product() != DUO;
  return types(op, ranks, matrix) >> (op->type - SIM_I8) & 1;
}
