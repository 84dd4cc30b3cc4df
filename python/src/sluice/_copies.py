"""The runtime's one-sided operations: copies, fills and reductions."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

from . import _library
from ._arguments import Op, checked_op, int64s
from ._codec import Number
from ._counter import Counter
from ._errors import Error, InvalidError
from ._event import Event
from ._group import Array
from ._header import EventBuffer
from ._library import lib, quick
from ._memory import Memories
from ._operation import After, Operation
from ._region import Region
from ._tensors import operand_of
from ._tracing import traceparent

if TYPE_CHECKING:
    from ._runtime import Runtime

Blocks = Iterable[Sequence[int]]


class Copies:
    """A part of Runtime."""

    _id: ctypes.c_uint64
    _memories: Memories

    def copy(
        self: Any,
        dst: Array,
        src: Array,
        *,
        after: After = (),
        label: str | None = None,
        signal: Counter | None = None,
        record_path: bool = False,
    ) -> Event:
        """Copies src to dst, which must have the same shape and type. Dimensions of extent 1 do not count."""
        plain = after == () and label is None and signal is None and not record_path and traceparent.get() is None
        if plain and type(dst) is Region is type(src) and not (self._memories.watched or self._memories.submitted):
            # There is nothing to hold, and an Operation would double the time of the call.
            done = EventBuffer()
            lib.sluice_copy(self._id, dst._handle, src._handle, None, done)
            return Event(done.raw, self)
        with Operation(self) as o:
            return o.submit(lib.sluice_copy, self._id, *o.pair(dst, src), o.options(after, label, signal, record_path))

    def copy_fields(
        self: Any,
        dsts: Iterable[Array],
        srcs: Iterable[Array],
        *,
        after: After = (),
        label: str | None = None,
        signal: Counter | None = None,
        record_path: bool = False,
    ) -> Event:
        """Copies each source to its destination. All sources must lie in one memory, and all destinations in one."""
        with Operation(self) as o:
            fields = _fields([o.pair(dst, src) for dst, src in _pairs(dsts, srcs)])
            return o.submit(lib.sluice_copy_fields, self._id, *fields, o.options(after, label, signal, record_path))

    def copy_blocks(
        self: Any,
        dst: Array,
        src: Array,
        blocks: Blocks,
        *,
        after: After = (),
        label: str | None = None,
        signal: Counter | None = None,
        record_path: bool = False,
    ) -> Event:
        """Copies runs of rows. Each block is (first row of dst, first row of src, number of rows)."""
        with Operation(self) as o:
            arguments = o.region(dst, True, rows=True), o.region(src, False, rows=True), *_blocks(blocks)
            return o.submit(lib.sluice_copy_blocks, self._id, *arguments, o.options(after, label, signal, record_path))

    def gather(
        self: Any,
        dst: Array,
        src: Array,
        index: Array,
        *,
        after: After = (),
        label: str | None = None,
        signal: Counter | None = None,
        record_path: bool = False,
    ) -> Event:
        """Does dst[i] = src[index[i]] for each row i. index is an array of 32-bit or 64-bit integers."""
        with Operation(self) as o:
            regions = o.region(dst, True, rows=True), o.region(src, False, rows=True), o.region(index, False)
            return o.submit(lib.sluice_gather, self._id, *regions, o.options(after, label, signal, record_path))

    def scatter(
        self: Any,
        dst: Array,
        src: Array,
        index: Array,
        *,
        after: After = (),
        label: str | None = None,
        signal: Counter | None = None,
        record_path: bool = False,
    ) -> Event:
        """Does dst[index[i]] = src[i] for each row i."""
        with Operation(self) as o:
            regions = o.region(dst, True, rows=True), o.region(src, False, rows=True), o.region(index, False)
            return o.submit(lib.sluice_scatter, self._id, *regions, o.options(after, label, signal, record_path))

    def fill(
        self: Any,
        dst: Array,
        value: Any,
        *,
        after: After = (),
        label: str | None = None,
        signal: Counter | None = None,
        record_path: bool = False,
    ) -> Event:
        """Sets every element to a number. For elements that are not numbers, the value is one element's bytes."""
        dst = dst if type(dst) is Region else operand_of(dst)
        dtype = (dst._layout if type(dst) is Region else dst.layout).dtype
        element = Number(dtype).encode(value) if dtype.number > 0 else _opaque_element(value)
        with Operation(self) as o:
            arguments = o.region(dst, True), element, len(element)
            return o.submit(lib.sluice_fill, self._id, *arguments, o.options(after, label, signal, record_path))

    def reduce(
        self: Any,
        dst: Array,
        src: Array,
        op: Op = Op.SUM,
        *,
        after: After = (),
        label: str | None = None,
        signal: Counter | None = None,
        record_path: bool = False,
    ) -> Event:
        """Combines src into dst, as in dst += src. Any number of reductions may write the same elements at once."""
        with Operation(self) as o:
            arguments = *o.pair(dst, src), checked_op(op)
            return o.submit(lib.sluice_reduce, self._id, *arguments, o.options(after, label, signal, record_path))

    def plan_copy(self, dst: Region, src: Region) -> Plan:
        """Checks a copy once, so that it can be started many times."""
        return self.plan_fields([dst], [src])

    def plan_fields(self, dsts: Iterable[Region], srcs: Iterable[Region]) -> Plan:
        """Is like plan_copy, for copy_fields."""
        pairs = _pairs(dsts, srcs)
        plan = Plan(cast("Runtime", self), [region for pair in pairs for region in pair])
        fields = _fields([(dst._handle, src._handle) for dst, src in pairs])
        lib.sluice_plan_fields(self._id, *fields, plan._id)
        return plan

    def plan_blocks(self, dst: Region, src: Region, blocks: Blocks) -> Plan:
        """Is like plan_copy, for copy_blocks."""
        plan = Plan(cast("Runtime", self), [dst, src])
        lib.sluice_plan_blocks(self._id, dst._handle, src._handle, *_blocks(blocks), plan._id)
        return plan


