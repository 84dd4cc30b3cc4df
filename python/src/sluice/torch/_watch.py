"""watch(), which puts the process groups of other backends under Sluice's watchdog."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

import sluice
from sluice import _exit

from . import _job
from ._compiler import never_compiled
from ._watch_backends import backends_of, options_of, timeout_of
from ._watch_group import GroupWatcher

_LONGEST_START = 24 * 3600.0  # In seconds, for a backend that has no timeout.


def watch() -> bool:
    """Has Sluice name the dead, stopped, absent or mismatched rank of a job that runs on NCCL or Gloo.

    Every rank calls it once, before or after init_process_group, at the same point among its collectives. It covers
    all process groups, present and future. If this torch lacks the hooks that it needs, it warns and returns False.
    """
    global _installed
    if not hasattr(dist.ProcessGroup, "register_pre_hook"):
        warnings.warn(
            f"sluice.torch.watch() is not watching this job: torch {torch.__version__} has no collective hooks "
            '(ProcessGroup.register_pre_hook). Use a newer torch, such as 2.14, or init_process_group("sluice")',
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    if not _installed:
        _installed = True
        # torch announces neither new groups nor their end, but it passes each of them to one of these functions.
        _call_after("_update_default_pg", _on_default_group)
        _call_after("_register_process_group", lambda _, group: _watch_group(group))
        _exit.before_close.append(lambda _: _remove_hooks())
        os.register_at_fork(after_in_child=_forget)
        if dist.is_initialized():
            _on_default_group(dist.group.WORLD)
            for group in list(dist.distributed_c10d._world.pg_map):
                _watch_group(group)
    return True


_installed = False
_watched_job: _job.Job | None = None
_watchers: dict[str, GroupWatcher] = {}  # By the name of the group.


def _call_after(name: str, then: Callable[..., None]) -> None:
    original = getattr(dist.distributed_c10d, name)

    @never_compiled
    @functools.wraps(original)
    def both(*args: Any) -> None:
        original(*args)
        then(*args)

    setattr(dist.distributed_c10d, name, both)


def _on_default_group(group: dist.ProcessGroup | None) -> None:
    global _watched_job
    _remove_hooks()
    if _watched_job is not None:
        job, _watched_job = _watched_job, None
        job.faults.listeners.remove(_interrupt)
        job.release_in_background()  # Gloo and NCCL do not make destroy_process_group wait for the other ranks.
    if group is None or _backends(group) in ([], ["fake"]):
        return
    # The default group may be Sluice's own while later ones are not, so every rank joins the job now.
    timeout = min(timeout_of(options_of(backends_of(group) if _needs_watching(group) else [])), _LONGEST_START)
    _watched_job = _job.join(group.get_group_store(), group.rank(), group.size(), timeout)
    _watched_job.faults.listeners.append(_interrupt)
    _watch_group(group)


def _needs_watching(group: dist.ProcessGroup) -> bool:
    return any(backend not in ("sluice", "fake") for backend in _backends(group))


def _backends(group: dist.ProcessGroup) -> list[str]:
    """Returns no names for a group that torch has not recorded, as after shrink_group or if a library has built it."""
    record = dist.distributed_c10d._world.pg_map.get(group)
    return sorted({part.rpartition(":")[2] for part in record[0].split(",")}) if record else []


def _watch_group(group: dist.ProcessGroup) -> None:
    if _watched_job is None or not _needs_watching(group):
        return
    for name in [name for name, watcher in _watchers.items() if name == group.group_name or watcher.group_is_gone()]:
        _watchers.pop(name).stop()
    _watchers[group.group_name] = GroupWatcher(_watched_job.runtime, group)


def _interrupt(report: sluice.Report) -> None:
    for watcher in list(_watchers.values()):
        watcher.interrupt(report.culprits)


def _remove_hooks() -> None:
    while _watchers:
        _watchers.popitem()[1].stop()


def _forget() -> None:
    """A forked child cannot use its parent's runtime."""
    global _watched_job
    _remove_hooks()
    _watched_job = None
