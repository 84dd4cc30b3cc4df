"""Runs examples/mixed, a job of a Go, a C and a Python rank."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/mixed"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    subprocess.run([EXAMPLE / "build", folder], check=True)
    return folder


@pytest.mark.parametrize("nodes", [1, 3])
def test_three_languages_work_in_one_job(launch, built, nodes):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    job = launch(f"exec '{built}'/rank$SLUICE_RANK", python="sh", ranks=3, nodes=nodes, env={"PATH": path})
    assert sorted(job.stdout.splitlines()) == [
        "C asked for twice a sum: Go says 1200, and Python says 120",
        "C received 1 2 3, and its totals are 111 222 333",
        "Go asked for half a sum: C says 3, and Python says 30",
        "Go received 100 200 300, and its totals are 111 222 333",
        "Python asked for ten times a sum: Go says 6000, and C says 60",
        "Python received 10 20 30, and its totals are 111 222 333",
    ]
    assert job.stderr == ""
