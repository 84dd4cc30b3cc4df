"""Finds the memory of an array, through the buffer protocol or DLPack."""

from __future__ import annotations

import functools
from typing import Any

from . import _dlpack, _dtypes
from ._errors import InvalidError
from ._header import HOST
from ._layout import Layout, cached_layout
from ._library import quick


class Operand:
    """An array's memory, which stays valid while owner is alive. Operations take one in place of the array.

    On a GPU, the operation starts after the work that is on the stream when it is submitted, unless stream is None.
    """

    __slots__ = ("address", "gpu", "layout", "owner", "read_only", "stream")

    def __init__(
        self,
        owner: object,
        address: int,
        layout: Layout,
        gpu: int = HOST,
        stream: int | None = None,
        read_only: bool = False,
    ) -> None:
        self.owner = owner
        self.address = address
        self.layout = layout
        self.gpu = gpu
        self.stream = stream
        self.read_only = read_only


def from_buffer_or_dlpack(array: Any) -> Operand:
    try:
        # While the view exists, the array can be neither resized nor closed.
        view = memoryview(array)
    except (TypeError, ValueError, BufferError) as error:
        view, refusal = None, error.with_traceback(None)
    if view is None:
        return _without_buffer(array, refusal)
    layout = _buffer_layout(view.format, view.itemsize, view.shape, view.strides)
    if layout.dtype.number < 0 and _may_hide_fields(array):
        raise InvalidError(
            "the array's structures have gaps that may be other fields, which Sluice would copy too; pass one field "
            f"at a time, or array.view('V{view.itemsize}') if you mean every byte"
        )
    return Operand(view, quick.shim_address(view), layout, HOST, None, view.readonly)


@functools.lru_cache(maxsize=1024)
def _buffer_layout(format: str, itemsize: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Layout:
    return Layout(_dtypes.from_format(format, itemsize), shape, strides)


def _may_hide_fields(array: Any) -> bool:
    """A NumPy view of some fields keeps the size of the whole structure. The padding of an aligned one is harmless."""
    dtype: Any = getattr(array, "dtype", None)
    names = getattr(dtype, "names", None)
    if not names or sum(dtype[name].itemsize for name in names) >= dtype.itemsize:
        return False
    whole = getattr(getattr(array.base, "dtype", None), "names", None) or names
    return not dtype.isalignedstruct or set(names) < set(whole)


def _without_buffer(array: Any, refusal: Exception) -> Operand:
    kind = type(array).__name__
    if hasattr(array, "__dlpack__"):
        try:
            return _from_dlpack(array)
        except BufferError as error:
            if isinstance(refusal, TypeError):  # It has no buffer protocol, whose reason would be the better one.
                refusal = error.with_traceback(None)
    if isinstance(refusal, TypeError):
        raise TypeError(f"expected a Region, or an array with the buffer protocol or DLPack, not {kind}")
    raise InvalidError(f"the {kind} cannot be used: {refusal}")


def _from_dlpack(array: Any) -> Operand:
    device_type, device_id = array.__dlpack_device__()
    on_gpu = device_type in (_dlpack.CUDA, _dlpack.CUDA_MANAGED)
    if not on_gpu and device_type not in (_dlpack.CPU, _dlpack.CUDA_HOST):
        raise InvalidError(f"the array is on DLPack device type {device_type}; Sluice takes host and CUDA memory")
    # The producer makes the stream that it is given wait for the array's pending work.
    stream = _dlpack.LEGACY_STREAM if on_gpu else None
    try:
        capsule = array.__dlpack__(stream=stream, max_version=_dlpack.VERSION, copy=False)
    except TypeError:  # DLPack's way to find a producer that is older than version 1.
        capsule = array.__dlpack__(stream=stream)

    # The capsule is left unconsumed, so that it calls the producer's deleter when the operand drops it.
    if address := quick.shim_capsule_tensor(capsule, True):
        managed = _dlpack.ManagedVersioned.from_address(address)
        if managed.major != _dlpack.VERSION[0]:
            raise InvalidError(f"the array has version {managed.major} of DLPack, and Sluice knows only version 1")
        tensor, read_only = managed.tensor, bool(managed.flags & (_dlpack.READ_ONLY | _dlpack.IS_COPIED))
    elif address := quick.shim_capsule_tensor(capsule, False):
        tensor, read_only = _dlpack.Managed.from_address(address).tensor, False
    else:
        raise TypeError(f"{type(array).__name__}.__dlpack__ returned {capsule!r}, which is not a new DLPack capsule")

    dtype = _dtypes.from_dlpack(tensor.code, tensor.bits, tensor.lanes)
    strides = tuple(stride * dtype.size for stride in tensor.strides[: tensor.ndim]) if tensor.strides else None
    layout = cached_layout(dtype, tuple(tensor.shape[: tensor.ndim]), strides)
    first = (tensor.data or 0) + tensor.byte_offset
    return Operand((capsule, array), first, layout, device_id if on_gpu else HOST, stream, read_only)
