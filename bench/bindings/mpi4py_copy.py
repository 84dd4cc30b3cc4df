"""The baseline for python_copy.py, which does the work of `mpi_copy send` through mpi4py:

    mpirun -n 2 python mpi4py_copy.py BYTES WINDOW SECONDS

The messages are rows of a NumPy array. They are described once, with their datatype, and receives are posted before
their sends. One empty message acknowledges a whole window.
"""

import json
import sys
import time

from harness import RECEIVER, SENDER, pattern, rounds_per_second, verify
from mpi4py import MPI

TAG_DATA, TAG_ACK = 0, 1


def main() -> None:
    size, window, seconds = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
    world = MPI.COMM_WORLD
    buffer = ~pattern(window, size)
    messages = [(MPI.buffer(row), MPI.BYTE) for row in buffer]
    nothing = (bytearray(), MPI.BYTE)

    def send(windows: int) -> None:
        world.Barrier()
        for _ in range(windows):
            requests = [world.Isend(message, RECEIVER, TAG_DATA) for message in messages]
            requests.append(world.Irecv(nothing, RECEIVER, TAG_ACK))
            MPI.Request.Waitall(requests)

    def receive(windows: int) -> None:
        requests = [world.Irecv(message, SENDER, TAG_DATA) for message in messages]
        world.Barrier()
        for left in reversed(range(windows)):
            MPI.Request.Waitall(requests)
            if left > 0:
                requests = [world.Irecv(message, SENDER, TAG_DATA) for message in messages]
            world.Send(nothing, SENDER, TAG_ACK)

    def batch(windows: int) -> float:
        start = time.perf_counter()
        (send if world.rank == SENDER else receive)(windows)
        return float(world.bcast(time.perf_counter() - start, SENDER))

    def end_warm_up() -> None:
        if world.rank == SENDER:
            buffer[:] = pattern(window, size)

    rate = window * rounds_per_second(batch, end_warm_up, seconds)
    verify(buffer)
    world.Barrier()
    if world.rank == SENDER:
        print(json.dumps({"ops_per_s": rate}))


if __name__ == "__main__":
    main()
