"""Trains in several ways on Gloo and then on Sluice, and compares the numbers. Start it with torchrun, on two ranks.

A sum of two numbers does not depend on their order, so the two backends must agree in every bit.
"""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset

import sluice.torch  # noqa: F401

RANK = int(os.environ["RANK"])


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(16, 200), nn.Tanh(), nn.Linear(200, 200), nn.Tanh(), nn.Linear(200, 3))


def batches(seed=RANK, workers=0):
    generator = torch.Generator().manual_seed(seed)
    samples = TensorDataset(torch.randn(40, 16, generator=generator), torch.randn(40, 3, generator=generator))
    return DataLoader(samples, 8, num_workers=workers, multiprocessing_context="fork" if workers else None)


def fit(model, loader):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for inputs, targets in loader:
        optimizer.zero_grad()
        losses.append(nn.functional.mse_loss(model(inputs).float(), targets))
        losses[-1].backward()
        optimizer.step()
    state = model.state_dict().values()
    return [loss.detach() for loss in losses] + [t.full_tensor() if hasattr(t, "full_tensor") else t for t in state]


def ddp():
    model = network(RANK).append(nn.BatchNorm1d(3))
    return fit(DistributedDataParallel(model, bucket_cap_mb=0.01, find_unused_parameters=True), batches(workers=2))


def ddp_with_uneven_inputs():
    model = DistributedDataParallel(network())
    with model.join():
        results = fit(model, list(batches())[RANK:])
    return results


def ddp_with_sparse_gradients():
    torch.manual_seed(0)
    model = nn.Sequential(nn.EmbeddingBag(50, 8, sparse=True), nn.Linear(8, 3))
    return fit(DistributedDataParallel(model), [((x.abs() * 10).long() % 50, y) for x, y in batches()])


def ddp_with_hooks():
    def one_bucket_at_a_time(state, bucket):
        future = powerSGD_hook.powerSGD_hook(state, bucket)
        future.wait()
        return future

    halved, compressed = (DistributedDataParallel(network(), bucket_cap_mb=0.001) for _ in range(2))
    halved.register_comm_hook(None, default_hooks.fp16_compress_hook)
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    # On Gloo, the collectives of PowerSGD's buckets race with each other.
    on_gloo = dist.get_backend() == "gloo"
    compressed.register_comm_hook(state, one_bucket_at_a_time if on_gloo else powerSGD_hook.powerSGD_hook)
    return fit(halved, batches()) + fit(compressed, batches())


def sharded(policy, seed=0):
    model, mesh = network(seed), init_device_mesh("cpu", (2,))
    for module in model[0], model[2], model:
        fully_shard(module, mesh=mesh, mp_policy=policy)
    return model


def fsdp2():
    plain, mixed = sharded(MixedPrecisionPolicy()), sharded(MixedPrecisionPolicy(param_dtype=torch.bfloat16))
    return fit(plain, batches(workers=1)) + fit(mixed, batches())


def checkpoint():
    saved, loaded = sharded(MixedPrecisionPolicy()), sharded(MixedPrecisionPolicy(), seed=1)
    fit(saved, batches())
    folder = os.path.join(sys.argv[1], dist.get_backend())
    dcp.async_save(saved.state_dict(), checkpoint_id=folder).result()
    dcp.load(loaded.state_dict(), checkpoint_id=folder)
    torch.testing.assert_close(fit(loaded, []), fit(saved, []), rtol=0, atol=0)
    return fit(loaded, batches())


def pipeline():
    part = network()[:2] if RANK == 0 else network()[2:]
    schedule = Schedule1F1B(PipelineStage(part, RANK, 2, torch.device("cpu")), 4, loss_fn=nn.functional.mse_loss)
    optimizer = torch.optim.SGD(part.parameters(), lr=0.1)
    for inputs, targets in batches(seed=0, workers=1):
        optimizer.zero_grad()
        schedule.step(inputs) if RANK == 0 else schedule.step(target=targets)
        optimizer.step()
    assert not torch.equal(part[0].weight, network()[2 * RANK].weight)
    return list(part.state_dict().values())


def dtensor():
    mesh = init_device_mesh("cpu", (2,))
    model = parallelize_module(network(), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    matrix = distribute_tensor(torch.arange(35.0).view(5, 7), mesh, [Shard(0)])
    moved = [matrix.redistribute(mesh, [placement]).to_local() for placement in (Shard(1), Replicate())]
    return fit(model, batches(seed=0)) + moved


# The first attempt fails, so that the second starts Sluice through a store that has been used for that before.
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" and os.environ["TORCHELASTIC_MAX_RESTARTS"] != "0":
    dist.init_process_group("sluice")
    dist.barrier()
    os._exit(1)

WAYS = [ddp, ddp_with_uneven_inputs, ddp_with_sparse_gradients, ddp_with_hooks, fsdp2, checkpoint, pipeline, dtensor]

dist.init_process_group("gloo")
expected = [way() for way in WAYS]
dist.destroy_process_group()

dist.init_process_group("sluice")
for way, numbers in zip(WAYS, expected, strict=True):
    torch.testing.assert_close(way(), numbers, rtol=0, atol=0)
    if RANK == 0:
        print("passed", way.__name__, flush=True)
dist.destroy_process_group()
