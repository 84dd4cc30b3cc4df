"""Legal programs under watch(), none of which may draw a report. Three ranks run the checks in order."""

import gc
import os
import sys
import threading
import time
import weakref
from datetime import timedelta
from pathlib import Path

import forked
import torch
import torch._dynamo  # DDP imports it, which takes seconds.
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.nn.parallel import DistributedDataParallel

import sluice.torch
from sluice.torch import _job
from sluice.torch._watch_backends import options_of


def check_uneven_all_to_all(rank, size):
    received = torch.empty(sum(range(1, size + 1)))
    dist.all_to_all_single(received, torch.full((size * (rank + 1),), 1.0), list(range(1, size + 1)), [rank + 1] * size)
    assert received.eq(1).all()


def check_lists_that_only_the_root_has(rank, size):
    parts = [torch.zeros(2) for _ in range(size)] if rank == 1 else None
    dist.gather(torch.full((2,), float(rank)), parts, dst=1)
    own = torch.empty(2)
    dist.scatter(own, parts, src=1)
    assert own.eq(rank).all()


def check_different_shapes_and_objects(rank, size):
    dist.all_reduce(torch.ones((6,) if rank else (2, 3)))
    dist.reduce_scatter(torch.empty(2), [torch.ones(2)] * size)
    dist.reduce(torch.ones(2, dtype=torch.complex64), 2)
    objects = [None] * size
    dist.all_gather_object(objects, "x" * 100 * rank)
    assert list(map(len, objects)) == [0, 100, 200]


def check_sparse_tensors(rank, size):
    tensor = (torch.arange(8) <= rank).float().to_sparse()
    dist.all_reduce(tensor)
    assert tensor.to_dense().sum() == 6


def check_coalesced_and_functional_calls(rank, size):
    with dist._coalescing_manager():
        dist.all_reduce(torch.ones(2))
        dist.all_reduce(torch.ones(3))
    assert functional.all_reduce(torch.ones(1), "sum", dist.group.WORLD).item() == size


def check_ddp_with_uneven_inputs(rank, size):
    layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
    model = DistributedDataParallel(layers, find_unused_parameters=True)
    with model.join():
        for _ in range(1 + 2 * rank):
            model(torch.rand(3, 4)).sum().backward()


def check_threads_with_groups_of_their_own(rank, size):
    def work(group, elements):
        for _ in range(50):
            dist.all_reduce(torch.ones(elements), group=group)

    threads = [threading.Thread(target=work, args=(dist.new_group(), elements)) for elements in (1, 2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def check_sub_groups_and_their_end(rank, size):
    for backend in "gloo", "sluice", "cpu:gloo,cuda:sluice", "cpu:sluice,cuda:gloo":
        group = dist.new_group([1, 2], backend=backend)
        if rank > 0:
            tensor = torch.tensor([rank])
            dist.broadcast(tensor, 2, group)
            (dist.send if rank == 1 else dist.recv)(tensor, 3 - rank, group)
            assert tensor.item() == 2
            dist.destroy_process_group(group)
            group = weakref.ref(group)
            gc.collect()
            assert backend != "gloo" or group() is None, "the hook keeps the group alive"


def check_a_backend_without_options_and_a_group_that_torch_does_not_know(rank, size):
    assert options_of([torch._C._distributed_c10d.Backend(rank, size)]) == []
    dist.distributed_c10d._register_process_group("own", dist.ProcessGroup(dist.HashStore(), 0, 1))


def check_messages_out_of_order_and_from_any_source(rank, size):
    group, tensor = dist.new_group(), torch.zeros(1)
    if rank == 1:
        dist.send(tensor, 0, group, tag=1)
        dist.send(tensor, 0, group, tag=2)
    elif rank == 0:
        last = dist.irecv(torch.zeros(1), 1, group, tag=2)
        dist.recv(tensor, 1, group, tag=1)
        last.wait()
    # Rank 1 sends first, but with a tag that the receive from any source does not take.
    early = dist.isend(tensor, 0, group, tag=4) if rank == 1 else None
    dist.barrier()
    if rank == 0:
        assert dist.recv(tensor, group=group, tag=3) == 2
        dist.recv(tensor, 1, group, tag=4)
    elif rank == 1:
        early.wait()
    else:
        dist.send(tensor, 0, group, tag=3)


def check_a_rank_that_runs_ahead_is_held_back(rank, size):
    """The test sets -ll:inflight 64, so rank 0 cannot get through its calls before the others have begun."""
    flag = Path("rank 0 has made all its calls")
    if rank > 0:
        time.sleep(0.3)
        assert not flag.exists()
    works = [dist.broadcast(torch.ones(1), 0, async_op=True) for _ in range(700)]
    if rank == 0:
        flag.touch()
    for work in works:
        work.wait()


def check_a_barrier_with_a_timeout_of_its_own(rank, size):
    group = dist.new_group()
    dist.barrier(group)
    dist.set_timeout(timedelta(seconds=0.2), group)
    time.sleep(0.8 if rank == 0 else 0)
    dist.barrier(group, timeout=timedelta(seconds=60))


def check_a_forked_child(rank, size):
    child = os.fork()
    if child == 0:
        os.kill(os.getpid(), 15)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -15


def main(rank, size, url):
    assert sluice.torch.watch()
    forked.init(rank, size, url, "gloo")
    assert sluice.torch.watch()
    for name, check in list(globals().items()):
        if name.startswith("check_") and name in (sys.argv[1:] or [name]):
            check(rank, size)
            dist.barrier()
            if rank == 0:
                print("passed", name, flush=True)

    # destroy_process_group must not wait for the other ranks, since rank 0 here waits for rank 2 to get past it.
    while rank == 0 and not Path("destroyed").exists():
        time.sleep(0.01)
    dist.destroy_process_group()
    if rank == 2:
        Path("destroyed").touch()
        return

    # Two ranks go on in a new job. One ends long before the other, and neither calls destroy_process_group.
    forked.init(1 - rank, 2, url + "2", "gloo")
    assert _job.world().runtime.size == 2
    dist.barrier()
    if rank == 0:
        dist.set_timeout(timedelta(seconds=1))
        time.sleep(2.5)
        print("finished last", flush=True)


forked.start(main, 3)
