"""torch's collectives as Sluice's. Each function checks its arguments before it involves another rank."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor
from torch.distributed import ReduceOp

import sluice

from ._reductions import Reduction
from ._steps import Steps


class Members:
    """A Sluice group, and this process's place in it. torch names a member by its place."""

    def __init__(self, group: sluice.Group, ranks: Sequence[int], place: int) -> None:
        self.group, self.ranks, self.place, self.size = group, list(ranks), place, len(ranks)

    def rank(self, place: int, role: str) -> int:
        """Returns a member's rank in the job."""
        if not 0 <= place < self.size:
            raise ValueError(f"invalid {role} rank: {place}; the group has the ranks 0 to {self.size - 1}")
        return self.ranks[place]

    def check_list(self, tensors: Sequence[Tensor], own: Tensor | None = None, *, equal: bool = False) -> None:
        """Checks a list with a tensor for each member. This member's tensor, or every one, must be like `own`."""
        if len(tensors) != self.size:
            raise ValueError(f"expected a list of {self.size} tensors, one for each rank, but got {len(tensors)}")
        if own is not None:
            for tensor in tensors if equal else [tensors[self.place]]:
                _check_blocks(tensor, own, 1)


def barrier(steps: Steps, members: Members) -> None:
    steps.communicate(members.group.barrier)


def broadcast(steps: Steps, members: Members, tensor: Tensor, root: int) -> None:
    rank = members.rank(root, "root")
    steps.communicate(
        members.group.broadcast, rank, steps.read(tensor) if root == members.place else steps.write(tensor)
    )


def all_reduce(steps: Steps, members: Members, tensor: Tensor, op: ReduceOp) -> None:
    reduction = Reduction(op, tensor.dtype)
    dst = steps.update(tensor)
    steps.communicate(members.group.all_reduce, dst, reduction.source(steps, dst), reduction.operator)


def reduce(steps: Steps, members: Members, tensor: Tensor, root: int, op: ReduceOp) -> None:
    rank, reduction = members.rank(root, "root"), Reduction(op, tensor.dtype)
    dst = steps.update(tensor) if root == members.place else None
    src = reduction.source(steps, steps.read(tensor) if dst is None else dst)
    steps.communicate(members.group.reduce, rank, dst, src, reduction.operator)


def all_gather_single(steps: Steps, members: Members, output: Tensor, tensor: Tensor) -> None:
    _check_blocks(output, tensor, members.size)
    dst = steps.write(output)
    src = steps.read(tensor) if _is_own_block(members, output, tensor) else steps.read_beside(tensor, dst)
    steps.communicate(members.group.all_gather, dst, src)


def all_gather(steps: Steps, members: Members, outputs: Sequence[Tensor], tensor: Tensor) -> None:
    members.check_list(outputs, tensor)
    if _are_even(outputs):
        steps.communicate(members.group.all_gather, steps.unpack(outputs), steps.read(tensor))
        return
    dst = steps.unpack(outputs)
    blocks = dst.split_with_sizes(_counts(outputs))
    steps.local(steps.runtime.copy, blocks[members.place], steps.read(tensor).view(-1))
    for rank, block in zip(members.ranks, blocks, strict=True):
        steps.communicate(members.group.broadcast, rank, block)


def reduce_scatter_single(steps: Steps, members: Members, output: Tensor, tensor: Tensor, op: ReduceOp) -> None:
    _check_blocks(tensor, output, members.size)
    reduction = Reduction(op, output.dtype)
    dst = steps.write(output)
    src = steps.read(tensor) if _is_own_block(members, tensor, output) else steps.read_beside(tensor, dst)
    steps.communicate(members.group.reduce_scatter, dst, reduction.source(steps, src), reduction.operator)


