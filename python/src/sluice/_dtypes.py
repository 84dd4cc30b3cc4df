"""The types of elements, and their names in NumPy, DLPack and the buffer protocol."""

from __future__ import annotations

import math
import re
import struct
import sys
from typing import NamedTuple

from ._errors import InvalidError


class DType(NamedTuple):
    name: str
    number: int
    """The sluice_type."""
    size: int
    dlpack_code: int | None
    format: str | None
    """The format in the buffer protocol."""
    typestr: str | None
    """The type in NumPy's array interface."""


_NUMBERS = [
    DType("bool", 1, 1, 6, "?", "|b1"),
    DType("int8", 2, 1, 0, "b", "|i1"),
    DType("int16", 3, 2, 0, "h", "<i2"),
    DType("int32", 4, 4, 0, "i", "<i4"),
    DType("int64", 5, 8, 0, "l", "<i8"),
    DType("uint8", 6, 1, 1, "B", "|u1"),
    DType("uint16", 7, 2, 1, "H", "<u2"),
    DType("uint32", 8, 4, 1, "I", "<u4"),
    DType("uint64", 9, 8, 1, "L", "<u8"),
    DType("float16", 10, 2, 2, "e", "<f2"),
    DType("bfloat16", 11, 2, 4, None, None),
    DType("float32", 12, 4, 2, "f", "<f4"),
    DType("float64", 13, 8, 2, "d", "<f8"),
    DType("complex64", 14, 8, 5, "Zf", "<c8"),
    DType("complex128", 15, 16, 5, "Zd", "<c16"),
]
BY_NAME = {dtype.name: dtype for dtype in _NUMBERS}
_BY_DLPACK = {(dtype.dlpack_code, dtype.size): dtype for dtype in _NUMBERS}
_PYTHON_NAMES = {"int": "int64", "float": "float64", "complex": "complex128"}
_DLPACK_CODES = {"?": 6, "Zf": 5, "Zd": 5} | {
    letter: code for code, letters in enumerate(["bhilqn", "BHILQN", "efd"]) for letter in letters
}


def opaque(size: int) -> DType:
    """Returns the type of elements that can be copied but not reduced, which NumPy calls void."""
    if not 0 < size < 2**31:
        raise InvalidError(f"an element cannot have {size} bytes")
    return DType(f"V{size}", -size, size, None, f"{size}x", f"|V{size}")


def from_number(number: int) -> DType:
    return _NUMBERS[number - 1] if number > 0 else opaque(-number)


def from_dlpack(code: int, bits: int, lanes: int) -> DType:
    if bits * lanes % 8:
        raise InvalidError(f"the array's elements have {bits * lanes} bits; view it as whole bytes")
    known = _BY_DLPACK.get((code, bits // 8)) if lanes == 1 else None
    return known or opaque(bits * lanes // 8)


def from_format(format: str, size: int) -> DType:
    """Returns the type of a buffer's elements."""
    if "O" in re.sub(":[^:]*:", "", format):  # The names of fields are between colons.
        raise InvalidError("the array holds Python objects, which mean nothing on another rank; use a numeric dtype")
    known = _BY_DLPACK.get((_DLPACK_CODES.get(format.lstrip("@=<>!^")), size))
    if known and size > 1 and format[0] in ">!":
        raise InvalidError("the array is big-endian; convert it with array.astype(array.dtype.newbyteorder('='))")
    return known or opaque(size)


def parse(dtype: object) -> DType:
    """Returns the type that a name, a Python number type, or a dtype of NumPy or torch stands for."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(dtype, type) and issubclass(dtype, numpy.generic):
        dtype = numpy.dtype(dtype)
    if numpy is not None and isinstance(dtype, numpy.dtype) and dtype.name not in BY_NAME:
        if dtype.hasobject:
            raise InvalidError("a region cannot hold Python objects, which mean nothing on another rank")
        return opaque(dtype.itemsize)
    if numpy is not None and isinstance(dtype, numpy.dtype) and not dtype.isnative:
        raise InvalidError(f"a region cannot hold big-endian numbers; use {dtype.name}")
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if known := BY_NAME.get(_PYTHON_NAMES.get(name, name)):
        return known
    if isinstance(dtype, str) and re.fullmatch(r"V[0-9]+", name):
        return opaque(int(name[1:]))
    if type(dtype).__module__ == "torch":
        return opaque(dtype.itemsize)  # type: ignore[attr-defined]
    raise InvalidError(f"{dtype!r} is not a dtype of Sluice; use one of {', '.join(BY_NAME)}, or V12 for any 12 bytes")


def bfloat16_bytes(value: float) -> bytes:
    """Rounds to nearest, with ties to even."""
    (single,) = struct.unpack("<I", struct.pack("<f", value))
    if math.isnan(value):
        return b"\xc0\x7f"
    # The rounding to float32 may have made a tie, which the original number then breaks.
    (rounded,) = struct.unpack("<f", struct.pack("<I", single))
    tie_goes_up = single >> 16 & 1 if rounded == value else abs(value) > abs(rounded)
    return struct.pack("<H", (single + 0x7FFF + tie_goes_up) >> 16)
