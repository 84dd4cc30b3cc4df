"""Runs the programs in programs/, each of which makes many checks in one job, because importing torch takes seconds."""

import importlib.metadata
import re
import socket
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE / "programs"
LOOPBACK = "-ll:interfaces lo"


def torchrun(launch, program, *args, restarts=0, status=0):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} --max-restarts {restarts}".split()
    command = "from torch.distributed.run import main; main()"
    return launch(command, *options, program, *args, ranks=None, flags=LOOPBACK, status=status)


def passed(result):
    return re.findall(r"^passed (\w+)$", result.stdout, re.MULTILINE)


def checks(program):
    return re.findall(r"^def (check_\w+)", program.read_text(), re.MULTILINE)


@pytest.mark.parametrize(("name", "networks"), [("collectives.py", "shm"), ("work.py", "tcp")])
def test_calls(launch, name, networks):
    result = launch(PROGRAMS / name, ranks=None, flags=f"{LOOPBACK} -ll:networks {networks}")
    assert passed(result) == checks(PROGRAMS / name)
    assert "sluice:" not in result.stderr


def test_starting_and_ending(launch):
    result = launch(PROGRAMS / "lifetime.py", ranks=None, flags=LOOPBACK)
    assert passed(result) == checks(PROGRAMS / "lifetime.py")
    assert re.search(r"^sluice watchdog: cause=\S+ culprit=1$", result.stderr, re.MULTILINE)
    assert "ValueError: a bad sample" in result.stderr


def test_training_gives_the_same_numbers_as_on_gloo(launch):
    result = torchrun(launch, PROGRAMS / "train.py", launch.folder, restarts=1)
    assert {"ddp", "fsdp2", "pipeline", "dtensor", "checkpoint"} <= set(passed(result))


def test_the_collective_tests_that_torch_ships(launch):
    subset = (
        r"^test_(all_reduce|reduce|all_gather|gather|scatter|broadcast|send_recv|isend|irecv|sparse)(?!.*(group|prof))"
    )
    result = launch(HERE / "shipped.py", "--backends", "sluice", "--match", subset, ranks=None)
    assert int(re.search(r"sluice: (\d+) passed, \d+ skipped, 0 failed", result.stdout)[1]) >= 25


def test_the_entry_point_spares_the_import(launch):
    if not any(importlib.metadata.distributions(name="sluice-dma")):
        pytest.skip("only an installed package has entry points")
    program = """
        import torch.distributed as dist
        dist.init_process_group("sluice", store=dist.HashStore(), rank=0, world_size=1)
        print(dist.group.WORLD.name())
    """
    assert launch(program, ranks=None).stdout == "sluice\n"
