"""Brings the shape and the strides of any array into the form of a region: 1 to 4 dimensions and positive strides."""

from __future__ import annotations

import functools
from array import array
from collections.abc import Sequence

from ._dtypes import DType
from ._errors import InvalidError
from ._header import MAX_DIMS


class Layout:
    """An array's type, shape and strides in bytes."""

    __slots__ = ("arguments", "dtype", "keeps_rows", "shape", "strides")

    def __init__(self, dtype: DType, shape: Sequence[int], strides: Sequence[int] | None) -> None:
        self.dtype, self.shape = dtype, tuple(shape)
        self.strides = _positive_strides(self.shape, strides, dtype.size)
        extents, (steps,) = fold(self.shape or (1,), self.strides or (dtype.size,))
        self.keeps_rows = not self.shape or extents[0] == self.shape[0]
        """Whether the region's first index is the array's."""
        self.arguments = dtype.number, len(extents), array("q", extents).tobytes(), array("q", steps).tobytes()
        """The type, dims, shape and strides for sluice_attach and sluice_view."""

    @property
    def span(self) -> int:
        """The number of bytes from the start of the first element to the end of the last."""
        if 0 in self.shape:
            return 0
        return self.dtype.size + sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))


cached_layout = functools.lru_cache(maxsize=1024)(Layout)


def row_major(shape: Sequence[int], element_bytes: int) -> tuple[int, ...]:
    strides = [element_bytes] * len(shape)
    for d in range(len(shape) - 1, 0, -1):
        strides[d - 1] = strides[d] * max(shape[d], 1)
    return tuple(strides)


def _positive_strides(shape: tuple[int, ...], strides: Sequence[int] | None, element_bytes: int) -> tuple[int, ...]:
    usual = row_major(shape, element_bytes)
    if strides is None or 0 in shape:
        return usual
    # The stride of a dimension of extent 1 is never used, and array libraries leave any number there.
    checked = tuple(
        stride if extent > 1 else other for extent, stride, other in zip(shape, strides, usual, strict=True)
    )
    if checked and min(checked) <= 0:
        kind = "is reversed" if min(checked) < 0 else "repeats its elements"
        raise InvalidError(f"the array {kind} (its strides are {tuple(strides)} bytes); make a contiguous copy of it")
    return checked


def fold(shape: Sequence[int], *strides: Sequence[int]) -> tuple[list[int], list[list[int]]]:
    """Joins adjacent dimensions, the last ones first, until four are left. Row-major order stays as it was.

    With the strides of several arrays, it joins only what can be joined in all of them.
    """
    extents, steps = list(shape), [list(each) for each in strides]
    for d in range(len(shape) - 1, 0, -1):
        if len(extents) <= MAX_DIMS:
            break
        outer, inner = extents[d - 1], extents[d]
        if outer == 1 or inner == 1 or 0 in shape or all(each[d - 1] == each[d] * inner for each in steps):
            extents[d - 1 : d + 1] = [outer * inner]
            for each in steps:
                del each[d if inner == 1 else d - 1]
    if len(extents) > MAX_DIMS:
        raise InvalidError(
            f"an array of shape {tuple(shape)} with these strides needs more than {MAX_DIMS} dimensions; "
            "make a contiguous copy of it"
        )
    return extents, steps
