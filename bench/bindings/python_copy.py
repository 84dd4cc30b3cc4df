"""This does the work of `sluice bench copy` from Python:

    sluice run -n 2 -- python python_copy.py regions|arrays BYTES WINDOW SECONDS

Rank 0 starts WINDOW copies of BYTES each, and waits for all of them. The sources are regions, or the rows of an
ordinary NumPy array, which Sluice attaches for each copy.
"""

import json
import time

import numpy
from harness import RECEIVER, SENDER, pattern, rounds_per_second, verify

import sluice


def send(rt: sluice.Runtime, target: sluice.Region, from_arrays: bool, seconds: float) -> dict[str, object]:
    window, size = target.shape
    own = rt.alloc((window, size), numpy.uint8)
    buffer = numpy.empty((window, size), numpy.uint8) if from_arrays else numpy.asarray(own)
    buffer[:] = ~pattern(window, size)
    sources = buffer if from_arrays else own
    pairs = [(target[i : i + 1], sources[i : i + 1]) for i in range(window)]

    first = rt.copy(*pairs[0], record_path=True)
    first.wait()

    def batch(windows: int) -> float:
        start = time.perf_counter()
        for _ in range(windows):
            rt.wait([rt.copy(dst, src) for dst, src in pairs])
        return time.perf_counter() - start

    def end_warm_up() -> None:
        buffer[:] = pattern(window, size)

    rate = window * rounds_per_second(batch, end_warm_up, seconds)
    return {"ops_per_s": rate, "path": first.path}


def main() -> None:
    with sluice.init() as rt:
        kind, size, window, seconds = rt.args
        own = rt.alloc((int(window), int(size)), numpy.uint8)
        target = rt.world.all_gather_value(own)[RECEIVER]
        if rt.rank == SENDER:
            result = send(rt, target, {"regions": False, "arrays": True}[kind], float(seconds))
        rt.world.barrier().wait()
        if rt.rank == RECEIVER:
            verify(numpy.asarray(own))
        rt.world.barrier().wait()
        if rt.rank == SENDER:
            print(json.dumps(result))


if __name__ == "__main__":
    main()
