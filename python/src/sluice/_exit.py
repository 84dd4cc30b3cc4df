"""Closes the runtimes that a program leaves open, while the interpreter can still run their tasks and callbacks."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from . import _guest, _library
from ._errors import ClosedError, Error, VerdictError
from ._handle import open_runtimes
from ._library import lib, quick

before_close: list[Callable[[BaseException | None], None]] = []
"""Functions to call at exit, with the exception that has ended the program, before any runtime closes.

They may be called twice."""
after_close: list[Callable[[], None]] = []
"""Functions to call at exit, once every runtime has closed."""


def _uncaught_exception() -> BaseException | None:
    # The interactive prompt, debuggers and pytest set last_value too, for exceptions that did not end the program.
    error: BaseException | None = getattr(sys, "last_value", None)
    frames = getattr(sys, "last_traceback", None)
    return None if hasattr(sys, "ps1") or frames is None or frames.tb_frame.f_back is not None else error


def _close_runtimes() -> None:
    if not _library.loaded or _library.forked or _library.exiting:
        return
    uncaught = _uncaught_exception()
    try:
        for hook in before_close:
            hook(uncaught)
        for rt in reversed(list(open_runtimes.values())):
            try:
                rt.close() if uncaught is None else rt._fail(uncaught)
            except rt._harmless_at_exit:
                pass
            except Error as error:
                print(f"sluice: closing the runtime at exit: {error}", file=sys.stderr)
                quick.shim_fail_at_exit(quick.sluice_exit_status(error.code))
        for function in after_close:
            function()
    except BaseException:
        quick.shim_fail_at_exit(1)
        raise
    finally:
        for rt in list(open_runtimes.values()):  # Its close was interrupted, so its operations go on.
            rt._memories.keep_for_ever()
        _library.exiting = True
        lib.shim_begin_exit()
        if _guest.finish(uncaught):
            quick.shim_exit_for_verdict()


def _abort_if_threads_remain() -> None:
    """Python runs exit handlers only once its threads have ended, and one that waits in Sluice might never end."""
    uncaught, main = _uncaught_exception(), threading.main_thread()
    if uncaught is None or _library.forked or all(each.daemon or each is main for each in threading.enumerate()):
        return
    for hook in before_close:
        hook(uncaught)
    for rt in list(open_runtimes.values()):
        with contextlib.suppress(VerdictError, ClosedError):
            rt.abort(uncaught)


@functools.cache
def follow_uncaught_exceptions() -> None:
    """Wraps sys.excepthook, at the first call only, so that the job is aborted before Python waits for its threads."""
    show = sys.excepthook

    def hook(*details: Any) -> None:
        show(*details)
        _abort_if_threads_remain()

    sys.excepthook = hook


def _is_multiprocessing_child() -> bool:
    return "multiprocessing.util" in sys.modules and sys.modules["multiprocessing"].parent_process() is not None


def prepare() -> None:
    """Makes sure that this process has the exit handler. A child of multiprocessing drops those of its parent."""
    global _registered_in
    if _registered_in != os.getpid():
        _registered_in = os.getpid()
        atexit.register(_close_runtimes)
        if sys.version_info < (3, 13) and _is_multiprocessing_child():
            # These versions end a forked child without its exit handlers, but they run these finalizers.
            sys.modules["multiprocessing.util"].Finalize(None, _close_runtimes, exitpriority=-100)


# Handlers run in reverse order, so those that the program registers after the import can still use Sluice.
_registered_in = 0
prepare()
