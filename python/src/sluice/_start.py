"""Joins this process to its job."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import _exit, _guest
from ._arguments import int32, text
from ._errors import Error, InvalidError, Report, make_report
from ._handle import open_runtimes
from ._header import AllGatherFunction, Config, ReportFunction
from ._library import lib
from ._notifier import report_exception
from ._runtime import Runtime
from ._tasks import register_tasks

# A report may come at any time until its runtime has closed, even while init is failing.
_report_functions: list[Any] = []


class Rendezvous(NamedTuple):
    """Starts a job through something that already joins its processes, such as MPI, in place of a launcher.

    all_gather takes this rank's bytes and returns those of every rank in order, as mpi4py's comm.allgather does.
    """

    rank: int
    size: int
    all_gather: Callable[[bytes], Sequence[bytes]]


def init(
    args: Sequence[str] | None = None,
    *,
    flags: str = "",
    rendezvous: Rendezvous | None = None,
    setup: Callable[[Runtime], object] | None = None,
    on_report: Callable[[Report], object] | None = None,
) -> Runtime:
    """Joins this process to its job, and returns once every rank has. Without a launcher, the job has one rank.

    Sluice takes its flags from args, by default sys.argv[1:], and leaves the rest in Runtime.args. It takes -level
    and -logfile only with one dash. `flags` holds the program's defaults, as in "-wd:timeout 30s", which SLUICE_ARGS
    and args override.

    setup(rt) runs before the rank starts any task, and its result becomes Runtime.state. on_report is called with each
    verdict's report, on a thread of Sluice's.
    """
    if isinstance(args, str):
        raise TypeError("args must be a list of words; pass a string as flags=...")
    given = [os.fsencode(word) for word in ["python", *(sys.argv[1:] if args is None else args)]]
    # The library would read --level and --logfile as its own. A third dash hides a long option of the program's.
    words = [b"-" + word if _is_long_option(word) else word for word in given]
    argc = ctypes.c_int(len(words))
    argv = ctypes.cast((ctypes.c_char_p * (len(words) + 1))(*words), ctypes.POINTER(ctypes.c_char_p))
    defaults = _guest.DEFAULT_FLAGS + b" " + text(flags, "flags")
    config = Config(ctypes.pointer(argc), ctypes.pointer(argv), defaults, hold_tasks=1)
    failures: list[BaseException] = []
    if rendezvous is not None:
        config.rank, config.size = int32(rendezvous.rank, "rank"), int32(rendezvous.size, "size")
        config.all_gather = _all_gather_function(rendezvous, failures)
    if on_report is not None:
        _report_functions.append(_report_function(on_report))
        config.on_report = ctypes.cast(lib.shim_on_report, ctypes.c_void_p)
        config.user = ctypes.cast(_report_functions[-1], ctypes.c_void_p)

    register_tasks()
    _exit.prepare()
    _exit.follow_uncaught_exceptions()
    handle = ctypes.c_uint64()
    try:
        lib.sluice_init(config, handle)
    except Error:
        if failures:
            raise failures.pop() from None
        raise
    rest = [os.fsdecode(word[1:] if _is_long_option(word) else word) for word in argv[1 : argc.value]]
    rt = open_runtimes[handle.value] = Runtime(handle, rest)
    try:
        if setup is not None:
            rt.state = setup(rt)
        lib.sluice_start_tasks(handle)
    except BaseException as error:
        rt._fail(error)
        raise
    return rt


def _is_long_option(word: bytes) -> bool:
    return word.startswith(b"--") and word != b"--" and b":" not in word.partition(b"=")[0]


def _all_gather_function(rendezvous: Rendezvous, failures: list[BaseException]) -> Any:
    def all_gather(own: int, everyone: int, size: int, _: object) -> int:
        try:
            parts = list(rendezvous.all_gather(ctypes.string_at(own, size)))
            data = b"".join(parts)
            if len(parts) != rendezvous.size or len(data) != size * rendezvous.size:
                raise InvalidError(f"all_gather must return {rendezvous.size} parts of {size} bytes, one for each rank")
            ctypes.memmove(everyone, data, len(data))
        except BaseException as error:
            failures.append(error)
            return 1
        return 0

    return AllGatherFunction(all_gather)


def _report_function(on_report: Callable[[Report], object]) -> Any:
    def report(printed: bytes, as_json: bytes) -> None:
        try:
            on_report(make_report(printed, as_json))
        except BaseException as error:
            report_exception("on_report", error)

    return ReportFunction(report)
