"""Follows one process group, by repeating each of its calls in Sluice without the data."""

from __future__ import annotations

import math
import sys
import weakref
from types import FrameType
from typing import Any, NamedTuple

import torch.distributed as dist

import sluice
from sluice import _library
from sluice._library import lib, quick
from sluice._site import find_site

from ._backward import caller_of_backward
from ._communicator import OWN_TAG, first_tag
from ._compiler import never_compiled
from ._faults import limit_for
from ._watch_backends import interrupt_gloo, options_of, timeout_of
from ._watch_calls import COLLECTIVES, barrier_timeout, is_blocking_message, name_collective

_HOOK_ID = int.from_bytes(b"sluice", "big")


class _Sequence(NamedTuple):
    """The calls of a group that one backend orders."""

    group: sluice.Group
    options: list[Any]  # The program may change the timeouts in these at any time.


@never_compiled
class GroupWatcher:
    """Holds its group weakly. The group holds the hook, and the garbage collector cannot see a cycle through C++."""

    def __init__(self, runtime: sluice.Runtime, group: dist.ProcessGroup) -> None:
        from torch._C._distributed_c10d import HookOpName  # A torch without the hooks lacks it.

        self._runtime = runtime
        self._kinds = {kind: name for name, kind in HookOpName.__members__.items()}
        # torch has not recorded the ranks of a new group yet, so _start sets these at its first call.
        self._ranks: list[int] = []
        self._sequences: dict[str, _Sequence] = {}  # By the type of device, which is "" for a barrier.
        self._group: weakref.ref[Any] = weakref.ref(group, lambda _: self._drop_sequences())
        self._tag = first_tag(group.group_name)
        self._had_verdict = False
        self._any_source = False
        self._messages_in_order = True
        group.register_pre_hook(_HOOK_ID, self._before_call)

    def group_is_gone(self) -> bool:
        return self._group() is None

    def stop(self) -> None:
        group = self._group()
        if group is not None:
            group.unregister_pre_hook(_HOOK_ID)
        self._drop_sequences()

    def _drop_sequences(self) -> None:
        if self._sequences and not _library.forked:
            lib.shim_flush_barriers(None)  # Those that are queued need their groups.
        self._sequences.clear()  # A backend's options keep it, and its connections, alive.

    def interrupt(self, culprits: list[int]) -> None:
        """Makes the group's unfinished calls raise, if it has a culprit and its backend allows."""
        self._had_verdict = True
        group = self._group()
        if group is not None and not set(culprits).isdisjoint(self._ranks):
            interrupt_gloo(group)

    def _start(self, group: Any) -> None:
        ranks, name = dist.get_process_group_ranks(group), f"torch {group.group_name}"
        backends = {device.type: group._get_backend(device) for device in group._device_types}
        kinds = {backend.name() for backend in backends.values()}
        if "sluice" in kinds:
            self._tag |= 2 * OWN_TAG - 1  # That backend never uses this one.
        watched = {device: backend for device, backend in backends.items() if backend.name() != "sluice"}
        common = _Sequence(self._runtime.group(name, ranks), options_of(watched.values()))
        # A group such as "cpu:gloo,cuda:nccl" orders each backend's calls separately, and the hook does not show which
        # backend runs a barrier.
        self._sequences = {"": common} | {
            device: _Sequence(self._runtime.group(f"{name} {device}", ranks), options_of([backend]))
            if len(kinds) > 1
            else common
            for device, backend in watched.items()
        }
        self._ranks = ranks

    def _before_call(self, call: Any) -> None:
        """Never waits for another rank, unless this one is over -ll:inflight calls ahead. After a verdict it raises."""
        if not self._ranks:
            group = self._group()
            if group not in dist.distributed_c10d._world.pg_group_ranks:
                return  # The group has been destroyed, or is still being made.
            self._start(group)
        tensors = call.input_tensors or call.output_tensors
        sequence = self._sequences.get("" if not tensors else "cpu" if tensors[0].is_cpu else tensors[0].device.type)
        if sequence is None:
            return  # The call is for Sluice's own backend, or for none.
        kind, caller = self._kinds[call.name], sys._getframe().f_back
        if kind in COLLECTIVES:
            own_timeout = barrier_timeout(caller) if kind == "BARRIER" else None
            limit = limit_for(own_timeout or timeout_of(sequence.options))
            self._repeat_collective(sequence.group, name_collective(kind, call, self._ranks), limit, caller)
        elif kind in ("SEND", "RECV"):
            # With several messages in flight, the one that Sluice has left unmatched need not be the one that torch
            # has. Nor does Gloo's timeout begin before the program waits.
            self._messages_in_order = self._messages_in_order and is_blocking_message(caller)
            limit = limit_for(timeout_of(sequence.options)) if self._messages_in_order else math.inf
            self._repeat_message(kind == "SEND", call.root, limit)

    def _repeat_collective(self, group: sluice.Group, name: bytes, limit: float, caller: FrameType | None) -> None:
        file, line = find_site(caller) or find_site(caller_of_backward()) or (None, 0)
        if self._had_verdict or not quick.shim_queue_barrier(group._id, name, file, line, limit):
            lib.shim_flush_barriers(None)
            quick.sluice_at(file, line)
            group.named_barrier(name.decode(), expect=limit)

    def _repeat_message(self, sends: bool, peer: int, limit: float) -> None:
        """The hooks do not show tags, so these messages match by their number and order alone."""
        if peer >= len(self._ranks) or (sends and peer < 0):
            return  # torch refuses the call.
        if sends:
            self._runtime.send_value(self._ranks[peer], True, self._tag, expect=limit)
            return
        # Sluice may match a receive from any source with another send than torch does. From then on only the totals
        # agree, so no receive may insist on its source.
        self._any_source = self._any_source or peer < 0
        source = sluice.ANY_SOURCE if self._any_source else self._ranks[peer]
        self._runtime.receive_value(source, bool, self._tag, expect=limit)
