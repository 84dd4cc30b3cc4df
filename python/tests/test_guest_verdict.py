"""A verdict raises, lets finally and atexit run, and still ends a process that stays stuck."""

import os
import signal

import pytest

# Rank 0 aborts once all are ready. Each other rank is then doing the thing that its argument names.
PROGRAM = """
import atexit, ctypes, os, signal, sys, threading, time
import sluice

def note(what):
    with open(f"{doing}.txt", "a") as file:
        print(what, file=file)

def waiting():
    rt.user_event().wait()

def asleep():
    time.sleep(1000)

def busy():
    while True:
        pass

def saving():
    try:
        waiting()
    except sluice.VerdictError:
        pass
    os.kill(os.getpid(), signal.SIGTERM)  # Launchers do this once the first rank has exited.
    time.sleep(3.7)  # This is longer than half the grace, and than a Go rank has.
    note("saved")

def stubborn():
    print("from Python")
    ctypes.CDLL(None).puts(b"from C")
    while True:
        try:
            time.sleep(1000)
        except sluice.VerdictError:
            note("raised")

if os.environ.get("ON_THREAD"):
    loader = threading.Thread(target=lambda: globals().update(rt=sluice.init()))
    loader.start()
    loader.join()
else:
    rt = sluice.init()
doing = rt.args[rt.rank]
atexit.register(note, "atexit")
try:
    rt.world.barrier().wait()
    if rt.rank == 0:
        while len([name for name in os.listdir() if name.endswith(".ready")]) < rt.size - 1:
            time.sleep(0.01)
        rt.abort("enough")
    open(f"{doing}.ready", "w").close()
    globals()[doing]()
finally:
    note("finally")
"""

DOINGS = ["aborting", "waiting", "asleep", "busy", "saving", "stubborn"]


@pytest.fixture(scope="module")
def ended(launch_once):
    result = launch_once(
        PROGRAM, *DOINGS, ranks=len(DOINGS), flags="-wd:grace 6", env={"PYTHONUNBUFFERED": ""}, status=70
    )
    return result, {path.stem: path.read_text().split() for path in launch_once.folder.glob("*.txt")}


@pytest.mark.parametrize("doing", DOINGS[:4])
def test_finally_and_atexit_run(ended, doing):
    assert ended[1][doing] == ["finally", "atexit"]


def test_clean_up_is_left_alone(ended):
    assert ended[1]["saving"] == ["saved", "finally", "atexit"]


def test_a_stuck_rank_ends_itself_and_keeps_its_output(ended):
    result, notes = ended
    assert notes["stubborn"] == ["raised"]
    assert sorted(result.stdout.splitlines()) == ["from C", "from Python"]
    assert "had not exited" not in result.stderr


def test_the_library_may_be_loaded_on_any_thread(launch):
    launch(PROGRAM, "aborting", "asleep", flags="-wd:grace 2", env={"ON_THREAD": "1"}, status=70)
    assert (launch.folder / "asleep.txt").read_text().split() == ["finally", "atexit"]


def test_a_rank_that_the_job_waits_for_is_interrupted_at_once(launch):
    program = """
        import time
        import sluice

        with sluice.init() as rt:
            if rt.rank == 1:
                time.sleep(1000)
            rt.world.barrier().wait()
    """
    result = launch(program, flags="-wd:idle 0.5 -wd:grace 1h", status=70)
    assert "time.sleep(1000)" in result.stderr


@pytest.mark.parametrize(
    ("handler", "status"),
    [
        ("raise", 70),
        ("raise KeyError('while cleaning up')", 70),
        ("wrapped = RuntimeError(f'in C++: {error}')", 70),
        ("wrapped = KeyError('unrelated')", 1),
        ("sys.exit(3)", 3),
    ],
)
def test_exit_status(launch, handler, status):
    program = f"""
        import sys
        import sluice

        try:
            sluice.init().abort("enough")
        except sluice.VerdictError as error:
            print("caught")
            {handler}
        raise wrapped
    """
    assert launch(program, ranks=None, env={"PYTHONUNBUFFERED": ""}, status=status).stdout == "caught\n"


def test_sigterm_ends_a_rank_that_has_had_no_verdict(launch):
    program = "import sluice, time; sluice.init(); print(flush=True); time.sleep(1000)"
    process = launch.start(program, ranks=None)
    process.stdout.readline()
    os.kill(process.pid, signal.SIGTERM)
    launch.finish(process, -signal.SIGTERM)
