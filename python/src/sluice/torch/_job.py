"""The Sluice runtimes that process groups and watch() share."""

from __future__ import annotations

import contextlib
import threading

import torch
from torch._C._distributed_c10d import Store

import sluice

from . import _futures
from ._rendezvous import StoreExchange

# Closing fails the messages that were never matched. A torch program may leave those behind.
_HARMLESS = (sluice.ClosedError,)

_lock = threading.Lock()  # Guards _world, and each job's count of users.
_world: Job | None = None


class Job:
    """A runtime that starts through a store, and closes when its last user releases it.

    It is apart from any runtime that the program starts itself, whose ranks may be numbered differently.
    """

    def __init__(self, store: Store, rank: int, size: int, timeout: float) -> None:
        exchange = StoreExchange(store, rank, size, timeout)
        # Ranks may arrive as far apart as the group's timeout allows, which is longer than sluice.init would wait.
        exchange.all_gather(b"")
        rendezvous = sluice.Rendezvous(rank, size, exchange.all_gather)
        self.runtime = sluice.init([], flags=_default_flags(), rendezvous=rendezvous)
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
        global _world
        with _lock:
            self._users -= 1
            if self._users > 0:
                return
            if _world is self:
                _world = None
        # A verdict that the program has met already must not keep torch from forgetting its groups.
        with contextlib.suppress(*_HARMLESS, *([sluice.VerdictError] if self.verdict_was_raised else [])):
            self.runtime.close()
        _futures.join_threads()


def world() -> Job | None:
    """Returns the running job whose ranks are those of the default process group, if there is one."""
    return _world


def join(store: Store, rank: int, size: int, timeout: float) -> Job:
    """Adds a user to the job of all ranks, which every rank starts if it is not running. The timeout is in seconds."""
    global _world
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
