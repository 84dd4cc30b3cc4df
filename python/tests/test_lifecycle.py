"""Starting, closing, failing, forking and exiting."""

import subprocess
import sys

import pytest


def test_arguments_state_and_tasks_that_arrive_early(launch):
    program = """
    import time, sluice

    @sluice.task
    def look_up() -> str:
        return sluice.current().state

    def setup(rt):
        time.sleep(0.2 * rt.rank)
        return f"state of {rt.rank}"

    with sluice.init(setup=setup) as rt:
        assert rt.args == ["input", "-n", "é"], rt.args
        assert look_up.spawn(rt, 1).result() == "state of 1"
    """
    launch(program, "input", "-wd:timeout", "5m", "-n", "é")


def test_long_options_are_the_programs(launch):
    own = ["--level", "hard", "--logfile=a:b", "---x", "--", "-wd:warn", "--y"]
    flags = ["--wd:timeout", "5m", "-level", "info"]
    assert launch("import sluice; print(sluice.init().args)", *flags, *own, ranks=None).stdout == f"{own}\n"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_an_annotation_may_name_a_later_class(launch):
    program = """
    import typing, sluice

    @sluice.task
    def first(pair: Pair) -> int:
        return pair.a

    class Pair(typing.NamedTuple):
        a: int
        b: int

    with sluice.init() as rt:
        assert first.spawn(rt, 0, Pair(1, 2)).result() == 1
    """
    launch(program, ranks=None)


@pytest.mark.parametrize("start", ["with sluice.init() as rt:", "if rt := sluice.init():"])
def test_an_exception_aborts_the_job(launch, start):
    program = f"""\
    import sluice
    {start}
        if rt.rank == 1:
            int("one")
        try:
            rt.receive(1, bytearray(1)).wait()
        except sluice.VerdictError as error:
            report = error.report
            print(report.cause, report.culprits, report.text.startswith("sluice"), '"reason"' in report.json)
            raise
    """
    done = launch(program, status=70)
    assert done.stdout == "aborted [1] True True\n"
    assert "ValueError: invalid literal for int() with base 10: 'one' (raised at" in done.stderr
    assert "program.py:4)" in done.stderr and "called Abort at program.py:" in done.stderr


def test_an_exception_aborts_the_job_while_a_thread_waits(launch):
    program = """
    import threading, sluice
    rt = sluice.init()
    if rt.rank == 1:
        threading.Thread(target=rt.receive(0, bytearray(1), listening=True).wait).start()
        int("one")
    rt.world.barrier().wait()
    """
    assert "cause=aborted culprit=1" in launch(program, status=70).stderr


def test_a_report_names_the_programs_line_and_arrays_are_released_after_it(launch):
    program = """\
    import contextlib, sys, threading, sluice
    reported = threading.Event()
    def on_report(report):
        sys.stdout.write(f"{report.cause} {'program.py:8' in report.text}\\n")
        reported.set()
    rt, held = sluice.init(on_report=on_report), bytearray(8)
    try:
        (rt.world.barrier() if rt.rank else rt.world.all_reduce(held, held)).wait()
    except sluice.VerdictError:
        reported.wait()
    with contextlib.suppress(sluice.VerdictError):
        rt.close()
    held.clear()
    """
    done = launch(program, flags="-wd:action error", status=70)
    assert done.stdout == "collective-mismatch True\n" * 2
    assert "BufferError" not in done.stderr


def test_a_runtime_left_open_serves_tasks_and_exit_handlers(launch):
    program = """
    import atexit, time, sluice

    @sluice.task
    def slow() -> int:
        time.sleep(0.2)
        return 7

    atexit.register(lambda: rt.rank or print(slow.spawn(rt, 1).result()))
    rt = sluice.init()
    capsule = rt.alloc(4, "int8").__dlpack__()
    rt.merge([]).add_done_callback(lambda _: None)
    """
    done = launch(program)
    assert (done.stdout, done.stderr) == ("7\n", "")


def test_ending_while_another_rank_is_in_a_collective(launch):
    program = """
    import sluice
    rt = sluice.init()
    if rt.rank:
        rt.world.barrier().wait()
    """
    assert "rank 0 called Close\n" in launch(program, status=70).stderr


def test_a_failure_that_nobody_waited_for_fails_the_process(launch):
    program = """
    import sluice

    @sluice.task
    def broken():
        raise KeyError("lost")

    broken.spawn(sluice.init(), 0)
    """
    assert "KeyError: 'lost'" in launch(program, ranks=None, status=1).stderr


