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
    assert re.search(r"called Abort .*KeyError: 'a bad sample on sluice' \(raised at \S*lifetime.py:", result.stderr)
    assert result.stderr.count('raise KeyError(f"a bad sample') == result.stderr.count("cause=aborted culprit=1")


def test_training_gives_the_same_numbers_as_on_gloo(launch):
    result = torchrun(launch, PROGRAMS / "train.py", launch.folder, restarts=1)
    assert {"ddp", "fsdp2", "pipeline", "dtensor", "checkpoint"} <= set(passed(result))


def test_the_collective_tests_that_torch_ships(launch):
    names = [
        *("all_reduce_sum", "all_reduce_coalesced_max", "sparse_all_reduce_sum", "reduce_product", "broadcast"),
        *("all_gather_complex", "all_gather_coalesced_with_empty", "gather", "scatter_checks", "scatter_object_list"),
        *("all_to_all", "all_to_all_single_unequal_split", "send_recv_any_source", "batch_isend_irecv_gloo_tags"),
    ]
    options = ["--backends", "sluice", "--ranks", 3, "--match", f"^test_({'|'.join(names)})$"]
    result = launch(HERE / "shipped.py", *options, ranks=None)
    assert f"sluice: {len(names)} passed, 0 skipped, 0 failed" in result.stdout


def test_calls_from_compiled_functions(launch):
    launch(PROGRAMS / "compiled.py", ranks=None, flags=LOOPBACK)


def test_gpu_memory_is_used_after_the_streams_work(launch, cuda_standin):
    launch(PROGRAMS / "gpu.py", ranks=None, flags=LOOPBACK, env=cuda_standin)


def test_the_program_of_the_guide(launch):
    (program,) = re.findall(r"```python\n(.*?)```", (HERE.parents[2] / "docs/pytorch.md").read_text(), re.DOTALL)
    (launch.folder / "train.py").write_text(program)
    loss = re.fullmatch(r"mean loss: (\S+)\n", torchrun(launch, "train.py").stdout)
    assert float(loss[1]) < 0.001


def test_the_entry_point_spares_the_import(launch):
    if not any(importlib.metadata.distributions(name="sluice-dma")):
        pytest.skip("only an installed package has entry points")
    program = """
        import torch.distributed as dist
        dist.init_process_group("sluice", store=dist.HashStore(), rank=0, world_size=1)
        print(dist.group.WORLD.name())
    """
    assert launch(program, ranks=None).stdout == "sluice\n"
