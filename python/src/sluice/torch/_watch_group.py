"""Follows one process group, by repeating each of its calls in Sluice without the data."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import weakref
import zlib
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

import sluice
from sluice._site import mark_caller

from ._faults import limit_for
from ._watch_calls import COLLECTIVES, name_collective

_HOOK_ID = int.from_bytes(b"sluice", "big")
_UNUSED_GLOO_TAG = 0x7FFF_0000


class GroupWatcher:
    """Holds its group weakly. The group holds the hook, and the garbage collector cannot see a cycle through C++."""

    def __init__(self, runtime: sluice.Runtime, group: dist.ProcessGroup) -> None:
        self._runtime = runtime
        self._group: weakref.ref[Any] = weakref.ref(group)
        # torch has not recorded the ranks of a new group yet, so _start sets these at its first call.
        self._ranks: list[int] = []
        self._devices: dict[str, torch.device] = {}
        self._sequences: dict[str, sluice.Group] = {}
        # The backend's own messages have tags that are not negative and, in this bit, zero.
        self._tag = 1 << 62 | 1 << 32 | zlib.crc32(group.group_name.encode())
        self._any_source = False
        self._messages_in_order = True
        group.register_pre_hook(_HOOK_ID, self._before_call)

    def group_is_gone(self) -> bool:
        return self._group() is None

    def stop(self) -> None:
        group = self._group()
        if group is not None:
            group.unregister_pre_hook(_HOOK_ID)

    def _start(self, group: Any) -> None:
        ranks = dist.get_process_group_ranks(group)
        self._devices = {device.type: device for device in group._device_types}
        # A group such as "cpu:gloo,cuda:nccl" orders each backend's calls separately, and does not show which backend
        # runs a barrier.
        mixed = len({group._get_backend(device).name() for device in self._devices.values()}) > 1
        name = f"torch {group.group_name}"
        self._sequences = {
            kind: self._runtime.group(f"{name} {kind}", ranks) for kind in ([*self._devices] if mixed else [])
        }
        self._sequences[""] = self._runtime.group(name, ranks)
        self._ranks = ranks

    def _before_call(self, call: Any) -> None:
        """Never waits for another rank, unless this one is -ll:inflight calls ahead. After a verdict it raises."""
        group = self._group()
        if not self._ranks:
            if group not in dist.distributed_c10d._world.pg_group_ranks:
                return  # The group has been destroyed, or is still being made.
            self._start(group)
        if group is None:
            return
        if threading.current_thread() is not threading.main_thread():
            # A backward pass on a GPU runs on a thread of torch's, while the program's line is on the main thread.
            mark_caller(sys._current_frames().get(threading.main_thread().ident or 0))
        kind = call.name.name
        if kind in COLLECTIVES:
            self._repeat_collective(group, kind, call)
        elif kind in ("SEND", "RECV"):
            self._repeat_message(group, kind == "SEND", call)

    def _repeat_collective(self, group: Any, kind: str, call: Any) -> None:
        tensors = call.input_tensors or call.output_tensors
        device = tensors[0].device.type if tensors else ""
        own_timeout = _argument_of("barrier", "timeout") if kind == "BARRIER" else None
        limit = limit_for(own_timeout.total_seconds()) if own_timeout else self._limit(group, device)
        sequence = self._sequences.get(device) or self._sequences[""]
        sequence.named_barrier(name_collective(kind, call, self._ranks), expect=limit)

    def _repeat_message(self, group: Any, sends: bool, call: Any) -> None:
        """The hooks do not show tags, so these messages match by their number and order alone."""
        if call.root >= len(self._ranks) or (sends and call.root < 0):
            return  # torch refuses the call.
        # Sluice may match a receive from any source with another send than torch does. From then on only the totals
        # agree, so no receive may insist on its source.
        self._any_source = self._any_source or call.root < 0
        # With several messages in flight, the one that Sluice has left unmatched need not be the one that torch has.
        # Nor does Gloo's timeout begin before the program waits.
        self._messages_in_order = self._messages_in_order and _is_blocking_message()
        device = (call.input_tensors or call.output_tensors)[0].device.type
        limit = self._limit(group, device) if self._messages_in_order else math.inf
        if sends:
            self._runtime.send_value(self._ranks[call.root], True, self._tag, expect=limit)
        else:
            source = sluice.ANY_SOURCE if self._any_source else self._ranks[call.root]
            self._runtime.receive_value(source, bool, self._tag, expect=limit)

    def _limit(self, group: Any, device: str) -> float:
        """Reads the timeout at each call, since the program may change it."""
        timeouts = [_timeout(group, each) for kind, each in self._devices.items() if device in (kind, "")]
        return limit_for(max(timeouts, default=math.inf))

    def interrupt(self, culprits: list[int]) -> None:
        """Makes the group's unfinished Gloo calls raise, if it has a culprit.

        Gloo ignores abort. But when a receive times out, it fails everything that uses the same connections.
        """
        group = self._group()
        if group is None or set(culprits).isdisjoint(self._ranks) or "cpu" not in self._devices:
            return
        backend = group._get_backend(self._devices["cpu"])
        if backend.name() != "gloo":
            return
        for connections in range(len(backend.options._devices)):
            for peer in set(range(group.size())) - {group.rank()}:
                with contextlib.suppress(RuntimeError):
                    receive = backend.recv([torch.empty(1, device="cpu")], peer, _UNUSED_GLOO_TAG + connections)
                    receive.wait(timedelta(milliseconds=1))


def _timeout(group: Any, device: torch.device) -> float:
    options = getattr(group._get_backend(device), "options", None)  # MPI has none, and no timeout.
    return math.inf if options is None else float(options._timeout.total_seconds())


def timeout_of(group: Any) -> float:
    """Returns the longest timeout of a group's backends, in seconds."""
    return max((_timeout(group, device) for device in group._device_types), default=math.inf)


def _torch_callers() -> list[Any]:
    """Returns the frames of the torch.distributed functions that have led to the hook, the innermost first."""
    frame, frames = sys._getframe().f_back, []
    while frame is not None and frame.f_globals is globals():
        frame = frame.f_back
    while frame is not None and str(frame.f_globals.get("__name__")).startswith("torch.distributed."):
        frames.append(frame)
        frame = frame.f_back
    return frames


def _argument_of(function: str, name: str) -> Any:
    frames = _torch_callers()
    return frames[0].f_locals.get(name) if frames and frames[0].f_code.co_name == function else None


def _is_blocking_message() -> bool:
    return any(frame.f_code.co_name in ("send", "recv") for frame in _torch_callers())
