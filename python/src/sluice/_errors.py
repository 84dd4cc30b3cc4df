"""The exceptions, one for each of the library's error codes, and the watchdog's report."""

from __future__ import annotations

import builtins
import json
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from ._event import Event


@dataclass(frozen=True)
class Report:
    """The watchdog's description of a problem. docs/hangs.md lists the causes."""

    cause: str
    """What is wrong, such as "peer-lost"."""
    culprits: list[int]
    """The ranks at fault, in ascending order."""
    text: str
    """The report as it is printed."""
    json: str
    """The whole report as JSON."""

    def __str__(self) -> str:
        return self.text


class Error(RuntimeError):
    """The base of Sluice's exceptions."""

    code: ClassVar[int] = 0
    """The number of the error in the C interface."""
    _safe = bytes(20)

    @property
    def memory_safe(self) -> Event:
        """An event that fires once the failed operations have stopped using their memory."""
        from ._event import Event

        return Event(self._safe, None)


class InvalidError(Error, ValueError):
    """A bad shape, type, memory or other argument."""

    code = 1


class HandleError(Error):
    """A handle that was freed, is damaged, or belongs to another job."""

    code = 2


class OutOfMemoryError(Error, MemoryError):
    """An allocation that does not fit."""

    code = 3


class GPUError(Error):
    """A failure of a GPU or its driver."""

    code = 4


class ClosedError(Error):
    """A call that came after the runtime was closed."""

    code = 5


class NotSubmittedError(Error):
    """An operation that was interrupted before it was admitted. It did nothing."""

    code = 6


class ForgottenError(Error):
    """An old event whose result the rank no longer knows."""

    code = 7


class MismatchError(Error):
    """Ranks disagree about a collective, a task or a message."""

    code = 8


class VerdictError(Error):
    """The watchdog has given a verdict."""

    code = 9
    report: Report
    """The report that names the cause."""


class UsageError(Error):
    """A bad flag or environment variable."""

    code = 10


class CanceledError(Error):
    """An operation that was canceled, or one that depends on it."""

    code = 11


class TaskError(Error):
    """A task that failed with an error of the application's. The message has its traceback."""

    code = 12


class LimitError(Error):
    """An operation that would have waited for ever at -ll:inflight. It did nothing."""

    code = 13


class TimeoutError(Error, builtins.TimeoutError):
    """A wait whose time ran out. The operations go on."""

    code = 32


class InterruptedError(Error):
    """A wait that C code in this process interrupted. A signal handler's exception is raised as it is instead."""

    code = 33


class ForkedError(Error):
    """A call in a child that was forked after its parent had started to use Sluice."""

    code = 34


class SystemFailureError(Error):
    """Anything else, such as ranks that cannot reach each other at start-up."""

    code = 35


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}
for _kind in (Error, Report, *_BY_CODE.values()):
    _kind.__module__ = "sluice"  # Tracebacks show this.


def make_report(text: bytes, as_json: bytes) -> Report:
    """Returns a report from the two texts that the library gives."""
    fields: dict[str, Any] = json.loads(as_json or b"{}")
    return Report(fields.get("cause", ""), fields.get("culprits") or [], _text(text), _text(as_json))


main_thread_has_verdict = False
"""Whether a VerdictError has been made on the main thread."""


def make_error(code: int, message: bytes, report: bytes, as_json: bytes, safe: bytes = Error._safe) -> Error:
    """Returns the exception for one of the library's errors."""
    global main_thread_has_verdict
    if code == HandleError.code and b" is no sluice_" in message:
        # The package frees a runtime, a group, a plan or a future that is still in use only by closing the runtime.
        code, message = ClosedError.code, b"the runtime has been closed"
    error = _BY_CODE.get(code, SystemFailureError)(_text(message))
    error._safe = safe
    if isinstance(error, VerdictError):
        main_thread_has_verdict |= threading.get_ident() == threading.main_thread().ident
        error.report = make_report(report, as_json)
    return error


def _text(encoded: bytes) -> str:
    return encoded.decode(errors="replace")
