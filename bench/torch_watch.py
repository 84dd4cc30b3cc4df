"""Measures what sluice.torch.watch() adds to a DDP step, and to one collective, on Gloo.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 bench/torch_watch.py

One model trains with the hook of watch() on and off, in pairs of steps in random order, so that a change in the host's
speed affects both alike. Sluice's own threads work in the background, during either kind of step, so the pairs cannot
show their cost. It is measured apart, as their CPU time, and added in full, as on a host that has no core to spare.
"""

import argparse
import os
import random
import statistics
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import sluice.torch
from sluice.torch import _watch, _watch_group


def make_step(args):
    layer = nn.TransformerEncoderLayer(args.width, 4, 4 * args.width, dropout=0.0, batch_first=True)
    model = DistributedDataParallel(nn.TransformerEncoder(layer, args.layers))
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(args.batch, args.tokens, args.width)

    def step():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def seconds_of(function, calls=1):
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return time.perf_counter() - start


def compare(function, pairs):
    """Returns the median seconds of a plain call, the median seconds that the hook adds, and their standard error."""
    group, order = dist.group.WORLD, random.Random(0)
    hook = _watch._watchers[group.group_name]._before_call
    plain, added = [], []
    for _ in range(pairs):
        times = {}
        for watched in order.sample([False, True], 2):
            if not watched:
                group.unregister_pre_hook(_watch_group._HOOK_ID)
            times[watched] = seconds_of(function)
            group.register_pre_hook(_watch_group._HOOK_ID, hook)
        plain.append(times[False])
        added.append(times[True] - times[False])
    medians = [statistics.median(order.choices(added, k=pairs)) for _ in range(200)]
    return statistics.median(plain), statistics.median(added), statistics.stdev(medians)


def background_seconds(function, calls, other_threads):
    """Returns the CPU time of Sluice's threads for each call."""

    def used():
        threads = set(os.listdir("/proc/self/task")) - other_threads
        return sum(int(Path(f"/proc/self/task/{each}/schedstat").read_text().split()[0]) for each in threads) / 1e9

    before = used()
    seconds_of(function, calls)
    return (used() - before) / calls


def count_collectives(step):
    calls = []
    dist.group.WORLD.register_pre_hook(1, calls.append)
    step()
    dist.group.WORLD.unregister_pre_hook(1)
    return len(calls)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in ("layers", 2), ("width", 128), ("batch", 8), ("tokens", 64), ("pairs", 1000):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    show = print if dist.get_rank() == 0 else lambda line: None
    step, tensor = make_step(args), torch.zeros(2)
    seconds_of(step, 3)  # DDP rearranges its buckets in the second step.
    show(f"{dist.get_world_size()} ranks, a transformer encoder with {vars(args)}")
    show(f"a step has {count_collectives(step)} collectives")
    other_threads = set(os.listdir("/proc/self/task"))
    sluice.torch.watch()

    show(f"{'µs':18}{'plain':>8}{'hook':>14}{'background':>12}{'added':>8}")
    for name, function, calls in ("DDP step", step, 100), ("all-reduce of 8 B", lambda: dist.all_reduce(tensor), 2000):
        plain, hook, error = (seconds * 1e6 for seconds in compare(function, args.pairs))
        background = background_seconds(function, calls, other_threads) * 1e6
        show(f"{name:18}{plain:8.0f}{hook:8.0f} ±{error:4.0f}{background:12.0f}{(hook + background) / plain:8.1%}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
