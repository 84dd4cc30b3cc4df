"""Calls functions when events fire, on one thread for each runtime."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import sys
import threading
from collections.abc import Callable

from . import _library
from ._errors import Error
from ._header import FOREVER
from ._library import lib


class Notifier:
    """The thread starts on first use, and ends once the rank has left its job."""

    def __init__(self, runtime: ctypes.c_uint64) -> None:
        self._runtime = runtime
        self._tokens = itertools.count(1)
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._thread = threading.Thread(target=self._run, name="sluice callbacks", daemon=True)
        self._unstarted = [self._thread]

    def add(self, event: bytes, callback: Callable[[], object]) -> int:
        """Returns a token with which the callback can be withdrawn."""
        token = next(self._tokens)
        self._callbacks[token] = callback
        try:
            lib.sluice_notify(self._runtime, event, token)
        except Error:
            self._callbacks.pop(token, None)
            raise
        if self._unstarted:
            with contextlib.suppress(IndexError):  # Another thread was first.
                self._unstarted.pop().start()
        return token

    def withdraw(self, token: int) -> None:
        if self._callbacks.pop(token, None) is not None and not _library.forked:
            with contextlib.suppress(Error):  # The runtime has closed.
                lib.sluice_unnotify(self._runtime, token)

    def finish(self) -> None:
        """Waits for the last callbacks, so that they can still ask for their events' results."""
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        tokens, count = (ctypes.c_uint64 * 64)(), ctypes.c_size_t()
        while True:
            try:
                lib.sluice_next_notified(self._runtime, tokens, len(tokens), count, FOREVER)
            except Error:
                break
            for token in tokens[: count.value]:
                self._call(token)
        # No event will fire now, and nobody may be left waiting.
        for token in list(self._callbacks):
            self._call(token)

    def _call(self, token: int) -> None:
        callback = self._callbacks.pop(token, None)
        try:
            if callback is not None:
                callback()
        except BaseException as error:
            report_exception("an event's callback", error)


def report_exception(where: str, error: BaseException) -> None:
    """Prints an exception that has no caller to go to."""
    print(f"sluice: exception in {where}:", file=sys.stderr)
    sys.__excepthook__(type(error), error, error.__traceback__)
