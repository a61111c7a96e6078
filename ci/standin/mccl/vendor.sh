# shellcheck shell=bash disable=SC2154 # sourced by ../build, which sets $out
library libmcruntime.so ../family/runtime.c -DPREFIX=mc -DHOST_ALLOC=mcMallocHost -DHOST_FREE=mcFreeHost -DEVENT_FLAGS=0
mccl=(../family/{comm,connect,ops}.c -DPREFIX=mccl -DFLOAT8_SINCE=999999 -DVERSION=21605 -DSPLIT_IS_UNKNOWN)
library libmccl.so "${mccl[@]}" -DDEVICE_QUERY=CommMcDevice -DFROM_RCCL -DALL_TO_ALL=AllToAll -DALL_TO_ALL_V=AllToAllv \
  "$out/libmcruntime.so"

# Moore Threads' library of the same name.
library musa/libmccl.so "${mccl[@]}" -DDEVICE_QUERY=CommMuDevice
