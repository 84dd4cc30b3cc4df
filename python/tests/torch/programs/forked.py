"""Runs a function as several ranks. They are forked after torch has been imported, which takes seconds."""

import datetime
import sys
import tempfile
import warnings

import torch.distributed as dist
import torch.multiprocessing as mp

import sluice.torch  # noqa: F401

# The programs use the names that every release of torch has, some of which the latest has deprecated.
warnings.simplefilter("ignore", FutureWarning)


def start(function, size, *args):
    with tempfile.TemporaryDirectory() as folder:
        mp.start_processes(function, (size, f"file://{folder}/store", *args), size, start_method="fork")


def init(rank, size, url, backend="sluice", seconds=60):
    timeout = datetime.timedelta(seconds=seconds)
    dist.init_process_group(backend, init_method=url, rank=rank, world_size=size, timeout=timeout)


def run_checks(rank, size, url, checks):
    init(rank, size, url)
    for name, check in list(checks.items()):
        if name.startswith("check_") and name in (sys.argv[1:] or checks):
            check(rank, size)
            dist.barrier()
            if rank == 0:
                print("passed", name, flush=True)
    dist.destroy_process_group()
