"""Encodes and decodes values as docs/encoding.md describes. _annotations.py chooses the codec for a Python type."""

from __future__ import annotations

import abc
import numbers
import struct
from collections.abc import Callable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any

from ._dtypes import DType, bfloat16_bytes
from ._errors import InvalidError
from ._handle import Handle
from ._header import HOST
from ._region import Memory

if TYPE_CHECKING:
    from ._runtime import Runtime

_COUNT = struct.Struct("<q")


class Reader:
    """The rest of an encoded value, which the library has checked against its signature."""

    def __init__(self, data: bytes, rt: Runtime | None) -> None:
        self.data, self.offset, self.rt = data, 0, rt

    def take(self, size: int) -> bytes:
        self.offset += size
        return self.data[self.offset - size : self.offset]

    def count(self) -> int:
        return int(_COUNT.unpack(self.take(_COUNT.size))[0])


class Codec(abc.ABC):
    signature: str
    empty = False
    """Whether the encoding has no bytes."""

    @abc.abstractmethod
    def write(self, out: bytearray, value: Any) -> None: ...

    @abc.abstractmethod
    def read(self, reader: Reader) -> Any: ...

    def write_many(self, out: bytearray, values: Sequence[Any]) -> None:
        for value in values:
            self.write(out, value)

    def read_many(self, reader: Reader, count: int) -> list[Any]:
        return [self.read(reader) for _ in range(count)]

    def encode(self, value: Any) -> bytes:
        out = bytearray()
        self.write(out, value)
        return bytes(out)

    def decode(self, data: bytes, rt: Runtime | None) -> Any:
        return self.read(Reader(data, rt))

    def refusal(self, value: object) -> TypeError:
        return TypeError(f"a value of type {type(value).__name__} cannot be encoded as {self.signature}")


class Number(Codec):
    def __init__(self, dtype: DType, signature: str | None = None) -> None:
        self.dtype, self.signature = dtype, signature or dtype.name
        self._letter = (dtype.format or "H")[-1].replace("l", "q").replace("L", "Q")
        self._complex = dtype.name.startswith("complex")

    def write(self, out: bytearray, value: Any) -> None:
        self.write_many(out, (value,))

    def read(self, reader: Reader) -> Any:
        return self.read_many(reader, 1)[0]

    def write_many(self, out: bytearray, values: Sequence[Any]) -> None:
        try:
            out += self._pack(values)
        except (struct.error, TypeError, OverflowError):
            if len(values) > 1:
                Codec.write_many(self, out, values)  # This finds the one at fault.
            value = values[0]
            if isinstance(value, numbers.Real if "float" in self.signature else numbers.Integral):
                raise InvalidError(f"{value} is out of range for {self.signature}") from None
            raise self.refusal(value) from None

    def _pack(self, values: Sequence[Any]) -> bytes:
        if self.dtype.format is None:
            return b"".join(map(bfloat16_bytes, values))
        if self._complex:
            values = [
                part for value in values for number in [complex(value + 0)] for part in (number.real, number.imag)
            ]
        elif self._letter == "?" and any(value not in (False, True) for value in values):
            raise TypeError
        return struct.pack(f"<{len(values)}{self._letter}", *values)

    def read_many(self, reader: Reader, count: int) -> list[Any]:
        parts = struct.unpack(f"<{count * (1 + self._complex)}{self._letter}", reader.take(count * self.dtype.size))
        if self.dtype.format is None:
            return list(struct.unpack(f"<{count}f", struct.pack(f"<{count}I", *(bits << 16 for bits in parts))))
        return list(map(complex, parts[::2], parts[1::2]) if self._complex else parts)


class Text(Codec):
    """A Go string may hold any bytes, which survive a round trip as lone surrogates."""

    signature = "string"

    def write(self, out: bytearray, value: Any) -> None:
        if not isinstance(value, str):
            raise self.refusal(value)
        encoded = value.encode(errors="surrogateescape")
        out += _COUNT.pack(len(encoded)) + encoded

    def read(self, reader: Reader) -> str:
        return reader.take(reader.count()).decode(errors="surrogateescape")


class Many(Codec):
    """A slice, or an array if it has a length. In Python it is a list, a tuple or bytes."""

    def __init__(self, element: Codec, kind: type, length: int | None = None) -> None:
        if length is None and element.empty:
            raise TypeError(f"a sequence's elements cannot be {element.signature}, which has no bytes")
        self.element, self.kind, self.length = element, kind, length
        self.signature = f"[{'' if length is None else length}]{element.signature}"
        self.empty = element.empty or length == 0

    def write(self, out: bytearray, value: Any) -> None:
        if isinstance(value, str | Mapping | Set) or not hasattr(value, "__len__"):
            raise self.refusal(value)
        if self.length is None:
            out += _COUNT.pack(len(value))
        elif len(value) != self.length:
            raise InvalidError(f"{len(value)} elements cannot be encoded as {self.signature}")
        if self.kind is bytes and isinstance(value, bytes | bytearray):
            out += value
        else:
            self.element.write_many(out, value)

    def read(self, reader: Reader) -> Any:
        count = reader.count() if self.length is None else self.length
        return reader.take(count) if self.kind is bytes else self.kind(self.element.read_many(reader, count))


class Struct(Codec):
    """Fields in order. `split` returns a value's fields, or None if it has another type, and `join` makes a value."""

    def __init__(
        self,
        fields: Sequence[Codec],
        split: Callable[[Any], Sequence[Any] | None],
        join: Callable[[list[Any]], Any],
    ) -> None:
        self.fields, self._split, self._join = fields, split, join
        self.signature = "{" + ",".join(field.signature for field in fields) + "}"
        self.empty = all(field.empty for field in fields)

    def write(self, out: bytearray, value: Any) -> None:
        parts = self._split(value)
        if parts is None or len(parts) != len(self.fields):
            raise self.refusal(value)
        for field, part in zip(self.fields, parts, strict=True):
            field.write(out, part)

    def read(self, reader: Reader) -> Any:
        return self._join([field.read(reader) for field in self.fields])


class HandleCodec(Codec):
    def __init__(self, kind: type[Handle]) -> None:
        self.kind, self.signature = kind, kind.__name__

    def write(self, out: bytearray, value: Any) -> None:
        if not isinstance(value, self.kind):
            raise self.refusal(value)
        out += value._handle

    def read(self, reader: Reader) -> Handle:
        return self.kind(reader.take(self.kind._BYTES), reader.rt)


class MemoryCodec(Codec):
    signature = "Memory"

    def write(self, out: bytearray, value: Any) -> None:
        if not isinstance(value, Memory):
            raise self.refusal(value)
        out += struct.pack("<ii", value.rank, HOST if value.gpu is None else value.gpu)

    def read(self, reader: Reader) -> Memory:
        rank, gpu = struct.unpack("<ii", reader.take(8))
        return Memory(rank, None if gpu == HOST else gpu)
