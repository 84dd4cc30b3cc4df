"""The two calls that must look at what they receive before they can go on. Both block."""

from __future__ import annotations

import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

import sluice

from . import _collectives
from ._communicator import OWN_TAG, Communicator
from ._work import Work


def sparse_all_reduce(communicator: Communicator, tensor: Tensor, op: dist.ReduceOp, timeout: float) -> Work:
    """Gathers every rank's entries and adds them up, in the order of the ranks."""
    if op.op != dist.ReduceOp.SUM:  # type: ignore[attr-defined]
        raise RuntimeError("unsupported reduction operation: sparse tensors can be reduced only with ReduceOp.SUM")
    own = tensor.detach().coalesce()
    header = torch.tensor([own._nnz(), own.sparse_dim(), *own.shape])
    headers = header.new_empty(communicator.members.size, len(header))
    communicator.collective(_collectives.all_gather_single, [(headers, header)], [], timeout).wait()
    if (headers[:, 1:] != header[1:]).any():
        raise RuntimeError(f"the ranks' sparse tensors differ in sparse_dim() or shape: {headers[:, 1:].tolist()}")

    counts = headers[:, 0].tolist()
    indices = own.indices().new_empty(sum(counts), own.sparse_dim())
    values = own.values().new_empty(sum(counts), *own.values().shape[1:])
    calls = [(indices.split_with_sizes(counts), own.indices().T), (values.split_with_sizes(counts), own.values())]
    work = communicator.collective(_collectives.all_gather, calls, [tensor], timeout)
    work.wait()
    with torch.no_grad():
        tensor.copy_(torch.sparse_coo_tensor(indices.T, values, own.shape, check_invariants=False).coalesce())
    return work


def monitored_barrier(communicator: Communicator, timeout: timedelta, wait_all_ranks: bool) -> None:
    """Is a barrier in which rank 0 names the ranks that are late, and the job goes on.

    A late rank finds its answer waiting when it arrives. The errors start as Gloo's do, because programs search them
    for the rank.
    """
    place, passed = communicator.members.place, torch.zeros(1, dtype=torch.bool, device="cpu")
    nothing = passed[:0]
    if place != 0:
        answer = communicator.receive(passed, 0, OWN_TAG)
        communicator.send(nothing, 0, OWN_TAG).wait()
        answer.wait()
        if not passed:
            raise RuntimeError(
                f"Rank {place} successfully reached monitoredBarrier, but received errors while waiting for send/recv "
                "from rank 0, whose own error names the late ranks"
            )
        return

    others = range(1, communicator.members.size)
    deadline = time.monotonic() + timeout.total_seconds()
    arrivals = {other: communicator.receive(nothing, other, OWN_TAG) for other in others}
    late = [other for other in others if not _arrives(arrivals[other].event, deadline)]
    passed[0] = not late
    answers = {other: communicator.send(passed, other, OWN_TAG) for other in others}
    for other in answers.keys() - late:
        answers[other].wait()
    if late:
        who = f"Ranks {', '.join(map(str, late))}" if wait_all_ranks else f"Rank {late[0]}"
        raise RuntimeError(f"{who} failed to pass monitoredBarrier in {timeout // timedelta(milliseconds=1)} ms")


def _arrives(receive: sluice.Event, deadline: float) -> bool:
    try:
        receive.wait(max(deadline - time.monotonic(), 0))
    except TimeoutError:
        return False
    return True
