"""Failures are exceptions with ccl's text, and nothing hangs or crashes."""

import contextlib
import os
import re
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import PATIENCE, fork, run
from torch.nn.parallel import DistributedDataParallel


def fails(pattern):
    return pytest.raises(RuntimeError, match=pattern)


def ddp_step():
    model = DistributedDataParallel(torch.nn.Linear(2, 2))
    loss = model(torch.ones(2)).sum()
    dist.barrier()
    return lambda: (loss.backward(), model)


BLOCKING = {
    "all_reduce": lambda: lambda: dist.all_reduce(torch.ones(1)),
    "recv": lambda: lambda: dist.recv(torch.ones(1), 1),
    "future": lambda: lambda: dist.barrier(async_op=True).get_future().wait(),
    "backward": ddp_step,
}


@pytest.mark.parametrize("gone", [0, 2])
@pytest.mark.parametrize("killed", [True, False])
def test_new_group_with_a_rank_that_is_gone(gone, killed):
    joined, done = fork.Barrier(3), fork.Barrier(2)

    def rank_main(rank):
        joined.wait()
        if rank == gone:
            return os.kill(os.getpid(), signal.SIGKILL) if killed else None
        others = dist.new_group([1, 2 - gone], timedelta(seconds=60), use_local_synchronization=True)
        dist.barrier(others)
        with fails(f"new_group.*rank {gone} " + ("was lost" if killed else "has closed")):
            dist.new_group(timeout=timedelta(seconds=60))
        done.wait()

    run(3, rank_main, exits=[-signal.SIGKILL if killed and rank == gone else 0 for rank in range(3)])


def test_dead_rank_whose_child_lives():
    joined, named = fork.Barrier(2), fork.Event()

    def rank_main(rank, url):
        os.environ["GOCCL_HEARTBEAT"] = "3600"
        dist.init_process_group("goccl", url, timedelta(seconds=60), 2, rank)
        if rank == 1 and not os.fork():
            named.wait(90)
            os._exit(0)
        joined.wait()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        with fails("lost rank 1"):
            dist.barrier()
        named.set()

    run(2, rank_main, backend=None, exits=[0, -signal.SIGKILL])


def test_errors_of_a_subgroup_give_the_ranks_in_the_job():
    def rank_main(rank):
        group, x = dist.new_group([1, 2]), torch.ones(rank)
        if rank:
            with fails(r"job's ranks \[1 2\].*ranks disagree"):
                dist.send(x, 2, group) if rank == 1 else dist.recv(x, 1, group)
            with fails(r"job's ranks \[1 2\].*ranks disagree"):
                dist.all_reduce(x, group=group)

    run(3, rank_main)


@pytest.mark.parametrize("prepare", BLOCKING.values(), ids=BLOCKING)
def test_dead_rank(prepare):
    joined = fork.Barrier(2)

    def rank_main(rank):
        call = prepare()
        joined.wait()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        with fails("lost rank 1|rank 1 was lost"):
            call()

    run(2, rank_main, exits=[0, -signal.SIGKILL])


@pytest.mark.parametrize("prepare", BLOCKING.values(), ids=BLOCKING)
def test_ctrl_c(prepare):
    interrupted = fork.Event()

    def rank_main(rank):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        call = prepare()
        if rank == 1:
            assert interrupted.wait(PATIENCE / 2)
            with fails("KeyboardInterrupt"):
                dist.barrier()
            return
        with contextlib.suppress(KeyboardInterrupt), fails("KeyboardInterrupt"):  # a future fails with an error
            threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                call()
            finally:
                time.sleep(0.1)
        interrupted.set()

    run(2, rank_main)


def test_ctrl_c_while_joining():
    def rank_main(_rank, url):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
            dist.init_process_group("goccl", url, world_size=2, rank=0)

    run(1, rank_main, backend=None)


def test_a_handled_signal_ends_nothing():
    handled = fork.Event()

    def rank_main(rank):
        if rank == 0:
            signal.signal(signal.SIGINT, lambda *_: handled.set())
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        else:
            assert handled.wait(PATIENCE)
        dist.barrier()

    run(2, rank_main)


@pytest.mark.parametrize("limit", ["group", "call", "setting"])
def test_late_rank(limit):
    failed = fork.Event()

    def rank_main(rank):
        short = timedelta(seconds=0.3)
        if limit == "group":
            dist.set_timeout(short)
        if rank == 2:
            assert failed.wait(PATIENCE)
            return
        with fails(r"deadline exceeded.*timeout from PyTorch.*ranks? \[?(\d )?2"):
            dist.barrier(timeout=short if limit == "call" else None)
        failed.set()

    def with_setting(rank, url):
        os.environ["GOCCL_TIMEOUT"] = "0.3"
        with fails("deadline exceeded.*rank 1"):
            dist.init_process_group("goccl", url, world_size=2, rank=rank)

    run(1, with_setting, backend=None) if limit == "setting" else run(3, rank_main)


