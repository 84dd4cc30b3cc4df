"""Works out the layouts of a region's views."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, SupportsIndex

from ._arguments import integer
from ._dtypes import DType
from ._errors import InvalidError
from ._header import MAX_DIMS
from ._layout import Layout, row_major


def shape_of(shape: SupportsIndex | Iterable[SupportsIndex]) -> list[int]:
    extents = [integer(extent, "an extent") for extent in (shape if isinstance(shape, Iterable) else [shape])]
    if len(extents) > MAX_DIMS:
        raise InvalidError(f"a region has at most {MAX_DIMS} dimensions, not {len(extents)}")
    return extents or [1]


def index(layout: Layout, key: Any) -> tuple[int, Layout]:
    """Returns the offset and the layout of region[key]."""
    keys = list(key) if isinstance(key, tuple) else [key]
    gaps = [i for i, each in enumerate(keys) if each is Ellipsis]
    missing = len(layout.shape) - len(keys) + len(gaps)
    if len(gaps) > 1 or missing < 0:
        raise IndexError(f"too many indices for a region of shape {layout.shape}")
    gap = gaps[0] if gaps else len(keys)
    keys[gap : gap + 1] = [slice(None)] * missing

    offset, shape, strides = 0, [], []
    for each, extent, stride in zip(keys, layout.shape, layout.strides, strict=True):
        if isinstance(each, slice):
            kept = range(extent)[each]
            first = kept.start
            shape.append(len(kept))
            strides.append(stride * kept.step)
        elif isinstance(each, bool):
            raise TypeError("a region's index must be an integer or a slice, not bool")
        else:
            first = integer(each, "a region's index, unless it is a slice,")
            if not -extent <= first < extent:
                raise IndexError(f"index {first} is out of range for a dimension of {extent}")
            first %= extent
        offset += first * stride
    return 0 if 0 in shape else offset, Layout(layout.dtype, shape, strides)


def reshape(layout: Layout, shape: list[int]) -> Layout:
    count, known = math.prod(layout.shape), math.prod(extent for extent in shape if extent != -1)
    filled = [count // known if extent == -1 and known else extent for extent in shape]
    if shape.count(-1) > 1 or min(filled) < 0 or math.prod(filled) != count:
        raise InvalidError(f"a region of shape {layout.shape} cannot have shape {tuple(shape)}")
    if layout.strides != row_major(layout.shape, layout.dtype.size):
        raise InvalidError("only a contiguous region can be reshaped")
    if row_major([1, *filled], layout.dtype.size)[0] >= 2**63:
        raise InvalidError(f"shape {tuple(shape)} is too large")
    return Layout(layout.dtype, filled, None)


def retype(layout: Layout, dtype: DType) -> Layout:
    if dtype.size == layout.dtype.size:
        return Layout(dtype, layout.shape, layout.strides)
    extent, left_over = divmod(layout.shape[-1] * layout.dtype.size, dtype.size)
    if left_over or layout.strides[-1] != layout.dtype.size:
        raise InvalidError(f"the last dimension is not a contiguous run of whole {dtype.name} elements")
    return Layout(dtype, (*layout.shape[:-1], extent), (*layout.strides[:-1], dtype.size))
