"""Ctrl-C for a main thread that waits outside Python: inside a blocking call, or for a future, as DDP's backward does.

Python runs no signal handler then. But it also writes each signal to its wakeup descriptor, from which another thread
can learn of it, and abort the group.
"""

import functools
import os
import signal
import threading
from _signal import getsignal  # type: ignore[import-not-found]  # signal.getsignal is much slower
from collections.abc import Callable

aborts: list[Callable[[str], None]] = []  # what Ctrl-C calls now


def watch() -> bool:
    """Says whether this thread may wait outside Python. It may not if the program has its own use for signals."""
    if threading.current_thread() is not threading.main_thread():
        return True
    handler = getsignal(signal.SIGINT)
    return _replace_wakeup(-1, _pipe()) if handler is signal.default_int_handler else not callable(handler)


def _replace_wakeup(old: int, new: int) -> bool:
    found = signal.set_wakeup_fd(new)
    if found in (old, new):
        return True
    signal.set_wakeup_fd(found)
    return False


@functools.cache
def _pipe() -> int:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    os.register_at_fork(after_in_child=lambda: _replace_wakeup(writer, -1))  # a child's signals are not ours
    threading.Thread(target=_read, args=(reader,), name="goccl signals", daemon=True).start()
    return writer


def _read(reader: int) -> None:
    while signals := os.read(reader, 64):
        if signal.SIGINT in signals and getsignal(signal.SIGINT) is signal.default_int_handler:
            for abort in aborts.copy():
                abort("KeyboardInterrupt")
