"""The torch.distributed backend "goccl". PyTorch finds it by its entry point, so it needs no import."""

import torch.distributed as dist

from goccl._backend import create
from goccl._calls import NAME
from goccl._library import Error

__all__ = ["Error", "register"]


def register() -> None:
    """Registers the backend. PyTorch calls this when the name is first used."""
    dist.Backend.register_backend(NAME, create, extended_api=True, devices=["cpu"])
