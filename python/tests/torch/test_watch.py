"""watch(), and the reports of DDP jobs with a fault, both under watch() and on Sluice's own backend."""

import json
import re
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from test_backend import LOOPBACK, PROGRAMS, checks, passed, torchrun

FAULTS = PROGRAMS / "faults.py"
GUIDE = Path(__file__).resolve().parents[3] / "docs" / "pytorch-watch.md"

# Each fault's cause and culprit, and the lines of faults.py that its report must show. The slowest come first.
REPORTS = {
    "holding_the_gil": ("app-stalled", 1, "the step", "holding_the_gil"),
    "spinning": ("app-stalled", 1, "the step", "spinning"),
    "absent": ("app-stalled", 1, "the step", "absent"),
    "receiving": ("app-stalled", 2, "the step", "receiving", "absent"),
    "stopped": ("peer-stalled", 1, "the step"),
    "killed": ("peer-lost", 1, "the step"),
    "mismatched": ("collective-mismatch", 1, "the step", "mismatched"),
    "threaded": ("collective-mismatch", 1, "the waiting thread"),
    "resized": ("collective-mismatch", 1, "the step", "resized"),
    "leaving": ("collective-mismatch", 1, "the step", "leaving"),
    "exiting": ("collective-mismatch", 1, "the step"),
    "raising": ("aborted", 1, "raising"),
}
JOBS = [
    f"{backend}/{fault}"
    for fault in REPORTS
    for backend in ("gloo", "sluice")
    if backend == "gloo" or fault not in ("holding_the_gil", "spinning", "leaving", "exiting", "raising")
]
JOBS += ["gloo/stopped/agent", "gloo/killed/agent", "sluice/killed/agent", "gloo/resized/agent"]


@pytest.fixture(scope="module")
def jobs(launch_once):
    flags = f"{LOOPBACK} -wd:warn 2 -wd:timeout 3 -wd:grace 4"
    return json.loads(launch_once(FAULTS, *JOBS, ranks=None, flags=flags).stdout)


def line_of(name):
    lines = FAULTS.read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if f"# the line of {name}" in line]
    return f"faults.py:{number}"


def only_report(output):
    reports = re.findall(r"^sluice watchdog: .*\n(?:  .*\n)+", output, re.MULTILINE)
    assert len(reports) == 1, output
    return reports[0]


@pytest.mark.parametrize("name", JOBS)
def test_a_fault_is_reported_with_its_python_line(jobs, name):
    backend, fault = name.split("/")[:2]
    cause, culprit, *lines = REPORTS[fault]
    output, statuses = jobs[name]["output"], jobs[name]["statuses"]
    report = only_report(output)
    assert report.startswith(f"sluice watchdog: cause={cause} culprit={culprit}\n"), output
    for line in lines:
        assert re.search(line_of(line) + r"\b", report), output
    if cause == "app-stalled":
        assert f"looks like app-stalled of rank {culprit}; it becomes a verdict" in output[: output.index(report)]
        assert "sluice_group_named_barrier" not in report
    assert "Timed out" not in output

    # Gloo aborts a rank that is sent too much, but the others must get to their except blocks.
    aborted = output.count("terminate called")
    assert fault == "resized" or not aborted
    error = "VerdictError" if backend == "sluice" else "(RuntimeError|VerdictError)"
    assert len(re.findall(f"rank [02] caught {error}", output)) >= 2 - aborted, output
    if fault == "mismatched":
        assert output.count("was refused with collective-mismatch") == 3, output
    if name.endswith("/agent"):
        assert "forcefully exiting" not in output  # That is how it ends a stopped rank, after 30 s.
    else:
        signals = {"killed": {-signal.SIGKILL}, "resized": {-signal.SIGABRT}}.get(fault, set())
        assert set(statuses) - signals == {70}, output


def test_forked_jobs_have_their_own_ids(jobs):
    ids = [re.search(r"/sluice-(\w{8})$", job["output"], re.MULTILINE)[1] for job in jobs.values()]
    assert len(set(ids)) == len(ids)


def test_legal_programs_draw_no_report(launch):
    program = PROGRAMS / "watched.py"
    result = launch(program, ranks=None, flags=f"{LOOPBACK} -ll:inflight 64")
    assert passed(result) == checks(program)
    assert "finished last" in result.stdout
    assert "sluice" not in result.stderr


def test_the_guides_program_under_torchrun(launch):
    program = launch.folder / "train.py"
    program.write_text(re.search(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1])
    result = torchrun(launch, program, "kill", status=1)
    report = only_report(result.stderr)
    assert report.startswith("sluice watchdog: cause=peer-lost culprit=1\n")
    assert re.search(r"rank 0 last called all_reduce\[1049600 x float32\] at train\.py:21", report)


def test_names_and_a_torch_without_hooks(monkeypatch):
    import torch
    import torch.distributed as dist

    import sluice.torch
    from sluice.torch._watch_calls import name_collective

    # NCCL allows these uneven calls, which Gloo cannot run.
    parts = [torch.ones(1), torch.ones(2, 2)]
    for own in parts:
        gather = SimpleNamespace(input_tensors=[own], output_tensors=parts, root=-1)
        assert name_collective("ALLGATHER", gather, [4, 7]) == b"all_gather[5 x float32]"
        scatter = SimpleNamespace(input_tensors=parts, output_tensors=[own], root=-1)
        assert name_collective("REDUCE_SCATTER", scatter, [4, 7]) == b"reduce_scatter[5 x float32]"
    rooted = SimpleNamespace(input_tensors=[torch.ones(3, dtype=torch.int64)], root=1)
    assert name_collective("BROADCAST", rooted, [4, 7]) == b"broadcast[3 x int64] from rank 7"

    monkeypatch.delattr(dist.ProcessGroup, "register_pre_hook")
    with pytest.warns(RuntimeWarning, match="is not watching this job: torch .* has no collective hooks"):
        assert sluice.torch.watch() is False
