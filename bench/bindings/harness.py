"""The test data and the timing loop of the Python programs. They follow ../baselines/baseline.h."""

from collections.abc import Callable

import numpy
from numpy.typing import NDArray

SENDER, RECEIVER = 0, 1
# The clock is read only between batches.
BATCH_SECONDS = 0.02


def pattern(window: int, size: int) -> NDArray[numpy.uint8]:
    """Returns the bytes that the timed run sends, with a row for each copy. The warm-up sends their complement."""
    return numpy.random.default_rng(0).integers(256, size=(window, size), dtype=numpy.uint8)


def verify(received: NDArray[numpy.uint8]) -> None:
    if not numpy.array_equal(received, pattern(*received.shape)):
        raise SystemExit("the data did not arrive intact")


def rounds_per_second(batch: Callable[[int], float], end_warm_up: Callable[[], None], seconds: float) -> float:
    """Warms up for a fifth of the time, and then measures. `batch` runs some rounds and returns their seconds."""
    rounds, spent = 1, 0.0
    batch(rounds)  # This opens connections and touches pages.
    while spent < seconds / 5:
        took = batch(rounds)
        if took < BATCH_SECONDS:
            rounds *= 2
        spent += took
    end_warm_up()
    done, spent = 0, 0.0
    while spent < seconds:
        spent += batch(rounds)
        done += rounds
    return done / spent
