import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sluice


@sluice.task
def double(n: int) -> int:
    return 2 * n


def test_any_rank_triggers_and_tests_an_event(rt, left, right):
    events = rt.world.all_gather_value(rt.user_event("turn"))
    assert not any(event.done() for event in events)
    with pytest.raises(TimeoutError, match="turn"):
        events[rt.rank].wait(timeout=0.01)
    events[right].trigger(after=rt.world.barrier())
    rt.merge(events).wait()
    assert events[rt.rank].done()
    while not events[left].done():
        pass


def test_a_failure_reaches_what_depends_on_it(rt):
    gate, got = rt.user_event(), np.zeros(1)
    filled = rt.fill(got, 1, after=gate)
    gate.cancel().wait()
    with pytest.raises(sluice.CanceledError) as failure:
        filled.wait()
    failure.value.memory_safe.wait()
    assert filled.done() and got[0] == 0


def test_callbacks_go_on_after_one_raises(rt, capsys):
    gate, called = rt.user_event(), queue.Queue()
    gate.add_done_callback(lambda _: (called.put(None), 1 / 0))
    gate.trigger().wait()
    called.get()
    gate.add_done_callback(called.put)
    assert called.get() is gate
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_loops_on_several_threads(rt, right):
    async def doubles(first):
        return await asyncio.gather(*(double.spawn(rt, right, first + i) for i in range(20)))

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda first: asyncio.run(doubles(first)), [0, 20, 40]))
    assert [n for result in results for n in result] == list(range(0, 120, 2))


def test_canceling_a_coroutine_leaves_the_operation(rt):
    async def main():
        gate, got = rt.user_event(), np.zeros(1)
        filled = rt.fill(got, 1, after=gate)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(filled, 0.01)
        asyncio.get_running_loop().call_soon(gate.trigger)
        await filled
        assert got[0] == 1

        gate = rt.user_event()
        asyncio.get_running_loop().call_soon(gate.cancel)
        with pytest.raises(sluice.CanceledError):
            await gate

    asyncio.run(main())


def test_an_event_that_fires_after_its_loop_has_closed(rt, capsys):
    gate, loop, called = rt.user_event(), asyncio.new_event_loop(), threading.Event()
    waiting = asyncio.ensure_future(gate, loop=loop)
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()
    gate.trigger().wait()
    gate.add_done_callback(lambda _: called.set())
    called.wait()
    assert not waiting.done() and "sluice" not in capsys.readouterr().err


def test_many_threads_submit_and_wait(rt):
    def work(n):
        buffers = [bytearray(8) for _ in range(200)]
        rt.wait([rt.copy(buffer, bytes([n]) * 8) for buffer in buffers])
        return all(buffer == bytes([n]) * 8 for buffer in buffers)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))
