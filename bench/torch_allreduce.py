"""Measures torch.distributed.all_reduce on Gloo and on Sluice in one run, and prints the ratios.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 bench/torch_allreduce.py

With SLUICE_ARGS="-ll:networks tcp", Sluice uses TCP, as Gloo always does. The backends take turns in short rounds, so
that a change in the host's speed affects both. Each figure is the median of the rounds.
"""

import argparse
import statistics
import time
from typing import Any

import torch
import torch.distributed as dist

import sluice.torch  # noqa: F401


def show(line: str) -> None:
    if dist.get_rank() == 0:
        print(line)


def seconds_per_call(tensor: torch.Tensor, group: Any, calls: int) -> float:
    dist.barrier(group)
    start = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(tensor, group=group)
    slowest = torch.tensor((time.perf_counter() - start) / calls, dtype=torch.float64)
    dist.all_reduce(slowest, dist.ReduceOp.MAX, group)
    return slowest.item()


def measure(size_bytes: int, groups: list[Any], rounds: int, round_seconds: float) -> list[list[float]]:
    """Returns each group's time for a call, in each round."""
    ranks, calls = dist.get_world_size(), []
    for group in groups:
        tensor = torch.full((size_bytes // 4,), dist.get_rank() + 1.0)
        dist.all_reduce(tensor, group=group)
        assert tensor.eq(ranks * (ranks + 1) / 2).all(), f"{dist.get_backend(group)} gave a wrong sum"
        calls.append(max(2, int(round_seconds / seconds_per_call(tensor.zero_(), group, 5))))
    return [[seconds_per_call(tensor, *turn) for turn in zip(groups, calls, strict=True)] for _ in range(rounds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bytes", type=int, nargs="+", default=[8, 64 << 10, 1 << 20, 25 << 20])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--round-seconds", type=float, default=0.1)
    args = parser.parse_args()

    dist.init_process_group("sluice")
    groups = [dist.new_group(backend="gloo"), dist.group.WORLD]
    show(f"{'bytes':>10} {'Gloo µs':>10} {'Sluice µs':>10}  ratio (range)")
    for size_bytes in args.bytes:
        rounds = measure(size_bytes, groups, args.rounds, args.round_seconds)
        gloo, ours = (statistics.median(times) * 1e6 for times in zip(*rounds, strict=True))
        ratios = [a / b for a, b in rounds]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        show(f"{size_bytes:10} {gloo:10.1f} {ours:10.1f} {statistics.median(ratios):6.2f} ({spread})")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
