"""The event of a task or of a received value, which also has a result."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _library
from ._arguments import seconds
from ._codec import Codec
from ._errors import Error
from ._event import Event
from ._library import lib, quick, take_bytes
from ._site import mark_caller

if TYPE_CHECKING:
    from ._operation import Operation

T = TypeVar("T", covariant=True)


class _Result:
    """Owns the library's future, which holds the encoded result."""

    def __init__(self) -> None:
        self.id = ctypes.c_uint64()

    def __del__(self) -> None:
        if self.id and not (_library.forked or _library.exiting):
            with contextlib.suppress(Error):  # Closing the runtime has freed it.
                quick.sluice_future_free(self.id)


class Future(Event, Generic[T]):
    """An event with a result, which `await` returns too. Only the rank that made it can get the result."""

    __slots__ = ("_codec", "_result", "_value")
    _codec: Codec
    _result: _Result | None
    _value: T

    def result(self, timeout: float | None = None) -> T:
        """Waits for the result and returns it, or raises the operation's failure."""
        result = self._result
        if result is not None:
            mark_caller()
            encoded = take_bytes(lib.sluice_future_get, result.id, seconds(timeout))
            self._value, self._result = self._codec.decode(encoded, self._rt), None
            self._runtime._release((self,), True)
        return self._value

    def __await__(self) -> Generator[Any, None, T]:
        if self._result is not None:
            yield from super().__await__()
        return self.result()

    def __reduce__(self) -> tuple[Any, ...]:
        return Event, (self._handle, None)


def submit_future(operation: Operation, codec: Codec, function: Any, *arguments: object) -> Future[Any]:
    """Calls a function whose last arguments are the future and the event to fill in."""
    result = _Result()
    event = operation.submit_marked(function, *arguments, result.id)
    future: Future[Any] = Future(event._handle, event._rt, event._operation)
    future._codec, future._result = codec, result
    return future
