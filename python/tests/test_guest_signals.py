"""Python's signal handlers, and those of other libraries, work beside Go's in either order of loading."""

import signal

import pytest

PROGRAM = """
import ctypes, faulthandler, mmap, resource, sys, tempfile
import sluice

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for step in sys.argv[1:]:
    if step == "sluice":
        rt = sluice.init([])
    elif step == "load":
        sluice._library.load()
    elif step == "mpi":
        from mpi4py import MPI
    else:
        getattr(faulthandler, step)()

with tempfile.TemporaryFile() as file:
    file.truncate(1 << 20)
    source = rt.attach(mmap.mmap(file.fileno(), 0))
    file.truncate(0)
    try:
        rt.copy(bytearray(1 << 20), source).wait()
    except sluice.InvalidError:
        print("recovered")

def crash():
    ctypes.string_at(8)

crash()
"""

# Open MPI starts by itself, and uses no network.
ALONE = {"OMPI_MCA_btl": "self", "OMPI_MCA_pml": "ob1", "PMIX_MCA_ptl_base_if_include": "lo", "UCX_TLS": "self"}


@pytest.mark.parametrize(
    ("steps", "sign"),
    [
        ("sluice", ""),
        ("enable sluice", "in crash"),
        ("sluice enable", "in crash"),
        ("enable sluice disable", ""),
        ("mpi sluice", "Signal: Segmentation fault"),
        ("load mpi sluice", "Signal: Segmentation fault"),
        ("sluice mpi", ""),  # Open MPI finds the library's handler, and so does not install its own.
    ],
)
def test_a_fault_goes_to_whoever_caused_it(launch, steps, sign):
    if "mpi" in steps:
        pytest.importorskip("mpi4py")
    result = launch(PROGRAM, *steps.split(), ranks=None, env=ALONE, status=-signal.SIGSEGV)
    assert result.stdout == "recovered\n"
    assert sign in result.stderr and "goroutine" not in result.stderr
    assert bool(sign) == bool(result.stderr)


def test_handlers_run_while_the_rank_communicates(launch):
    program = """
        import collections, os, signal, subprocess
        import sluice

        calls = collections.Counter()

        def count(*numbers):
            for number in numbers:
                signal.signal(number, lambda number, _: calls.update([number]))

        @sluice.task
        def end_a_child() -> int:
            with subprocess.Popen(["sleep", "1000"]) as child:
                child.terminate()
            return child.returncode

        count(signal.SIGALRM, signal.SIGURG)
        with sluice.init() as rt:
            assert end_a_child.spawn(rt, rt.rank).result() == -signal.SIGTERM
            with open("/proc/self/status") as status:
                ignored = next(int(line.split()[1], 16) for line in status if line.startswith("SigIgn"))
            assert ignored >> (signal.SIGPIPE - 1) & 1

            count(signal.SIGPROF, signal.SIGCHLD, signal.SIGUSR1)
            signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
            signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
            while rt.world.all_reduce_value(int(len(calls) < 5 or min(calls.values()) < 10)):
                os.kill(os.getpid(), signal.SIGURG)
                os.kill(os.getpid(), signal.SIGUSR1)
                os.system("true")
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.setitimer(signal.ITIMER_PROF, 0)
    """
    assert launch(program).stderr == ""
