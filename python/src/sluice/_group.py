"""Groups of ranks, and their collectives."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from . import _library
from ._annotations import codec_of
from ._arguments import Op, checked_op, int32, int64s, text
from ._codec import Many, Number, Reader
from ._errors import Error, InvalidError
from ._event import Event
from ._library import lib, quick, take_bytes
from ._operation import After, Operation
from ._site import mark_caller

if TYPE_CHECKING:
    from ._runtime import Runtime

T = TypeVar("T")
Array = Any
"""A Region, or any array with the buffer protocol or DLPack."""


class Group:
    """Ranks that call the same collectives in the same order, like an MPI communicator.

    Each member passes its own regions or arrays. A root is a rank of the job, and an argument that only the root uses
    may be None on the others. docs/collectives.md says what each collective does, and which can work in place.

    `expect` is the seconds within which the others are due to make the call. The watchdog then warns of a late member
    even if that is busy, and gives a verdict when the time is up. With math.inf it only warns.
    """

    def __init__(self, rt: Runtime, name: str, ranks: Sequence[int]) -> None:
        self._rt = rt
        self._id = ctypes.c_uint64()
        self.name = name
        self.ranks = tuple(ranks)
        """The members' ranks in the job, in the group's order."""
        self.size = len(self.ranks)

    @property
    def index(self) -> int:
        """This rank's place in the group's order."""
        return self.ranks.index(self._rt.rank)

    def __repr__(self) -> str:
        return f"<sluice.Group {self.name!r} of {self.size} ranks>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Group cannot be copied or pickled; each member makes its own with Runtime.group")

    def __del__(self) -> None:
        if self._id and not (_library.forked or _library.exiting):
            with contextlib.suppress(Error):  # Closing the runtime has freed it.
                quick.sluice_group_free(self._id)

    def barrier(self, *, after: After = (), label: str | None = None, expect: float | None = None) -> Event:
        """Returns an event that fires once every member has called this, and its `after` events have fired."""
        with Operation(self._rt) as o:
            return o.submit_marked(lib.sluice_group_barrier, self._id, o.options(after, label, expect=expect))

    def named_barrier(
        self, name: str, *, after: After = (), label: str | None = None, expect: float | None = None
    ) -> Event:
        """Is a barrier that stands for a call to another library. Members that give different names are a mismatch."""
        with Operation(self._rt) as o:
            options = o.options(after, label, expect=expect)
            return o.submit_marked(lib.sluice_group_named_barrier, self._id, text(name, "name"), options)

    def broadcast(
        self, root: int, array: Array, *, after: After = (), label: str | None = None, expect: float | None = None
    ) -> Event:
        """Copies the root's array to every other member's."""
        with Operation(self._rt) as o:
            root = int32(root, "root")
            region = o.region(array, root != self._rt.rank)
            return o.submit_marked(
                lib.sluice_group_broadcast, self._id, root, region, o.options(after, label, expect=expect)
            )

    def all_reduce(
        self,
        dst: Array,
        src: Array,
        op: Op = Op.SUM,
        *,
        after: After = (),
        label: str | None = None,
        expect: float | None = None,
    ) -> Event:
        """Gives every dst the combination of all src."""
        with Operation(self._rt) as o:
            regions = o.region(dst, True), o.region(src, False)
            options = o.options(after, label, expect=expect)
            return o.submit_marked(lib.sluice_group_all_reduce, self._id, *regions, checked_op(op), options)

    def reduce(
        self,
        root: int,
        dst: Array,
        src: Array,
        op: Op = Op.SUM,
        *,
        after: After = (),
        label: str | None = None,
        expect: float | None = None,
    ) -> Event:
        """Gives the root's dst the combination of all src."""
        with Operation(self._rt) as o:
            root = int32(root, "root")
            regions = o.region(dst, True) if root == self._rt.rank else None, o.region(src, False)
            options = o.options(after, label, expect=expect)
            return o.submit_marked(lib.sluice_group_reduce, self._id, root, *regions, checked_op(op), options)

    def reduce_scatter(
        self,
        dst: Array,
        src: Array,
        op: Op = Op.SUM,
        *,
        after: After = (),
        label: str | None = None,
        expect: float | None = None,
    ) -> Event:
        """Gives member i's dst block i of the combination of all src."""
        with Operation(self._rt) as o:
            regions = o.region(dst, True), o.region(src, False)
            options = o.options(after, label, expect=expect)
            return o.submit_marked(lib.sluice_group_reduce_scatter, self._id, *regions, checked_op(op), options)

    def all_gather(
        self, dst: Array, src: Array, *, after: After = (), label: str | None = None, expect: float | None = None
    ) -> Event:
        """Copies member i's src to block i of every dst."""
        with Operation(self._rt) as o:
            regions = o.region(dst, True), o.region(src, False)
            return o.submit_marked(
                lib.sluice_group_all_gather, self._id, *regions, o.options(after, label, expect=expect)
            )

    def gather(
        self,
        root: int,
        dst: Array,
        src: Array,
        *,
        after: After = (),
        label: str | None = None,
        expect: float | None = None,
    ) -> Event:
        """Copies member i's src to block i of the root's dst."""
        with Operation(self._rt) as o:
            root = int32(root, "root")
            regions = o.region(dst, True) if root == self._rt.rank else None, o.region(src, False)
            return o.submit_marked(
                lib.sluice_group_gather, self._id, root, *regions, o.options(after, label, expect=expect)
            )

    def scatter(
        self,
        root: int,
        dst: Array,
        src: Array,
        *,
        after: After = (),
        label: str | None = None,
        expect: float | None = None,
    ) -> Event:
        """Copies block i of the root's src to member i's dst."""
        with Operation(self._rt) as o:
            root = int32(root, "root")
            regions = o.region(dst, True), o.region(src, False) if root == self._rt.rank else None
            return o.submit_marked(
                lib.sluice_group_scatter, self._id, root, *regions, o.options(after, label, expect=expect)
            )

    def all_to_all(
        self, dst: Array, src: Array, *, after: After = (), label: str | None = None, expect: float | None = None
    ) -> Event:
        """Copies block j of member i's src to block i of member j's dst."""
        with Operation(self._rt) as o:
            regions = o.region(dst, True), o.region(src, False)
            return o.submit_marked(
                lib.sluice_group_all_to_all, self._id, *regions, o.options(after, label, expect=expect)
            )

    def all_to_all_v(
        self,
        dst: Array,
        dst_rows: Iterable[int],
        src: Array,
        src_rows: Iterable[int],
        *,
        after: After = (),
        label: str | None = None,
        expect: float | None = None,
    ) -> Event:
        """Is like all_to_all, with a number of rows for each member's block."""
        received, sent = int64s(dst_rows, "a number of rows"), int64s(src_rows, "a number of rows")
        if len(received) != len(sent):
            raise InvalidError(f"dst_rows and src_rows must each have {self.size} numbers, one for each member")
        with Operation(self._rt) as o:
            arguments = o.region(dst, True, rows=True), received, o.region(src, False, rows=True), sent, len(sent) // 8
            return o.submit_marked(
                lib.sluice_group_all_to_all_v, self._id, *arguments, o.options(after, label, expect=expect)
            )

    def all_gather_value(self, value: T, *, type: Any = None) -> list[T]:
        """Returns every member's value, in the group's order. This is how ranks exchange regions and other handles.

        The members' values must have one type. Give it as an annotation if the value does not show it.
        """
        codec = codec_of(value, type)
        encoded = codec.encode(value)
        mark_caller()
        data = take_bytes(lib.sluice_group_all_gather_value, self._id, codec.signature.encode(), encoded, len(encoded))
        return codec.read_many(Reader(data, self._rt), self.size)

    def broadcast_value(self, root: int, value: Any = None, *, type: Any = None) -> Any:
        """Returns the root's value. The other members give its type, or else any value of that type."""
        root = int32(root, "root")
        if value is None and type is None:
            raise TypeError("every member must know the type of the value: pass one, as in type=int")
        codec = codec_of(value, type)
        encoded = codec.encode(value) if root == self._rt.rank else b""
        signature = codec.signature.encode()
        mark_caller()
        data = take_bytes(lib.sluice_group_broadcast_value, self._id, root, signature, encoded, len(encoded))
        return codec.decode(data, self._rt)

    def all_reduce_value(self, value: T, op: Op = Op.SUM, *, type: Any = None) -> T:
        """Returns the combination of the members' numbers, or of their lists of numbers."""
        codec = codec_of(value, type)
        number = codec.element if isinstance(codec, Many) else codec
        if not isinstance(number, Number):
            raise TypeError(f"only a number or a list of numbers can be reduced, not {codec.signature}")
        encoded = bytearray(codec.encode(value))
        start = 8 if isinstance(codec, Many) and codec.length is None else 0  # A slice starts with its count.
        numbers = (ctypes.c_char * (len(encoded) - start)).from_buffer(encoded, start)
        count = len(numbers) // number.dtype.size
        mark_caller()
        lib.sluice_group_all_reduce_value(self._id, number.dtype.number, numbers, count, checked_op(op))
        result: T = codec.decode(bytes(encoded), self._rt)
        return result
