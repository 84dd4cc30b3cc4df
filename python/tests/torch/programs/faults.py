"""Runs DDP jobs of three ranks in which rank 1 has a fault, and prints what became of each as JSON.

    faults.py BACKEND/FAULT[/agent] ...

BACKEND is "sluice", or "gloo" for Gloo under watch(). The ranks are forked, so torch is imported once. They have no
launcher, unless the name ends in /agent: then they run under the agent that torchrun uses.
"""

import _thread
import ctypes
import itertools
import json
import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch._dynamo  # DDP imports it, which takes seconds.
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch
from torch.nn.parallel import DistributedDataParallel

import sluice
import sluice.torch

RANKS = 3
JOBS_AT_ONCE = 10


def killed(model):
    os.kill(os.getpid(), signal.SIGKILL)


def stopped(model):
    os.kill(os.getpid(), signal.SIGSTOP)


def absent(model):
    time.sleep(600)  # the line of absent


def spinning(model):
    while True: pass  # the line of spinning  # noqa: E701  # fmt: skip


def holding_the_gil(model):
    ctypes.PyDLL(None).sleep(600)  # the line of holding_the_gil


def mismatched(model):
    dist.barrier(model.process_group)  # the line of mismatched


def threaded(model):
    """The others run their backward pass as torch does on a GPU, on a thread that has no line of the program."""
    dist.barrier()


def backward_on_a_thread(loss):
    _thread.start_new_thread(loss.backward, ()), time.sleep(600)  # the line of the waiting thread


def resized(model):
    dist.all_reduce(torch.ones(100_000), group=model.process_group)  # the line of resized


def raising(model):
    raise ValueError("a bad sample")  # the line of raising


def leaving(model):
    dist.destroy_process_group()  # the line of leaving
    sys.exit()


def exiting(model):
    sys.exit()


def receiving(model):
    """Rank 1 is absent only because rank 2 is."""
    dist.recv(torch.ones(1), 2)  # the line of receiving


def train(name, store):
    backend, fault = name.split("/")[:2]
    rank = int(os.environ["RANK"])
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A rank that torchrun starts does not inherit the agent's handler.
    # The faults cover each order of watch(), init_process_group and new_group.
    if backend == "gloo" and fault not in ("mismatched", "stopped"):
        sluice.torch.watch()
    dist.init_process_group(backend, store=dist.FileStore(store, RANKS), rank=rank, world_size=RANKS)
    group = dist.new_group() if fault in ("mismatched", "resized") else None
    sluice.torch.watch()
    model = DistributedDataParallel(torch.nn.Linear(8, 8), process_group=group)
    try:
        for step in itertools.count():  # A stopped rank is resumed after the verdict, and may then finish its step.
            if step == 3:
                dist.set_timeout(timedelta(seconds=600 if fault == "stopped" else 8))
                if rank == 1:
                    time.sleep(0.7)  # The others are waiting for it by the time of its fault.
                    globals()[fault](model)
                elif rank == 2 and fault == "receiving":
                    absent(model)
                elif fault == "threaded":
                    backward_on_a_thread(model(torch.ones(8)).sum())
            model(torch.ones(8)).sum().backward()  # the line of the step
    except RuntimeError as error:
        print(f"rank {rank} caught {type(error).__name__}", flush=True)
        if fault == "mismatched":
            call_until_refused(rank)
        raise


def call_until_refused(rank):
    """Gloo's error may come from a peer that has the verdict a moment before this rank does."""
    while True:
        try:
            dist.barrier()
        except sluice.VerdictError as error:
            print(f"rank {rank} was refused with {error.report.cause}", flush=True)
            return
        except RuntimeError:
            time.sleep(0.01)


def start_rank(name, store, rank):
    """Unlike multiprocessing, this lets the rank end as a program does, with its exit handlers."""
    pid = os.fork()
    if pid == 0:
        os.environ["RANK"] = str(rank)
        train(name, store)
        sys.exit()
    return pid


def run_job(name):
    folder = Path(name.replace("/", "-")).resolve()
    folder.mkdir()
    os.chdir(folder)
    output = os.open("output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    store, statuses = str(folder / "store"), []
    if "/agent" in name:
        config = LaunchConfig(
            1, 1, RANKS, run_id="faults", rdzv_backend="static", rdzv_endpoint="127.0.0.1:0", rdzv_configs={"rank": 0},
            local_addr="127.0.0.1", max_restarts=0, start_method="fork", logs_specs=DefaultLogsSpecs(str(folder)),
        )  # fmt: skip
        try:
            elastic_launch(config, train)(name, store)
        except ChildFailedError as error:
            statuses = [failure.exitcode for failure in error.failures.values()]
    else:
        pids = [start_rank(name, store, rank) for rank in range(RANKS)]
        statuses = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
    Path("result").write_text(json.dumps({"statuses": statuses, "output": Path("output").read_text()}))
    os._exit(0)


running = 0
for name in sys.argv[1:]:
    if running == JOBS_AT_ONCE:
        os.wait()
        running -= 1
    if os.fork() == 0:
        run_job(name)
    running += 1
for _ in range(running):
    os.wait()
print(json.dumps({name: json.loads(Path(name.replace("/", "-"), "result").read_text()) for name in sys.argv[1:]}))
