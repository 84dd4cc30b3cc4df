"""Checks plain arguments and converts them for C. Left to itself, ctypes would cut off a number that is too large."""

from __future__ import annotations

import enum
import math
import operator
from array import array
from collections.abc import Iterable
from typing import SupportsIndex

from ._errors import InvalidError
from ._header import FOREVER, HOST


class Op(enum.IntEnum):
    """The operator of a reduction. Only collectives have AVERAGE, and the bitwise operators are for integers."""

    SUM = 1
    PRODUCT = 2
    MIN = 3
    MAX = 4
    AVERAGE = 5
    AND = 6
    OR = 7
    XOR = 8


def checked_op(op: Op) -> int:
    if type(op) is not Op:
        raise TypeError(f"op must be a sluice.Op, such as sluice.Op.SUM, not {op!r}")
    return op


def integer(value: SupportsIndex, what: str, lowest: int = -(2**63), limit: int = 2**63) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}") from None
    if not lowest <= number < limit:
        raise InvalidError(f"{what} is {number}, which is out of range")
    return number


def int32(value: SupportsIndex, what: str) -> int:
    return integer(value, what, -(2**31), 2**31)


def int32s(values: Iterable[SupportsIndex], what: str) -> bytes:
    return array("i", [int32(value, what) for value in values]).tobytes()


def int64s(values: Iterable[SupportsIndex], what: str) -> bytes:
    return array("q", [integer(value, what) for value in values]).tobytes()


def device(gpu: int | None) -> int:
    return HOST if gpu is None else integer(gpu, "gpu", 0, 2**31)


def text(value: str, what: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    return value.replace("\0", "\\0").encode(errors="backslashreplace")


def seconds(timeout: float | None) -> float:
    """A negative timeout has run out already, as elsewhere in Python."""
    if timeout is None or timeout == math.inf:
        return FOREVER
    if math.isnan(timeout):
        raise InvalidError("the timeout is not a number")
    return max(float(timeout), 0.0)
