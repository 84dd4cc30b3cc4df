"""Keeps memory valid for as long as an array shows it.

Finalizers and signal handlers can run between any two lines, so there is no lock. Each side of a race first records
what it does and then looks for the other: Lease adds itself and then checks `freed`, and free sets `freed` and then
checks for leases.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections import OrderedDict
from typing import TYPE_CHECKING

from . import _library
from ._errors import ClosedError, Error, HandleError, InvalidError
from ._library import lib, quick
from ._operand import Operand

if TYPE_CHECKING:
    from ._operation import Operation
    from ._region import Region


class Allocation:
    """Memory that the program has allocated or attached on this rank, and that all views of its region share."""

    def __init__(self, region: Region, attached: Operand | None) -> None:
        self.handle, self.id, self.nbytes = region._handle, region._info.id, region.nbytes
        self.on_gpu = region.gpu is not None
        self.attached = attached
        self.freed = False
        self.leases: set[int] = set()
        self.operations: set[Operation] = set()
        """The unfinished operations that use it, if it is on a GPU."""


class Memories:
    """The memory that one runtime uses."""

    def __init__(self, runtime: ctypes.c_uint64, rank: int) -> None:
        self.runtime, self.rank = runtime, rank
        self.allocations: dict[int, Allocation] = {}
        self.watched: set[Allocation] = set()
        """The allocations that operations must look for: those on a GPU, and those that are freed but still shown."""
        self.operations: set[Operation] = set()
        """The operations that hold memory."""
        self.submitted: OrderedDict[Operation, bool] = OrderedDict()
        """Those of them that may be released once their events have fired, the least recently checked first."""
        self.leases: set[int] = set()
        self.left = False

    def add(self, region: Region, attached: Operand | None = None) -> None:
        allocation = self.allocations[region._info.id] = Allocation(region, attached)
        if allocation.on_gpu:
            self.watched.add(allocation)

    def find(self, region: Region) -> tuple[Allocation, int]:
        """Returns the allocation of one of this rank's regions, and the address of the region's first element."""
        if self.left and not _library.forked:
            raise ClosedError("the region's runtime has been closed")
        address = ctypes.c_void_p()
        quick.sluice_address(self.runtime, region._handle, address)
        allocation = self.allocations.get(region._info.id)
        if allocation is None:
            raise HandleError(f"{region!r} was not made by Python's alloc or attach, so its lifetime is unknown")
        return allocation, address.value or 0

    def free(self, region: Region, timeout: float) -> None:
        # find would refuse a region whose detaching has timed out or been interrupted.
        allocation = self.allocations.get(region._info.id) if region.rank == self.rank else None
        if allocation is not None and allocation.attached is not None:
            # An array that shows the region keeps the attached array alive by itself.
            lib.sluice_detach(self.runtime, region._handle, timeout)
            self.allocations.pop(allocation.id, None)
            self.watched.discard(allocation)
            return
        allocation, _ = self.find(region)
        if allocation.freed:
            raise HandleError(f"{region!r} has been freed")
        if region.nbytes != allocation.nbytes:
            raise InvalidError(f"{region!r} is only part of an allocation; free the region that alloc returned")
        self.watched.add(allocation)
        allocation.freed = True
        self.free_if_unused(allocation)

    def free_if_unused(self, allocation: Allocation) -> None:
        if allocation.leases or not allocation.freed:
            return
        claimed = self.allocations.pop(allocation.id, None)  # Only one thread gets it.
        self.watched.discard(allocation)
        if claimed is not None and not self.left:
            lib.sluice_free(self.runtime, allocation.handle)

    def release_finished(self) -> None:
        """Releases every finished operation. It must come before the rank leaves, which ends all detaching."""
        for operation in list(self.submitted):
            if operation.has_fired():
                operation.release()

    def keep_for_ever(self) -> None:
        """Keeps the attached arrays alive even while the interpreter is finalized."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((list(self.operations), list(self.allocations.values()))))

    def leave(self, had_verdict: bool) -> None:
        """Is called once the rank has left its job."""
        if had_verdict:
            # A GPU or a NIC may still reach what is attached, even after sluice_close, so that is never dropped.
            self.keep_for_ever()
        else:
            for operation in list(self.operations):
                operation.forget()
        self.left = True
        for collection in self.submitted, self.operations, self.watched, self.allocations:
            collection.clear()
        self.close_if_unused()

    def close_if_unused(self) -> None:
        if self.left and not self.leases:
            with contextlib.suppress(Error):  # sluice_leave has returned the same error.
                lib.sluice_close(self.runtime)


class Lease:
    """Keeps a region's memory valid while it is alive. Each array that shows the region holds one."""

    allocation: Allocation | None = None

    def __init__(self, memories: Memories, region: Region) -> None:
        self._memories = memories
        memories.leases.add(id(self))
        try:
            self.allocation, self.address = memories.find(region)
            self.allocation.leases.add(id(self))
            if self.allocation.freed:
                raise HandleError(f"{region!r} has been freed")
        except BaseException:
            self.__del__()  # The traceback would keep the lease alive.
            raise

    def __del__(self) -> None:
        if _library.forked or _library.exiting:
            return
        self._memories.leases.discard(id(self))
        if self.allocation is not None:
            self.allocation.leases.discard(id(self))
            with contextlib.suppress(ClosedError):
                self._memories.free_if_unused(self.allocation)
        self._memories.close_if_unused()
