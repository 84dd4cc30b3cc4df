"""Regions, their views, and the protocols by which array libraries see them."""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _dlpack, _dtypes, _library, _views
from ._arguments import int32, int32s, integer, seconds
from ._buffers import new_memoryview
from ._errors import ClosedError, Error, HandleError, InvalidError
from ._handle import Handle
from ._header import HOST, REGION_BYTES, RegionBuffer, RegionInfo
from ._layout import Layout
from ._library import lib, quick
from ._memory import Lease

if TYPE_CHECKING:
    from ._runtime import Runtime


class Memory(NamedTuple):
    """The host memory of a rank, or one of its GPUs."""

    rank: int
    gpu: int | None = None


class Region(Handle):
    """A handle to an array of 1 to 4 dimensions in some rank's memory. Any rank that has it can copy to and from it.

    Indexing makes a view, as in NumPy. On the region's own rank, numpy.asarray and any from_dlpack show its memory
    without a copy. Garbage collection never frees a region, since other ranks may hold it: use free, or `with`.
    """

    __slots__ = ("_described",)
    _BYTES = REGION_BYTES

    def __init__(self, handle: bytes, rt: Runtime | None) -> None:
        super().__init__(handle, rt)
        self._described: tuple[RegionInfo, Layout] | None = None

    def _describe(self) -> tuple[RegionInfo, Layout]:
        if self._described is None:
            info = RegionInfo()
            quick.sluice_describe(self._handle, info)
            layout = Layout(_dtypes.from_number(info.type), info.shape[: info.dims], info.strides[: info.dims])
            self._described = info, layout
        return self._described

    @property
    def _info(self) -> RegionInfo:
        return self._describe()[0]

    @property
    def _layout(self) -> Layout:
        return self._describe()[1]

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each dimension."""
        return self._layout.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes from one index to the next, in each dimension."""
        return self._layout.strides

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> str:
        """The elements' type as NumPy names it, such as "float32", or "V12" for a structure of 12 bytes."""
        return self._layout.dtype.name

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self._layout.dtype.size

    @property
    def nbytes(self) -> int:
        """The bytes of all the elements."""
        return self.size * self.itemsize

    @property
    def rank(self) -> int:
        """The rank that owns the memory."""
        return int(self._info.rank)

    @property
    def gpu(self) -> int | None:
        """The CUDA device number on that rank, or None for host memory."""
        return None if self._info.gpu == HOST else int(self._info.gpu)

    @property
    def memory(self) -> Memory:
        """The rank and the GPU together."""
        return Memory(self.rank, self.gpu)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        try:
            place = "host" if self.gpu is None else f"gpu{self.gpu}"
        except Error:
            return "<sluice.Region>"
        return f"<sluice.Region {'x'.join(map(str, self.shape))} {self.dtype} on rank {self.rank} {place}>"

    def __getitem__(self, key: Any) -> Region:
        """Returns a view, by integers, slices with positive steps, and `...`. A single element has shape (1,)."""
        return self._view(*_views.index(self._layout, key))

    def reshape(self, *shape: Any) -> Region:
        """Returns a view of a contiguous region in another shape. One extent may be -1."""
        return self._view(0, _views.reshape(self._layout, _views.shape_of(shape[0] if len(shape) == 1 else shape)))

    def view(self, dtype: object) -> Region:
        """Returns the same bytes as another type. If its size differs, so does the last dimension."""
        return self._view(0, _views.retype(self._layout, _dtypes.parse(dtype)))

    def field(self, dtype: object, offset: int) -> Region:
        """Returns a view of one field of each element, like NumPy's getfield. The offset is in bytes."""
        part = _dtypes.parse(dtype)
        if not 0 <= integer(offset, "offset") <= self.itemsize - part.size:
            raise InvalidError(f"a {part.name} at offset {offset} is not within an element of {self.itemsize} bytes")
        return self._view(offset if self.size else 0, Layout(part, self.shape, self.strides))

    def transpose(self, *order: Any) -> Region:
        """Returns a view whose dimension d is dimension order[d] of this one. With no order it reverses them."""
        dims = list(order[0] if len(order) == 1 and isinstance(order[0], Iterable) else order)
        if dims and len(dims) != self.ndim:
            raise InvalidError(f"the order {tuple(dims)} does not fit a region of {self.ndim} dimensions")
        packed = int32s((d + self.ndim if int32(d, "a dimension") < 0 else d for d in dims), "a dimension")
        view = RegionBuffer()
        quick.sluice_transpose(self._handle, packed or None, view)
        return Region(view.raw, self._rt)

    @property
    def T(self) -> Region:
        """The view with the dimensions reversed."""
        return self.transpose()

    def _view(self, offset: int, layout: Layout) -> Region:
        view = RegionBuffer()
        quick.sluice_view(self._handle, offset, *layout.arguments, view)
        return Region(view.raw, self._rt)

    def free(self, timeout: float | None = None) -> None:
        """Frees one of this rank's regions. Its memory stays until the last array that shows it is gone.

        An attached region is detached instead, which waits until no copy touches it. After a timeout, call it again.
        """
        self._runtime._memories.free(self, seconds(timeout))

    def __enter__(self) -> Region:
        return self

    def __exit__(self, *exception: object) -> None:
        if not _library.forked:
            with contextlib.suppress(ClosedError, HandleError):  # The block has freed it, or closed the runtime.
                self.free()

    def _host_lease(self) -> Lease:
        if self.gpu is not None:
            raise BufferError(f"{self!r} is not in host memory; use from_dlpack, or copy it to the host")
        return Lease(self._runtime._memories, self)

    # There is no __buffer__. numpy.ndarray(buffer=...) and torch.frombuffer release a buffer at once and keep only the
    # object that gave it, so that object must hold the lease, which a handle does not.
    def memoryview(self) -> builtins.memoryview:
        """Returns the elements of one of this rank's host regions, without a copy."""
        lease = self._host_lease()
        return new_memoryview(lease.address, self._layout, lease)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        layout = self._layout
        if layout.dtype.typestr is None:
            raise BufferError(f"NumPy has no {self.dtype}; use torch.from_dlpack, or region.view('uint16')")
        lease = self._host_lease()
        # Given a bare address, NumPy would keep only this handle alive, and not the lease.
        data = (ctypes.c_char * layout.span).from_address(lease.address) if layout.span else ctypes.c_char()
        data._lease = lease  # type: ignore[union-attr]
        return {
            "version": 3,
            "data": data,
            "shape": layout.shape,
            "strides": layout.strides,
            "typestr": layout.dtype.typestr,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_dlpack.CPU, 0) if self.gpu is None else (_dlpack.CUDA, self.gpu)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Unless a GPU's stream is -1, its later work waits for this rank's unfinished operations on the region."""
        device = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != device):
            raise BufferError("a region is exported only in place; use Runtime.copy to get its elements elsewhere")
        rt = self._runtime
        lease = Lease(rt._memories, self)
        if stream != _dlpack.NO_STREAM and lease.allocation is not None and lease.allocation.on_gpu:
            waiting = _dlpack.LEGACY_STREAM if stream is None else integer(stream, "stream", 0, 2**64)
            if events := [each.done.raw for each in list(lease.allocation.operations) if not each.has_fired()]:
                lib.sluice_hold_stream(rt._id, device[1], waiting, b"".join(events), len(events))
        elif stream not in (None, _dlpack.NO_STREAM):
            raise BufferError("host memory takes no stream")
        versioned = max_version is not None and max_version[0] >= _dlpack.VERSION[0]
        return _dlpack.new_capsule(lease.address, self._layout, device, lease, versioned)
