"""A forked child works, and hides no death."""

import os
import socket
import subprocess

import pytest


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_child_keeps_the_arrays_and_nothing_else(launch, nodes):
    program = """
        import multiprocessing, os, socket, subprocess
        import numpy
        import sluice

        def describe(fd):
            try:
                with open(f"/proc/self/fdinfo/{fd}") as info:
                    return os.readlink(f"/proc/self/fd/{fd}"), "lock:" in info.read()
            except FileNotFoundError:
                return "", False

        def held():
            files = [describe(fd) for fd in os.listdir("/proc/self/fd")]
            return sorted(name for name, is_locked in files if is_locked or name.startswith("socket:"))

        def shared_files():
            with open("/proc/self/maps") as maps:
                return {line.split()[4] for line in maps if "memfd:sluice" in line}

        def child():
            assert held() == own_sockets, held()
            assert len(shared_files()) == 1
            assert (numpy.asarray(array) == 7).all()
            try:
                rt.world.barrier()
            except sluice.Error as error:
                assert "forked" in str(error)
            else:
                raise AssertionError("the child has called Sluice")

        pair = socket.socketpair()
        own_sockets = held()
        with sluice.init() as rt:
            region = rt.alloc(1 << 20, "int32")
            other = rt.world.all_gather_value(region)[1 - rt.rank]
            rt.copy(other, numpy.full(1 << 20, 7, "int32")).wait()
            rt.world.barrier().wait()
            array = numpy.asarray(region)
            assert len(held()) > len(own_sockets) + 3

            worker = multiprocessing.get_context("fork").Process(target=child)
            worker.start()
            worker.join()
            assert worker.exitcode == 0
            pid = os.fork()
            if pid == 0:
                raise SystemExit(5)  # It unwinds through the with statement, and runs the exit handlers.
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 5
            assert os.system("true") == 0 and subprocess.run("false").returncode == 1

            rt.copy(other, numpy.full(1 << 20, 8, "int32")).wait()
            assert rt.world.all_reduce_value(1) == 2 and (array == 8).all()
    """
    launch(program, nodes=nodes)


def test_a_child_hides_no_death(launch):
    """There is no launcher, and a time namespace keeps the ranks from checking each other's processes.

    So, as between two hosts, only the closing of its sockets can prove a rank dead.
    """
    unshare = ["unshare", "--map-root-user", "--time", "--fork"]
    if subprocess.run([*unshare, "true"]).returncode != 0:
        pytest.skip("this user cannot make a time namespace")
    program = """
        import os, signal, sys, time
        import sluice

        if sys.argv[1:]:
            os.execvp(sys.argv[1], [*sys.argv[1:], sys.executable, __file__])
        rt = sluice.init()
        rt.world.barrier().wait()
        if rt.rank == 1:
            if os.fork() == 0:
                time.sleep(1000)
            os.kill(os.getpid(), signal.SIGKILL)
        rt.world.barrier().wait()
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        root = f"127.0.0.1:{probe.getsockname()[1]}"
    job = {"SLUICE_SIZE": "2", "SLUICE_ROOT": root, "SLUICE_TOKEN": os.urandom(16).hex()}
    launch.start(program, *unshare, ranks=None, env={**job, "SLUICE_RANK": "1", "SLUICE_NODE": "b"})
    report = launch(program, ranks=None, env={**job, "SLUICE_RANK": "0", "SLUICE_NODE": "a"}, status=70).stderr
    assert "cause=peer-lost culprit=1" in report and "it closed its connection, and no longer listens" in report
