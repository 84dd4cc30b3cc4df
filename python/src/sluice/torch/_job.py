"""The Sluice runtimes that process groups and watch() share."""

from __future__ import annotations

import _thread
import contextlib
import sys
import threading

import torch
from torch._C._distributed_c10d import Store

import sluice
from sluice._library import lib
from sluice._site import mark_caller

from . import _faults, _futures
from ._rendezvous import StoreExchange

# Closing fails the messages that were never matched. A torch program may leave those behind.
_HARMLESS = (sluice.ClosedError, sluice.CanceledError)

_lock = threading.Lock()  # Guards _world, and each job's count of users.
_world: Job | None = None
_leaving: list[Job] = []  # These have no users, but have yet to be closed.


class Job:
    """A runtime that starts through a store, and closes when its last user releases it.

    It is apart from any runtime that the program starts itself, whose ranks may be numbered differently.
    """

    def __init__(self, store: Store, rank: int, size: int, timeout: float) -> None:
        exchange = StoreExchange(store, rank, size, timeout)
        # Ranks may arrive as far apart as the group's timeout allows, which is longer than sluice.init would wait.
        exchange.all_gather(b"")
        rendezvous = sluice.Rendezvous(rank, size, exchange.all_gather)
        self.faults = _faults.Faults()
        flags = f"{_default_flags()} {_faults.default_flags(timeout)}"
        self.runtime = sluice.init([], flags=flags, rendezvous=rendezvous, on_report=self.faults.on_report)
        self.faults.start()
        self.runtime._harmless_at_exit = _HARMLESS
        self.verdict_was_raised = False
        self._users = 1

    def share(self) -> Job:
        """Adds a user, who must call release."""
        with _lock:
            self._users += 1
        return self

    def release(self) -> None:
        """Removes a user. The last one closes the runtime, which waits for the other ranks to do so."""
        if sys.exc_info()[1] is not None and not self.verdict_was_raised:
            # In a finally block, the wait would hide this rank's exception for as long as the others keep working.
            self.release_in_background()
        elif self._remove_user():
            self._close()

    def release_in_background(self) -> None:
        """Is like release, but it waits for the other ranks only at exit, or when the next job starts."""
        if not self._remove_user():
            return
        caller, marked = sys._getframe(), threading.Event()

        def leave() -> None:
            mark_caller(caller)
            marked.set()
            with contextlib.suppress(sluice.Error):  # The later close raises it again.
                lib.sluice_leave(self.runtime._id)
            self.faults.stop()

        _leaving.append(self)
        _thread.start_new_thread(leave, ())
        marked.wait()
        mark_caller()  # If the program now exits, that close may come first, and it has no line of its own.

    def _remove_user(self) -> bool:
        """Returns whether it was the last."""
        global _world
        with _lock:
            self._users -= 1
            if self._users == 0 and _world is self:
                _world = None
            return self._users == 0

    def _close(self) -> None:
        try:
            # A verdict that the program has met already must not keep torch from forgetting its groups.
            with contextlib.suppress(*_HARMLESS, *([sluice.VerdictError] if self.verdict_was_raised else [])):
                self.runtime.close()
        finally:
            self.faults.stop()
        _futures.join_threads()


def world() -> Job | None:
    """Returns the running job whose ranks are those of the default process group, if there is one."""
    return _world


def join(store: Store, rank: int, size: int, timeout: float) -> Job:
    """Adds a user to the job of all ranks, which every rank starts if it is not running. The timeout is in seconds."""
    global _world
    while _leaving:
        with contextlib.suppress(sluice.VerdictError):  # It has been printed, and this is a new job.
            _leaving.pop()._close()
    if _world is None:
        _world = Job(store, rank, size, timeout)
        return _world
    if (_world.runtime.rank, _world.runtime.size) != (rank, size):
        raise RuntimeError(
            f"sluice: this process cannot be rank {rank} of {size}, because it is still rank {_world.runtime.rank} of "
            f"{_world.runtime.size}; destroy the earlier process group and stop watching it first"
        )
    return _world.share()


def _default_flags() -> str:
    # Sluice would divide a host's GPUs among its ranks, but a torch program chooses its own.
    gpus = range(torch.cuda.device_count())
    return "-ll:gpu_ids " + ",".join(map(str, gpus)) if gpus else ""
