"""The objects that torch gets when it asks for the backend "sluice"."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend, PrefixStore, Store, _DistributedBackendOptions

from . import _job
from ._calls import Calls
from ._communicator import Communicator
from ._compiler import never_compiled
from ._work import Work

NAME = "sluice"
DEVICES = ["cpu", "cuda"]
_HAS_PYTHON_BACKENDS = torch.__version__ >= "2.14"
# TORCH_DISTRIBUTED_DEBUG=DETAIL wraps a backend, and keeps only its C++ half alive.
_device_backends: set[DeviceBackend] = set()


def register() -> None:
    """Makes the backend known to torch.distributed. Importing sluice.torch does that."""
    dist.Backend.register_backend(NAME, _create, extended_api=True, devices=DEVICES)


@never_compiled
def _create(options: _DistributedBackendOptions, _: object) -> ProcessGroup | DeviceBackend:
    # torch does not say whether other backends share the group, as in "cpu:sluice,cuda:nccl". It would drop them if it
    # got a ProcessGroup, so look at the caller's own record.
    backends = sys._getframe(1).f_locals["backend_config"].get_device_backend_map()
    if set(backends.values()) == {NAME}:
        return ProcessGroup(_connect(options), options.store, list(backends))
    if not _HAS_PYTHON_BACKENDS:
        raise RuntimeError(
            f'torch {torch.__version__} cannot combine "sluice" with another backend in one group; '
            'make a group of its own with new_group(backend="sluice")'
        )
    backend = DeviceBackend(_connect(options))
    _device_backends.add(backend)
    return backend


def _connect(options: _DistributedBackendOptions) -> Communicator:
    rank, size, seconds = options.group_rank, options.group_size, options.timeout.total_seconds()
    ranks: Sequence[int] = options.global_ranks_in_group
    world = _job.world()
    if not ranks:
        job, ranks = _job.join(options.store, rank, size, seconds), range(size)
    elif world is not None:
        job = world.share()
    else:
        # The default group has another backend, and only this group's members are here. They form a job of their own.
        job, ranks = _job.Job(options.store, rank, size, seconds), range(size)
    return Communicator(job, options.group_id, ranks, options.timeout)


@never_compiled
class ProcessGroup(Calls, dist.ProcessGroup):  # type: ignore[misc]
    """A group that has no other backend.

    torch's functions call its methods directly, so the program gets our own Work. C++ would wrap that in one that
    forwards only wait and get_future.
    """

    supports_splitting = False
    supports_coalescing = False

    def __init__(self, communicator: Communicator, store: Store, devices: list[str]) -> None:
        members = communicator.members
        dist.ProcessGroup.__init__(self, members.place, members.size)  # type: ignore[call-arg, arg-type]
        self.communicator = communicator
        self._store, self._devices, self._name, self._description = store, devices, communicator.name, "undefined"
        if _HAS_PYTHON_BACKENDS:
            # The operators in torch.ops.c10d go to a group's backends, and not through its methods.
            self._backend = DeviceBackend(communicator)
            for device in devices:
                self._register_backend(torch.device(device), self.BackendType.CUSTOM, self._backend)
            self._set_default_backend(self.BackendType.CUSTOM)

    def get_group_store(self) -> Store:
        return self._store

    # The base class would keep the following in its backends, which an older torch does not let this group have.

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(device) for device in self._devices]

    def _get_backend(self, device: torch.device) -> Any:
        return self

    get_backend = _get_backend

    def _get_backend_name(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _start_coalescing(self, device: torch.device) -> None:
        self.communicator.batch = []

    def _end_coalescing(self, device: torch.device) -> Work:
        events, self.communicator.batch = self.communicator.batch or [], None
        return Work(self.communicator, self.communicator.runtime.merge(events), [])

    start_coalescing = _start_coalescing
    end_coalescing = _end_coalescing

    def split_group(
        self,
        ranks: list[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: object = None,
    ) -> ProcessGroup | None:
        if self.rank() not in ranks:
            return None
        name = group_name or f"{self._name}:split:{ranks}"
        communicator = self.communicator.split(name, ranks, timeout or timedelta(seconds=self.communicator.timeout))
        group = ProcessGroup(communicator, PrefixStore(name, self._store), self._devices)
        group.setGroupDesc(group_desc or f"{self._description}:split")
        return group


@never_compiled
class DeviceBackend(Calls, Backend):
    """Serves one type of device in a group of torch's own, beside other backends."""

    # torch recurses without end if a subclass leaves one of these out.
    supports_splitting = True
    supports_coalescing = False
    supports_time_estimate = False
    supports_shrinking = False
    supports_reconfigure = False
    supports_window = False

    def __init__(self, communicator: Communicator) -> None:
        Backend.__init__(self, communicator.members.place, communicator.members.size)
        self.communicator = communicator

    def _get_sequence_number_for_group(self) -> int:
        """torch's debug mode only compares the ranks' numbers, and Sluice keeps their calls in step itself."""
        return 0

    def shutdown(self) -> None:
        _device_backends.discard(self)
        super().shutdown()

    def split(self, store: Store, ranks: list[int], options: Backend.Options) -> DeviceBackend | None:
        if self.rank() not in ranks:
            return None
        return DeviceBackend(self.communicator.split(options.group_name, ranks, options._timeout))

    def perform_nocolor_split(self, device: torch.device) -> None:
        """Does nothing, because a rank takes no part in making a group that it is not in."""
