"""Random views, with NumPy as the oracle."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sluice

examples = settings(max_examples=150, deadline=None, database=None, derandomize=True)
bounds = st.none() | st.integers(-6, 6)
slices = st.builds(slice, bounds, bounds, st.integers(1, 3))


@st.composite
def views(draw, shape):
    """Returns a function that cuts a view of the shape out of an array, and the shape of that array."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2])) for _ in shape]
    starts = [draw(st.sampled_from([0, 0, 1])) for _ in shape]
    whole = [shape[d] * steps[d] + starts[d] for d in order]
    key = tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))
    return lambda array: array.transpose(np.argsort(order))[(*key, ...)], whole


@examples
@given(st.data(), st.lists(st.integers(1, 3), max_size=6), st.sampled_from(["u1", "f4", "c16"]))
def test_a_copy_between_views_changes_what_numpy_would(rt, data, shape, dtype):
    (dst_view, dst_shape), (src_view, src_shape) = data.draw(views(shape)), data.draw(views(shape))
    src = (np.arange(np.prod(src_shape, dtype=int)) % 255 + 1).reshape(src_shape).astype(dtype)
    src, got, expected = np.array(src), np.zeros(dst_shape, dtype), np.zeros(dst_shape, dtype)
    dst_view(expected)[...] = src_view(src)
    try:
        rt.copy(dst_view(got), src_view(src)).wait()
    except sluice.InvalidError as error:
        assert sum(extent > 1 for extent in shape) > 4 and "dimensions" in str(error)
    else:
        assert (got == expected).all()


@examples
@given(st.data(), st.lists(st.integers(1, 5), min_size=1, max_size=4))
def test_a_regions_views_are_numpys(rt, data, shape):
    with rt.alloc(shape, "int32") as whole:
        expected = np.asarray(whole)
        expected.flat = np.arange(expected.size)
        region = whole
        for _ in range(2):
            order = data.draw(st.permutations(range(region.ndim)))
            region, expected = region.transpose(order), expected.transpose(order)
            key = [data.draw(slices | st.integers(-n, n - 1) if n else slices) for n in region.shape]
            gap = data.draw(st.integers(0, len(key)))
            key[gap : gap + data.draw(st.integers(0, 2))] = [...]
            region, expected = region[tuple(key)], np.atleast_1d(expected[tuple(key)])
        got = np.zeros(expected.shape, np.int32)
        rt.copy(got, region).wait()
        for shown in got, np.asarray(region), np.from_dlpack(region), np.asarray(region.memoryview()):
            assert shown.shape == expected.shape and (shown == expected).all()


def test_arrays_that_fold_differently_are_folded_alike(rt):
    source = np.arange(2 * 3 * 4 * 5 * 12).reshape(2, 3, 4, 5, 12)[..., :6]
    got = np.zeros(source.shape, int)
    rt.copy(got, source).wait()
    assert (got == source).all()


def test_reshaping_and_retyping(rt):
    with rt.alloc((2, 6), "int16") as region:
        numbers = np.asarray(region)
        numbers.flat = range(12)
        assert (np.asarray(region.reshape(3, -1)) == numbers.reshape(3, 4)).all()
        assert (np.asarray(region[1].reshape((2, 3))) == numbers[1].reshape(2, 3)).all()
        assert (np.asarray(region[:, 2:].view("int32")) == numbers[:, 2:].view("int32")).all()
        assert [np.asarray(row).tolist() for row in region] == numbers.tolist()
        assert (region.size, region.nbytes, region.strides, region.memory) == (12, 24, (12, 2), sluice.Memory(0))
        for bad in lambda: region.T.reshape(12), lambda: region.reshape(5, -1), lambda: region.view("float64"):
            with pytest.raises(sluice.InvalidError):
                bad()
