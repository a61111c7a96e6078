"""Runs a function on several ranks. They are forked, to save importing PyTorch, so the parent never uses goccl."""

import multiprocessing
import tempfile
import time
from datetime import timedelta

import torch
import torch.distributed as dist

fork = multiprocessing.get_context("fork")
PATIENCE = 300


def run(size, function, *, backend="goccl", timeout=PATIENCE, exits=None):
    """Returns what function(rank) returns on each rank. With no backend, it gets the URL of a store too."""

    def rank_main(rank, folder):
        torch.set_num_threads(1)
        url = f"file://{folder}/store"
        if backend:
            dist.init_process_group(backend, url, timedelta(seconds=timeout), size, rank)
        torch.save(function(rank) if backend else function(rank, url), f"{folder}/{rank}")
        if dist.is_initialized():
            dist.destroy_process_group()

    exits = exits or [0] * size
    with tempfile.TemporaryDirectory() as folder:
        processes = [fork.Process(target=rank_main, args=(rank, folder)) for rank in range(size)]
        deadline = time.monotonic() + PATIENCE
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(max(0, deadline - time.monotonic()))
            assert [process.exitcode for process in processes] == exits
        finally:
            for process in processes:
                process.kill()
        return [None if exits[rank] else torch.load(f"{folder}/{rank}") for rank in range(size)]
