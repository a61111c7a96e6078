"""Random calls give what they give on Gloo. All ranks draw the same calls, and each its own small whole numbers."""

import random
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import PATIENCE, run
from torch.distributed import ReduceOp

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
ARITHMETIC = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
BITWISE = [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
CALLS = [
    "all_reduce",
    "all_reduce_coalesced",
    "reduce",
    "broadcast",
    "all_gather",
    "all_gather_single",
    "gather",
    "scatter",
    "reduce_scatter",
    "reduce_scatter_single",
    "all_to_all",
    "all_to_all_single",
    "all_to_all_uneven",
    "ring",
    "batch",
    "objects",
    "barrier",
]


class Call:
    """One call, on one backend. Gloo gets contiguous tensors, since it takes no others in most calls."""

    def __init__(self, seed, group, strided):
        self.draw, self.group, self.strided = random.Random(seed), group, strided
        self.rank, self.size = group.rank(), group.size()
        self.values = torch.Generator().manual_seed(self.draw.getrandbits(40) + self.rank)
        self.layouts = random.Random(f"{seed} {self.rank}")
        self.name = self.draw.choice(CALLS)
        self.dtype = self.draw.choice([*FLOATS, *INTEGERS, torch.bool, torch.complex64])
        if self.dtype.is_complex and self.name not in ("all_reduce", "broadcast", "all_gather", "ring"):
            self.dtype = torch.float32
        ops = ARITHMETIC + ([] if self.dtype in FLOATS else BITWISE)
        self.op = ReduceOp.SUM if self.dtype.is_complex else self.draw.choice(ops)
        self.rows, self.columns = self.draw.choice([1, 2, 5, 33, 700]), self.draw.choice([1, 3, 64])
        self.root, self.how = self.draw.randrange(self.size), self.draw.choice(["block", "wait", "poll", "future"])
        self.options = {"group": group, "async_op": self.how != "block"}

    def __repr__(self):
        return f"{self.name} {self.dtype} {self.op} {self.rows}x{self.columns} {self.how} on {self.rank} of {self.size}"

    def tensor(self, rows=None):
        shape = (self.rows if rows is None else rows, self.columns)
        values = torch.randint(0, 2 if self.dtype == torch.bool else 4, shape, generator=self.values).to(self.dtype)
        if self.dtype.is_complex:
            values *= 1 + 2j
        layout = self.layouts.choice(["plain", "plain", "transposed", "gaps"]) if self.strided else "plain"
        if layout == "gaps":
            return values.new_zeros(shape[0], shape[1] * 2 + 1)[:, 1::2].copy_(values)
        return values.T.contiguous().T if layout == "transposed" else values

    def tensors(self, on=True):
        return [self.tensor() for _ in range(self.size)] if on else None

    def finish(self, work):
        if work is not None and self.strided and self.how == "future":
            work.get_future().wait()
        elif work is not None and self.strided and self.how == "poll":
            while not work.is_completed():
                pass
        elif work is not None:
            work.wait()

    def make(self):
        """Returns the tensors whose values the call defines."""
        x, y, many, o = self.tensor(), self.tensor(), self.tensors(), self.options
        long, is_root = self.tensor(self.rows * self.size), self.rank == self.root
        after, before = (self.rank + 1) % self.size, (self.rank - 1) % self.size
        match self.name:
            case "all_reduce":
                self.finish(dist.all_reduce(x, self.op, **o))
            case "all_reduce_coalesced":
                work = dist.all_reduce_coalesced([x, long], self.op, **o)
                work and work.wait()
            case "reduce":
                self.finish(dist.reduce(x, op=self.op, group_dst=self.root, **o))
                return [x] if is_root else []
            case "broadcast":
                self.finish(dist.broadcast(x, group_src=self.root, **o))
            case "all_gather":
                self.finish(dist.all_gather(many, x, **o))
            case "all_gather_single":
                self.finish(dist.all_gather_single(long, x, **o))
            case "gather":
                self.finish(dist.gather(x, many if is_root else None, group_dst=self.root, **o))
            case "scatter":
                self.finish(dist.scatter(x, many if is_root else None, group_src=self.root, **o))
            case "reduce_scatter":
                self.finish(dist.reduce_scatter(x, many, self.op, **o))
                return [x]
            case "reduce_scatter_single":
                self.finish(dist.reduce_scatter_single(x, long, self.op, **o))
            case "all_to_all":
                self.finish(dist.all_to_all(many, self.tensors(), **o))
            case "all_to_all_single":
                self.finish(dist.all_to_all_single(long, self.tensor(len(long)), **o))
            case "all_to_all_uneven":
                table = [[self.draw.randrange(4) for _ in range(self.size)] for _ in range(self.size)]
                sent, got = table[self.rank], [row[self.rank] for row in table]
                x = self.tensor(sum(got))
                self.finish(dist.all_to_all_single(x, self.tensor(sum(sent)), got, sent, **o))
            case "ring":
                sent = dist.isend(x, group=self.group, group_dst=after, tag=self.root)
                dist.barrier(self.group)
                self.finish(dist.irecv(y, group=self.group, group_src=before, tag=self.root))
                sent.wait()
            case "batch":
                ops = [dist.P2POp(dist.irecv, y, group=self.group, group_peer=before)]
                ops += [dist.P2POp(dist.isend, x, group=self.group, group_peer=after)]
                for work in dist.batch_isend_irecv(self.layouts.sample(ops, 2)):
                    self.finish(work)
            case "objects":
                dist.all_gather_object(many, x.contiguous()[: self.rank + 1].clone(), self.group)
                dist.broadcast_object_list(box := [y.contiguous()], group=self.group, group_src=self.root)
                y = box[0]
            case "barrier":
                self.finish(dist.barrier(**o))
        return [x, y, long, *many]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("size", [2, 3])
def test_random_calls(size):
    def rank_main(rank):
        limit, seen = timedelta(seconds=PATIENCE), set()
        groups = [
            (ranks, dist.new_group(ranks, limit), dist.new_group(ranks, limit, "gloo"))
            for ranks in (list(range(size)), [0, size - 1])
        ]
        for seed in range(size * 1000, size * 1000 + 400):
            ranks, ours, gloos = groups[seed % 4 // 3]
            if rank in ranks:
                call, same = Call(seed, ours, strided=True), Call(seed, gloos, strided=False)
                for got, want in zip(call.make(), same.make(), strict=True):
                    assert torch.equal(got, want), f"seed {seed}: {call}"
                seen.add(call.name)
        assert seen == set(CALLS)

    run(size, rank_main)
