"""The chain of Sluice operations that carries out one torch call."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

import sluice
from sluice._tensors import tensor_operand

from ._tensors import pair_with_buffer, plain, share_storage


class Steps:
    """Submits operations so that each starts when the one before it has ended.

    Collectives and messages get contiguous tensors. Lists and strided views go through a buffer, which Sluice's own
    copies fill and empty. So nothing is left for Python to do when the last event fires, whether or not anyone waits.
    """

    __slots__ = ("_outputs", "last", "runtime", "timeout")

    def __init__(self, runtime: sluice.Runtime, after: sluice.Event | None, timeout: float | None) -> None:
        self.runtime = runtime
        self.last = after
        self.timeout = timeout
        self._outputs: list[tuple[list[Tensor], Tensor]] = []

    def read(self, tensor: Tensor) -> Tensor:
        """Returns a contiguous tensor that will hold this one's elements."""
        tensor = plain(tensor, written=False)
        return tensor if tensor.is_contiguous() else self.pack([tensor])

    def read_beside(self, tensor: Tensor, output: Tensor) -> Tensor:
        """Is like read, but what it returns does not overlap the output."""
        source = self.read(tensor)
        return self.pack([source]) if share_storage(source, output) else source

    def write(self, tensor: Tensor) -> Tensor:
        """Returns a contiguous tensor for a step to write, whose elements finish copies to this one."""
        tensor = plain(tensor, written=True)
        return tensor if tensor.is_contiguous() else self.unpack([tensor])

    def update(self, tensor: Tensor) -> Tensor:
        """Does both read and write."""
        tensor = plain(tensor, written=True)
        if tensor.is_contiguous():
            return tensor
        buffer = self.pack([tensor])
        self._outputs.append(([tensor], buffer))
        return buffer

    def pack(self, tensors: Sequence[Tensor]) -> Tensor:
        """Returns a new buffer that will hold the tensors' elements, one tensor after another."""
        inputs = [plain(tensor, written=False) for tensor in tensors]
        buffer = _buffer_for(inputs)
        self._copy([(block, part) for part, block in pair_with_buffer(inputs, buffer)])
        return buffer

    def unpack(self, tensors: Sequence[Tensor]) -> Tensor:
        """Returns a new buffer for a step to write, whose elements finish copies to the tensors."""
        outputs = [plain(tensor, written=True) for tensor in tensors]
        buffer = _buffer_for(outputs)
        self._outputs.append((outputs, buffer))
        return buffer

    def local(self, operation: Callable[..., sluice.Event], *args: object) -> None:
        """Submits an operation that involves no other rank."""
        self.last = operation(*_operands(args), after=self.last)

    def communicate(self, operation: Callable[..., sluice.Event], *args: object) -> sluice.Event:
        """Submits a collective, a send or a receive. The watchdog gives a verdict if it outlasts the timeout."""
        self.last = operation(*_operands(args), after=self.last, expect=self.timeout)
        return self.last

    def finish(self) -> sluice.Event:
        """Submits the copies from the buffers to the outputs, and returns the event of the whole chain."""
        for outputs, buffer in self._outputs:
            self._copy(list(pair_with_buffer(outputs, buffer)))
        assert self.last is not None
        return self.last

    def _copy(self, pairs: list[tuple[Tensor, Tensor]]) -> None:
        if pairs:
            self.local(self.runtime.copy_fields, *map(_operands, zip(*pairs, strict=True)))


def _operands(args: Sequence[object]) -> list[object]:
    """Describes the tensors among the arguments. A CUDA tensor's operation then waits for the current stream.

    Given a bare tensor, Sluice would forbid any later resizing of its storage, which FSDP depends on.
    """
    operands: list[object] = []
    previous = None
    for arg in args:
        if type(arg) is not Tensor:
            operands.append(arg)
        else:
            operands.append(operands[-1] if arg is previous else tensor_operand(arg))
        previous = arg
    return operands


def _buffer_for(tensors: list[Tensor]) -> Tensor:
    first = tensors[0]
    for tensor in tensors:
        if (tensor.dtype, tensor.device) != (first.dtype, first.device):
            raise ValueError(
                f"the tensors of a list must have one type and one device, but got {first.dtype} on {first.device} "
                f"and {tensor.dtype} on {tensor.device}"
            )
    return torch.empty(sum(tensor.numel() for tensor in tensors), dtype=first.dtype, device=first.device)
