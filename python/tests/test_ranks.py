"""Runs the checks in ranks/, for which every rank of a job runs pytest."""

from pathlib import Path

import pytest

RUN = Path(__file__).parent / "ranks" / "run.py"


@pytest.mark.parametrize(("ranks", "nodes"), [(2, 1), (3, 3)], ids=["shared memory", "tcp"])
def test_operations(launch, ranks, nodes):
    launch(RUN, "copies", "collectives", "messages", "tasks", "events", ranks=ranks, nodes=nodes)


def test_arrays(launch):
    launch(RUN, "arrays", "views", "lifetimes", "mistakes", "encoding", ranks=None)


def test_torch_tensors(launch):
    launch(RUN, "tensors", ranks=None)


def test_gpu_arrays(launch, cuda_standin):
    launch(RUN, "gpu", flags="-ll:gpu_ids 0,1", env={**cuda_standin, "CUDA_MODULE_LOADING": "EAGER"})
