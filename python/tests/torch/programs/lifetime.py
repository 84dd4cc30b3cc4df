"""Checks the ways in which a job starts and ends. Each check has new processes."""

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from datetime import timedelta

import forked
import psutil
import pytest
import torch
import torch._dynamo  # DDP imports this, which takes seconds in each process.
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import sluice.torch
from sluice.torch._rendezvous import StoreExchange


def total(group=None):
    tensor = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(tensor, group=group)
    return tensor.item()


def check_init_again_with_the_same_store(rank, size, url):
    store, held = dist.FileStore(url.removeprefix("file://"), -1), []
    for turn in range(4):
        dist.init_process_group("sluice", store=store, rank=(rank + turn) % size, world_size=size)
        assert total() == total(dist.new_group()) == 6
        dist.all_reduce(torch.ones(1 << 20), async_op=True).get_future()
        dist.destroy_process_group()
        process = psutil.Process()
        held.append((process.num_fds(), sum("memfd" in m.path for m in process.memory_maps(False))))
        assert threading.active_count() == 1
    assert held[-1] == held[0]


def check_beside_the_programs_own_runtime(rank, size, url):
    store = dist.FileStore(url.removeprefix("file://") + "-own", -1)

    def all_gather(own):
        store.set(str(size - 1 - rank), own)
        return [store.get(str(r)) for r in range(size)]

    with sluice.init([], rendezvous=sluice.Rendezvous(size - 1 - rank, size, all_gather)) as rt:
        forked.init(rank, size, url)
        assert (total(), rt.world.all_reduce_value(1)) == (6, size)
        dist.destroy_process_group()
        assert rt.world.all_reduce_value(1) == size


def check_groups_in_a_job_on_gloo(rank, size, url):
    forked.init(rank, size, url, "gloo")
    for members in [0, 2], [1, 2]:
        group = dist.new_group(members, backend="sluice")
        if rank in members:
            assert (group.name(), total(group)) == ("sluice", sum(members) + 2)
    dist.destroy_process_group()


def check_one_group_with_two_backends(rank, size, url):
    if torch.__version__ < "2.14":
        with pytest.raises(RuntimeError, match="cannot combine"):
            forked.init(rank, size, url, "cpu:sluice,cuda:gloo")
        return
    forked.init(rank, size, url, "cpu:sluice,cuda:gloo")
    world = dist.group.WORLD
    assert [world._get_backend(torch.device(device)).name() for device in ("cpu", "cuda")] == ["sluice", "gloo"]
    model = DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.tensor([float(rank)])).backward()
    assert (total(), total(dist.new_group()), model.module.weight.grad.item()) == (6, 6, 1)
    assert total(world.split_group([0, 2] if rank != 1 else [1], group_name=f"half {rank % 2}")) == (4, 2, 4)[rank]
    dist.monitored_barrier(timeout=timedelta(seconds=60))
    dist.destroy_process_group()


def check_two_backends_in_debug_mode(rank, size, url):
    if torch.__version__ >= "2.14":
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        forked.init(rank, size, url, "cpu:sluice,cuda:gloo")
        assert total() == 6
        dist.destroy_process_group()
        assert not sluice.torch._group._device_backends


def check_exit_without_destroying_the_group(rank, size, url):
    forked.init(rank, size, url)
    dist.irecv(torch.ones(1), (rank + 1) % size).get_future()
    dist.all_reduce(torch.ones(1 << 20), async_op=True).get_future().then(lambda future: future.value()[0].sum())


def check_destroying_the_group_does_not_hold_up_an_exception(rank, size, url):
    store = dist.FileStore(url.removeprefix("file://"), -1)
    store.set_timeout(timedelta(seconds=20))
    dist.init_process_group("sluice", store=store, rank=rank, world_size=size)
    with contextlib.suppress(ZeroDivisionError):
        try:
            1 / 0 if rank == 1 else store.wait(["caught"])
        finally:
            dist.destroy_process_group()
    store.set("caught", "")
    dist.init_process_group("sluice", store=store, rank=rank, world_size=size)
    assert total() == 6


def check_the_timeout_of_a_message_counts_only_in_a_wait(rank, size, url):
    forked.init(rank, size, url)
    group = dist.new_group(timeout=timedelta(seconds=0.1))
    assert group._get_backend(torch.device("cpu")).options._timeout == timedelta(seconds=0.1)
    if rank != 2:
        work = dist.irecv(torch.ones(1), 2, group) if rank == 0 else dist.isend(torch.ones(1), 2, group)
        with pytest.raises(TimeoutError):
            work.wait(timedelta(seconds=1))
    dist.barrier()
    if rank == 2:
        time.sleep(0.4)  # By now the others have posted their timers.
        dist.send(torch.ones(1), 0)
        dist.recv(torch.ones(1), 1)
    else:
        dist.recv(torch.ones(1), 2) if rank == 0 else dist.send(torch.ones(1), 2)
    dist.destroy_process_group()


def check_ctrl_c_ends_a_backward_pass(rank, size, url):
    forked.init(rank, size, url)
    model = DistributedDataParallel(torch.nn.Linear(1, 1))
    loss, control = model(torch.ones(1)), dist.new_group()
    if rank == 0:
        main = threading.main_thread().ident
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.

        def interrupt():
            while sys._current_frames()[main].f_code is not sluice.Event.wait.__code__:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            loss.backward()
    dist.barrier(control)
    if rank != 0:
        loss.backward()
    dist.destroy_process_group()


def check_an_absent_rank_is_named_at_the_start(rank, size, url):
    if rank == 0:
        with pytest.raises(dist.DistStoreError, match=r"0.1 s for ranks \[1, 2\]"):
            forked.init(rank, size, url, seconds=0.1)


def check_an_abandoned_start_leaves_nothing_harmful(rank, size, url):
    store = dist.FileStore(url.removeprefix("file://"), -1)
    for turn in range(size):
        if turn == rank:
            with pytest.raises(dist.DistStoreError):
                StoreExchange(store, rank, size, 0.01).all_gather(b"old")
            store.set(f"turn {turn}", "over")
        store.wait([f"turn {turn}"])
    assert StoreExchange(store, rank, size, 60).all_gather(b"%03d" % rank) == [b"000", b"001", b"002"]


def fail_on_one_rank(rank, size, url):
    forked.init(rank, size, url)
    try:
        if rank == 1:
            raise ValueError("a bad sample")
        dist.recv(torch.ones(1), 1) if rank == 0 else total()
    finally:
        dist.destroy_process_group()


def fail_under_spawn(rank, size, url, backend):
    if backend == "gloo":
        sluice.torch.watch()
    forked.init(rank, size, url, backend)
    if rank == 1:
        raise KeyError(f"a bad sample on {backend}")
    dist.barrier()


def statuses(function, size=3):
    with tempfile.TemporaryDirectory() as folder:
        process = multiprocessing.get_context("fork").Process
        ranks = [process(target=function, args=(rank, size, f"file://{folder}/store")) for rank in range(size)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
    return [rank.exitcode for rank in ranks]


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_") and name in (sys.argv[1:] or [name]):
            assert statuses(check) == [0, 0, 0], name
            print("passed", name, flush=True)
    assert all(statuses(fail_on_one_rank))
    for backend in ["sluice", "gloo"] if torch.__version__ >= "2.14" else ["sluice"]:
        with pytest.raises(torch.multiprocessing.ProcessRaisedException):
            forked.start(fail_under_spawn, 3, backend)
