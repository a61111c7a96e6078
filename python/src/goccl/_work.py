"""PyTorch's Work and Future, for calls in the Go library."""

import atexit
import threading
import time
from collections.abc import Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.futures import Future

from goccl import _interrupt
from goccl._comm import Task, close_all
from goccl._library import Error

_THREAD = "goccl future"


class Work(dist.Work):
    def __init__(self, tasks: Sequence[Task], results: Sequence[torch.Tensor], source: int = -1) -> None:
        super().__init__()
        self.tasks, self._results, self._source = tasks, results, source
        self._future: Future[list[torch.Tensor]] | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        deadline = time.monotonic() + timeout.total_seconds() if timeout else None
        for task in self.tasks:
            task.wait(deadline)
        return True

    def is_completed(self) -> bool:
        return all(task.poll() for task in self.tasks)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Error | None:
        return next((Error(task.error) for task in self.tasks if task.poll() and task.error), None)

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return list(self._results)

    def source_rank(self) -> int:
        return self._source

    _source_rank = source_rank

    def get_future(self) -> Future[list[torch.Tensor]]:
        if self._future is None:
            ended: Future[None] = Future()
            # DDP crashes on a future that was given set_exception, but not on one whose callback has raised.
            self._future = ended.then(lambda _: self.result())
            if self.is_completed():
                ended.set_result(None)
            else:
                _interrupt.watch()
                # Each has its own thread, since a callback may wait for a later future.
                threading.Thread(target=self._complete, args=(ended,), name=_THREAD, daemon=True).start()
        return self._future

    def _complete(self, ended: Future[None]) -> None:
        for task in self.tasks:
            _interrupt.aborts.append(task.comm.abort)
            while not task.poll(60):
                pass
            _interrupt.aborts.remove(task.comm.abort)
        ended.set_result(None)


@atexit.register
def _join_threads() -> None:
    """A thread that is still inside PyTorch when the interpreter ends would abort the process."""
    close_all()
    deadline = time.monotonic() + 5
    for thread in threading.enumerate():
        if thread.name == _THREAD:
            thread.join(max(0, deadline - time.monotonic()))
