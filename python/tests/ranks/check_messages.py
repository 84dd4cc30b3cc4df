import numpy as np
import pytest

import sluice


@pytest.mark.parametrize("count", [3, 200_000])
def test_a_ring(rt, left, right, count):
    got = np.full(count + 1, -1, np.int32)
    received = rt.receive(sluice.ANY_SOURCE, got, sluice.ANY_TAG)
    with pytest.raises(sluice.InvalidError, match="has not completed"):
        _ = received.message
    rt.world.barrier().wait()
    rt.wait([rt.send(right, np.full(count, rt.rank, np.int32), tag=7), received])
    assert received.message == sluice.Message(source=left, tag=7, length=count, bytes=4 * count)
    assert (got[:-1] == left).all() and got[-1] == -1


def test_values(rt, left, right):
    received = rt.receive_value(left, tuple[str, list[float]], tag=2)
    rt.send_value(right, ("from", [rt.rank, 0.5]), tag=2).wait()
    assert received.result() == received.result() == ("from", [left, 0.5])
    assert received.message[:3] == (left, 2, 1)


def test_another_type_fails_both_ends(rt, left, right):
    received = rt.receive_value(left, float)
    with pytest.raises(sluice.MismatchError):
        rt.send_value(right, 1).wait()
    with pytest.raises(sluice.MismatchError):
        received.result()
