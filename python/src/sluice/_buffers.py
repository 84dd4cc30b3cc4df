"""Makes memoryviews of any layout that keep an owner alive."""

from __future__ import annotations

import ctypes
import functools
import math
from ctypes import POINTER, c_char_p, c_int, c_ssize_t, c_void_p
from typing import Any

from ._layout import Layout
from ._library import quick


class _Description(ctypes.Structure):
    """A Py_buffer."""

    _fields_ = (
        ("buf", c_void_p),
        ("obj", c_void_p),
        ("len", c_ssize_t),
        ("itemsize", c_ssize_t),
        ("readonly", c_int),
        ("ndim", c_int),
        ("format", c_char_p),
        ("shape", POINTER(c_ssize_t)),
        ("strides", POINTER(c_ssize_t)),
        ("suboffsets", c_void_p),
        ("internal", c_void_p),
    )


# Consumers treat a null address specially, even in an empty array.
_NOTHING = ctypes.create_string_buffer(16)


@functools.cache
def _exporter_class() -> Any:
    return type("RegionMemory", (quick.shim_new_exporter_class(),), {"__module__": "sluice"})


def new_memoryview(address: int, layout: Layout, owner: object) -> memoryview:
    dtype, dims = layout.dtype, len(layout.shape)
    if dtype.format is None:
        raise BufferError(f"only DLPack has a type for {dtype.name}; use region.view('uint16') to see its bits")
    description = _Description(
        buf=address or ctypes.addressof(_NOTHING),
        len=math.prod(layout.shape) * dtype.size,
        itemsize=dtype.size,
        ndim=dims,
        format=dtype.format.encode(),
        shape=(c_ssize_t * dims)(*layout.shape),
        strides=(c_ssize_t * dims)(*layout.strides),
    )
    exporter = _exporter_class()()
    # The collector finalizes garbage in any order, and another object's __del__ may still read the memory.
    exporter._kept = quick.shim_hide_from_collector((description, owner))
    exporter._description_address = ctypes.addressof(description)
    return memoryview(exporter)
