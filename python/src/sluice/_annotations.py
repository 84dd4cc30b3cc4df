"""Chooses the codec for a type annotation, or for a value."""

from __future__ import annotations

import collections.abc
import dataclasses
import functools
import sys
import typing
from collections.abc import Sequence
from typing import Annotated, Any

from ._arguments import integer
from ._codec import Codec, HandleCodec, Many, MemoryCodec, Number, Struct, Text
from ._counter import Counter
from ._dtypes import BY_NAME, DType
from ._event import Event, UserEvent
from ._region import Memory, Region


@dataclasses.dataclass(frozen=True)
class Length:
    """Fixes a sequence's length. Annotated[list[float], Length(3)] is C's double[3] and Go's [3]float64."""

    count: int


@dataclasses.dataclass(frozen=True)
class _Sized:
    dtype: DType
    signature: str | None = None


Int8 = Annotated[int, _Sized(BY_NAME["int8"])]
Int16 = Annotated[int, _Sized(BY_NAME["int16"])]
Int32 = Annotated[int, _Sized(BY_NAME["int32"])]
Int64 = Annotated[int, _Sized(BY_NAME["int64"])]
UInt = Annotated[int, _Sized(BY_NAME["uint64"], "uint")]
UInt8 = Annotated[int, _Sized(BY_NAME["uint8"])]
UInt16 = Annotated[int, _Sized(BY_NAME["uint16"])]
UInt32 = Annotated[int, _Sized(BY_NAME["uint32"])]
UInt64 = Annotated[int, _Sized(BY_NAME["uint64"])]
Float16 = Annotated[float, _Sized(BY_NAME["float16"])]
BFloat16 = Annotated[float, _Sized(BY_NAME["bfloat16"])]
Float32 = Annotated[float, _Sized(BY_NAME["float32"])]
Complex64 = Annotated[complex, _Sized(BY_NAME["complex64"])]

NOTHING = Struct((), lambda value: () if value is None else None, lambda fields: None)

# A subclass comes before its base.
_SIMPLE: dict[type, Codec] = {
    type(None): NOTHING,
    bool: Number(BY_NAME["bool"]),
    int: Number(BY_NAME["int64"], "int"),
    float: Number(BY_NAME["float64"]),
    complex: Number(BY_NAME["complex128"]),
    str: Text(),
    bytes: Many(Number(BY_NAME["uint8"]), bytes),
    Memory: MemoryCodec(),
    **{kind: HandleCodec(kind) for kind in (Region, UserEvent, Event, Counter)},
}


def tuple_codec(fields: Sequence[Codec]) -> Struct:
    return Struct(fields, _as_sequence, tuple)


def _as_sequence(value: object) -> Sequence[Any] | None:
    return value if isinstance(value, tuple | list) else None


def codec_for(annotation: Any) -> Codec:
    """Raises TypeError for a type that has no encoding."""
    try:
        return _cached_codec(annotation, ())
    except TypeError:
        pass  # Annotated may hold a note that cannot be hashed. Any other error comes again.
    return _new_codec(annotation, ())


def _new_codec(annotation: Any, enclosing: tuple[type, ...]) -> Codec:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is None or (origin is None and annotation in _SIMPLE):
        return _SIMPLE.get(annotation, NOTHING)
    if origin is Annotated:
        return functools.reduce(_refine, arguments[1:], _new_codec(arguments[0], enclosing))
    if origin in (list, collections.abc.Sequence) and len(arguments) == 1:
        return Many(_new_codec(arguments[0], enclosing), list)
    if origin is tuple and arguments[1:] == (...,):
        return Many(_new_codec(arguments[0], enclosing), tuple)
    if origin is tuple:
        return tuple_codec([_new_codec(each, enclosing) for each in arguments if each != ()])
    if isinstance(annotation, typing.NewType):
        return _new_codec(annotation.__supertype__, enclosing)
    if type(annotation).__name__ == "TypeAliasType":
        return _new_codec(annotation.__value__, enclosing)
    if origin is None and isinstance(annotation, type):
        if annotation in enclosing:
            raise TypeError(f"{annotation.__name__} cannot be encoded, because it contains itself")
        if _is_record(annotation):
            return _record_codec(annotation, (*enclosing, annotation))
        numpy = sys.modules.get("numpy")
        if numpy and issubclass(annotation, numpy.generic) and annotation.__name__.rstrip("_") in BY_NAME:
            return Number(BY_NAME[annotation.__name__.rstrip("_")])
    raise TypeError(
        f"{annotation!r} has no encoding; use numbers, str, bytes, list[T], tuples, dataclasses or Sluice's handles, "
        "and pass an array as a Region"
    )


_cached_codec = functools.lru_cache(maxsize=256)(_new_codec)


def _refine(codec: Codec, note: object) -> Codec:
    if isinstance(note, _Sized):
        return Number(note.dtype, note.signature)
    if not isinstance(note, Length):
        return codec
    if not isinstance(codec, Many):
        raise TypeError(f"Length applies to list[T], tuple[T, ...] and bytes, and not to {codec.signature}")
    return Many(codec.element, codec.kind, integer(note.count, "the length", 0))


def _is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def _record_codec(kind: Any, enclosing: tuple[type, ...]) -> Codec:
    names = kind._fields if issubclass(kind, tuple) else [field.name for field in dataclasses.fields(kind)]
    hints = typing.get_type_hints(kind, include_extras=True)
    if not hints.keys() >= set(names):
        raise TypeError(f"{kind.__name__} cannot be encoded, because its fields have no annotations")
    fields = [_new_codec(hints[name], enclosing) for name in names]
    if issubclass(kind, tuple):
        return Struct(fields, _as_sequence, kind._make)

    def join(values: list[Any]) -> object:
        # The fields are the sender's finished ones, so __post_init__ must not work on them again.
        record = object.__new__(kind)
        for name, value in zip(names, values, strict=True):
            object.__setattr__(record, name, value)
        return record

    return Struct(fields, lambda value: [getattr(value, n) for n in names] if isinstance(value, kind) else None, join)


def codec_of(value: object, annotation: Any = None) -> Codec:
    """Returns the codec for the annotation, or without one for the value's own type."""
    return codec_for(_common_type([value]) if annotation is None else annotation)


def _common_type(values: Sequence[Any]) -> Any:
    kinds = {_kind_of(kind) for kind in set(map(type, values))}
    if len(kinds) > 1 and kinds <= {int, float, complex}:
        return complex if complex in kinds else float
    if len(kinds) != 1:
        problem = "has elements of several types" if kinds else "is empty"
        raise TypeError(f"the value's type is unknown, because a list {problem}; pass one, as in type=list[int]")
    kind = kinds.pop()
    if kind is list:
        return list[_common_type([element for value in values for element in value])]  # type: ignore[misc]
    if kind is tuple:
        return tuple[tuple(_common_type(column) for column in zip(*values, strict=False))]  # type: ignore[misc]
    return kind


def _kind_of(kind: type) -> type:
    if kind is bytearray:
        return bytes
    return next((simple for simple in _SIMPLE if issubclass(kind, simple)), kind)
