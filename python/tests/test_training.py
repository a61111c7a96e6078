"""PyTorch's trainers end with Gloo's parameters."""

import pytest
import torch
import torch._dynamo  # the optimizers import it, which every rank would do again
import torch.distributed as dist
from ranks import run
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 48), nn.Tanh(), nn.Linear(48, 16))


def train(model, data_seed):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    torch.manual_seed(data_seed)
    for _ in range(6):
        x = torch.randn(8, 16)
        optimizer.zero_grad()
        (model(x) - x).square().mean().backward()
        optimizer.step()
    return [(p.full_tensor() if isinstance(p, DTensor) else p).detach() for p in model.parameters()]


def mesh():
    return init_device_mesh("cpu", (dist.get_world_size(),))


def ddp(rank):
    return train(DistributedDataParallel(network(), bucket_cap_mb=0.001, find_unused_parameters=True), rank + 1)


def fsdp2(rank):
    model = network()
    for module in model[0], model[2], model:
        fully_shard(module, mesh=mesh())
    return train(model, rank + 1)


def dtensor(_rank):
    return train(parallelize_module(network(), mesh(), {"0": ColwiseParallel(), "2": RowwiseParallel()}), 1)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("trainer", [ddp, fsdp2, dtensor])
def test_trains_as_gloo_does(trainer, size):
    ours, gloos = run(size, trainer), run(size, trainer, backend="gloo")
    tolerance = 0 if size == 2 else 1e-5
    torch.testing.assert_close(ours, gloos, rtol=tolerance, atol=tolerance)
    assert not any(map(torch.equal, ours[0], network().parameters()))


def test_mesh_of_two_dimensions():
    def rank_main(_rank):
        grid, whole = init_device_mesh("cpu", (2, 2)), torch.arange(35.0).view(5, 7)
        spread = distribute_tensor(whole, grid, [Shard(0), Shard(1)])
        assert torch.equal(spread.redistribute(grid, [Shard(1), Replicate()]).full_tensor(), whole)
        assert spread.sum().full_tensor() == whole.sum()

    run(4, rank_main)
