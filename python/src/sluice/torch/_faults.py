"""Lets the watchdog speak first, before PyTorch, Gloo or torchrun end a job with less to say."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable

import sluice
from sluice import _exit
from sluice._handle import open_runtimes
from sluice._library import lib, quick

from . import _spawn

# A death or a mismatch is reported within 2 s. This is how long a rank stays alive for that.
_REPORT_SECONDS = 3.0

_lock = threading.Lock()
_running: set[Faults] = set()
_had_verdict = threading.Event()
_spawn_error_file: str | None = None


def limit_for(timeout: float) -> float:
    """Returns how long a call may wait before a verdict, so that this comes a little before torch's timeout."""
    return timeout - min(timeout / 4, 5.0) if timeout > 0 else float("inf")


def default_flags(timeout: float) -> str:
    """A stopped rank is reported after -wd:timeout, so that must be shorter than the group's timeout too."""
    limit = limit_for(timeout)
    return f"-wd:timeout {max(limit, 5.0):.3f}" if limit < 60 else ""


class Faults:
    """Receives one job's verdicts. While any job runs, SIGTERM and abort wait for a report that may be on its way."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[sluice.Report], None]] = []

    def start(self) -> None:
        global _spawn_error_file
        _spawn_error_file = _spawn.find_error_file()
        with _lock:
            _running.add(self)
            lib.sluice_delay_signals(_REPORT_SECONDS)

    def stop(self) -> None:
        with _lock:
            _running.discard(self)
            if not _running:
                lib.sluice_delay_signals(0)

    def on_report(self, report: sluice.Report) -> None:
        _had_verdict.set()
        for listener in list(self.listeners):
            listener(report)


def _before_close(uncaught: BaseException | None) -> None:
    if isinstance(uncaught, RuntimeError) and _follows_verdict(str(uncaught)):
        quick.shim_exit_for_verdict()
    elif _spawn_error_file is not None and (failure := _spawn.read_failure(_spawn_error_file)):
        _abort_for(failure)


def _follows_verdict(error: str) -> bool:
    """An exception aborts the job, and so blames this rank. But one from Gloo or NCCL is seldom this rank's fault."""
    # Most of Gloo's errors are plain RuntimeErrors, which name its source file.
    from_backend = any(sign in error.lower() for sign in ("gloo", "nccl", "pair closure"))
    return from_backend and _had_verdict.wait(_REPORT_SECONDS if _running else 0)


def _abort_for(failure: _spawn.Failure) -> None:
    """Does what an uncaught exception would have done."""
    if open_runtimes and "VerdictError" not in failure.summary and not _follows_verdict(failure.summary):
        print(failure.traceback, end="", file=sys.stderr, flush=True)
    for runtime in list(open_runtimes.values()):
        runtime._fail(failure.summary)


_exit.before_close.append(_before_close)
