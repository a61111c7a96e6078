# shellcheck shell=bash disable=SC2154 # build sets $out
# Intel's oneCCL, and ccl's own shim over SYCL. model.h lists the variables.
library libstandin-intel.so model.c
library libccl.so.2 ccl.c "$out/libstandin-intel.so"
library libgoccl_sycl.so shim.c "$out/libstandin-intel.so"

# A shim from another release.
library libstale.so -DVERSION=0 shim.c "$out/libstandin-intel.so"
