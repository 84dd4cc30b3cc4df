"""What regions, events and counters share: they are plain bytes that any rank of the job can use."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ._errors import ClosedError, InvalidError

if TYPE_CHECKING:
    from ._runtime import Runtime

H = TypeVar("H", bound="Handle")

open_runtimes: dict[int, Runtime] = {}


class _ThisThread(threading.local):
    task_runtime: Runtime | None = None


this_thread = _ThisThread()


def current() -> Runtime:
    """Returns the runtime of the task that is running on this thread, or else the process's only open runtime."""
    if this_thread.task_runtime is not None:
        return this_thread.task_runtime
    runtimes = list(open_runtimes.values())
    if not runtimes:
        raise ClosedError("no runtime is open; call sluice.init first")
    if len(runtimes) > 1:
        raise InvalidError("several runtimes are open; use a method of the right one, or pass it to from_bytes")
    return runtimes[0]


class Handle:
    """A value that needs no freeing, and that is equal to its copies on all ranks."""

    __slots__ = ("_handle", "_rt")
    _BYTES: ClassVar[int]

    def __init__(self, handle: bytes, rt: Runtime | None) -> None:
        if type(handle) is not bytes or len(handle) != self._BYTES:
            raise InvalidError(f"a {type(self).__name__} comes from the runtime, or from {self._BYTES} bytes")
        self._handle = handle
        self._rt = rt

    def to_bytes(self) -> bytes:
        """Returns the handle's encoding, which is the same in C and Go."""
        return self._handle

    @classmethod
    def from_bytes(cls: type[H], data: bytes, rt: Runtime | None = None) -> H:
        """Returns the handle with this encoding. Without rt, it belongs to whichever runtime is current."""
        return cls(bytes(memoryview(data)), rt)

    @property
    def _runtime(self) -> Runtime:
        return self._rt or current()

    def __eq__(self, other: object) -> bool:
        return self._handle == other._handle if isinstance(other, Handle) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._handle)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._handle, None)

    def __repr__(self) -> str:
        return f"<sluice.{type(self).__name__} {self._handle.hex()}>"
