"""Fixtures that run Python programs as the ranks of a job.

The tests use whichever sluice package Python finds: an installed wheel, or else the source tree after python/develop
with PYTHONPATH=python/src.
"""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import sluice

TESTS = Path(__file__).resolve().parent
REPOSITORY = TESTS.parent.parent
COMMAND = Path(sluice.__file__).resolve().parent / "_native" / "sluice"


class Launcher:
    """Runs programs in a temporary folder, and ends whatever they leave running."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []

    def environment(self, extra=None):
        """Returns the environment of a rank, which can import the modules beside the tests."""
        inherited = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith("SLUICE_")},
            "PYTHONPATH": os.pathsep.join([*inherited, str(TESTS)]),
            "PYTHONUNBUFFERED": "1",
            "XDG_STATE_HOME": str(self.folder / "state"),
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            **(extra or {}),
        }

    def start(self, program, *args, ranks=2, nodes=1, flags="", env=None, python=sys.executable):
        """Starts a program, which is source text or a Path. With ranks=None it runs alone, with no launcher."""
        if not isinstance(program, Path):
            path = self.folder / f"program{len(self.processes) or ''}.py"
            path.write_text(textwrap.dedent(program))
            program = path
        launcher = [] if ranks is None else [COMMAND, "run", "-n", ranks, "-nodes", nodes, "--"]
        process = subprocess.Popen(
            [str(word) for word in [*launcher, python, program, *args]],
            cwd=self.folder,
            env=self.environment({"SLUICE_ARGS": flags, **(env or {})}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    def finish(self, process, status=0, timeout=120):
        """Returns a CompletedProcess, once it has checked the exit status. With status=None any will do."""
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired as expired:
            pytest.fail(f"still running after {timeout} s:\n{(expired.stderr or b'').decode()}")
        assert status in (None, process.returncode), f"exit status {process.returncode}:\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def __call__(self, program, *args, status=0, timeout=120, **options):
        return self.finish(self.start(program, *args, **options), status, timeout)

    def close(self):
        for process in self.processes:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.__exit__(None, None, None)


@pytest.fixture
def launch(tmp_path):
    """launch(program, ranks=2, nodes=1, flags="", status=0) runs a job through `sluice run`, and returns its output."""
    with contextlib.closing(Launcher(tmp_path)) as launcher:
        yield launcher


@pytest.fixture(scope="module")
def launch_once(tmp_path_factory):
    """Is launch for a fixture whose one job serves all the tests of a module."""
    with contextlib.closing(Launcher(tmp_path_factory.mktemp("job"))) as launcher:
        yield launcher


@pytest.fixture(scope="session")
def cuda_standin(tmp_path_factory):
    """The environment in which a rank loads the stand-in for the CUDA driver, which has two GPUs."""
    folder = tmp_path_factory.mktemp("cuda")
    for source, name in ("standin", "libcuda.so.1"), ("nvml", "libnvidia-ml.so.1"):
        files = sorted((REPOSITORY / "internal/testing/gputest/testdata" / source).glob("*.c"))
        flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-Wl,-z,nodelete"]
        subprocess.run(["gcc", *flags, "-o", folder / name, *files], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}
