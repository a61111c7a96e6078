"""One rank's end of a group in the Go library, and the calls that it has under way."""

import atexit
import json
import os
import time
from array import array
from collections.abc import Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store

from goccl import _interrupt
from goccl._library import Error, code, forked, library, read_text
from goccl._tensors import describe

_TURN = 0.05  # seconds in Go, after which Python handles signals
_JOIN_TURN = 0.003
_GRACE = 5.0  # seconds that closing gives to the calls under way
_KEY = "goccl/address"

open_comms: set["Comm"] = set()


def milliseconds(timeout: timedelta) -> int:
    """Returns 0 for PyTorch's "not set", and at most what Go's durations hold."""
    return min(max(0, round(timeout.total_seconds() * 1000)), 1 << 42)


class Task:
    """A call in the Go library. It keeps the tensors alive while they are in use."""

    __slots__ = ("comm", "ended", "error", "handle", "tensors")

    def __init__(self, comm: "Comm", tensors: list[torch.Tensor]) -> None:
        self.comm, self.tensors = comm, tensors
        self.handle, self.ended, self.error = 0, False, ""

    def poll(self, seconds: float = 0) -> bool:
        """Waits up to so long, and says whether the call has ended. Any number of threads may call it."""
        if self.ended:
            return True
        go = library()
        state = go.goccl_wait(self.handle, int(seconds * 1e6))
        if state:
            if state < 0 and (error := read_text(go.goccl_error, self.handle)):
                self.error = error
            self.ended = True
            self.comm.pending.discard(self)
            go.goccl_release(self.handle)
        return self.ended

    def wait(self, deadline: float | None = None) -> None:
        """Raises the call's error, if it has one. What a signal's handler raises meanwhile aborts the group."""
        try:
            while not self.poll(_TURN) and (deadline is None or time.monotonic() < deadline):
                pass
        except BaseException as interruption:
            self.comm.abort(type(interruption).__name__)
            raise
        if not self.ended:
            raise Error("Work.wait timed out; the call is still under way")
        if self.error:
            raise Error(self.error)


class Comm:
    def __init__(
        self, store: Store, rank: int, size: int, timeout: timedelta, name: str, ranks: list[int], whole: bool
    ) -> None:
        self.pending: set[Task] = set()
        self._prune_at = 4
        spec = {"Rank": rank, "Size": size, "ID": name, "TimeoutMS": milliseconds(timeout), "WholeJob": whole}
        self._handle = library().goccl_open(json.dumps(spec | {"Ranks": ranks, "Environ": dict(os.environ)}).encode())
        open_comms.add(self)
        try:
            self._join(store, rank)
        except BaseException as failure:
            self.abort(type(failure).__name__)
            self.close()
            raise

    def _join(self, store: Store, rank: int) -> None:
        """Carries the address of rank 0, and nothing else, through the store."""
        joined, published = self.submit("joined"), ""
        while not joined.poll(_JOIN_TURN):
            if rank == 0:
                if not published and (published := read_text(library().goccl_address, self._handle)):
                    store.set(_KEY, published)
                continue
            try:
                if store.check([_KEY]):
                    library().goccl_tell(self._handle, store.get(_KEY))
                    joined.poll(_TURN)
            except dist.DistError:
                if not joined.poll(_GRACE):  # rank 0 may have joined or failed, and taken the store with it
                    raise
        joined.wait()

    def submit(
        self,
        kind: str,
        dst: Sequence[torch.Tensor] = (),
        src: Sequence[torch.Tensor] = (),
        *,
        peer: int = 0,
        tag: int = 0,
        op: tuple[int, int] = (0, 0),
        limit: int = 0,
        blocking: bool = False,
    ) -> Task:
        """Queues a call. Its words are described at decode, in internal/bridge/call.go."""
        words = [code(kind), peer, tag, *op, limit, len(dst), len(src)]
        try:
            task = Task(self, [describe(tensor, words) for tensor in (*dst, *src)])
        except Error:
            if kind not in ("send", "recv"):
                self.submit("refused")
            raise
        if len(self.pending) >= self._prune_at:  # of calls that nobody waits for
            self._prune_at = 4 + 2 * sum(not other.poll() for other in list(self.pending))
        go, packed = library(), array("q", words).tobytes()
        self.pending.add(task)
        if blocking := blocking and _interrupt.watch():
            _interrupt.aborts.append(self.abort)
        try:
            task.handle = go.goccl_submit(self._handle, packed, len(words), blocking)
        except BaseException as interruption:  # the call has been made, but its handle is lost
            self.abort(type(interruption).__name__)
            raise
        finally:
            if blocking:
                _interrupt.aborts.remove(self.abort)
        if not task.handle:
            task.ended = True
            self.pending.discard(task)
        return task

    def set_timeout(self, timeout: timedelta) -> None:
        library().goccl_set_timeout(self._handle, milliseconds(timeout))

    def abort(self, reason: str) -> None:
        if not forked():
            library().goccl_abort(self._handle, reason.encode())

    def close(self, deadline: float | None = None) -> None:
        if forked():
            return
        deadline = deadline or time.monotonic() + _GRACE
        try:
            for task in list(self.pending):
                while task.handle and not task.poll(_TURN) and time.monotonic() < deadline:
                    pass
        finally:
            library().goccl_close(self._handle)
            open_comms.discard(self)
        for task in list(self.pending):
            task.poll()


@atexit.register
def close_all() -> None:
    """Lets the peers see a rank that has left and not one that died, and stops Go before Python frees the tensors."""
    deadline = time.monotonic() + _GRACE
    for comm in list(open_comms):
        comm.close(deadline)
