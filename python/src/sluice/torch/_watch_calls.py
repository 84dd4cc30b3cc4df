"""Describes the calls that the hooks show. A collective's name is what all members of its group must agree on."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch

# For each operation: its name, the list of tensors that has the same size on every member, and how it uses its root.
# The inputs of an all-gather and the outputs of a reduce-scatter may be uneven, and so may both sides of an all-to-all.
# Only the root has the outputs of a gather, or the inputs of a scatter.
COLLECTIVES = {
    "BROADCAST": ("broadcast", "input_tensors", "from"),
    "ALLREDUCE": ("all_reduce", "input_tensors", ""),
    "REDUCE": ("reduce", "input_tensors", "to"),
    "ALLGATHER": ("all_gather", "output_tensors", ""),
    "REDUCE_SCATTER": ("reduce_scatter", "input_tensors", ""),
    "GATHER": ("gather", "input_tensors", "to"),
    "SCATTER": ("scatter", "output_tensors", "from"),
    "ALLTOALL": ("all_to_all", "", ""),
    "BARRIER": ("barrier", "", ""),
}

_SHOWN_TYPES = 4  # This keeps a name within the limit of a named barrier.


def name_collective(kind: str, call: Any, ranks: Sequence[int]) -> bytes:
    """Returns a name such as b"reduce[1024 x float32] to rank 3". `call` is the argument of a pre-hook."""
    _, side, preposition = COLLECTIVES[kind]
    sizes = tuple([(tensor.numel(), tensor.dtype) for tensor in getattr(call, side)]) if side else ()
    return _format_name(kind, sizes, ranks[call.root] if preposition and 0 <= call.root < len(ranks) else None)


@functools.lru_cache(maxsize=1024)
def _format_name(kind: str, sizes: tuple[tuple[int, torch.dtype], ...], root: int | None) -> bytes:
    name, _, preposition = COLLECTIVES[kind]
    # Members may shape or split the same elements differently, so only the total of each type counts.
    totals: dict[torch.dtype, int] = {}
    for count, dtype in sizes:
        totals[dtype] = totals.get(dtype, 0) + count
    parts = [f"{count} x {str(dtype).removeprefix('torch.')}" for dtype, count in totals.items()]
    if parts:
        name += f"[{', '.join(parts[:_SHOWN_TYPES])}]"
    if root is not None:
        name += f" {preposition} rank {root}"
    return name.encode()


def barrier_timeout(caller: FrameType | None) -> float | None:
    """Returns the seconds that the program has given to dist.barrier, if any. The hook does not show them."""
    timeout = caller.f_locals.get("timeout") if caller is not None and _is_in(caller, "barrier") else None
    return None if timeout is None else float(timeout.total_seconds())


def is_blocking_message(caller: FrameType | None) -> bool:
    """Returns whether the call comes from dist.send or dist.recv, which call isend or irecv and then wait."""
    return caller is not None and caller.f_back is not None and _is_in(caller.f_back, "send", "recv")


def _is_in(frame: FrameType, *functions: str) -> bool:
    return frame.f_code.co_name in functions and frame.f_globals is vars(torch.distributed.distributed_c10d)
