"""The methods that PyTorch calls, under its names."""

import struct
from collections.abc import Sequence
from datetime import timedelta
from typing import Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from goccl._comm import Comm, Task, milliseconds
from goccl._library import Error
from goccl._work import Work

NAME = "goccl"
_PREMUL_SUM = 8
_UNSET = timedelta(milliseconds=-1)


class Options(Protocol):
    """The fields of PyTorch's classes of options. Each has those that its call needs."""

    timeout: timedelta
    rootRank: int
    reduceOp: dist.ReduceOp


class Calls:
    """A subclass sets comm. The options may be left out where PyTorch's own groups allow it."""

    comm: Comm
    _coalesced: list[Task] | None = None

    def _start(
        self,
        kind: str,
        calls: Sequence[tuple[Sequence[Tensor], Sequence[Tensor]]],
        opts: Options | None,
        *,
        peer: int = 0,
        tag: int = 0,
        op: tuple[int, int] = (0, 0),
    ) -> Work:
        """Makes one call for each pair of outputs and inputs."""
        timeout, blocking = getattr(opts, "timeout", _UNSET), not getattr(opts, "asyncOp", True)
        limit = 0 if timeout == _UNSET else milliseconds(timeout)
        tasks, results = [], list[Tensor]()
        for dst, src in calls:
            tasks.append(self.comm.submit(kind, dst, src, peer=peer, tag=tag, op=op, limit=limit, blocking=blocking))
            results += dst
        if self._coalesced is not None:
            self._coalesced += tasks
        return Work(tasks, results, peer if kind == "recv" else -1)

    def _one(self, tensors: Sequence[Tensor] | Tensor) -> Sequence[Tensor]:
        if isinstance(tensors, Tensor):
            return [tensors]
        if len(tensors) != 1:
            raise self._refuse(f"goccl takes one tensor from each rank, not a list of {len(tensors)}")
        return tensors

    def _list(self, lists: Sequence[Sequence[Tensor]] | Sequence[Tensor]) -> Sequence[Tensor]:
        if not lists or isinstance(lists[0], Tensor):
            return lists  # type: ignore[return-value]
        if len(lists) != 1:
            raise self._refuse(f"goccl takes one list of tensors from each rank, not {len(lists)}")
        return lists[0]

    def _refuse(self, why: str) -> Error:
        self.comm.submit("refused")
        return Error(why)

    def _op(self, opts: Options | dist.ReduceOp | dist.ReduceOp.RedOpType | None) -> tuple[int, int]:
        """Returns the number of the reduction, and the bits of its factor."""
        op = getattr(opts, "reduceOp", opts)
        number = int(getattr(op, "op", op) or 0)  # type: ignore[arg-type]
        if number != _PREMUL_SUM:
            return number, 0
        _, factor = op.__getstate__()  # type: ignore[misc]
        return number, struct.unpack("q", struct.pack("d", float(factor)))[0]

    def allreduce(self, tensors: list[Tensor], opts: Options | None = None) -> Work:
        one = self._one(tensors)
        if one[0].is_sparse:
            return self.allreduce_sparse(tensors, opts)
        return self._start("all_reduce", [(one, ())], opts, op=self._op(opts))

    def allreduce_sparse(self, tensors: list[Tensor], opts: Options | None = None) -> Work:
        """Gathers all ranks' entries, and adds them up. It returns when that is done."""
        (tensor,) = self._one(tensors)
        if self._op(opts)[0] != 0:
            raise self._refuse("goccl has only the SUM of sparse tensors")
        mine = tensor.detach().coalesce()
        shape = torch.tensor([mine._nnz(), mine.sparse_dim(), *mine.shape])
        shapes = shape.new_empty(self.size(), len(shape))  # type: ignore[attr-defined]
        self.all_gather_single(shapes, shape, opts).wait()
        if (shapes[:, 1:] != shape[1:]).any():
            raise Error(
                f"the ranks' sparse tensors differ in their sparse dimensions or shapes: {shapes[:, 1:].tolist()}"
            )
        counts, gathered = shapes[:, 0].tolist(), []
        for part in mine.indices().T, mine.values():
            gathered.append(part.new_empty(sum(counts), *part.shape[1:]))
            self._start("all_gather", [(gathered[-1].split_with_sizes(counts), [part])], opts).wait()
        total = torch.sparse_coo_tensor(gathered[0].T, gathered[1], mine.shape, check_invariants=True)
        with torch.no_grad():
            tensor.copy_(total.coalesce())
        return Work([], [tensor])

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Options | None = None) -> Work:
        return self._start("all_reduce", [([tensor], ()) for tensor in tensors], opts, op=self._op(opts))

    def reduce(self, tensors: list[Tensor], opts: Options | int, op: dist.ReduceOp | None = None) -> Work:
        root, given = (opts, None) if isinstance(opts, int) else (opts.rootRank, opts)
        return self._start("reduce", [(self._one(tensors), ())], given, peer=root, op=self._op(given or op))

    def broadcast(self, tensors: list[Tensor], opts: Options | int | None = None) -> Work:
        root, given = _root(opts)
        return self._start("broadcast", [(self._one(tensors), ())], given, peer=root)

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Options | None = None) -> Work:
        return self._start("all_gather", [(self._list(outputs), self._one(inputs))], opts)

    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Options | None = None
    ) -> Work:
        if any(len(of_rank) != len(inputs) for of_rank in outputs):
            raise self._refuse(f"each list of outputs must have one tensor for each of the {len(inputs)} inputs")
        calls = [([of_rank[i] for of_rank in outputs], [tensor]) for i, tensor in enumerate(inputs)]
        return self._start("all_gather", calls, opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Options | None = None) -> Work:
        return self._start("all_gather", [([output], [input])], opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Options | None = None
    ) -> Work:
        return self._start("all_gather", _paired(outputs, inputs), opts)

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Options | int | None = None) -> Work:
        root, given = _root(opts)
        return self._start("gather", [(self._list(outputs), self._one(inputs))], given, peer=root)

    def gather_single(self, output: Tensor, input: Tensor, opts: Options | None = None) -> Work:
        root, given = _root(opts)
        outputs = [output] if root == self.rank() else []  # type: ignore[attr-defined]
        return self._start("gather", [(outputs, [input])], given, peer=root)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Options | int | None = None) -> Work:
        root, given = _root(opts)
        return self._start("scatter", [(self._one(outputs), self._list(inputs))], given, peer=root)

    def reduce_scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Options | None = None) -> Work:
        return self._start("reduce_scatter", [(self._one(outputs), self._list(inputs))], opts, op=self._op(opts))

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Options | None = None) -> Work:
        return self._start("reduce_scatter", [([output], [input])], opts, op=self._op(opts))

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Options | None = None
    ) -> Work:
        return self._start("reduce_scatter", _paired(outputs, inputs), opts, op=self._op(opts))

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Options | None = None) -> Work:
        return self._start("all_to_all_v", [(outputs, inputs)], opts)

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: list[int], input_rows: list[int], opts: Options | None = None
    ) -> Work:
        if not output_rows and not input_rows:
            return self._start("all_to_all", [([output], [input])], opts)
        work = self.alltoall(self._split(output, output_rows), self._split(input, input_rows), opts)
        return Work(work.tasks, [output])

    def _split(self, tensor: Tensor, rows: list[int]) -> list[Tensor]:
        size = self.size()  # type: ignore[attr-defined]
        rows = rows or [len(tensor) // size] * size
        if sum(rows) != len(tensor) or min(rows) < 0:
            raise self._refuse(f"the split sizes {rows} do not divide the tensor's {len(tensor)} rows")
        return list(tensor.detach().split_with_sizes(rows))

    def barrier(self, opts: Options | None = None) -> Work:
        return self._start("barrier", [((), ())], opts)

    def monitored_barrier(self, opts: Options | timedelta, wait_all_ranks: bool = False) -> None:
        """Every barrier names all the ranks that are late."""
        self.comm.submit(
            "barrier", limit=max(1, milliseconds(opts if isinstance(opts, timedelta) else opts.timeout))
        ).wait()

    def send(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Work:
        return self._start("send", [((), [tensor]) for tensor in tensors], None, peer=peer, tag=tag)

    def recv(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Work:
        return self._start("recv", [([tensor], ()) for tensor in tensors], None, peer=peer, tag=tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Work:
        raise Error("goccl cannot receive from any rank; give recv or irecv a src")

    def start_coalescing(self, device: torch.device | None = None) -> None:
        self._coalesced = []

    def end_coalescing(self, device: torch.device | None = None) -> Work:
        tasks, self._coalesced = self._coalesced or [], None
        return Work(tasks, [])

    def set_timeout(self, timeout: timedelta) -> None:
        self.comm.set_timeout(timeout)

    def abort(self) -> None:
        self.comm.abort("abort() was called")
        self.comm.close()

    def shutdown(self) -> None:
        self.comm.close()

    def getBackendName(self) -> str:
        return NAME

    # PyTorch's earlier names, which some of its modules still call.
    _allgather_base, _reduce_scatter_base = all_gather_single, reduce_scatter_single
    alltoall_base = all_to_all_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced


def _root(opts: Options | int | None) -> tuple[int, Options | None]:
    return (opts or 0, None) if opts is None or isinstance(opts, int) else (opts.rootRank, opts)


def _paired(outputs: list[Tensor], inputs: list[Tensor]) -> list[tuple[list[Tensor], list[Tensor]]]:
    return [([output], [input]) for output, input in zip(outputs, inputs, strict=True)]
