"""Submits an operation, and holds its arrays until nothing can touch them."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ._arguments import int32, seconds, text
from ._errors import Error, HandleError, InvalidError
from ._event import Event, pack_events
from ._handle import Handle
from ._header import COUNTER_BYTES, EVENT_BYTES, HOST, MAX_DIMS, EventBuffer, MessageRecord, Options, RegionBuffer
from ._layout import Layout, fold
from ._library import lib, quick
from ._memory import Allocation, Memories
from ._operand import Operand
from ._region import Region
from ._site import mark_caller
from ._tensors import operand_of
from ._tracing import traceparent

if TYPE_CHECKING:
    from ._runtime import Runtime

After = Event | Iterable[Event] | None


class Operation:
    """One operation. In a `with` block, turn its arguments into regions, and then submit it.

    It joins Memories.operations before it attaches anything. So wherever an exception strikes, its arrays stay alive
    until release has detached them, or else until the runtime closes.
    """

    __slots__ = ("_allocations", "_attached", "_held", "_memories", "_ready", "_rt", "done", "message", "path")

    def __init__(self, rt: Runtime) -> None:
        self._rt = rt
        self._memories = rt._memories
        self._held = False
        self._attached: dict[int, tuple[object, Operand, Any]] = {}  # By the id of the array.
        self._allocations: tuple[Allocation, ...] = ()
        self._ready = b""  # The events that fire when the GPU arrays are ready.
        self.done = EventBuffer()
        self.message: ctypes.Array[ctypes.c_int64] | None = None
        self.path: ctypes.c_uint8 | None = None

    def __enter__(self) -> Operation:
        if self._memories.submitted:
            sweep(self._memories, 1)
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        if self._held:
            self._memories.submitted[self] = True
            if failure is not None and (self.done.raw == _NO_EVENT or self.has_fired()):
                self.release()

    def _hold(self) -> None:
        self._held = True
        self._memories.operations.add(self)

    def region(self, array: Any, writes: bool, rows: bool = False) -> Any:
        """Returns the handle of a region, or attaches an array. Set rows if the operation counts by the first index."""
        if type(array) is Region:
            if self._memories.watched:
                self._note_use(array)
            return array._handle
        known = self._attached.get(id(array))
        operand = operand_of(array) if known is None else known[1]
        if writes and operand.read_only:
            raise InvalidError("the array is read-only, so it can only be a source")
        if rows and not operand.layout.keeps_rows:
            raise InvalidError(f"the array's rows need more than {MAX_DIMS - 1} dimensions; make a contiguous copy")
        if known is not None:
            return known[2]
        handle, memories = RegionBuffer(), self._memories
        self._held = True
        memories.operations.add(self)
        self._attached[id(array)] = array, operand, handle
        dtype, dims, shape, strides = operand.layout.arguments
        attach = quick.sluice_attach if operand.gpu == HOST else lib.sluice_attach
        attach(memories.runtime, operand.gpu, operand.address, dtype, dims, shape, strides, handle)
        if operand.stream is not None:
            ready = EventBuffer()
            lib.sluice_record_stream(memories.runtime, operand.gpu, operand.stream, ready)
            self._ready += ready.raw
        return handle

    def pair(self, dst: Any, src: Any) -> tuple[Any, Any]:
        """Is like region, for the two ends of a copy, whose dimensions must be folded alike."""
        if type(dst) is not Region and type(src) is not Region:
            dst, src = operand_of(dst), operand_of(src)
            if max(len(dst.layout.shape), len(src.layout.shape)) > MAX_DIMS:
                dst, src = _fold_alike(dst, src)
        return self.region(dst, True), self.region(src, False)

    def _note_use(self, region: Region) -> None:
        info = region._info
        allocation = self._memories.allocations.get(info.id) if info.rank == self._memories.rank else None
        if allocation is None:
            return
        if allocation.freed:
            raise HandleError(f"{region!r} has been freed")
        if allocation.on_gpu:
            self._hold()
            self._allocations += (allocation,)

    def options(
        self,
        after: After,
        label: str | None,
        signal: Handle | None = None,
        record_path: bool = False,
        *,
        expect: float | None = None,
        record_message: bool = False,
        listening: bool = False,
        priority: int = 0,
        gpu: int | None = None,
    ) -> Any:
        """Returns the pointer to the operation's sluice_options. Call it once its regions are known."""
        after, parent = () if after is None else after, traceparent.get()
        usual = after == () and label is None and signal is None and expect is None and gpu is None
        if usual and not (record_path or record_message or priority or self._ready or parent):
            return None
        options = Options()
        if self._ready or after != ():
            events = options.after = self._ready + pack_events(after)
            options.after_count = len(events) // EVENT_BYTES
        if label is not None:
            options.label = text(label, "label")
        if signal is not None:
            if not isinstance(signal, Handle) or signal._BYTES != COUNTER_BYTES:
                raise TypeError(f"signal must be a Counter, not {type(signal).__name__}")
            options.signal = signal._handle
        if record_path:
            self._hold()
            self.path = ctypes.c_uint8()
            options.path = ctypes.addressof(self.path)
        if record_message:
            self._hold()
            options.listening = bool(listening)
            self.message = MessageRecord()
            options.message = ctypes.addressof(self.message)
        if gpu is not None:
            options.gpu = ctypes.pointer(ctypes.c_int(int32(gpu, "gpu")))
        if priority:
            options.priority = int32(priority, "priority")
        if expect is not None:
            if not expect > 0:
                raise InvalidError(f"expect is {expect}; give a positive number of seconds, or math.inf")
            options.expect = seconds(expect)
        if parent:
            options.traceparent = parent
        return options

    def submit(self, function: Any, *arguments: object) -> Event:
        """Calls a function whose last argument is the event to fill in."""
        function(*arguments, self.done)
        for allocation in self._allocations:
            allocation.operations.add(self)
        return Event(self.done.raw, self._rt, self if self._held else None)

    def submit_marked(self, function: Any, *arguments: object) -> Event:
        """Is like submit, for the calls whose source line a report can show."""
        mark_caller(sys._getframe(1).f_back)
        return self.submit(function, *arguments)

    def has_fired(self) -> bool:
        fired = ctypes.c_int()
        try:
            quick.sluice_fired(self._memories.runtime, self.done, fired)
        except Error:  # The runtime is closed, and will release the operation itself.
            return False
        return bool(fired)

    def release(self) -> bool:
        """Detaches and drops the arrays, if that needs no waiting. The event must have fired."""
        memories, attached = self._memories, self._attached
        if not memories.submitted.pop(self, False):  # Only one thread gets past this.
            return True
        try:
            for key, (_, operand, handle) in list(attached.items()):
                if handle.raw != _NO_REGION:
                    (quick if operand.gpu == HOST else lib).sluice_detach(memories.runtime, handle, 0.0)
                del attached[key]
        except Error:
            memories.submitted[self] = True
            return False
        for allocation in self._allocations:
            allocation.operations.discard(self)
        self._allocations = ()
        memories.operations.discard(self)
        return True

    def forget(self) -> None:
        """Drops the arrays of an operation whose runtime has closed, although its event may live on."""
        self._attached = {}


_NO_REGION, _NO_EVENT = RegionBuffer().raw, EventBuffer().raw


def sweep(memories: Memories, patience: int) -> None:
    """Releases finished operations, in turn, until it has met `patience` others. On average it takes constant time."""
    submitted = memories.submitted
    while submitted and patience:
        try:
            operation = next(iter(submitted))
            submitted.move_to_end(operation)
        except (StopIteration, KeyError, RuntimeError):  # Another thread is sweeping too.
            return
        if not (operation.has_fired() and operation.release()):
            patience -= 1


def _fold_alike(*operands: Operand) -> list[Operand]:
    shapes = {tuple(extent for extent in each.layout.shape if extent != 1) for each in operands}
    if len(shapes) > 1:
        raise InvalidError("the shapes {} and {} differ".format(*(each.layout.shape for each in operands)))
    strides = [[s for n, s in zip(each.layout.shape, each.layout.strides, strict=True) if n != 1] for each in operands]
    shape, folded = fold(shapes.pop(), *strides)
    return [
        Operand(
            each.owner, each.address, Layout(each.layout.dtype, shape, steps), each.gpu, each.stream, each.read_only
        )
        for each, steps in zip(operands, folded, strict=True)
    ]
