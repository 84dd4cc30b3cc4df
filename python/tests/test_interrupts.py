"""Signal handlers run while the main thread waits, and their exceptions end the wait."""

import pytest

# The handler raises on its third call, so the wait must have gone on after the first two.
PREAMBLE = """
import os, signal, sys, threading, time
import sluice

def interrupted(call):
    calls = []
    def handler(*_):
        calls.append(None)
        if len(calls) == 3:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    try:
        call()
    except KeyboardInterrupt:
        return
    raise AssertionError("the call returned")
"""


def test_each_blocking_call(launch):
    program = """
@sluice.task
def never_run() -> int: ...

with sluice.init(flags="-ll:inflight 4") as rt:
    go_on = rt.world.all_gather_value(rt.user_event())[1]
    pair = rt.group("pair", [0, 1])
    if rt.rank == 0:
        gate, buffer = rt.user_event(), bytearray(4)
        interrupted(gate.wait)
        future = never_run.spawn(rt, 0, after=gate)
        interrupted(future.result)
        future.cancel().wait()

        fills = []
        interrupted(lambda: [fills.append(rt.fill(buffer, 1, after=gate)) for _ in range(100)])
        interrupted(lambda: rt.wait(fills))
        try:
            buffer.clear()
            raise AssertionError("the buffer was released in flight")
        except BufferError:
            gate.trigger()
        rt.wait(fills)
        assert buffer == b"\\1" * 4
        buffer.clear()

        interrupted(lambda: pair.all_gather_value(0))
        go_on.trigger()
    else:
        go_on.wait()
        try:
            pair.all_gather_value(1)
        except sluice.CanceledError:
            pass
    rt.world.barrier().wait()
    if rt.rank == 0:
        interrupted(rt.close)
        open("closing", "w").close()
    while not os.path.exists("closing"):
        time.sleep(0.01)
"""
    launch(PREAMBLE + program)


def test_a_runtime_that_another_thread_started(launch):
    program = """
thread = threading.Thread(target=sluice.init)
thread.start()
thread.join()
rt = sluice.current()
gate = rt.user_event()
interrupted(gate.wait)
gate.trigger()
rt.close()
"""
    launch(PREAMBLE + program, ranks=None)


def test_init_while_a_rank_is_late(launch):
    program = """
if os.environ["SLUICE_RANK"] == "0":
    interrupted(sluice.init)
    open("interrupted", "w").close()
while not os.path.exists("interrupted"):
    time.sleep(0.01)
"""
    launch(PREAMBLE + program, status=None)
    assert (launch.folder / "interrupted").exists()


@pytest.mark.parametrize("wait", ["rt.user_event().wait()", "rt.close()"])
def test_ctrl_c_ends_the_job(launch, wait):
    program = f"""
with sluice.init() as rt:
    rt.world.barrier().wait()
    if rt.rank == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        {wait}
    else:
        rt.user_event().wait()
"""
    stderr = launch(PREAMBLE + program, status=70).stderr
    assert "KeyboardInterrupt (raised at" in stderr


def test_a_handlers_error_does_not_pass_for_the_end_of_close(launch):
    program = """
import mmap, pytest

def handler(*_):
    raise sluice.TimeoutError("of the program's own")

with sluice.init() as rt:
    if rt.rank == 0:
        rt.receive(1, mmap.mmap(-1, 4096))
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(sluice.TimeoutError):
            rt.close()
        open("interrupted", "w").close()
    else:
        while not os.path.exists("interrupted"):
            time.sleep(0.01)
        rt.send(0, bytes(4096)).wait()
"""
    launch(PREAMBLE + program)


def test_an_interrupted_exit_drops_no_array_in_flight(launch):
    program = """
import functools

class Loud(bytearray):
    __del__ = functools.partial(os.write, 1, b"dropped")

rt = sluice.init()
if rt.rank == 0:
    rt.receive(1, Loud(8))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
else:
    rt.user_event().wait()
"""
    done = launch(PREAMBLE + program, status=None)
    assert "KeyboardInterrupt" in done.stderr and done.stdout == ""


def test_exceptions_at_any_line_never_drop_an_array_in_flight(launch):
    """Each buffer is a mapping of its own, so a fill that outlived it would fail, and close would say so."""
    program = """
import mmap

def handler(*_):
    global armed
    if armed:
        armed = False
        raise KeyboardInterrupt

with sluice.init() as rt:
    gate, armed, interrupts = rt.user_event(), False, 0
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
    while interrupts < 2000:
        try:
            armed = True
            rt.fill(mmap.mmap(-1, 4096), 1, after=gate)
            armed = False
        except KeyboardInterrupt:
            interrupts += 1
            if interrupts % 100 == 0:
                gate.trigger()
                gate = rt.user_event()
    signal.setitimer(signal.ITIMER_REAL, 0)
    gate.trigger()
"""
    launch(PREAMBLE + program, ranks=None, flags="-ll:inflight 1000000")
