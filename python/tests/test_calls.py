"""What the comparison with Gloo does not reach."""

import os
import threading
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import PATIENCE, run
from torch.distributed import ReduceOp


def test_reductions_that_gloo_lacks():
    def rank_main(rank):
        for op, dtype, want in [
            (ReduceOp.AVG, torch.float32, 1.5),
            (ReduceOp.AVG, torch.complex128, 1.5),
            (ReduceOp.SUM, torch.float8_e5m2, 3),
            (ReduceOp.BXOR, torch.int16, 3),
            (dist._make_nccl_premul_sum(0.5), torch.float64, 1.5),
        ]:
            x = torch.full([3], rank + 1).to(dtype)
            dist.all_reduce(x, op)
            assert x.tolist() == [want] * 3

    run(2, rank_main)


def test_uneven_empty_and_overlapping_tensors():
    def rank_main(rank):
        parts = [torch.zeros(0), torch.zeros(2)]
        dist.all_gather(parts, torch.ones(2 * rank))
        assert parts[1].tolist() == [1, 1]
        for op, want in (ReduceOp.SUM, [[3], [6, 6]]), (ReduceOp.BXOR, [[3], [0, 0]]):
            mine = torch.zeros(rank + 1, dtype=torch.int64)
            dist.reduce_scatter(mine, [torch.tensor([rank + 1]), torch.tensor([3, 3])], op)
            assert mine.tolist() == want[rank]
        x = torch.arange(4) + 10 * rank
        dist.all_to_all_single(x, x)
        assert x.tolist() == [[0, 1, 10, 11], [2, 3, 12, 13]][rank]
        dist.reduce_scatter_single(x[:2], x)
        assert x[:2].tolist() == [[2, 4], [22, 24]][rank]
        dist.all_reduce(torch.zeros(0))
        x = torch.zeros(3) if rank else torch.ones(1).expand(3)
        dist.broadcast(x, 0)
        assert x.tolist() == [1, 1, 1]
        unaligned = torch.frombuffer(bytearray(9), dtype=torch.int32, offset=1).fill_(1)
        dist.all_reduce(unaligned)
        assert unaligned.tolist() == [2, 2]

    run(2, rank_main)


def test_sparse_sum():
    def rank_main(rank):
        x = torch.tensor([[0.0, 0], [1, 2], [rank, 0]]).to_sparse(1)
        dist.all_reduce(x)
        assert x.to_dense().tolist() == [[0, 0], [2, 4], [1, 0]]

    run(2, rank_main)


def test_messages_wait_for_nothing_but_their_peer():
    def rank_main(rank):
        x, reply = torch.tensor([rank]), torch.tensor([-1])
        if rank == 0:
            replied = dist.irecv(reply, 2)
            dist.barrier()
            assert not replied.is_completed()
            dist.isend(x + 5, 2)  # nothing keeps the tensor or the work
            replied.wait()
            assert (reply.item(), replied._source_rank()) == (6, 2)
        else:
            dist.barrier()
        if rank == 2:
            dist.recv(x, 0)
            dist.send(x + 1, 0)

    run(3, rank_main)


def test_a_callback_may_wait_for_a_later_call():
    def rank_main(_rank):
        def again(done):
            return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()[0]

        assert dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again).wait().item() == 4

    run(2, rank_main)


def test_calls_from_threads_that_take_turns():
    def rank_main(_rank):
        x, works = torch.ones(1), []
        for _ in range(4):
            thread = threading.Thread(target=lambda: works.append(dist.all_reduce(x, async_op=True)))
            thread.start()
            thread.join()
        dist.all_reduce(x)
        assert x.item() == 32 and all(work.is_completed() for work in works)

    run(2, rank_main)


def test_dispatcher_and_coalescing():
    def rank_main(_rank):
        x = functional.all_reduce(torch.ones(2), "sum", dist.group.WORLD)
        dist.all_reduce(x)
        y = torch.ones(1)
        with dist._coalescing_manager(device=y.device):
            dist.all_reduce(y)
        assert (x.tolist(), y.item()) == ([4, 4], 2)
        dist.ProcessGroup.allreduce(dist.group.WORLD, [y]).wait()
        assert y.item() == 4

    run(2, rank_main)


@pytest.mark.parametrize("backend", ["cpu:goccl", "cpu:goccl,cuda:gloo"])
def test_named_by_device(backend):
    def rank_main(_rank):
        x = torch.ones(1)
        dist.all_reduce(x)
        assert x.item() == 2
        devices = {device.type for device in dist.group.WORLD._device_types}
        assert devices == {part.split(":")[0] for part in backend.split(",")}
        assert dist.group.WORLD._get_backend(x.device).name() == "goccl"

    run(2, rank_main, backend=backend)


def test_store_holds_only_an_address_which_may_be_stale():
    def rank_main(rank, url):
        os.environ["GOCCL_TOKEN"] = "a-secret-of-the-job"
        store = dist.FileStore(url.removeprefix("file://"), -1)
        for _ in range(3):
            dist.init_process_group("goccl", timeout=timedelta(seconds=PATIENCE), world_size=2, rank=rank, store=store)
            dist.barrier()
            dist.destroy_process_group()
        with open(store.path, "rb") as file:
            written = file.read()
        assert b"127.0.0.1:" in written and b"secret" not in written

    run(2, rank_main, backend=None)
