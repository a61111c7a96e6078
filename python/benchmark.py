"""Times goccl beside Gloo, in the same processes: torchrun --standalone --nproc-per-node 2 python/benchmark.py"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from typing import cast

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

Call = Callable[[], object]


def mean_time(call: Call, count: int) -> float:
    """Returns the seconds for each call, on the slowest rank."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        call()
    seconds = torch.tensor((time.perf_counter() - start) / count)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def compare(name: str, calls: list[Call], rounds: int) -> float:
    """Times the two in turns, and prints their medians. It returns how many times as fast the first is."""
    counts = [max(2, int(0.03 / min(mean_time(call, 2), mean_time(call, 2)))) for call in calls]
    times = [[mean_time(call, count) for call, count in zip(calls, counts, strict=True)] for _ in range(rounds)]
    ours, gloos = map(statistics.median, zip(*times, strict=True))
    report(f"{name:>16} {ours * 1e6:12.1f} {gloos * 1e6:12.1f} {gloos / ours:7.2f}")
    return float(gloos / ours)


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def ddp_step(group: dist.ProcessGroup) -> Call:
    layers = torch.nn.Sequential(*(torch.nn.Linear(1020, 1020) for _ in range(6)))  # 25 MB of gradients
    model, x = DistributedDataParallel(layers, process_group=group), torch.randn(8, 1020)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> None:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="the turns that each backend gets at each size")
    parser.add_argument("--largest", type=int, default=64 << 20, help="the bytes of the largest all-reduce")
    arguments = parser.parse_args()
    rounds = arguments.rounds
    dist.init_process_group("goccl")
    groups = [cast(dist.ProcessGroup, dist.new_group(backend=backend)) for backend in ("goccl", "gloo")]

    report(f"{'all-reduce, B':>16} {'goccl, us':>12} {'Gloo, us':>12} {'ratio':>7}")
    ratios = []
    for size in (1 << power for power in range(3, arguments.largest.bit_length())):
        x = torch.zeros(size // 4)
        ratios.append(compare(str(size), [functools.partial(dist.all_reduce, x, group=g) for g in groups], rounds))
    report(f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
    compare("DDP step, 25 MB", [ddp_step(group) for group in groups], rounds)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
