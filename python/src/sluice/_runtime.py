"""The runtime: this process's part in a job."""

from __future__ import annotations

import contextlib
import ctypes
import json
import traceback
from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import Any, NoReturn

from . import _dtypes, _library, _views
from ._arguments import device, int32, int32s, int64s, integer, seconds, text
from ._copies import Copies
from ._counter import Counter
from ._errors import ClosedError, Error, ForkedError, InterruptedError, InvalidError, VerdictError
from ._event import Event, UserEvent, event_list, pack_events
from ._group import Array, Group
from ._handle import open_runtimes, this_thread
from ._header import EVENT_BYTES, HOST, CounterBuffer, EventBuffer, RegionBuffer
from ._library import lib, quick, take_bytes
from ._memory import Memories
from ._messages import Messages
from ._notifier import Notifier
from ._operation import After, Operation, sweep
from ._region import Region
from ._site import is_skipped, mark_caller
from ._tensors import operand_of


class Runtime(Copies, Messages):
    """This process's part in a job, which sluice.init returns. Any thread may use it.

    As a context manager it closes at the end of the block. If the block raises, it first aborts the job, because the
    other ranks may be waiting for this one.

    Attributes:
        rank: This process's number in the job, from 0.
        size: The number of ranks.
        world: The Group of all ranks.
        args: The command-line arguments that were not Sluice's flags.
        state: What the setup function of sluice.init returned, for tasks to use.

    An operation takes regions or arrays, and returns an Event. A copy's regions may be on any ranks, and its event
    fires when the bytes are visible at dst. Messages are matched as in MPI, and a send completes only once it has been
    received. Operations share these options:

        after: An event or several, which must fire before the operation starts.
        label: Names the operation in errors and reports.
        signal: A Counter of dst's rank, to which the operation adds 1.
        record_path: Gives the event a path.
        expect: The seconds within which the other rank is due to make its call. See Group.
    """

    def __init__(self, handle: ctypes.c_uint64, args: list[str]) -> None:
        self._id = handle
        rank, size = ctypes.c_int(), ctypes.c_int()
        quick.sluice_rank(handle, rank)
        quick.sluice_size(handle, size)
        self.rank = rank.value
        self.size = size.value
        self.args = args
        self.state: Any = None
        self.world = Group(self, "world", range(self.size))
        quick.sluice_world(handle, self.world._id)
        self._harmless_at_exit: tuple[type[Error], ...] = ()
        self._memories = Memories(handle, self.rank)
        self._notifier = Notifier(handle)

    def __repr__(self) -> str:
        return f"<sluice.Runtime of rank {self.rank} of {self.size}{', closed' if self._memories.left else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Runtime cannot be copied or pickled; a task gets its own from sluice.current()")

    def group(self, name: str, ranks: Iterable[int]) -> Group:
        """Makes a group. Each member calls this with the same name and the same ranks in the same order."""
        group = Group(self, name, [int32(rank, "a rank") for rank in ranks])
        members = int32s(group.ranks, "a rank")
        lib.sluice_group_new(self._id, text(name, "name"), members, group.size, group._id)
        return group

    def gpus(self) -> list[int]:
        """Returns the CUDA device numbers of this rank's GPUs. If it has none, the error says why."""
        gpus, count = (ctypes.c_int * 1024)(), ctypes.c_size_t()
        lib.sluice_gpus(self._id, gpus, len(gpus), count)
        return list(gpus[: count.value])

    def stats(self) -> dict[str, Any]:
        """Returns the rank's counts of copies, paths and buffers."""
        return dict(json.loads(take_bytes(lib.sluice_stats, self._id)))

    def alloc(
        self, shape: int | Iterable[int], dtype: object, gpu: int | None = None, *, pinned: bool = False
    ) -> Region:
        """Allocates an array of zeros in host memory, or on a GPU. Copies within a host are fastest on these.

        dtype is a name such as "float32", or a dtype of NumPy or torch. Pinned memory is host memory that is
        page-locked for this rank's GPUs.
        """
        if pinned and gpu is not None:
            raise InvalidError("pinned memory is host memory, so it takes no gpu")
        extents, handle = _views.shape_of(shape), RegionBuffer()
        allocate, place = (lib.sluice_alloc_pinned, self.gpus()[0]) if pinned else (lib.sluice_alloc, device(gpu))
        allocate(self._id, place, _dtypes.parse(dtype).number, len(extents), int64s(extents, "an extent"), handle)
        region = Region(handle.raw, self)
        self._memories.add(region)
        return region

    def attach(self, array: Array) -> Region:
        """Makes a region of an array's memory, which other ranks can then use. It holds the array until it is freed.

        On a GPU, it first waits for the work that is pending on the array.
        """
        if isinstance(array, Region):
            raise TypeError("this is a Region already")
        operand, handle = operand_of(array), RegionBuffer()
        if operand.read_only:
            raise InvalidError("the array is read-only, but any rank can write to a region; attach a copy of it")
        if operand.gpu != HOST and operand.stream is not None:
            self.record_stream(operand.gpu, operand.stream).wait()
        lib.sluice_attach(self._id, operand.gpu, operand.address, *operand.layout.arguments, handle)
        region = Region(handle.raw, self)
        self._memories.add(region, operand)
        return region

    def wait(self, events: Event | Iterable[Event], timeout: float | None = None) -> None:
        """Returns once all the events have fired, and raises the first of their failures."""
        listed = event_list(events)
        handles = b"".join([event._handle for event in listed])
        mark_caller()
        try:
            lib.sluice_wait(self._id, handles, len(listed), seconds(timeout))
        except Error:
            self._release(listed, False)
            raise
        if self._memories.submitted:
            self._release(listed, True)

    def _release(self, events: Sequence[Event], all_fired: bool) -> None:
        """Drops the arrays of the finished operations among those that a wait was for, and of a few others."""
        if _library.forked:
            return
        for event in events:
            if event._operation is not None and (all_fired or event._operation.has_fired()):
                event._operation.release()
        if self._memories.submitted:
            sweep(self._memories, 2)

    def merge(self, events: Event | Iterable[Event]) -> Event:
        """Returns an event that fires once all the events have."""
        handles = pack_events(events)
        return Operation(self).submit(lib.sluice_merge, self._id, handles, len(handles) // EVENT_BYTES)

    def cancel(self, events: Event | Iterable[Event]) -> Event:
        """Fails the operations with CanceledError, unless they have ended. The result fires once memory is safe."""
        handles = pack_events(events)
        return Operation(self).submit(lib.sluice_cancel, self._id, handles, len(handles) // EVENT_BYTES)

    def user_event(self, label: str = "") -> UserEvent:
        """Makes an event that any rank can trigger."""
        encoded, handle = text(label, "label"), EventBuffer()
        mark_caller()
        lib.sluice_user_event(self._id, encoded, handle)
        return UserEvent(handle.raw, self)

    def trigger(self, event: UserEvent, *, after: After = (), label: str | None = None) -> Event:
        """Is event.trigger()."""
        if not isinstance(event, UserEvent):
            raise TypeError(f"only a UserEvent can be triggered, not {type(event).__name__}")
        with Operation(self) as o:
            return o.submit(lib.sluice_trigger, self._id, event._handle, o.options(after, label))

    def counter(self, label: str = "", feeders: Iterable[int] = ()) -> Counter:
        """Makes a counter at 0. The feeders are the ranks that will signal it; with none, every rank is one."""
        encoded, ranks, handle = text(label, "label"), int32s(feeders, "a feeder"), CounterBuffer()
        mark_caller()
        lib.sluice_counter_new(self._id, encoded, ranks, len(ranks) // 4, handle)
        return Counter(handle.raw, self)

    def record_stream(self, gpu: int, stream: Any) -> Event:
        """Returns an event that fires once the work now on a CUDA stream has finished.

        The stream is one of torch or CuPy, or else the number of a cudaStream_t.
        """
        return Operation(self).submit(lib.sluice_record_stream, self._id, int32(gpu, "gpu"), _stream(stream))

    def hold_stream(self, gpu: int, stream: Any, events: Event | Iterable[Event]) -> None:
        """Makes later work on a CUDA stream wait for the events. It may block; docs/gpu.md says when."""
        handles = pack_events(events)
        lib.sluice_hold_stream(self._id, int32(gpu, "gpu"), _stream(stream), handles, len(handles) // EVENT_BYTES)

    def abort(self, reason: str | BaseException) -> NoReturn:
        """Ends the whole job with a report that gives the reason, like MPI_Abort, and raises that VerdictError."""
        encoded = text(_summary(reason) if isinstance(reason, BaseException) else reason, "the reason")
        if isinstance(reason, BaseException) and reason.__traceback__ is not None:
            mark_caller(reason.__traceback__.tb_frame)  # At exit, no line of the program is calling.
        mark_caller()
        lib.sluice_abort(self._id, encoded)
        raise AssertionError("sluice_abort always returns an error")

    def close(self) -> None:
        """Ends this rank's part in the job, like MPI_Finalize. It waits for every rank and every operation.

        It raises the verdict if there was one, or else the first failure that nobody waited for. If it is interrupted,
        it may be called again. Once it has ended, further calls do nothing.
        """
        if self._memories.left and not _library.forked:
            return
        if this_thread.task_runtime is not None:
            raise InvalidError("a task cannot close the runtime, which waits for all tasks; use abort to end the job")
        self._memories.release_finished()
        mark_caller()
        try:
            lib.sluice_leave(self._id)
        except (ForkedError, InterruptedError):
            raise
        except Error as error:
            # The library's errors start in this frame. Others come from a signal handler, and the rank has not left.
            if error.__traceback__ is not None and error.__traceback__.tb_next is None:
                self._finish(isinstance(error, VerdictError))
            raise
        self._finish(False)

    def _finish(self, had_verdict: bool) -> None:
        self._notifier.finish()
        open_runtimes.pop(self._id.value, None)
        self._memories.leave(had_verdict)

    def __enter__(self) -> Runtime:
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: TracebackType | None) -> None:
        if _library.forked:
            return
        if error is None or isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code):
            self.close()
        else:
            self._fail(error)

    def _fail(self, error: BaseException | str) -> None:
        """Ends the job because of an exception, given as itself or as its summary, which is then the one to show."""
        if self._memories.left:
            return
        with contextlib.suppress(VerdictError, ClosedError):
            self.abort(error)
        with contextlib.suppress(Error):
            self.close()


def _summary(error: BaseException) -> str:
    """Returns one line with an exception's type and text, and the place outside Sluice where it was raised."""
    summary = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    outside = [f"{file}:{line}" for file, line in places if not is_skipped(file)]
    return f"{summary} (raised at {outside[-1]})" if outside else summary


def _stream(stream: Any) -> int:
    return integer(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)), "stream", 0, 2**64)
