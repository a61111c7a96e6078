# shellcheck shell=bash disable=SC2154 # build sets $out
# Huawei's CANN. STANDIN_SOC names the chip; see model.h for the rest.

library libstandin-ascend.so model.c products.c
model=$out/libstandin-ascend.so

# 9.2: libhccl.so depends on the other two.
library libacl_rt.so -DRELEASE=902 acl.c "$model"
library libhcomm.so -DRELEASE=902 comm.c "$model" "$out/libacl_rt.so"
library libhccl.so -DRELEASE=902 ops.c "$model" "$out/libhcomm.so"
library libbaseline.so baseline.c "$model" "$out/libhccl.so" "$out/libacl_rt.so"

# 8.5, with no such links, so that each has to be found.
library 8.5/libacl_rt.so -DRELEASE=805 acl.c "$model"
library 8.5/libhcomm.so -DRELEASE=805 comm.c "$model"
library 8.5/libhccl.so -DRELEASE=805 ops.c "$model"

# 8.1: one library for HCCL, and the runtime under its old name.
library 8.1/libascendcl.so -DRELEASE=801 acl.c "$model"
library 8.1/libhccl.so -DRELEASE=801 comm.c ops.c "$model" "$out/8.1/libascendcl.so"

# Another vendor's library of the same name.
library foreign/libhccl.so foreign.c
