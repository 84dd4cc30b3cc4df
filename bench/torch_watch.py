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
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import sluice.torch
from sluice.torch import _watch, _watch_group

Work = Callable[[], object]


def make_step(args: argparse.Namespace) -> Work:
    layer = nn.TransformerEncoderLayer(args.width, 4, 4 * args.width, dropout=0.0, batch_first=True)
    model = DistributedDataParallel(nn.TransformerEncoder(layer, args.layers))
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(args.batch, args.tokens, args.width)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def seconds_of(function: Work, calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return time.perf_counter() - start


def compare(function: Work, pairs: int) -> tuple[float, float, float]:
    """Returns the median seconds of a plain call, the median seconds that the hook adds, and their standard error."""
    group: Any = dist.group.WORLD
    order = random.Random(0)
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


def background_seconds(function: Work, calls: int, other_threads: set[str]) -> float:
    """Returns the CPU time of Sluice's threads for each call."""

    def used() -> float:
        threads = set(os.listdir("/proc/self/task")) - other_threads
        return sum(int(Path(f"/proc/self/task/{each}/schedstat").read_text().split()[0]) for each in threads) / 1e9

    before = used()
    seconds_of(function, calls)
    return (used() - before) / calls


def count_collectives(step: Work) -> int:
    group: Any = dist.group.WORLD
    calls: list[object] = []
    group.register_pre_hook(1, calls.append)
    step()
    group.unregister_pre_hook(1)
    return len(calls)


def show(line: str) -> None:
    if dist.get_rank() == 0:
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in ("layers", 2), ("width", 128), ("batch", 8), ("tokens", 64), ("pairs", 3000):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    step, tensor = make_step(args), torch.zeros(2)
    seconds_of(step, 3)  # DDP rearranges its buckets in the second step.
    show(f"{dist.get_world_size()} ranks, a transformer encoder with {vars(args)}")
    show(f"a step has {count_collectives(step)} collectives")
    other_threads = set(os.listdir("/proc/self/task"))
    sluice.torch.watch()

    show(f"{'µs':18}{'plain':>8}{'hook':>14}{'background':>12}{'added':>8}")
    for name, function in ("DDP step", step), ("all-reduce of 8 B", lambda: dist.all_reduce(tensor)):
        plain, hook, error = (seconds * 1e6 for seconds in compare(function, args.pairs))
        background = background_seconds(function, args.pairs, other_threads) * 1e6
        show(f"{name:18}{plain:8.0f}{hook:8.0f} ±{error:4.0f}{background:12.0f}{(hook + background) / plain:8.1%}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
