"""The Go library. Its functions are described in libgoccl/main.go."""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import c_char_p, c_int64
from pathlib import Path

import torch.distributed as dist


class Error(dist.DistBackendError):
    """A call has failed, or was refused. It is a RuntimeError."""


_SIGNATURES = {
    "lookup": (c_int64, [c_char_p]),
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
    os.register_at_fork(after_in_child=_forget)
    return loaded


def _forget() -> None:
    global _forked
    _forked = True
    library.cache_clear()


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
