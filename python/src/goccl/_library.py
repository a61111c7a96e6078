"""The Go library. Its functions are described in libgoccl/main.go."""

import contextlib
import ctypes
import functools
import os
import re
from collections.abc import Callable
from ctypes import c_char_p, c_int64
from pathlib import Path

import torch.distributed as dist


class Error(dist.DistBackendError):
    """A call has failed, or was refused. It is a RuntimeError."""


_SIGNATURES = {
    "lookup": (c_int64, [c_char_p]),
    "poller": (c_int64, []),
    "open": (c_int64, [c_char_p]),
    "address": (c_int64, [c_int64, c_char_p, c_int64]),
    "tell": (None, [c_int64, c_char_p]),
    "set_timeout": (None, [c_int64, c_int64]),
    "abort": (None, [c_int64, c_char_p]),
    "close": (None, [c_int64]),
    "submit": (c_int64, [c_int64, c_char_p, c_int64, c_int64]),
    "wait": (c_int64, [c_int64, c_int64]),
    "error": (c_int64, [c_int64, c_char_p, c_int64]),
    "release": (None, [c_int64]),
}

_forked = False


@functools.cache
def library() -> ctypes.CDLL:
    """Loads the library on first use. Call this each time, as it guards against use after a fork."""
    if _forked:
        raise Error(
            "goccl cannot be used in a process that was forked from one that had used it, "
            'since Go\'s threads do not survive a fork; start ranks with the method "spawn"'
        )
    loaded = ctypes.CDLL(str(Path(__file__).with_name("libgoccl.so")))
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(loaded, "goccl_" + name)
        function.restype, function.argtypes = result, arguments
    os.register_at_fork(after_in_child=functools.partial(_forget, loaded.goccl_poller()))
    return loaded


def _forget(poller: int) -> None:
    global _forked
    if not _forked:
        _forked = True
        library.cache_clear()
        _close_sockets(poller)


def _close_sockets(poller: int) -> None:
    """Closes a forked child's copies of Go's sockets. While it holds them, peers cannot see its parent die."""
    with contextlib.suppress(OSError):
        watched = Path(f"/proc/self/fdinfo/{poller}").read_text()
        for descriptor, inode in re.findall(r"^tfd: *(\d+) .* ino:(\w+)", watched, re.MULTILINE):
            with contextlib.suppress(OSError):  # the list is the parent's, and may have grown since the fork
                if os.readlink(f"/proc/self/fd/{descriptor}") == f"socket:[{int(inode, 16)}]":
                    os.close(int(descriptor))


def forked() -> bool:
    return _forked


@functools.cache
def code(name: object) -> int:
    """Returns the library's number for a kind of call or a dtype."""
    return int(library().goccl_lookup(str(name).removeprefix("torch.").encode()))


def read_text(function: Callable[..., int], handle: int) -> str:
    buffer = ctypes.create_string_buffer(1 << 14)
    length = function(handle, buffer, len(buffer))
    return buffer.raw[:length].decode(errors="replace")
