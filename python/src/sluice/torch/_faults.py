"""Lets the watchdog speak first, before PyTorch, Gloo or torchrun end a job with less to say."""

from __future__ import annotations

import threading
from collections.abc import Callable

import sluice
from sluice import _exit
from sluice._library import lib, quick

# A death or a mismatch is reported within 2 s. This is how long a rank stays alive for that.
_REPORT_SECONDS = 3.0

_lock = threading.Lock()
_running: set[Faults] = set()
_had_verdict = threading.Event()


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


def _await_verdict(uncaught: BaseException | None) -> None:
    """An exception aborts the job, and so blames this rank. But one from Gloo or NCCL is seldom this rank's fault."""
    if _came_from_backend(uncaught) and _had_verdict.wait(_REPORT_SECONDS if _running else 0):
        quick.shim_exit_for_verdict()


def _came_from_backend(error: BaseException | None) -> bool:
    # Most of Gloo's errors are plain RuntimeErrors, which name its source file.
    signs = ("gloo", "nccl", "pair closure")
    return isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in signs)


_exit.before_close.append(_await_verdict)