def reduce_scatter(steps: Steps, members: Members, output: Tensor, tensors: Sequence[Tensor], op: ReduceOp) -> None:
    members.check_list(tensors, output)
    reduction = Reduction(op, output.dtype)
    dst, src = steps.write(output), reduction.source(steps, steps.pack(tensors))
    if _are_even(tensors):
        steps.communicate(members.group.reduce_scatter, dst, src, reduction.operator)
        return
    for root, block in enumerate(src.split_with_sizes(_counts(tensors))):
        own = dst.view(-1) if root == members.place else None
        steps.communicate(members.group.reduce, members.ranks[root], own, block, reduction.operator)


def gather(steps: Steps, members: Members, outputs: Sequence[Tensor], tensor: Tensor, root: int) -> None:
    rank, dst = members.rank(root, "root"), None
    if root == members.place:
        members.check_list(outputs, tensor, equal=True)
        dst = steps.unpack(outputs)
    steps.communicate(members.group.gather, rank, dst, steps.read(tensor))


def gather_single(steps: Steps, members: Members, output: Tensor, tensor: Tensor, root: int) -> None:
    rank = members.rank(root, "root")
    if root != members.place:
        steps.communicate(members.group.gather, rank, None, steps.read(tensor))
        return
    _check_blocks(output, tensor, members.size)
    dst = steps.write(output)
    steps.communicate(members.group.gather, rank, dst, steps.read_beside(tensor, dst))


def scatter(steps: Steps, members: Members, output: Tensor, tensors: Sequence[Tensor], root: int) -> None:
    rank, src = members.rank(root, "root"), None
    if root == members.place:
        members.check_list(tensors, output, equal=True)
        src = steps.pack(tensors)
    steps.communicate(members.group.scatter, rank, steps.write(output), src)


def all_to_all_single(
    steps: Steps, members: Members, output: Tensor, tensor: Tensor, output_rows: Sequence[int], rows: Sequence[int]
) -> None:
    dst_counts, src_counts = _split_counts(members, output, output_rows), _split_counts(members, tensor, rows)
    dst = steps.write(output).view(-1)
    steps.communicate(members.group.all_to_all_v, dst, dst_counts, steps.read_beside(tensor, dst).view(-1), src_counts)


def all_to_all(steps: Steps, members: Members, outputs: Sequence[Tensor], tensors: Sequence[Tensor]) -> None:
    members.check_list(tensors)
    members.check_list(outputs, tensors[members.place])
    dst, src = steps.unpack(outputs), steps.pack(tensors)
    steps.communicate(members.group.all_to_all_v, dst, _counts(outputs), src, _counts(tensors))


def _check_blocks(whole: Tensor, block: Tensor, count: int) -> None:
    if whole.dtype != block.dtype:
        raise ValueError(f"the input and the output must have one type, but got {whole.dtype} and {block.dtype}")
    if whole.numel() != count * block.numel():
        raise ValueError(
            f"invalid tensor size: expected {count * block.numel()} elements to go with a tensor of shape "
            f"{tuple(block.shape)}, but got the shape {tuple(whole.shape)}"
        )


def _is_own_block(members: Members, whole: Tensor, block: Tensor) -> bool:
    """Says whether a call is in place, which is the one overlap that Sluice accepts."""
    return block.data_ptr() == whole.data_ptr() + members.place * block.nbytes


def _are_even(tensors: Sequence[Tensor]) -> bool:
    return len({tensor.numel() for tensor in tensors}) == 1


def _reals(tensor: Tensor) -> int:
    return tensor.numel() * (2 if tensor.is_complex() else 1)


def _counts(tensors: Sequence[Tensor]) -> list[int]:
    return [_reals(tensor) for tensor in tensors]


def _split_counts(members: Members, tensor: Tensor, rows: Sequence[int]) -> list[int]:
    """Turns each member's number of rows into a number of elements. No rows stand for equal shares."""
    total = len(tensor)
    if not rows:
        if total % members.size:
            raise ValueError(f"a tensor of {total} rows does not divide equally among {members.size} ranks")
        rows = [total // members.size] * members.size
    if len(rows) != members.size or min(rows) < 0 or sum(rows) != total:
        raise ValueError(f"the split sizes {list(rows)} do not divide {total} rows among {members.size} ranks")
    return [int(count) * (_reals(tensor) // max(total, 1)) for count in rows]
