"""The signatures and the bytes of values, as docs/encoding.md gives them."""

import dataclasses
import math
import struct
from typing import Annotated, NamedTuple, NewType

import numpy as np
import pytest

import sluice
from sluice._annotations import codec_for, codec_of


class Point(NamedTuple):
    x: sluice.Int16
    y: sluice.Float32


@dataclasses.dataclass(frozen=True)
class Shape:
    name: str
    corners: tuple[Point, ...]


@dataclasses.dataclass
class Tree:
    children: list["Tree"]


def count(n):
    return n.to_bytes(8, "little")


@pytest.mark.parametrize(
    ("annotation", "value", "signature", "encoded"),
    [
        (type(None), None, "{}", b""),
        (bool, True, "bool", b"\1"),
        (int, -2, "int", b"\xfe" + b"\xff" * 7),
        (NewType("Id", int), 3, "int", count(3)),
        (sluice.Int64, 3, "int64", count(3)),
        (sluice.UInt, 2**64 - 1, "uint", b"\xff" * 8),
        (sluice.UInt16, 258, "uint16", b"\2\1"),
        (float, 1.5, "float64", struct.pack("<d", 1.5)),
        (sluice.Float16, 1.0, "float16", b"\x00\x3c"),
        (sluice.BFloat16, 1.0, "bfloat16", b"\x80\x3f"),
        (complex, 1 + 2j, "complex128", struct.pack("<dd", 1, 2)),
        (list[sluice.Complex64], [1j, 2], "[]complex64", count(2) + struct.pack("<4f", 0, 1, 2, 0)),
        (str, "é\0\udcff", "string", count(4) + b"\xc3\xa9\0\xff"),
        (bytes, b"ab", "[]uint8", count(2) + b"ab"),
        (Annotated[bytes, sluice.Length(2)], b"ab", "[2]uint8", b"ab"),
        (Annotated[list[bool], sluice.Length(2), "a note"], [False, True], "[2]bool", b"\0\1"),
        (list[Annotated[bool, {"doc": "cannot be hashed"}]], [True], "[]bool", count(1) + b"\1"),
        (list[list[sluice.Int8]], [[], [-1]], "[][]int8", count(2) + count(0) + count(1) + b"\xff"),
        (tuple[bool, str], (False, ""), "{bool,string}", b"\0" + count(0)),
        (Shape, Shape("", (Point(1, 0),)), "{string,[]{int16,float32}}", count(0) + count(1) + b"\1" + bytes(5)),
        (sluice.Memory, sluice.Memory(2), "Memory", b"\2\0\0\0" + b"\xff" * 4),
        (sluice.Memory, sluice.Memory(2, 1), "Memory", b"\2\0\0\0\1\0\0\0"),
    ],
)
def test_an_encoding(rt, annotation, value, signature, encoded):
    codec = codec_for(annotation)
    assert (codec.signature, codec.encode(value)) == (signature, encoded)
    (decoded,) = rt.world.all_gather_value(value, type=annotation)
    assert decoded == value and type(decoded) is type(value)


@pytest.mark.parametrize(
    ("value", "signature"),
    [
        ((True, 1, 1.0, "", bytearray()), "{bool,int,float64,string,[]uint8}"),
        ([1, 2.5], "[]float64"),
        ([[], [(1, "")]], "[][]{int,string}"),
        ((np.float64(1), np.float32(1), np.uint8(1), np.bool_(1)), "{float64,float32,uint8,bool}"),
        (Point(1, 2), "{int16,float32}"),
    ],
)
def test_a_values_type_is_inferred(value, signature):
    assert codec_of(value).signature == signature


@pytest.mark.parametrize("annotation", [list, dict[str, int], int | None, Tree, list[None], object, np.ndarray])
def test_types_without_an_encoding(annotation):
    with pytest.raises(TypeError, match=r"encod|no bytes"):
        codec_for(annotation)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, 2**63),
        (int, 1.0),
        (bool, "yes"),
        (complex, "1"),
        (sluice.Float32, 1e39),
        (list[sluice.UInt8], [1, 256]),
        (list[str], "abc"),
        (bytes, "abc"),
        (tuple[int, int], (1,)),
        (Annotated[list[int], sluice.Length(2)], [1]),
        (Shape, ("", ())),
    ],
)
def test_values_that_do_not_fit(annotation, value):
    with pytest.raises((TypeError, sluice.InvalidError), match=r"cannot be encoded|out of range"):
        codec_for(annotation).encode(value)


def test_bfloat16_is_rounded_once_to_nearest_even():
    codec, step = codec_for(list[sluice.BFloat16]), 2**-7
    numbers = [1 + step / 2, 1 + 3 * step / 2, 1 + step / 2 + 2**-40, -1 - 3 * step / 2 + 2**-40, math.inf, math.nan]
    *rounded, nan = codec.decode(codec.encode(numbers), None)
    assert rounded == [1, 1 + 2 * step, 1 + step, -1 - step, math.inf] and math.isnan(nan)
