"""Counters, by which a rank learns that copies have arrived."""

from __future__ import annotations

import ctypes

from ._arguments import integer
from ._event import Event
from ._handle import Handle
from ._header import COUNTER_BYTES
from ._library import lib
from ._operation import After, Operation


class Counter(Handle):
    """A count on one rank, to which a copy with signal=counter adds 1 once its bytes are visible there."""

    __slots__ = ()
    _BYTES = COUNTER_BYTES

    def add(self, n: int = 1, *, after: After = (), label: str | None = None) -> Event:
        """Adds n, from any of the counter's feeders."""
        rt = self._runtime
        with Operation(rt) as o:
            return o.submit(lib.sluice_counter_add, rt._id, self._handle, _count(n), o.options(after, label))

    def reached(self, n: int, *, after: After = (), label: str | None = None) -> Event:
        """Returns an event that fires once the count is at least n. Only the counter's own rank may call it."""
        rt = self._runtime
        with Operation(rt) as o:
            return o.submit(lib.sluice_counter_reached, rt._id, self._handle, _count(n), o.options(after, label))

    def count(self) -> int:
        """Returns the count, on the counter's own rank."""
        count = ctypes.c_uint64()
        lib.sluice_counter_count(self._runtime._id, self._handle, count)
        return count.value

    def free(self) -> None:
        """Ends the counter, on its own rank, and fails its unfinished waits."""
        lib.sluice_counter_free(self._runtime._id, self._handle)


def _count(n: int) -> int:
    return integer(n, "n", 0, 2**64)
