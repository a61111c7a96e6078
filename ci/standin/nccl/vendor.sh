# shellcheck shell=bash disable=SC2154 # sourced by ../build, which sets $out
library libcuda.so.1 cuda.c
nccl=(../family/{comm,connect,ops}.c -DPREFIX=nccl -DDEVICE_QUERY=CommCuDevice -DFLOAT8_SINCE=22403)
library libnccl.so.2 "${nccl[@]}" -DVERSION=22809 -DALL_TO_ALL=AlltoAll
library libbaseline.so baseline.c "$out/libnccl.so.2" "$out/libcuda.so.1"

# Releases with faults of their own: a context on GPU 0, 8-bit floats that cannot be moved, a barrier in destroy.
library other/libnccl-2.22.so "${nccl[@]}" -DVERSION=22203
library other/libnccl-2.26.so "${nccl[@]}" -DVERSION=22605
library other/libnccl-2.32.so "${nccl[@]}" -DVERSION=23203 -DALL_TO_ALL=AlltoAll

# Libraries that keep the interface of NCCL 2.7, with no non-blocking calls, and of 2.4, with no Send and Recv either.
library compatible/libaccl.so "${nccl[@]}" -DVERSION=2708
library compatible/libtccl.so "${nccl[@]}" -DVERSION=2408
