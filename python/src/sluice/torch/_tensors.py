"""Views of tensors that Sluice can take as regions."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

_MAX_DIMS = 4
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
FLOATS = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
INTEGERS = frozenset(
    {torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8, torch.uint16, torch.uint32, torch.uint64}
)
_NUMBERS = FLOATS | INTEGERS


def plain(tensor: Tensor, *, written: bool) -> Tensor:
    """Returns the tensor's elements as real numbers outside autograd. Only an input is ever copied."""
    if type(tensor) is not Tensor:
        tensor = _unwrap(tensor)
    if tensor.layout is not torch.strided or not (tensor.is_cpu or tensor.is_cuda) or tensor.is_nested:
        raise ValueError(f"sluice takes dense CPU and CUDA tensors here, but got {tensor.layout} on {tensor.device}")
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.is_conj() or tensor.is_neg() or not (tensor.is_contiguous() or _elements_are_apart(tensor)):
        if written:
            raise ValueError(
                "sluice cannot write to a view that is conjugated or negated, or whose elements share memory as "
                "those of expand() do; pass a clone of it"
            )
        tensor = tensor.resolve_conj().resolve_neg().contiguous()
    if tensor.dtype in _NUMBERS:
        return tensor
    if tensor.is_quantized:
        raise ValueError("sluice cannot take a quantized tensor; pass its int_repr()")
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor.view(_BITS[tensor.element_size()])


def _unwrap(tensor: Tensor) -> Tensor:
    if type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__:
        return tensor.as_subclass(Tensor)
    from torch.distributed._functional_collectives import AsyncCollectiveTensor  # This import takes long.

    if isinstance(tensor, AsyncCollectiveTensor):
        return tensor.wait()
    raise TypeError(f"sluice cannot take a {type(tensor).__name__}; pass the tensor that holds its data")


def _elements_are_apart(tensor: Tensor) -> bool:
    reach = 0
    for stride, extent in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if extent > 1 and stride <= reach:
            return False
        reach += stride * (extent - 1)
    return True


def share_storage(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def pair_with_buffer(tensors: list[Tensor], buffer: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Pairs parts of the tensors with the views of a flat buffer that hold their elements in row-major order."""
    for tensor, block in zip(tensors, buffer.split_with_sizes([tensor.numel() for tensor in tensors]), strict=True):
        if tensor.numel():
            merged = tensor.view(_merged_shape(tensor))
            yield from _split(merged, block.view(merged.shape))


def _merged_shape(tensor: Tensor) -> list[int]:
    """Returns the shape with the fewest dimensions that the tensor can be viewed as."""
    shape: list[int] = []
    outer_stride = 0
    for extent, stride in zip(tensor.shape, tensor.stride(), strict=True):
        if extent == 1:
            continue
        if outer_stride == extent * stride:
            shape[-1] *= extent
        else:
            shape.append(extent)
        outer_stride = stride
    return shape or [1]


def _split(tensor: Tensor, block: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    if tensor.dim() <= _MAX_DIMS:
        yield tensor, block
        return
    shortest = tensor.shape.index(min(tensor.shape))
    for pair in zip(tensor.unbind(shortest), block.unbind(shortest), strict=True):
        yield from _split(*pair)
