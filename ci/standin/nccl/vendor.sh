# shellcheck shell=bash disable=SC2154 # sourced by ../build, which sets $out
library libcuda.so.1 cuda.c
nccl=(../family/comm.c ../family/ops.c -DPREFIX=nccl -DDEVICE_QUERY=CommCuDevice -DFLOAT8_SINCE=22403)
library libnccl.so.2 "${nccl[@]}" -DVERSION=22809 -DALL_TO_ALL=AlltoAll
library libbaseline.so baseline.c "$out/libnccl.so.2" "$out/libcuda.so.1"

# Libraries that keep the interface of NCCL 2.7, with no non-blocking calls, and of 2.4, with no Send and Recv either.
library compatible/libaccl.so "${nccl[@]}" -DVERSION=2708
library compatible/libtccl.so "${nccl[@]}" -DVERSION=2408
