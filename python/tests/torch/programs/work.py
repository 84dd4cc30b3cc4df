"""Checks asynchronous work, futures, messages and sub-groups, on four ranks."""

import gc
import threading
import weakref
from datetime import timedelta

import forked
import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh


def number(value, count=1):
    return torch.full((count,), float(value))


def check_collectives_of_a_group_run_in_order(rank, size):
    for tensor in number(1), number(1, 300_000), number(1, 6).view(2, 3).T:
        outputs = [torch.empty_like(tensor) for _ in range(size)]
        for _ in range(5):
            dist.all_reduce(tensor, async_op=True)
        dist.all_gather(outputs, tensor, async_op=True)
        dist.all_reduce(outputs[rank], async_op=True)
        dist.barrier()
        assert [output.unique().item() for output in outputs] == [size ** (6 if r == rank else 5) for r in range(size)]


def check_work_outlasts_a_timeout(rank, size):
    tensor, go = number(1), number(0)
    if rank == 0:
        work = dist.all_reduce(tensor, async_op=True)
        with pytest.raises(RuntimeError, match="AllReduce"):
            work.wait(timedelta(milliseconds=20))
        assert not work.is_completed()
        dist.send(go, 1)
    else:
        if rank == 1:
            dist.recv(go, 0)
        work = dist.all_reduce(tensor, async_op=True)
    while not work.is_completed():
        pass
    assert tensor.item() == size
    assert work.wait() and work.is_success() and work.result()[0] is tensor


def check_tensors_live_just_as_long_as_needed(rank, size):
    tensor = number(rank, 500_000)
    storage = weakref.ref(tensor.untyped_storage())
    outputs = [number(-1, 500_000) for _ in range(size)]
    work = dist.all_gather(outputs, tensor, async_op=True)
    del tensor
    number(-2, 500_000)
    work.wait()
    assert [output.unique().item() for output in outputs] == list(range(size))
    del work
    gc.collect()
    assert storage() is None


def check_callbacks_may_wait_for_further_collectives(rank, size):
    def reduce_again(future, depth=3):
        further = dist.all_reduce(future.value()[0], async_op=True).get_future()
        return further.then(lambda f: reduce_again(f, depth - 1)).wait() if depth else further.wait()[0]

    assert dist.all_reduce(number(1), async_op=True).get_future().then(reduce_again).wait().item() == size**5


def check_a_failure_fails_the_work_and_its_future(rank, size):
    work = dist.isend(number(1, 4), rank + 1) if rank % 2 == 0 else dist.irecv(number(0, 2), rank - 1)
    for wait in work.get_future().then(lambda f: f.value()).wait, work.wait:
        with pytest.raises(RuntimeError, match="4"):
            wait()
    with pytest.raises(RuntimeError):
        torch.futures.wait_all([work.get_future()])
    assert work.is_completed() and not work.is_success()


def check_tags_and_groups_keep_messages_apart(rank, size):
    groups = [dist.group.WORLD, dist.new_group(), dist.new_group(use_local_synchronization=True)]
    channels = [(group, tag) for group in groups for tag in (0, 7, 2**31 - 1, -1)]
    sends = [dist.isend(number(i), (rank + 1) % size, group, tag) for i, (group, tag) in enumerate(channels)]
    for i, (group, tag) in reversed(list(enumerate(channels))):
        tensor = number(-1)
        assert dist.recv(tensor, None, group, tag) == (rank - 1) % size
        assert tensor.item() == i
    for send in sends:
        send.wait()


def check_batches_of_strided_messages(rank, size):
    grid = torch.arange(12.0).view(4, 3) + 100 * rank
    right, left = (rank + 1) % size, (rank - 1) % size
    ops = [dist.P2POp(dist.isend, grid[:3, 2], right), dist.P2POp(dist.irecv, grid[:, 0], left)]
    for work in dist.batch_isend_irecv(ops):
        work.wait()
    assert grid[:, 0].tolist() == [100 * left + 2, 100 * left + 5, 100 * left + 8, 100 * rank + 9]


def check_sub_groups_number_their_members(rank, size):
    group = dist.new_group([1, 3], use_local_synchronization=True)
    if rank in (1, 3):
        tensor = number(rank)
        dist.broadcast(tensor, 3, group)
        assert tensor.item() == 3
        if rank == 3:
            dist.send(tensor, 1, group)
        else:
            assert dist.recv(tensor, group=group) == 3
        dist.destroy_process_group(group)
        with pytest.raises(RuntimeError, match="has been destroyed"):
            group.barrier()
    # torch names groups by a count, which only the members have raised.
    dist.distributed_c10d._world.group_count = 100


def check_meshes_and_splits(rank, size):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("rows", "columns"))
    halves = dist.group.WORLD.split_group([2, 1] if rank in (1, 2) else [3, 0])
    for group, members in [
        (mesh.get_group("rows"), [rank % 2, rank % 2 + 2]),
        (mesh.get_group("columns"), [rank // 2 * 2, rank // 2 * 2 + 1]),
        (halves, [2, 1] if rank in (1, 2) else [3, 0]),
    ]:
        output = number(-1, 2)
        dist.all_gather_into_tensor(output, number(rank), group)
        assert output.tolist() == members


def check_threads_may_use_separate_groups(rank, size):
    def count(group, tensor):
        for _ in range(8):
            dist.all_reduce(tensor, group=group)

    tensors = [number(i + 1) for i in range(3)]
    threads = [threading.Thread(target=count, args=(dist.new_group(), tensor)) for tensor in tensors]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert torch.cat(tensors).tolist() == [size**8, 2 * size**8, 3 * size**8]


def check_monitored_barrier_names_the_late_ranks(rank, size):
    world = dist.group.WORLD  # Before 2.14, torch's function of this name refuses any backend but Gloo.
    world.monitored_barrier()
    if rank == 0:
        with pytest.raises(RuntimeError, match="Ranks 1, 2, 3 failed to pass monitoredBarrier in 50 ms"):
            world.monitored_barrier(timeout=timedelta(milliseconds=50), wait_all_ranks=True)
    dist.barrier()
    if rank != 0:
        with pytest.raises(RuntimeError, match="whose own error names the late ranks"):
            world.monitored_barrier()
    with torch.device("meta"):
        world.monitored_barrier()


def check_a_receive_may_be_left_posted(rank, size):
    dist.irecv(number(0), tag=99).get_future()


if __name__ == "__main__":
    forked.start(forked.run_checks, 4, globals())
