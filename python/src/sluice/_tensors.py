"""Finds the memory of a torch tensor. That is several times faster than DLPack, and works for one that requires grad.

The package never imports torch. A program that has a tensor has imported it.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from . import _dtypes
from ._errors import InvalidError
from ._header import HOST
from ._layout import Layout
from ._operand import Operand, from_buffer_or_dlpack


def operand_of(array: Any) -> Operand:
    """Returns the memory of any array."""
    if type(array) is Operand:
        return array
    torch: Any = sys.modules.get("torch")
    if torch is None or not isinstance(array, getattr(torch, "Tensor", ())):
        return from_buffer_or_dlpack(array)
    operand = tensor_operand(array)
    storage: Any = operand.owner
    if storage.resizable() and operand.gpu == HOST:
        # A resize would free the memory under the operation. This is torch's only way to forbid one, and is permanent.
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    return operand


def tensor_operand(tensor: Any) -> Operand:
    """Returns a tensor's memory. The caller must keep the storage from being resized while an operation uses it."""
    try:
        storage, address = tensor.untyped_storage(), tensor.data_ptr()
        layout, span = _layout(tensor.dtype, tensor.shape, tensor.stride())
        fits = address and address + span <= storage.data_ptr() + storage.nbytes()
    except InvalidError:
        raise
    except RuntimeError as error:
        raise InvalidError(f"the tensor is not a plain array in memory: {error}") from None
    if span and not fits:
        raise InvalidError(f"the {type(tensor).__name__} on {tensor.device} has no memory of its own, or too little")
    if tensor.is_conj() or tensor.is_neg():
        raise InvalidError("the tensor is a lazy conjugate or negation; call resolve_conj() or resolve_neg() first")
    if tensor.is_cpu:
        return Operand(storage, address, layout)
    if not tensor.is_cuda:
        raise InvalidError(f"the tensor is on {tensor.device}; Sluice takes host and CUDA memory")
    gpu = tensor.get_device()
    return Operand(storage, address, layout, gpu, sys.modules["torch"].cuda.current_stream(gpu).cuda_stream)


@functools.lru_cache(maxsize=1024)
def _layout(torch_dtype: object, shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[Layout, int]:
    dtype = _dtypes.parse(torch_dtype)
    layout = Layout(dtype, shape, [stride * dtype.size for stride in strides])
    return layout, layout.span