class Plan:
    """A copy between regions that has been checked. Garbage collection frees it."""

    def __init__(self, rt: Runtime, regions: list[Region]) -> None:
        self._rt, self._regions, self._id = rt, regions, ctypes.c_uint64()
        for region in regions:
            if type(region) is not Region:
                raise TypeError(f"a plan takes a Region, not {type(region).__name__}; make one with Runtime.attach")

    def start(
        self, *, after: After = (), label: str | None = None, signal: Counter | None = None, record_path: bool = False
    ) -> Event:
        """Starts the copy."""
        with Operation(self._rt) as o:
            if self._rt._memories.watched:
                for region in self._regions:
                    o.region(region, True)
            return o.submit(lib.sluice_plan_start, self._id, o.options(after, label, signal, record_path))

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Plan cannot be copied or pickled")

    def __del__(self) -> None:
        if self._id and not (_library.forked or _library.exiting):
            with contextlib.suppress(Error):  # Closing the runtime has freed it.
                quick.sluice_plan_free(self._id)


def _opaque_element(value: Any) -> bytes:
    try:
        return bytes(memoryview(value))
    except TypeError:
        raise TypeError(f"the elements are not numbers, so the value must be one's bytes, not {value!r}") from None


def _pairs(dsts: Iterable[Any], srcs: Iterable[Any]) -> list[tuple[Any, Any]]:
    dsts, srcs = list(dsts), list(srcs)
    if len(dsts) != len(srcs):
        raise InvalidError(f"there are {len(dsts)} destinations for {len(srcs)} sources")
    return list(zip(dsts, srcs, strict=True))


def _fields(handles: list[tuple[Any, Any]]) -> tuple[bytes, bytes, int]:
    dsts, srcs = b"".join(dst for dst, _ in handles), b"".join(src for _, src in handles)
    return dsts, srcs, len(handles)


def _blocks(blocks: Blocks) -> tuple[bytes, int]:
    listed = [tuple(block) for block in blocks]
    if any(len(block) != 3 for block in listed):
        raise InvalidError("a block is three numbers: the first row of dst, the first row of src, and a count")
    return int64s((number for block in listed for number in block), "a block's number"), len(listed)
