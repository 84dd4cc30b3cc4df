"""What watch() needs of the backends behind a process group."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import torch

_UNUSED_GLOO_TAG = 0x7FFF_0000


def backends_of(group: Any) -> list[Any]:
    return list(dict.fromkeys(group._get_backend(device) for device in group._device_types))


def options_of(backends: Iterable[Any]) -> list[Any]:
    """Returns the objects that hold the backends' timeouts."""
    # Some, such as MPI, have only the property of the base class, which raises or even crashes.
    base = torch._C._distributed_c10d.Backend.options
    return [
        backend.options for backend in dict.fromkeys(backends) if getattr(type(backend), "options", base) is not base
    ]


def timeout_of(options: list[Any]) -> float:
    """Returns the longest of the timeouts, in seconds."""
    return max([each._timeout for each in options]).total_seconds() if options else math.inf


def interrupt_gloo(group: Any) -> None:
    """Makes the group's unfinished Gloo calls raise.

    Gloo ignores abort. But when a receive times out, it fails everything that uses the same set of connections. It has
    one set for each network device, and chooses among them by the tag.
    """
    for backend in backends_of(group):
        for connections in range(len(backend.options._devices) if backend.name() == "gloo" else 0):
            # A receive from a peer that has gone fails at once, with no effect on the others.
            for peer in set(range(group.size())) - {group.rank()}:
                with contextlib.suppress(RuntimeError):
                    receive = backend.recv([torch.empty(1, device="cpu")], peer, _UNUSED_GLOO_TAG + connections)
                    receive.wait(timedelta(milliseconds=1))
