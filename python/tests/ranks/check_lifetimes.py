"""An array stays alive while an operation uses it, and a region while an array shows it."""

import contextlib
import ctypes
import gc
import pickle
import weakref

import numpy as np
import pytest
from dlpack import Consumer

import sluice


def is_allocated(rt, region):
    """Asks the library, since the package refuses a region from the moment that the program frees it."""
    with contextlib.suppress(sluice.HandleError):
        sluice._library.lib.sluice_address(rt._id, region.to_bytes(), ctypes.c_void_p())
        return True
    return False


def test_a_buffer_cannot_be_resized_in_flight(rt):
    gate, buffer = rt.user_event(), bytearray(8)
    filled = rt.fill(buffer, 1, after=gate)
    with pytest.raises(sluice.TimeoutError):
        filled.wait(0)
    with pytest.raises(BufferError):
        buffer.clear()
    gate.trigger()
    filled.wait()
    buffer.clear()


@pytest.mark.parametrize("end", [sluice.UserEvent.trigger, sluice.UserEvent.cancel])
def test_arrays_outlive_their_dropped_events_and_no_more(rt, end):
    unmatched = rt.receive(0, bytearray(1), tag=99)
    gate, arrays = rt.user_event(), [np.zeros(1000) for _ in range(100)]
    alive = [weakref.ref(each) for each in arrays]
    events = [sluice.Event.from_bytes(rt.fill(each, 1, after=gate).to_bytes()) for each in arrays]
    del arrays
    gc.collect()
    rt.wait([])
    assert all(each() is not None for each in alive)
    end(gate)
    with contextlib.suppress(sluice.CanceledError):
        rt.wait(events)
    assert all(each() is None for each in alive)
    rt.wait([unmatched, rt.send(0, b"x", tag=99)])


def test_a_refused_operation_lets_go_at_once(rt):
    buffer = bytearray(8)
    for refused in np.zeros(3, np.uint8), "not an array":
        with contextlib.suppress(sluice.InvalidError, TypeError):
            rt.copy(buffer, refused)
        buffer.append(0)


def test_an_attached_array_lives_until_it_is_detached_and_unseen(rt):
    array = np.arange(4)
    alive, region = weakref.ref(array), rt.attach(array)
    del array
    shown = np.asarray(region[1:])
    region.free()
    assert not is_allocated(rt, region) and alive() is not None and shown.tolist() == [1, 2, 3]
    del shown
    assert alive() is None


def test_a_detach_that_timed_out_can_be_repeated(rt):
    buffer = bytearray(1 << 25)
    with pytest.raises(sluice.TimeoutError):
        for _ in range(100):  # Nearly every fill is still running when the region is freed.
            region = rt.attach(buffer)
            filled = rt.fill(region, 1)
            try:
                region.free(timeout=0)
            finally:
                with contextlib.suppress(sluice.HandleError):
                    filled.wait()
    region.free()
    buffer.clear()


@pytest.mark.parametrize(
    "show",
    [
        np.asarray,
        np.from_dlpack,
        sluice.Region.memoryview,
        lambda region: np.ndarray(4, "int8", buffer=region.memoryview()),
        lambda region: region.__array_interface__,
        lambda region: region.__dlpack__(),
        lambda region: region.__dlpack__(max_version=(1, 0)),
        lambda region: np.asarray(region.T[1:])[::2],
        lambda region: np.asarray(pickle.loads(pickle.dumps(region))),
    ],
)
def test_a_freed_region_stays_until_its_last_array_dies(rt, show):
    region = rt.alloc((8, 8), "float32")
    first, second = show(region), show(region)
    region.free()
    for use in (
        show,
        sluice.Region.free,
        lambda region: rt.fill(region, 0),
        lambda region: rt.copy(region[0], region[1]),
    ):
        with pytest.raises(sluice.HandleError):
            use(region)
    del first
    assert is_allocated(rt, region)
    del second
    assert not is_allocated(rt, region)


def test_a_handle_is_not_a_buffer(rt):
    """This array would keep only the handle, and so outlive the memory."""
    with rt.alloc(4, "int8") as region, pytest.raises(TypeError):
        np.ndarray(4, "int8", buffer=region)


def test_a_finalizer_in_a_cycle_still_has_its_memoryview(rt):
    class Reader:
        def __init__(self, view):
            self.view, self.cycle = view, self

        def __del__(self):
            seen.append(is_allocated(rt, region))

    seen = []
    with rt.alloc(4, "int8") as region:
        reader = Reader(region.memoryview())
    del reader
    gc.collect()
    assert seen == [True] and not is_allocated(rt, region)


@pytest.mark.parametrize("versioned", [False, True])
def test_a_consumer_deletes_a_tensor_on_a_thread_that_python_does_not_know(rt, versioned):
    with rt.alloc((4, 6), "bfloat16") as region:
        tensor = Consumer(region[::2].T, versioned)
    assert (tensor.device, tensor.dtype, tensor.shape, tensor.strides) == ((1, 0), (4, 16, 1), (6, 2), (1, 12))
    assert is_allocated(rt, region)
    libc, thread = ctypes.CDLL(None), ctypes.c_void_p()
    libc.pthread_create(ctypes.byref(thread), None, ctypes.c_void_p(tensor.deleter), ctypes.c_void_p(tensor.managed))
    libc.pthread_join(thread, None)
    assert not is_allocated(rt, region)


def test_garbage_collection_frees_no_region(rt):
    handle = rt.alloc(4, "int8").to_bytes()
    gc.collect()
    with sluice.Region.from_bytes(handle) as region:
        assert is_allocated(rt, region)


def test_finalizers_do_not_replace_an_error(rt):
    """With this threshold, the collector runs between a failed call and the making of its exception."""

    class Meddler:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            with contextlib.suppress(sluice.Error):
                rt.group("", [5])
            if meddling:
                Meddler()

    meddling, threshold = True, gc.get_threshold()
    Meddler()
    gc.set_threshold(1)
    try:
        for _ in range(50):
            with pytest.raises(sluice.InvalidError, match="negative"):
                rt.alloc(-1, "int8")
    finally:
        meddling = False
        gc.set_threshold(*threshold)
        gc.collect()
