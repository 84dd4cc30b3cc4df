"""Events, which fire once, with success or an error."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ._arguments import seconds
from ._errors import Error, ForkedError, InvalidError, TimeoutError
from ._handle import Handle
from ._header import EVENT_BYTES, FOREVER
from ._library import lib, quick
from ._site import mark_caller

if TYPE_CHECKING:
    from ._operation import Operation
    from ._runtime import Runtime

E = TypeVar("E", bound="Event")


class Message(NamedTuple):
    """What a receive was matched with, like an MPI_Status. The length counts elements, and is 1 for a value."""

    source: int
    tag: int
    length: int
    bytes: int


class Event(Handle):
    """The completion of an operation. Any rank can wait for it, await it, or pass it as another operation's `after`."""

    __slots__ = ("_operation",)
    _BYTES = EVENT_BYTES

    def __init__(self, handle: bytes, rt: Runtime | None, operation: Operation | None = None) -> None:
        if type(handle) is not bytes or len(handle) != EVENT_BYTES:
            super().__init__(handle, rt)  # It raises the error. Every operation comes here, so it is not always called.
        self._handle = handle
        self._rt = rt
        self._operation = operation

    def wait(self, timeout: float | None = None) -> None:
        """Returns once the event has fired, and raises its failure. After a TimeoutError the operation goes on."""
        rt = self._rt or self._runtime
        mark_caller()
        try:
            lib.sluice_wait(rt._id, self._handle, 1, FOREVER if timeout is None else seconds(timeout))
        except Error:
            rt._release((self,), False)
            raise
        if rt._memories.submitted:
            rt._release((self,), True)

    def done(self) -> bool:
        """Returns whether the event has fired, with any result."""
        rt, fired = self._runtime, ctypes.c_int()
        try:
            quick.sluice_fired(rt._id, self._handle, fired)
        except ForkedError:
            raise
        except Error:
            return rt._memories.left or self._done_elsewhere(rt)
        if fired and self._operation is not None:
            self._operation.release()
        return bool(fired)

    def _done_elsewhere(self, rt: Runtime) -> bool:
        try:
            lib.sluice_wait(rt._id, self._handle, 1, 0.0)
        except TimeoutError:
            return False
        except Error:
            pass
        return True

    def cancel(self) -> Event:
        """Fails the operation with CanceledError, unless it has ended. The result fires once its memory is safe."""
        return self._runtime.cancel(self)

    def add_done_callback(self: E, callback: Callable[[E], object]) -> None:
        """Calls callback(event) once the event has fired. It always runs on the runtime's one callback thread."""
        if not callable(callback):
            raise TypeError(f"the callback must be callable, not {type(callback).__name__}")
        self._runtime._notifier.add(self._handle, lambda: callback(self))

    def __await__(self) -> Generator[Any, None, Any]:
        """Is like wait, for asyncio. Canceling the coroutine does not cancel the operation."""
        import asyncio  # It takes longer to import than this whole package.

        if not self.done():
            loop, notifier = asyncio.get_running_loop(), self._runtime._notifier
            fired = loop.create_future()

            def wake() -> None:
                with contextlib.suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(lambda: None if fired.done() else fired.set_result(None))

            token = notifier.add(self._handle, wake)
            try:
                yield from fired
            finally:
                notifier.withdraw(token)
        self.wait()

    @property
    def message(self) -> Message:
        """The source, tag and length of a receive that has completed."""
        if self._operation is None or self._operation.message is None:
            raise InvalidError("only the event that a receive returned has a message")
        self._check_finished()
        return Message(*self._operation.message)

    @property
    def path(self) -> str:
        """The way that the bytes went, such as "tcp", once an operation with record_path=True has completed."""
        if self._operation is None or self._operation.path is None:
            raise InvalidError("the operation was not submitted with record_path=True")
        self._check_finished()
        return str(quick.sluice_path_name(self._operation.path).decode())

    def _check_finished(self) -> None:
        if not self.done():
            raise InvalidError("the operation has not completed; wait for its event first")
        if not self._runtime._memories.left:
            self.wait()


class UserEvent(Event):
    """An event that the program fires itself."""

    __slots__ = ()

    def trigger(self, *, after: Event | Iterable[Event] = (), label: str | None = None) -> Event:
        """Fires the event, from any rank, once the `after` events have. The result fires when it has."""
        return self._runtime.trigger(self, after=after, label=label)


def event_list(events: Event | Iterable[Event]) -> list[Event]:
    """Accepts one event or many."""
    listed = list(events) if isinstance(events, Iterable) else [events]
    for event in listed:
        if not isinstance(event, Event):
            raise TypeError(f"expected an Event, not {type(event).__name__}")
    return listed


def pack_events(events: Event | Iterable[Event]) -> bytes:
    """Returns the C array of the events."""
    return b"".join([event._handle for event in event_list(events)])
