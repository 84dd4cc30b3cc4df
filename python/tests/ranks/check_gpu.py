"""GPU arrays through DLPack, on the stand-in for the CUDA driver."""

import ctypes
import time

import numpy as np
import pytest
from dlpack import Consumer, LegacyProducer, Producer

import sluice

GPU, CUDA, MANAGED = 1, 2, 13
ALLOC, FREE, WRITE, READ, NEW_STREAM, QUERY, MEMSET, COPY, KERNEL, FINISH = 1, 2, 3, 5, 6, 7, 8, 9, 10, 11
NOT_READY = 600
driver = ctypes.CDLL("libcuda.so.1")


def app(action, stream=0, p=0, src=0, size=0, value=0, data=None):
    """Acts as the application's own CUDA code would. See standin_app in the stand-in's control.h."""
    request = (ctypes.c_uint64 * 5)(stream, p, src, size, value)
    result = driver.standin_app(GPU, action, request, data)
    assert result == 0 or (action, result) == (QUERY, NOT_READY)
    return result == 0 if action == QUERY else request[4]


def read(address, size):
    data = ctypes.create_string_buffer(size)
    app(READ, p=address, size=size, data=data)
    return data.raw


def synchronize(stream):
    while not app(QUERY, stream):
        time.sleep(0.001)


def wait_for_release(rt, array):
    """Another rank may have the array open, and closes it only after the event has fired."""
    while array.exports:
        rt.wait([])


@sluice.task
def set_bytes(region: sluice.Region, value: int) -> None:
    tensor = Consumer(region, stream=sluice.task_stream())
    app(MEMSET, sluice.task_stream(), tensor.address, size=len(region), value=value)
    tensor.delete()


@pytest.mark.parametrize(("kind", "device_type"), [(Producer, CUDA), (LegacyProducer, CUDA), (Producer, MANAGED)])
def test_an_operation_starts_after_the_producers_work(rt, kind, device_type, left, right):
    address, kernels = app(ALLOC, size=64), []

    def queue_work(stream):
        kernels.append(app(KERNEL, stream))
        app(MEMSET, stream, address, size=64, value=rt.rank + 1)

    array, got = kind(address, 64, (device_type, GPU), on_stream=queue_work), bytearray(64)
    events = [rt.receive(left, got), rt.send(right, array)]
    assert array.streams == [1]
    with pytest.raises(sluice.TimeoutError):
        events[1].wait(0.05)
    app(FINISH, value=kernels[0])
    rt.wait(events)
    assert got == bytes([left + 1]) * 64
    wait_for_release(rt, array)
    app(FREE, p=address)


def test_a_collective_in_place(rt):
    size = 1 << 20
    address = app(ALLOC, size=size)
    app(WRITE, p=address, size=size, data=bytes([rt.rank + 1]) * size)
    array = Producer(address, size, (CUDA, GPU))
    rt.world.all_reduce(array, array).wait()
    assert read(address, size) == b"\3" * size
    assert array.streams == [1]
    wait_for_release(rt, array)
    app(FREE, p=address)


def test_attaching_waits_for_the_producers_work(rt, right):
    address, got = app(ALLOC, size=8), bytearray(8)
    array = Producer(address, 8, (CUDA, GPU), on_stream=lambda stream: app(MEMSET, stream, address, size=8, value=4))
    with rt.attach(array) as own:
        assert own.gpu == GPU and app(QUERY, 1)
        rt.copy(got, rt.world.all_gather_value(own)[right]).wait()
        rt.world.barrier().wait()
    assert got == b"\4" * 8 and array.exports == 0


@pytest.mark.parametrize("own_stream", [True, False])
def test_a_consumers_stream_waits_for_operations_on_the_region(rt, own_stream):
    given = app(NEW_STREAM) if own_stream else None
    stream, result, gate = given or 1, app(ALLOC, size=8), rt.user_event()
    with rt.alloc(16, "uint8", GPU) as region, rt.alloc(8, "uint8", GPU) as other:
        assert region.__dlpack_device__() == (CUDA, GPU)
        filled = rt.fill(region[8:], 5, after=gate)

        Consumer(region, stream=-1).delete()
        Consumer(other, stream=given).delete()
        assert app(QUERY, stream)

        tensor = Consumer(region[8:], stream=given)
        app(COPY, stream, result, tensor.address, 8)
        assert not app(QUERY, stream)
        gate.trigger()
        synchronize(stream)
        filled.wait()
        assert read(result, 8) == b"\5" * 8
    assert read(tensor.address, 8) == b"\5" * 8
    tensor.delete()


def test_streams_by_hand(rt):
    stream = app(NEW_STREAM)
    kernel = app(KERNEL, stream)
    recorded = rt.record_stream(GPU, type("Stream", (), {"cuda_stream": stream}))
    assert not recorded.done()
    app(FINISH, value=kernel)
    recorded.wait()
    gate = rt.user_event()
    rt.hold_stream(GPU, stream, gate)
    assert not app(QUERY, stream)
    gate.trigger()
    synchronize(stream)


def test_a_task_on_a_gpu_and_pinned_memory(rt, right):
    assert rt.gpus() == [0, 1]
    with rt.alloc(8, "uint8", gpu=GPU) as own, rt.alloc(8, "uint8", pinned=True) as pinned:
        with pytest.raises(BufferError, match="host memory"):
            np.asarray(own)
        theirs = rt.world.all_gather_value(own)[right]
        rt.copy(pinned, theirs, after=set_bytes.spawn(rt, right, theirs, 6, gpu=GPU)).wait()
        assert np.asarray(pinned).tolist() == [6] * 8
        rt.world.barrier().wait()
