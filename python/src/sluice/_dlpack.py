"""The structures of DLPack, and the making of its capsules."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

from ._layout import Layout
from ._library import quick

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
READ_ONLY, IS_COPIED = 1, 2
VERSION = (1, 0)
NO_STREAM, LEGACY_STREAM = -1, 1


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Managed(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("context", c_void_p), ("deleter", c_void_p))


class ManagedVersioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


def new_capsule(address: int, layout: Layout, device: tuple[int, int], owner: object, versioned: bool) -> object:
    """Returns a capsule that keeps owner alive until its consumer has done with it."""
    dtype, dims = layout.dtype, len(layout.shape)
    if dtype.dlpack_code is None:
        raise BufferError(f"DLPack has no type for {dtype.name}; use region.view() with a numeric dtype")
    if any(stride % dtype.size for stride in layout.strides):
        raise BufferError(f"DLPack cannot express strides of {layout.strides} bytes for {dtype.name}")
    shape = (c_int64 * dims)(*layout.shape)
    strides = (c_int64 * dims)(*(stride // dtype.size for stride in layout.strides))
    tensor = Tensor(address, *device, dims, dtype.dlpack_code, dtype.size * 8, 1, shape, strides, 0)
    managed = ManagedVersioned(*VERSION, tensor=tensor) if versioned else Managed(tensor)
    return quick.shim_new_capsule(ctypes.byref(managed), versioned, (managed, shape, strides, owner))