def test_exiting_while_a_task_and_a_daemon_thread_go_on(launch):
    program = """
    import threading, time, sluice

    @sluice.task
    def endless(running: sluice.UserEvent):
        running.trigger()
        while True:
            time.sleep(0.001)

    def churn():
        while True:
            try:
                rt.alloc(4, "int8").__dlpack__()
            except sluice.Error:
                pass

    rt = sluice.init()
    endless.spawn(rt, 0, running := rt.user_event())
    running.wait()
    threading.Thread(target=churn, daemon=True).start()
    raise ValueError
    """
    done = launch(program, ranks=None, status=70, flags="-wd:grace 2")
    assert "ValueError" in done.stderr


def test_memory_after_close(launch):
    program = """
    import weakref, numpy as np, pytest, sluice

    def mapped(address):
        ranges = (line.split()[0].split("-") for line in open("/proc/self/maps"))
        return any(int(low, 16) <= address < int(high, 16) for low, high in ranges)

    with sluice.init() as rt:
        region, held, attached = rt.alloc(1 << 22, "int8"), bytearray(4), np.zeros(4)
        filled, alive = rt.fill(region, 3), weakref.ref(attached)
        shown, unfinished = np.asarray(region[5:]), rt.fill(held, 1, after=filled)
        rt.attach(attached)
        del attached
    assert (shown == 3).all() and held == b"\\1" * 4

    def check_closed():
        assert filled.done()
        held.append(0)
        for call in lambda: np.asarray(region), lambda: rt.fill(held, 0), lambda: rt.alloc(1, "int8"), rt.world.barrier:
            with pytest.raises(sluice.ClosedError):
                call()
        held.append(0)
        rt.close()

    check_closed()
    address = shown.ctypes.data
    assert mapped(address)
    del shown
    assert not mapped(address) and alive() is None
    check_closed()
    with sluice.init() as again:
        with pytest.raises(sluice.HandleError):
            again.fill(region, 0).wait()
    """
    launch(program, ranks=None)


def test_children_that_were_forked_before_init_form_a_job(launch):
    program = """
    import multiprocessing, sluice

    @sluice.task
    def square(n: int) -> int:
        return n * n

    def main(rank, pipe):
        def all_gather(own):
            pipe.send(own)
            return [own, pipe.recv()][:: 1 - 2 * rank]

        with sluice.init(rendezvous=sluice.Rendezvous(rank, 2, all_gather)) as rt:
            assert square.spawn(rt, 1 - rank, 3).result() == 9

    context = multiprocessing.get_context("fork")
    children = [context.Process(target=main, args=pair) for pair in enumerate(context.Pipe())]
    for child in children:
        child.start()
    for child in children:
        child.join()
        assert child.exitcode == 0
    """
    launch(program, ranks=None)


def test_a_rendezvous_that_fails(launch):
    program = """
    import pytest, sluice
    with pytest.raises(ZeroDivisionError):
        sluice.init(rendezvous=sluice.Rendezvous(0, 2, lambda own: 1 / 0))
    with pytest.raises(sluice.InvalidError, match="2 parts"):
        sluice.init(rendezvous=sluice.Rendezvous(0, 2, lambda own: [own]))
    """
    launch(program, ranks=None)


def test_a_forked_child_reads_its_arrays_and_leaves_the_job_alone(launch):
    program = """
    import os, sys, sluice

    with sluice.init() as rt, rt.alloc(4, "int8") as region:
        rt.fill(region, 5).wait()
        shown, plan, event = region.memoryview(), rt.plan_copy(region[0], region[1]), rt.fill(bytearray(1), 0)
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
            assert rt.world.all_reduce_value(shown[0]) == 10
        else:
            assert shown.tolist() == [5] * 4
            for call in sluice.init, rt.close, event.wait, event.done, region.memoryview, lambda: rt.fill(shown, 0):
                try:
                    call()
                    os._exit(1)
                except sluice.ForkedError:
                    pass
            del shown, plan
            sys.exit(0)
    """
    assert launch(program, env={"PYTHONWARNINGS": "ignore::DeprecationWarning"}).stderr == ""


def test_importing_loads_nothing_and_the_command_runs(launch):
    program = """
    import sys, sluice
    assert "libsluice" not in open("/proc/self/maps").read()
    assert not {"numpy", "torch", "asyncio"} & sys.modules.keys()
    """
    launch(program, ranks=None)
    version = subprocess.run([sys.executable, "-m", "sluice", "version"], capture_output=True, text=True, check=True)
    assert version.stdout.startswith("sluice ")
