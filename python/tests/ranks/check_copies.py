import numpy as np
import pytest

import sluice


@pytest.fixture
def grids(rt):
    """Every rank's 4x6 grid, in which element (i, j) of rank r is 100 r + 6 i + j."""
    with rt.alloc((4, 6), "float64") as own:
        np.asarray(own)[:] = grid_of(rt.rank)
        yield rt.world.all_gather_value(own)
        rt.world.barrier().wait()


def grid_of(rank):
    return np.arange(24.0).reshape(4, 6) + 100 * rank


def test_reading_another_ranks_views_into_an_array(rt, grids, right):
    for view in (lambda g: g), (lambda g: g.T), (lambda g: g[1:3, ::2]), (lambda g: g[:, -1]):
        expected = view(grid_of(right))
        got = np.zeros(expected.shape)
        rt.copy(got, view(grids[right])).wait()
        assert (got == expected).all()


def test_a_third_rank_copies_between_regions(rt, grids):
    if rt.rank == rt.size - 1:
        rt.copy(grids[0][0], grids[1][3]).wait()
    rt.world.barrier().wait()
    if rt.rank == 0:
        assert (np.asarray(grids[0])[0] == grid_of(1)[3]).all()


def test_a_signal_tells_the_destination(rt, grids, left, right):
    counters = rt.world.all_gather_value(rt.counter("halo", [left]))
    own = counters[rt.rank]
    rt.copy(grids[right][:, 0], np.full(4, -1.0 - rt.rank), signal=counters[right])
    own.reached(1).wait()
    assert (np.asarray(grids[rt.rank])[:, 0] == -1 - left).all()
    added = counters[right].add(5)
    rt.wait([own.reached(6), added])
    assert own.count() == 6
    rt.world.barrier().wait()
    own.free()
    with pytest.raises(sluice.HandleError):
        own.count()


def test_rows_by_index_and_by_block(rt, grids, right):
    index, got = np.array([3, 0], np.int32), np.zeros((2, 6))
    rt.gather(got, grids[right], index).wait()
    assert (got == grid_of(right)[index]).all()
    rt.copy_blocks(got, grids[right], [(1, 1, 1), (0, 2, 1)]).wait()
    assert (got == grid_of(right)[[2, 1]]).all()
    spread = np.zeros((4, 6))
    rt.scatter(spread, got, index).wait()
    assert (spread[index] == got).all() and not spread[1:3].any()


def test_fields_of_structures(rt, right):
    particle = np.dtype([("mass", "f8"), ("id", "i4"), ("spare", "i4")])
    own = np.array([(rt.rank + 0.5, i, 0) for i in range(5)], particle)
    with rt.attach(own) as region:
        theirs = rt.world.all_gather_value(region)[right]
        masses, ids = np.zeros(5), np.zeros(5, np.int32)
        rt.copy_fields([masses, ids], [theirs.field("float64", 0), theirs.field(np.int32, 8)]).wait()
        rt.world.barrier().wait()
    assert theirs.dtype == "V16"
    assert masses.tolist() == [right + 0.5] * 5 and ids.tolist() == list(range(5))


def test_fill_and_reduce(rt, grids):
    if rt.rank == 1:
        rt.fill(grids[0], 2).wait()
    ready = rt.world.barrier()
    added = rt.reduce(grids[0][0], np.full(6, rt.rank + 1.0), after=ready)
    multiplied = rt.reduce(grids[0][1], np.full(6, 3.0), sluice.Op.PRODUCT, after=[ready])
    rt.world.barrier(after=[added, multiplied]).wait()
    if rt.rank == 0:
        assert np.asarray(grids[0])[:, 0].tolist() == [2 + sum(range(rt.size + 1)), 2 * 3**rt.size, 2, 2]


def test_plans(rt, grids, right):
    with rt.alloc((2, 6), float) as own:
        for plan, rows in (
            (rt.plan_copy(own, grids[right][2:]), [2, 3]),
            (rt.plan_blocks(own, grids[right], [(0, 1, 1), (1, 0, 1)]), [1, 0]),
            (rt.plan_fields([own[0], own[1]], [grids[right][3], grids[right][1]]), [3, 1]),
        ):
            for _ in range(2):
                plan.start(after=rt.fill(own, 0)).wait()
                assert (np.asarray(own) == grid_of(right)[rows]).all()


def test_the_path_is_recorded_and_counted(rt, grids, right):
    with rt.alloc((4, 6), "float64") as own:
        copied = rt.copy(own, grids[right], record_path=True)
        copied.wait()
    assert copied.path == ("mapped" if rt.size == 2 else "tcp")
    assert rt.stats()["Paths"][copied.path] > 0


def test_another_ranks_region_cannot_be_shown_or_freed(rt, grids, right):
    for misuse in np.asarray, np.from_dlpack, sluice.Region.memoryview, sluice.Region.free:
        with pytest.raises(sluice.InvalidError, match=f"rank {right}"):
            misuse(grids[right])
