import dataclasses

import numpy as np
import pytest

import sluice
from sluice import Op


def block(rank, count=4):
    return np.arange(count) + 10 * rank


@pytest.mark.parametrize("count", [0, 1, 300_000])
def test_all_reduce(rt, count):
    total = sum(block(rank, count) for rank in range(rt.size))
    own, got = block(rt.rank, count), np.zeros(count, int)
    rt.world.all_reduce(got, own).wait()
    rt.world.all_reduce(own, own[:]).wait()
    assert (got == total).all() and (own == total).all()


def test_each_operator(rt):
    everyone = np.array([block(rank) + 3 for rank in range(rt.size)])
    functions = np.add, np.multiply, np.minimum, np.maximum, np.add, np.bitwise_and, np.bitwise_or, np.bitwise_xor
    for op, function in zip(Op, functions, strict=True):
        got = np.zeros(4, int)
        rt.world.all_reduce(got, everyone[rt.rank], op).wait()
        assert (got == function.reduce(everyone) // (rt.size if op is Op.AVERAGE else 1)).all()


def test_rooted_collectives(rt):
    root, everyone = 1, np.array([block(rank) for rank in range(rt.size)])
    is_root = rt.rank == root
    text, total, gathered, part = bytearray(5), np.zeros(4, int), np.zeros_like(everyone), np.zeros(4, int)
    rt.wait(
        [
            rt.world.broadcast(root, b"hello" if is_root else text),
            rt.world.reduce(root, total if is_root else None, block(rt.rank)),
            rt.world.gather(root, gathered if is_root else None, block(rt.rank)),
            rt.world.scatter(root, part, everyone if is_root else None),
        ]
    )
    assert (part == block(rt.rank)).all()
    assert ((total == everyone.sum(0)).all() and (gathered == everyone).all()) if is_root else text == b"hello"


@pytest.mark.parametrize("count", [4, 100_000])
def test_in_place_on_slices_of_one_array(rt, count):
    everyone = np.array([block(rank, count) for rank in range(rt.size)])
    own = np.zeros_like(everyone)
    own[rt.rank] = everyone[rt.rank]
    rt.world.all_gather(own, own[rt.rank]).wait()
    assert (own == everyone).all()
    rt.world.reduce_scatter(own[rt.rank], own).wait()
    assert (own[rt.rank] == everyone[rt.rank] * rt.size).all()


def test_all_to_all(rt):
    got = np.zeros(rt.size, int)
    rt.world.all_to_all(got, block(rt.rank, rt.size)).wait()
    assert got.tolist() == [10 * rank + rt.rank for rank in range(rt.size)]
    # Rank j gets j rows from everyone.
    got, sent = np.zeros((rt.rank * rt.size, 2)), np.full((sum(range(rt.size)), 2), float(rt.rank))
    rt.world.all_to_all_v(got, [rt.rank] * rt.size, sent, range(rt.size)).wait()
    assert got[:, 1].tolist() == [rank for rank in range(rt.size) for _ in range(rt.rank)]


def test_a_smaller_group_has_its_own_order(rt):
    if rt.rank < 2:
        group = rt.group("reversed", [1, 0])
        assert (group.size, group.index, group.ranks) == (2, 1 - rt.rank, (1, 0))
        assert group.all_gather_value(rt.rank) == [1, 0]
        group.named_barrier("done", expect=60).wait()


@dataclasses.dataclass
class Host:
    name: str
    cores: list[int]


def test_values(rt):
    ranks = range(rt.size)
    assert rt.world.all_gather_value(Host("n" * rt.rank, [rt.rank])) == [Host("n" * r, [r]) for r in ranks]
    assert rt.world.all_gather_value([1.5] * rt.rank, type=list[float]) == [[1.5] * r for r in ranks]
    assert rt.world.all_gather_value(None) == [None] * rt.size
    assert rt.world.broadcast_value(1, ("x", rt.rank)) == ("x", 1)
    assert rt.world.broadcast_value(0, b"root" if rt.rank == 0 else None, type=bytes) == b"root"
    assert rt.world.all_reduce_value(rt.rank + 1) == sum(ranks) + rt.size
    assert rt.world.all_reduce_value(np.float32(rt.rank), Op.MAX) == rt.size - 1
    assert rt.world.all_reduce_value([1j, 2], Op.SUM) == [1j * rt.size, 2 * rt.size]
    assert rt.world.all_reduce_value([], type=list[int]) == []
    assert rt.world.all_reduce_value(200, type=sluice.UInt8) == 200 * rt.size % 256


def test_a_refused_collective_leaves_the_group_usable(rt):
    own = np.ones(4)
    if rt.rank == 0:
        with pytest.raises(sluice.InvalidError):
            rt.world.all_reduce(own, np.ones(3))
    rt.world.all_reduce(own, own).wait()
    assert (own == rt.size).all()
