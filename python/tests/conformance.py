"""Runs the tests of a backend that PyTorch ships, on Gloo and on goccl, with 3 ranks, or 8 if a test needs them.

It fails unless goccl passes all that Gloo passes, except exactly those in KNOWN. Arguments select tests by substring.
"""

import io
import os
import sys
import tempfile
import types
import unittest
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import conftest  # noqa: F401
import goccl  # noqa: F401  # once for all ranks; it loads Go only when it is used
import torch._dynamo  # noqa: F401  # the optimizers import it, which every rank would do again
import torch.distributed as dist
from ranks import fork

os.environ.update(BACKEND="gloo", WORLD_SIZE="3")
# PyTorch's TestCase derives from that of expecttest, which these tests do not otherwise use.
sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase, ACCEPT=False)

from torch.testing._internal.distributed import distributed_test as suite  # noqa: E402

KNOWN = {
    # They receive from any rank.
    "test_send_recv_any_source",
    "test_send_recv_any_source_autograd_profiler",
    "test_send_recv_any_source_torch_profiler",
    # They fail as they should, but expect Gloo's own words.
    "test_monitored_barrier_gloo",
    "test_monitored_barrier_gloo_rank_0_timeout",
    "test_monitored_barrier_gloo_subgroup",
    "test_monitored_barrier_failure_order",
    "test_monitored_barrier_wait_all_ranks",
    # It expects the name "gloo".
    "test_get_backend",
}


class Tests(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._start_processes(fork.Process)

    def _barrier(self, *args, **kwargs):
        super()._barrier(*args, **kwargs | {"timeout": 60})  # for a busy machine


def replacing_gloo(function, backend):
    """The suite skips and branches by the backend's name. So it is told Gloo, and gets this one in its place."""

    def replaced(*args, **kwargs):
        if kwargs.get("backend") == "gloo":
            kwargs["backend"] = backend
        group = function(*args, **kwargs)
        assert group == dist.GroupMember.NON_GROUP_MEMBER or dist.get_backend(group) == backend
        return group

    return replaced


def outcome(backend, name):
    """Returns "passed", "skipped: " and why, or what went wrong."""
    makers = {name: replacing_gloo(getattr(dist, name), backend) for name in ("init_process_group", "new_group")}
    with tempfile.TemporaryFile("w+") as log, mock.patch.multiple(dist, **makers):
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        result = unittest.TextTestRunner(io.StringIO()).run(Tests(name))
        if problems := result.errors + result.failures:
            log.seek(0)
            return problems[0][1] + log.read()
    return f"skipped: {result.skipped[0][1]}" if result.skipped else "passed"


def outcomes(name):
    for size in "3", "8":
        os.environ["WORLD_SIZE"] = size
        on_gloo = outcome("gloo", name)
        if not (on_gloo.startswith("skipped") and "world size" in on_gloo):
            break
    return on_gloo, outcome("goccl", name) if on_gloo == "passed" else None


def main():
    names = unittest.defaultTestLoader.getTestCaseNames(Tests)
    names = [name for name in names if not sys.argv[1:] or any(part in name for part in sys.argv[1:])]
    with ProcessPoolExecutor(6, fork) as pool:  # the tests mostly sleep
        results = dict(zip(names, pool.map(outcomes, names), strict=True))
    ours = {name: own for name, (gloo, own) in results.items() if gloo == "passed"}
    wrong = [name for name, result in ours.items() if (result == "passed") == (name in KNOWN)]
    for name in wrong:
        print(f"=== {name}: {ours[name]}")
    for name, (gloo, _) in results.items():
        if not gloo.startswith(("passed", "skipped")):
            print("Gloo fails", name)
    print(f"goccl passes {list(ours.values()).count('passed')} of the {len(ours)} tests that Gloo passes")
    sys.exit(1 if wrong or not ours else 0)


if __name__ == "__main__":
    main()
