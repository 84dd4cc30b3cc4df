"""The runtime's two-sided operations."""

from __future__ import annotations

from typing import Any

from ._annotations import codec_for, codec_of
from ._arguments import int32, integer
from ._event import Event
from ._future import Future, submit_future
from ._group import Array
from ._library import lib
from ._operation import After, Operation


class Messages:
    """A part of Runtime."""

    def send(
        self: Any,
        to: int,
        src: Array,
        tag: int = 0,
        *,
        after: After = (),
        label: str | None = None,
        expect: float | None = None,
        record_path: bool = False,
    ) -> Event:
        """Sends the elements of one of this rank's regions or arrays, like MPI_Issend."""
        with Operation(self) as o:
            arguments = int32(to, "the rank"), integer(tag, "tag"), o.region(src, False)
            return o.submit_marked(
                lib.sluice_send, self._id, *arguments, o.options(after, label, None, record_path, expect=expect)
            )

    def receive(
        self: Any,
        source: int,
        dst: Array,
        tag: int = 0,
        *,
        after: After = (),
        label: str | None = None,
        expect: float | None = None,
        listening: bool = False,
        record_path: bool = False,
    ) -> Event:
        """Receives into dst, like MPI_Irecv. source may be ANY_SOURCE, and tag ANY_TAG. See Event.message.

        `listening` tells the watchdog that the receive may wait for any time, as a service's does.
        """
        with Operation(self) as o:
            arguments = int32(source, "source"), integer(tag, "tag"), o.region(dst, True)
            options = o.options(
                after, label, None, record_path, record_message=True, listening=listening, expect=expect
            )
            return o.submit_marked(lib.sluice_receive, self._id, *arguments, options)

    def send_value(
        self: Any,
        to: int,
        value: object,
        tag: int = 0,
        *,
        type: Any = None,
        after: After = (),
        label: str | None = None,
        expect: float | None = None,
    ) -> Event:
        """Sends a copy of any value that a task could take. Give its type as an annotation if it does not show it."""
        codec = codec_of(value, type)
        encoded = codec.encode(value)
        with Operation(self) as o:
            arguments = int32(to, "the rank"), integer(tag, "tag"), codec.signature.encode(), encoded, len(encoded)
            return o.submit_marked(lib.sluice_send_value, self._id, *arguments, o.options(after, label, expect=expect))

    def receive_value(
        self: Any,
        source: int,
        type: Any,
        tag: int = 0,
        *,
        after: After = (),
        label: str | None = None,
        expect: float | None = None,
        listening: bool = False,
    ) -> Future[Any]:
        """Receives a value of a type, such as int or list[str]. It is the future's result."""
        codec = codec_for(type)
        with Operation(self) as o:
            arguments = int32(source, "source"), integer(tag, "tag"), codec.signature.encode()
            options = o.options(after, label, record_message=True, listening=listening, expect=expect)
            return submit_future(o, codec, lib.sluice_receive_value, self._id, *arguments, options)
