"""Names a torch collective by what all members of its group must agree on."""

from __future__ import annotations

from collections.abc import Sequence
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


def name_collective(kind: str, call: Any, ranks: Sequence[int]) -> str:
    """Returns a name such as "reduce[1024 x float32] to rank 3". `call` is the argument of a pre-hook."""
    name, side, preposition = COLLECTIVES[kind]
    if side:
        name = f"{name}[{_count_elements(getattr(call, side))}]"
    if preposition and 0 <= call.root < len(ranks):
        name = f"{name} {preposition} rank {ranks[call.root]}"
    return name


def _count_elements(tensors: Sequence[torch.Tensor]) -> str:
    """Members may shape or split the same elements differently, so only the total of each type counts."""
    counts: dict[torch.dtype, int] = {}
    for tensor in tensors:
        counts[tensor.dtype] = counts.get(tensor.dtype, 0) + tensor.numel()
    return ", ".join([f"{count} x {str(dtype)[6:]}" for dtype, count in counts.items()][:_SHOWN_TYPES])
