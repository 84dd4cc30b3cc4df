"""Answers the library's requests for Python's stacks, and passes on a verdict that ends the job.

The requests come through native/guest.c, so none of the library's threads ever waits for the GIL. One thread serves
them. It is started by _thread, so that the threading module neither lists it nor waits for it.
"""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import faulthandler
import os
import signal
import sys
import threading
import traceback
from ctypes import c_char_p, c_int, c_ulong

from ._guest_ending import Ending, EndingHandler

DEFAULT_FLAGS = b"-wd:grace 30s"
"""Python needs longer than Go to unwind, and its finally blocks are where programs save their checkpoints."""

_WANTS_STACKS = 1

_library: ctypes.CDLL
_ending_handler: EndingHandler


class _Settings(ctypes.Structure):
    _fields_ = (
        ("program", c_char_p),
        ("python_folder", c_char_p),
        ("package_folder", c_char_p),
        ("main_thread", c_ulong),
        ("service_thread", c_ulong),
        ("dump_only_reads", c_int),
    )


_settings = _Settings()


def install(library: ctypes.CDLL) -> None:
    """Is called once, when the library has been loaded. It resolves the symbols of the shim and of libsluice."""
    global _library, _ending_handler
    _library = library
    library.guest_ending.restype = Ending
    # Programs take real-time signals from the bottom, and tools such as Valgrind from the very top.
    unused = (n for n in range(signal.SIGRTMAX - 4, signal.SIGRTMIN, -1) if signal.getsignal(n) == signal.SIG_DFL)
    spare_signal = next(unused, None)
    _ending_handler = EndingHandler(spare_signal)

    _settings.program = os.fsencode(_program_name())
    _settings.python_folder = os.fsencode(os.path.dirname(os.__file__) + os.sep)
    _settings.package_folder = os.fsencode(os.path.dirname(__file__) + os.sep)
    _settings.main_thread = threading.main_thread().ident
    _settings.dump_only_reads = sys.version_info >= (3, 11)
    # The thread inherits this mask, so it never takes a signal that is meant for the program.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGSEGV, signal.SIGBUS})
    try:
        _settings.service_thread = _thread.start_new_thread(_serve, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    library.guest_set_host(ctypes.byref(_settings))

    if spare_signal is not None:
        register = ctypes.CFUNCTYPE(None, c_int)(lambda file: faulthandler.register(spare_signal, file))
        library.guest_take_dump_handler(spare_signal, register)


def finish(uncaught: BaseException | None) -> bool:
    """Is called last at exit. Returns whether a verdict has caused the exception that ended the program."""
    _library.guest_exiting()
    _ending_handler.stop()
    return _library.guest_ending().has_caused(uncaught)  # type: ignore[no-any-return]


def _program_name() -> str:
    """Returns the script or the module that Python is running, or "" if there is none."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    if spec is not None and spec.name != "__main__":
        return str(spec.name).removesuffix(".__main__")
    return "" if not sys.argv or sys.argv[0].startswith("-") else sys.argv[0]


def _serve() -> None:
    while True:
        if _library.guest_next_request() == _WANTS_STACKS:
            _library.guest_answer(_describe_threads().encode(errors="backslashreplace"))
        else:
            with contextlib.suppress(RuntimeError):  # Python is exiting already.
                _thread.start_new_thread(_ending_handler.run, (_library.guest_ending(),))


def _describe_threads() -> str:
    """Returns every thread's stack in faulthandler's format, which guest_stacks.c reads. It opens no source file."""
    names = {thread.ident: " ".join(thread.name.split()) for thread in threading.enumerate()}
    lines = []
    for ident, innermost in sys._current_frames().items():
        lines.append(f"Thread {ident:#x} [{names.get(ident, '')}]")
        for frame, line in traceback.walk_stack(innermost):
            lines.append(f'  File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}')
    return "\n".join(lines)
