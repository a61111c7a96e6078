"""The two classes that PyTorch takes from a backend."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from goccl._calls import NAME, Calls
from goccl._comm import Comm


class Backend(Calls, c10d.Backend):
    """What PyTorch's dispatcher calls. It wraps each Work in one whose is_completed() is always false."""

    def __init__(self, comm: Comm, rank: int, size: int, timeout: timedelta) -> None:
        c10d.Backend.__init__(self, rank, size)
        self.comm, self._options = comm, c10d.Backend.Options(NAME, timeout)

    # PyTorch recurses without end, and crashes, on any of these that is not defined.
    supports_coalescing = supports_splitting = supports_shrinking = property(lambda _: False)
    supports_time_estimate = supports_reconfigure = supports_window = property(lambda _: False)
    options = property(lambda self: self._options)


class Group(Calls, dist.ProcessGroup):  # type: ignore[misc]
    """A whole group, whose callers get our own Work and pass by the dispatcher."""

    def __init__(self, backend: Backend, store: c10d.Store) -> None:
        dist.ProcessGroup.__init__(self, store, backend.rank(), backend.size())
        self.comm, self._backend = backend.comm, backend
        self._set_default_backend(self.BackendType.CUSTOM)
        self._register_backend(torch.device("cpu"), self.BackendType.CUSTOM, backend)


def create(given: c10d._DistributedBackendOptions, _options: object) -> Backend | Group:
    rank, size, ranks = given.group_rank, given.group_size, given.global_ranks_in_group
    whole = not ranks and _is_agents(given.store)
    comm = Comm(given.store, rank, size, given.timeout, f"pytorch {given.group_id}", ranks, whole)
    backend = Backend(comm, rank, size, given.timeout)
    group = given.process_group
    if group is None or group._get_backend_name() != "custom":  # another serves a device: "cpu:goccl,cuda:nccl"
        return backend
    return Group(backend, group.get_group_store())


def _is_agents(store: c10d.Store) -> bool:
    """Says whether this is the store that torchrun's agent serves."""
    while isinstance(store, c10d.PrefixStore):
        store = store.underlying_store
    return (
        isinstance(store, c10d.TCPStore)
        and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        and os.environ.get("MASTER_PORT") == str(store.port)
    )
