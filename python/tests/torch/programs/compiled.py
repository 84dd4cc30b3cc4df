"""Calls torch.distributed from a function under torch.compile, on Sluice and then on Gloo under watch()."""

import forked
import torch
import torch._dynamo
import torch.distributed as dist
from torch._dynamo.convert_frame import register_bytecode_hook

import sluice.torch


def step(tensor, rank):
    tensor = tensor + rank
    dist.all_reduce(tensor)  # The compiler puts this call in its graph, and leaves the others to Python.
    dist.barrier(dist.new_group())
    dist.all_reduce(tensor, async_op=True).wait()
    (dist.isend if rank == 0 else dist.irecv)(tensor, 1 - rank).wait()
    return tensor + 1


def main(rank, size, url):
    files = set()
    register_bytecode_hook(lambda code, _: files.add(code.co_filename))
    for backend in "sluice", "gloo":
        forked.init(rank, size, url + backend, backend)
        assert torch.compile(step, backend="eager")(torch.ones(1), rank).item() == 7
        dist.destroy_process_group()
        if not hasattr(dist.ProcessGroup, "register_pre_hook"):
            break
        sluice.torch.watch()
    assert __file__ in files
    assert not [file for file in files if file.startswith(sluice.__path__[0])]


forked.start(main, 2)
