"""Makes the most of the grace period between a verdict that ends the job and the library's ending of the process."""

from __future__ import annotations

import contextlib
import ctypes
import signal
import sys
import threading
import time
from ctypes import c_char_p, c_double, c_int, c_void_p

from . import _errors
from ._errors import VerdictError, make_error

_INTERVAL_SECONDS = 0.25

_PendingCall = ctypes.CFUNCTYPE(c_int, c_void_p)


class Ending(ctypes.Structure):
    """A sluice_ending. Its message is None if there has been no such verdict."""

    _fields_ = (
        ("message", c_char_p),
        ("report", c_char_p),
        ("json", c_char_p),
        ("grace", c_double),
        ("stalled_here", c_int),
    )

    def has_caused(self, error: BaseException | None) -> bool:
        """Returns whether an exception is any verdict, follows from one, or quotes this one, as torch's errors do."""
        seen = set()
        while error is not None and id(error) not in seen:
            quotes = self.message and any(self.message.decode(errors="replace") in str(part) for part in error.args)
            if quotes or isinstance(error, VerdictError):
                return True
            seen.add(id(error))
            error = error.__cause__ or error.__context__
        return False


class EndingHandler:
    """Flushes the program's output, and raises the verdict in a main thread that does not call Sluice in time.

    Only a signal can end a sleep or a read, so the exception comes from a signal handler, as KeyboardInterrupt does.
    """

    def __init__(self, spare_signal: int | None) -> None:
        self._signal = spare_signal
        self._due: Ending | None = None
        self._stopped = False
        # Python aborts if it is finalized while another thread has the lock of sys.stdout.
        self._flushing = threading.Lock()
        if threading.current_thread() is threading.main_thread():
            self._install(None)
        else:
            # Only the main thread may install a handler, and it runs the pending calls.
            self._pending = _PendingCall(self._install)
            ctypes.pythonapi.Py_AddPendingCall(self._pending, None)

    def _install(self, _: object) -> int:
        if self._signal is not None:
            signal.signal(self._signal, self._raise_verdict)
        return 0

    def run(self, ending: Ending) -> None:
        """Runs on a thread of its own, until the process ends."""
        # A thread that is making progress may be writing a file, so it first gets time to finish and to call Sluice.
        raise_at = time.monotonic() + (_INTERVAL_SECONDS if ending.stalled_here else ending.grace / 2)
        while not self._stopped:
            if time.monotonic() >= raise_at:
                self._due = ending
                self._interrupt()
            self._flush()
            time.sleep(_INTERVAL_SECONDS)

    def stop(self) -> None:
        with self._flushing:
            self._stopped = True

    def _flush(self) -> None:
        with self._flushing:
            for stream in () if self._stopped else (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):  # It may be closed, or anything that the program has put there.
                    stream.flush()

    def _interrupt(self) -> None:
        main = threading.main_thread()
        if self._signal is None or main.ident is None or signal.getsignal(self._signal) != self._raise_verdict:
            return
        if not _errors.main_thread_has_verdict and main.is_alive():
            signal.pthread_kill(main.ident, self._signal)

    def _raise_verdict(self, *_: object) -> None:
        # A thread that has the verdict, is handling another exception or has begun to exit is cleaning up already.
        cleans_up = _errors.main_thread_has_verdict or sys.exc_info()[1] or not threading.main_thread().is_alive()
        if self._due is not None and not cleans_up:
            raise make_error(VerdictError.code, self._due.message, self._due.report, self._due.json)
