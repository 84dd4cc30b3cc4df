"""Ordinary mistakes raise ordinary exceptions, and do nothing."""

import contextlib
import copy
import inspect
import itertools
import math
import random

import numpy as np
import pytest

import sluice

EXPECTED = sluice.Error, TypeError, ValueError, IndexError, BufferError


@pytest.fixture
def region(rt):
    with rt.alloc((4, 4), "float32") as region:
        yield region


@pytest.mark.parametrize(
    ("mistake", "kind", "text"),
    [
        ("rt.copy(region, [1, 2])", TypeError, "not list"),
        ("rt.copy(region, None)", TypeError, "not NoneType"),
        ("rt.fill(region, 0, after=[region])", TypeError, "expected an Event"),
        ("rt.fill(region, 0, signal=rt.merge([]))", TypeError, "Counter"),
        ("rt.fill(region, 'x')", TypeError, "float32"),
        ("rt.fill(region, np.ones(2))", TypeError, "ndarray cannot be encoded"),
        ("rt.fill(region.view('V4'), 0)", TypeError, "one's bytes"),
        ("rt.fill(region.view('uint32'), -1)", sluice.InvalidError, "out of range"),
        ("rt.fill(region.view('int32'), 0.5)", TypeError, "int32"),
        ("rt.send(2**32, region)", sluice.InvalidError, "out of range"),
        ("rt.send(0, region, tag=2**64)", sluice.InvalidError, "out of range"),
        ("rt.send(region, 0)", TypeError, "rank must be an integer"),
        ("rt.send(1, region)", sluice.InvalidError, "rank 1"),
        ("rt.world.all_reduce(region, region, sum)", TypeError, "sluice.Op"),
        ("rt.world.all_gather_value([])", TypeError, "type="),
        ("rt.world.all_gather_value({1: 2})", TypeError, "no encoding"),
        ("rt.world.all_gather_value(np.zeros(2))", TypeError, "Region"),
        ("rt.world.broadcast_value(0)", TypeError, "type="),
        ("rt.alloc(4, 'float')[1, 1]", IndexError, "too many"),
        ("rt.alloc(4, 'f32')", sluice.InvalidError, "float32"),
        ("rt.alloc(4, object)", sluice.InvalidError, "dtype"),
        ("rt.alloc(4, np.dtype('>f4'))", sluice.InvalidError, "big-endian"),
        ("rt.alloc(4.0, 'int8')", TypeError, "integer"),
        ("rt.alloc((1,) * 5, 'int8')", sluice.InvalidError, "dimensions"),
        ("rt.alloc(2**50, 'int8')", MemoryError, "allocate"),
        ("rt.merge([]).wait(math.nan)", sluice.InvalidError, "timeout"),
        ("rt.fill(region, 0).message", sluice.InvalidError, "receive"),
        ("rt.plan_copy(region, np.zeros(4))", TypeError, "attach"),
        ("region[::-1]", sluice.InvalidError, "reversed"),
        ("region[4]", IndexError, "out of range"),
        ("region[[0, 1]]", TypeError, "slice"),
        ("region[:2].free()", sluice.InvalidError, "part"),
        ("region.transpose(0, 0)", sluice.InvalidError, "order|dimension"),
        ("np.asarray(region.view('bfloat16'))", BufferError, "bfloat16"),
        ("region.__dlpack__(stream=5)", BufferError, "stream"),
        ("region.__dlpack__(dl_device=(2, 0))", BufferError, "in place"),
        ("sluice.Region.from_bytes(b'short')", sluice.InvalidError, "106 bytes"),
        ("copy.copy(rt)", TypeError, "cannot be copied"),
        ("copy.copy(rt.world)", TypeError, "cannot be copied"),
        ("sluice.check_canceled()", sluice.InvalidError, "task"),
        ("sluice.task(lambda x: x)", TypeError, "annotation"),
        ("sluice.task('name')", TypeError, "name="),
        ("sluice.init([], flags='-wd:nonsense 1')", sluice.UsageError, "wd:nonsense"),
    ],
)
def test_a_mistake_is_named(rt, region, mistake, kind, text):
    with pytest.raises(kind, match=text):
        eval(mistake, {"rt": rt, "region": region, "np": np, "sluice": sluice, "math": math, "copy": copy})


def test_any_arguments_to_any_method():
    rt, chance = sluice.init([]), random.Random(1)
    region, counter = rt.alloc((4, 4), "float32"), rt.counter()
    values = [None, -1, 0, 1, 2**70, 0.5, "int8", b"1234", bytearray(4), [], [0], [(0, 0, 1)], (2, 2), object(), int]
    values += [region, region[0], np.zeros((4, 4), np.float32), np.zeros(4, int), counter, rt.merge([]), sluice.Op.SUM]
    events = []
    for target in rt, rt.world, region[:2], counter:
        for name, method in inspect.getmembers(type(target), inspect.isfunction):
            if name.startswith("_") or name in ("abort", "close", "free"):
                continue
            count = sum(p.kind is not p.KEYWORD_ONLY for p in inspect.signature(method).parameters.values()) - 1
            choices = itertools.product(values, repeat=count)
            for arguments in choices if count < 3 else (chance.choices(values, k=count) for _ in range(1000)):
                with contextlib.suppress(*EXPECTED):
                    events.append(method(target, *arguments))
    events = [event for event in events if isinstance(event, sluice.Event)]
    assert len(events) > 50
    rt.cancel(events).wait()
    with contextlib.suppress(sluice.Error):
        rt.wait(events)
    assert rt.world.all_reduce_value(5) == 5
    rt.close()


def test_a_damaged_handle_shows_no_other_memory(rt, region):
    first = np.asarray(region).ctypes.data
    for at, bit in itertools.product(range(len(region.to_bytes())), range(8)):
        handle = bytearray(region[1:3].to_bytes())
        handle[at] ^= 1 << bit
        damaged = sluice.Region.from_bytes(handle)
        with contextlib.suppress(*EXPECTED):
            shown = np.asarray(damaged.memoryview())
            low, high = np.lib.array_utils.byte_bounds(shown)
            assert (
                shown.size == 0 or first <= low <= high <= first + region.nbytes or damaged._info.id != region._info.id
            )


def test_handles_compare_by_value(rt, region):
    for handle in region, rt.counter(), rt.fill(region, 0):
        assert {handle: 1}[copy.deepcopy(handle)] == 1
        assert type(handle).from_bytes(handle.to_bytes()) == handle != handle.to_bytes()
    assert region[:] == region != region[1:]