@pytest.mark.parametrize(("call", "lacking"), [(dist.recv, "send"), (dist.send, "recv")])
def test_late_first_message(call, lacking, capfd):
    failed, why = fork.Event(), f"rank 1 had not called {lacking} for the first message"

    def rank_main(rank):
        if rank == 0:
            dist.set_timeout(timedelta(seconds=0.6))
            with fails("deadline exceeded: " + why):
                call(torch.ones(1), 1)
            time.sleep(0.5)
            failed.set()
        assert failed.wait(PATIENCE)

    run(2, rank_main)
    assert re.search("slow call.*" + why, capfd.readouterr().err)


@pytest.mark.parametrize("rank", [0, 1])
def test_timeout_of_joining(rank):
    def rank_main(_, url):
        with fails(f"rank {1 - rank}"):
            dist.init_process_group("goccl", url, timedelta(seconds=0.3), 2, rank)

    run(1, rank_main, backend=None)


def test_timeout_of_wait_leaves_the_call_running():
    waited = fork.Event()

    def rank_main(rank):
        assert rank == 0 or waited.wait(PATIENCE)
        work = dist.barrier(async_op=True)
        if rank == 0:
            with fails("timed out"):
                work.wait(timedelta(seconds=0.1))
            waited.set()
        work.wait()

    run(2, rank_main)


DIFFERENT = {
    "length": lambda rank: dist.all_reduce(torch.ones(rank + 1)),
    "dtype": lambda rank: dist.all_reduce(torch.ones(2, dtype=[torch.int32, torch.float32][rank])),
    "bool": lambda rank: dist.broadcast(torch.ones(2, dtype=[torch.bool, torch.uint8][rank]), 0),
    "bitwise": lambda rank: dist.all_reduce(torch.tensor([1]), [dist.ReduceOp.BAND, dist.ReduceOp.BOR][rank]),
    "call": lambda rank: dist.barrier() if rank else dist.broadcast(torch.ones(1), 0),
    "message": lambda rank: dist.recv(torch.ones(1), 0) if rank else dist.send(torch.ones(2), 1),
    "tag": lambda rank: dist.recv(torch.ones(1), 0, tag=1) if rank else dist.send(torch.ones(1), 1, tag=2),
}


@pytest.mark.parametrize("call", DIFFERENT.values(), ids=DIFFERENT)
def test_ranks_differ(call):
    def rank_main(rank):
        with fails("ranks disagree"):
            call(rank)

    run(2, rank_main)


def test_a_refusal_on_one_rank_does_not_shift_its_calls():
    def rank_main(rank):
        if rank == 0:
            with fails("only CPU tensors"):
                dist.all_reduce(torch.ones(1, device="meta"))
        with fails("ranks disagree"):
            dist.all_reduce(torch.ones(1))

    run(2, rank_main)


def test_refusals_leave_the_group_usable():
    def rank_main(rank):
        x, freed = torch.ones(2), torch.ones(2)
        freed.untyped_storage().resize_(0)
        for why, call in {
            "only CPU tensors.*meta": lambda: dist.all_reduce(x.to("meta")),
            "any rank": lambda: dist.recv(x),
            "another of the 2 ranks": lambda: dist.isend(x, rank).wait(),
            "no BAND of float32": lambda: dist.all_reduce(x, dist.ReduceOp.BAND),
            "no AVG of bool": lambda: dist.all_reduce(x.bool(), dist.ReduceOp.AVG),
            "one dtype": lambda: dist.all_gather_single(torch.ones(4).int(), x),
            "3 tensors, for 2 ranks": lambda: dist.all_gather([x.clone() for _ in range(3)], x),
            "AllGather.*invalid": lambda: dist.all_gather_single(torch.ones(3), x),
            "split sizes": lambda: dist.all_to_all_single(x.clone(), x, [1, 2], [1, 1]),
            "sparse": lambda: dist.broadcast(x.to_sparse(), 0),
            "share their memory": lambda: dist.all_gather_single(torch.ones(1).expand(4), x),
            "freed": lambda: dist.all_reduce(freed),
        }.items():
            with fails(why):
                call()
        dist.all_reduce(x)
        assert x.tolist() == [2, 2]
        group = dist.new_group()
        dist.destroy_process_group(group)
        with fails("destroyed"):
            group.allreduce([x]).wait()

    run(2, rank_main)


def test_settings_from_os_environ():
    def rank_main(_rank):
        x = torch.ones(1, dtype=torch.float64)
        os.environ["GOCCL_PRODUCT"] = "atlas-a2"
        with fails("(?i)unsupported.*float64"):
            dist.all_reduce(x, group=dist.new_group())
        del os.environ["GOCCL_PRODUCT"]
        dist.all_reduce(x, group=dist.new_group())
        os.environ["GOCCL_ALGO"] = "quickest"
        with fails("GOCCL_ALGO"):
            dist.new_group()

    run(2, rank_main)


def test_fork():
    def in_child():
        with fails("forked"):
            dist.barrier()
        dist.destroy_process_group()

    def rank_main(_rank):
        child = fork.Process(target=in_child)
        child.start()
        child.join()
        assert child.exitcode == 0
        loader = torch.utils.data.DataLoader(range(4), num_workers=1, multiprocessing_context=fork)
        for x in loader:
            dist.all_reduce(x)
        assert x.item() == 6

    run(2, rank_main)
