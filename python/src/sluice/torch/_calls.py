"""The methods that torch calls on a process group or on a backend."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from torch import Tensor
from torch._C._distributed_c10d import Backend
from torch.distributed import ReduceOp

import sluice

from . import _collectives, _composite
from ._communicator import Communicator
from ._compiler import never_compiled
from ._reductions import direct_operator
from ._work import Work

_SUM = ReduceOp(ReduceOp.SUM)
_TAG_BITS = 0xFFFFFFFF

# torch passes one tensor as a list of one, and one list as a list of one list. Its C++ class also takes them bare, with
# a root or an operator in place of the options, and programs that call a group's methods rely on that.
Tensors = Tensor | Sequence[Tensor]
Lists = Sequence[Tensor] | Sequence[Sequence[Tensor]]


@never_compiled
class Calls:
    """Unpacks the arguments of torch's calls, and hands them to a communicator."""

    communicator: Communicator

    def barrier(self, opts: Any = None, timeout: timedelta | None = None) -> Work:
        return self.communicator.collective(_collectives.barrier, [()], [], _seconds(timeout or opts))

    def broadcast(self, tensors: Tensors, opts: Any = 0, *, root: int | None = None) -> Work:
        tensor = _one(tensors)
        call = (tensor, _root(opts, root))
        return self.communicator.collective(_collectives.broadcast, [call], [tensor], _seconds(opts))

    def allreduce(self, tensors: Tensors, opts: Any = _SUM, *, op: Any = None) -> Work:
        tensor, op = _one(tensors), _op(opts if op is None else op)
        if operator := direct_operator(op, tensor):
            return self.communicator.all_reduce_directly(tensor, operator, _seconds(opts))
        if tensor.is_sparse:
            return _composite.sparse_all_reduce(self.communicator, tensor, op, _seconds(opts))
        return self.communicator.collective(_collectives.all_reduce, [(tensor, op)], [tensor], _seconds(opts))

    def allreduce_coalesced(self, tensors: Sequence[Tensor], opts: Any = _SUM) -> Work:
        calls = [(tensor, _op(opts)) for tensor in tensors]
        return self.communicator.collective(_collectives.all_reduce, calls, list(tensors), _seconds(opts))

    def reduce(self, tensors: Tensors, opts: Any = 0, op: Any = _SUM, *, root: int | None = None) -> Work:
        tensor = _one(tensors)
        call = (tensor, _root(opts, root), _op(getattr(opts, "reduceOp", op)))
        return self.communicator.collective(_collectives.reduce, [call], [tensor], _seconds(opts))

    def allgather(self, output_tensors: Lists, input_tensors: Tensors, opts: Any = None) -> Work:
        outputs = _one_list(output_tensors)
        call = (outputs, _one(input_tensors))
        return self.communicator.collective(_collectives.all_gather, [call], outputs, _seconds(opts))

    def allgather_coalesced(self, output_lists: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> Work:
        if any(len(outputs) != len(inputs) for outputs in output_lists):
            raise ValueError(f"each rank's list of outputs must have {len(inputs)} tensors, as the list of inputs has")
        calls = [([outputs[i] for outputs in output_lists], tensor) for i, tensor in enumerate(inputs)]
        return self.communicator.collective(_collectives.all_gather, calls, output_lists, _seconds(opts))

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        calls = list(zip(outputs, inputs, strict=True))
        return self.communicator.collective(_collectives.all_gather_single, calls, outputs, _seconds(opts))

    def reduce_scatter(
        self, output_tensors: Tensors, input_tensors: Lists, opts: Any = _SUM, *, op: Any = None
    ) -> Work:
        output = _one(output_tensors)
        call = (output, _one_list(input_tensors), _op(opts if op is None else op))
        return self.communicator.collective(_collectives.reduce_scatter, [call], [output], _seconds(opts))

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = _SUM) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = _SUM) -> Work:
        calls = [(output, tensor, _op(opts)) for output, tensor in zip(outputs, inputs, strict=True)]
        return self.communicator.collective(_collectives.reduce_scatter_single, calls, outputs, _seconds(opts))

    def gather(self, output_tensors: Lists, input_tensors: Tensors, opts: Any = 0, *, root: int | None = None) -> Work:
        outputs = _one_list(output_tensors)
        call = (outputs, _one(input_tensors), _root(opts, root))
        return self.communicator.collective(_collectives.gather, [call], outputs, _seconds(opts))

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = 0) -> Work:
        call = (output, input, _root(opts, None))
        return self.communicator.collective(_collectives.gather_single, [call], [output], _seconds(opts))

    def scatter(self, output_tensors: Tensors, input_tensors: Lists, opts: Any = 0, *, root: int | None = None) -> Work:
        output = _one(output_tensors)
        call = (output, _one_list(input_tensors), _root(opts, root))
        return self.communicator.collective(_collectives.scatter, [call], [output], _seconds(opts))

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = None,
    ) -> Work:
        call = (output, input, output_split_sizes, input_split_sizes)
        return self.communicator.collective(_collectives.all_to_all_single, [call], [output], _seconds(opts))

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        return self.communicator.collective(_collectives.all_to_all, [(outputs, inputs)], outputs, _seconds(opts))

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> Work:
        return self.communicator.send(_one(tensors), dstRank, tag & _TAG_BITS)

    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> Work:
        return self.communicator.receive(_one(tensors), srcRank, tag & _TAG_BITS)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self.communicator.receive(_one(tensors), None, tag & _TAG_BITS)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        seconds = _seconds(timeout)
        limit = timedelta(seconds=self.communicator.timeout if timeout is None or seconds < 0 else seconds)
        _composite.monitored_barrier(self.communicator, limit, wait_all_ranks)

    @property
    def options(self) -> Backend.Options:
        return Backend.Options("sluice", timedelta(seconds=self.communicator.timeout))

    def set_timeout(self, timeout: timedelta) -> None:
        self.communicator.timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        self.communicator.close()

    def abort(self) -> None:
        with contextlib.suppress(sluice.VerdictError, sluice.ClosedError):
            self.communicator.runtime.abort(f"process group {self.communicator.name} was aborted")
        self.communicator.job.verdict_was_raised = True
        self.communicator.close()

    def getBackendName(self) -> str:
        return "sluice"

    # Other releases of torch, and its C++ code, use these names.
    allreduce_sparse = allreduce
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    gather_into_tensor = gather_single
    alltoall_base = all_to_all_single
    recvAnysource = recv_anysource
    _set_default_timeout = set_timeout


def _one(tensors: Tensors) -> Tensor:
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise ValueError(f"expected one tensor from each rank, but got {len(tensors)}")
    return tensors[0]


def _one_list(lists: Any) -> list[Tensor]:
    if not lists or isinstance(lists[0], Tensor):
        return list(lists)
    if len(lists) != 1:
        raise ValueError(f"expected one list of tensors from each rank, but got {len(lists)}")
    return list(lists[0])


def _root(opts: Any, root: int | None) -> int:
    return int(getattr(opts, "rootRank", opts)) if root is None else root


def _op(opts: Any) -> ReduceOp:
    op = getattr(opts, "reduceOp", opts)
    return op if type(op) is ReduceOp else ReduceOp(op)


def _seconds(opts: Any) -> float:
    """Returns the call's own timeout, which is not positive if it has none."""
    timeout = getattr(opts, "timeout", opts)
    return timeout.total_seconds() if isinstance(timeout, timedelta) else 0
