"""Arrays as operands."""

import array
import ctypes
import mmap

import numpy as np
import pytest
from dlpack import LegacyProducer, Producer

import sluice

NUMBERS = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("name", NUMBERS)
def test_each_type_goes_in_and_out_by_every_protocol(rt, name):
    source = np.arange(6).reshape(2, 3).astype(name)
    for dtype, operand in (name, source), (source.dtype, OnlyDLPack(source)), (source.dtype.type, memoryview(source)):
        with rt.alloc((2, 3), dtype) as region:
            assert region.dtype == name
            rt.copy(region, operand).wait()
            interface = type("Interface", (), {"__array_interface__": region.__array_interface__})
            shown = [
                np.asarray(region),
                np.from_dlpack(region),
                np.asarray(region.memoryview()),
                np.asarray(interface()),
            ]
            assert all(each.dtype == name and (each == source).all() for each in shown)
            rt.fill(region, 1).wait()
            assert all((each == 1).all() and each.flags.writeable for each in shown)


def test_buffers_of_the_standard_library(rt):
    doubles, mapping = (ctypes.c_double * 2 * 2)(), mmap.mmap(-1, 3)
    rt.copy(doubles, np.array([[1.0, 2], [3, 4]])).wait()
    assert list(doubles[1]) == [3, 4]
    numbers = array.array("q", [0, 0])
    rt.copy(numbers, np.array([5, 6])).wait()
    assert numbers.tolist() == [5, 6]
    rt.copy(mapping, b"abc").wait()
    assert mapping[:] == b"abc"
    mapping.close()


def test_structures_and_strings_are_opaque(rt):
    for source in np.array([(1, 2.5)] * 3, [("Order", ">i2"), ("x", "f8")]), np.array(["ab", "c", "O"]):
        with rt.alloc(3, source.dtype) as region:
            rt.copy(region, source).wait()
            assert (np.asarray(region).view(source.dtype) == source).all()
            rt.fill(region, source[1:2].tobytes()).wait()
            assert (np.asarray(region).view(source.dtype) == source[1]).all()
            with pytest.raises(sluice.InvalidError):
                rt.reduce(region, source)


@pytest.mark.parametrize("align", [False, True])
def test_a_view_that_hides_fields_is_refused(rt, align):
    dtype = np.dtype([("x", "f8"), ("y", "f4"), ("mass", "i2")], align=align)
    source, got = np.ones(3, dtype), np.zeros(3, dtype)
    with pytest.raises(sluice.InvalidError, match="may be other fields"):
        rt.copy(got[["x", "y"]], source[["x", "y"]])
    rt.copy(got["x"], source["x"], after=None).wait()
    assert got.tolist() == [(1, 0, 0)] * 3
    rt.copy(got, source).wait()
    assert (got == source).all()


def test_scalars_and_empty_arrays(rt):
    got = np.zeros(())
    rt.copy(got, np.float64(2.5)).wait()
    assert got == 2.5
    with rt.alloc((0, 3), "float64") as empty:
        rt.copy(empty, np.zeros((0, 3))).wait()
        assert np.asarray(empty).shape == np.from_dlpack(empty).shape == empty.memoryview().shape == (0, 3)


def test_rows_of_an_array_of_many_dimensions(rt):
    source = np.arange(3 * 2**5).reshape(3, 2, 2, 2, 2, 2)
    got = np.zeros_like(source[:2])
    rt.gather(got, source, np.array([2, 0])).wait()
    assert (got == source[[2, 0]]).all()
    crossed = np.zeros((2, 2, 2, 2, 2)).transpose(0, 1, 4, 3, 2)
    with pytest.raises(sluice.InvalidError, match="rows"):
        rt.gather(crossed, crossed.copy(), np.array([1, 0]))


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (np.zeros(4)[::-1], "reversed"),
        (np.broadcast_to(0.0, 4), "repeats"),
        (np.lib.stride_tricks.sliding_window_view(np.zeros(3), 2), "step over"),
        (np.zeros(4, ">f8"), "big-endian"),
        (np.zeros(4, object), "Python objects"),
        (np.zeros(4, [("a", "O")]), "Python objects"),
        (np.zeros(4, "datetime64[s]"), "cannot be used.*dtype 'M'"),
        (np.zeros(4, np.int64), "int64"),
        (np.zeros(5), "shape"),
        (np.zeros((2,) * 5).T, "shape"),
    ],
)
def test_arrays_that_are_refused(rt, source, text):
    with pytest.raises(sluice.InvalidError, match=text):
        rt.copy(np.zeros(4), source)


def test_a_read_only_array_is_only_a_source(rt):
    frozen = np.ones(4, np.uint8)
    frozen.flags.writeable = False
    copied = Producer(frozen.ctypes.data, 4, (1, 0), flags=2)
    for operand in frozen, OnlyDLPack(frozen), b"\1" * 4, copied:
        got = bytearray(4)
        rt.copy(got, operand).wait()
        assert got == b"\1" * 4
        for write in (
            lambda x: rt.copy(x, bytes(4)),
            lambda x: rt.fill(x, 0),
            lambda x: rt.receive(0, x),
            lambda x: rt.world.all_reduce(x, x),
            rt.attach,
        ):
            with pytest.raises(sluice.InvalidError, match="read-only"):
                write(operand)


def test_overlapping_views_of_one_array_are_refused(rt):
    numbers = np.arange(8)
    with pytest.raises(sluice.InvalidError, match="overlap"):
        rt.copy(numbers[1:], numbers[:-1])
    rt.copy(numbers[::2], numbers[1::2]).wait()
    assert numbers.tolist() == [1, 1, 3, 3, 5, 5, 7, 7]


@pytest.mark.parametrize("kind", [Producer, LegacyProducer])
@pytest.mark.parametrize("device_type", [1, 3], ids=["CPU", "pinned"])
def test_a_capsule_is_held_for_just_the_operation(rt, kind, device_type):
    memory, gate = np.zeros(4, np.uint8), rt.user_event()
    producer = kind(memory.ctypes.data, 4, (device_type, 0))
    filled = rt.fill(producer, 9, after=gate)
    assert (producer.exports, producer.streams) == (1, [None])
    gate.trigger()
    filled.wait()
    assert producer.exports == 0 and (memory == 9).all()


def test_unknown_versions_and_devices_of_dlpack(rt):
    with pytest.raises(sluice.InvalidError, match="version 2"):
        rt.fill(Producer(4096, 4, (1, 0), major=2), 0)
    with pytest.raises(sluice.InvalidError, match="device type 10"):
        rt.fill(Producer(4096, 4, (10, 0)), 0)
