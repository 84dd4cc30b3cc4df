"""Runs the distributed tests that torch ships against some backends, and prints the counts and the differences.

    python shipped.py [--backends gloo,sluice] [--ranks 8] [--match REGEX] [--logs FOLDER]

torch's own harness starts new interpreters for each test. This one imports the tests once, and then
forks the ranks of each test. Tests that are meant for Gloo run on every backend, and so do those of
all_to_all, which torch keeps for MPI.
"""

import argparse
import collections
import multiprocessing
import os
import re
import sys
import tempfile
import time
import types
import unittest
from datetime import timedelta
from pathlib import Path

SKIPPED = 77
LIMIT_SECONDS = 120


class AlsoGloo(str):
    """The name of a backend, which takes the branches that a test has for Gloo."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return other in (str(self), "gloo")


def import_tests(ranks):
    # The tests that run here use nothing of expecttest but its base class.
    sys.modules.setdefault("expecttest", types.SimpleNamespace(TestCase=unittest.TestCase, ACCEPT=False))
    # The decorators decide on import which tests to skip, so they are told that the backend is Gloo.
    os.environ.update(BACKEND="gloo", WORLD_SIZE=str(ranks), INIT_METHOD="file://", GLOO_SOCKET_IFNAME="lo")
    os.environ["SLUICE_ARGS"] = "-ll:interfaces lo -wd:journal off " + os.environ.get("SLUICE_ARGS", "")
    from torch.testing._internal.distributed import distributed_test as tests

    import sluice.torch  # noqa: F401

    class Case(tests.TestDistBackend, tests.DistributedTest._DistTestBase):
        pass

    for name in dir(Case):
        if getattr(getattr(Case, name), "__unittest_skip_why__", "").startswith("Only MPI supports"):
            getattr(Case, name).__unittest_skip__ = False

    # The barrier that the tests make of files polls ten times a second, which would be most of their time.
    tests.time = types.SimpleNamespace(time=time.time, sleep=lambda s: time.sleep(0.002 if s == 0.1 else s))
    return tests, Case


def run_rank(tests, case, backend, rank, folder, log):
    import torch.distributed as dist
    from torch.testing._internal.common_distributed import TEST_SKIPS

    with open(log, "a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.update(BACKEND=backend, TEMP_DIR=folder)
    tests.BACKEND, tests.INIT_METHOD = AlsoGloo(backend), f"file://{folder}/init_dir/shared_init_file"
    case.rank, case.file_name = rank, f"{folder}/store"
    name = case._testMethodName
    timeout = timedelta(seconds=tests.CUSTOM_PG_TIMEOUT.get(name, tests.default_pg_timeout))
    dist.init_process_group(backend, case.init_method, timeout, int(case.world_size), rank)
    case._barrier()
    try:
        getattr(case, name)()
    except unittest.SkipTest:
        status = SKIPPED
    except SystemExit as exit:
        status = SKIPPED if exit.code in {skip.exit_code for skip in TEST_SKIPS.values()} else exit.code
    else:
        status = 0
        case._barrier()
    dist.destroy_process_group()
    sys.exit(status)


def run_test(tests, case, backend, log):
    if getattr(getattr(case, case._testMethodName), "__unittest_skip__", False):
        return "skip"
    with tempfile.TemporaryDirectory() as folder:
        for part in "barrier", "test_dir", "init_dir":
            os.mkdir(f"{folder}/{part}")
        process = multiprocessing.get_context("fork").Process
        ranks = [
            process(target=run_rank, args=(tests, case, backend, r, folder, log)) for r in range(int(case.world_size))
        ]
        for rank in ranks:
            rank.start()
        deadline = time.monotonic() + LIMIT_SECONDS
        for rank in ranks:
            rank.join(max(deadline - time.monotonic(), 0))
            rank.kill()
            rank.join()
    statuses = {rank.exitcode for rank in ranks}
    return "pass" if statuses == {0} else "skip" if statuses <= {0, SKIPPED} else "fail"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backends", default="gloo,sluice")
    parser.add_argument("--ranks", type=int, default=8, help="the tests of sub-groups need 8")
    parser.add_argument("--match", default="", help="run the tests whose names this finds")
    parser.add_argument("--logs", help="keep each test's output in this folder")
    args = parser.parse_args()
    tests, case_class = import_tests(args.ranks)
    names = [name for name in unittest.TestLoader().getTestCaseNames(case_class) if re.search(args.match, name)]
    backends = args.backends.split(",")
    counts = {backend: collections.Counter() for backend in backends}
    with tempfile.TemporaryDirectory() as scratch:
        logs = Path(args.logs or scratch)
        logs.mkdir(exist_ok=True)
        for name in names:
            results = {}
            for backend in backends:
                log = logs / f"{name}.{backend}.log"
                log.write_text("")
                results[backend] = run_test(tests, case_class(name), backend, log)
                counts[backend][results[backend]] += 1
                if results[backend] == "fail" and not args.logs:
                    print(log.read_text(), file=sys.stderr)
            if "fail" in results.values() or len(set(results.values())) > 1:
                print(name, *(f"{backend}: {result}" for backend, result in results.items()), flush=True)
    for backend, count in counts.items():
        print(f"{backend}: {count['pass']} passed, {count['skip']} skipped, {count['fail']} failed")
    return any(count["fail"] for count in counts.values())


if __name__ == "__main__":
    sys.exit(main())
