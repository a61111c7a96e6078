# shellcheck shell=bash disable=SC2154 # sourced by ../build, which sets $out
library libamdhip64.so.6 ../family/runtime.c -DPREFIX=hip -DHOST_ALLOC=hipHostMalloc -DHOST_FREE=hipHostFree -DEVENT_FLAGS=1
rccl=(../family/{comm,connect,ops}.c -DPREFIX=nccl -DDEVICE_QUERY=CommCuDevice -DFLOAT8_SINCE=22005 -DFROM_RCCL -DHAS_MSCCL
  "$out/libamdhip64.so.6")
library librccl.so.1 "${rccl[@]}" -DVERSION=22203 -DALL_TO_ALL=AllToAll -DALL_TO_ALL_V=AllToAllv
library next/librccl-next.so "${rccl[@]}" -DVERSION=22803 -DALL_TO_ALL=AlltoAll -DALL_TO_ALL_V=AlltoAllv
