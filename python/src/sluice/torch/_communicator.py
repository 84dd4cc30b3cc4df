"""One torch process group's share of a runtime."""

from __future__ import annotations

import functools
import math
import threading
import zlib
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from torch import Tensor

import sluice
from sluice._site import mark_caller
from sluice._tensors import tensor_operand

from ._backward import caller_of_backward
from ._collectives import Members
from ._job import Job
from ._steps import Steps
from ._work import MessageWork, Work

# Sluice's tags belong to the whole job. So a tag here has torch's 32 bits, one bit for the backend's own messages, and
# above those 30 bits that tell groups apart.
OWN_TAG = 1 << 32
_NEVER_RECEIVED, _NEVER_SENT = OWN_TAG + 1, OWN_TAG + 2
_GROUP_SHIFT = 33


def first_tag(group_name: str) -> int:
    """Returns the Sluice tag that stands for a group's tag 0."""
    # torch numbers most groups from 0, and names the others by a hash.
    numbered = group_name.isdigit() and len(group_name) < 9
    return (int(group_name) if numbered else 1 << 29 | zlib.crc32(group_name.encode()) >> 3) << _GROUP_SHIFT


class Communicator:
    """Runs a group's collectives one after another in the order of the calls, and its messages independently."""

    def __init__(self, job: Job, name: str, ranks: Sequence[int], timeout: timedelta) -> None:
        self.job, self.runtime, self.name, self.timeout = job, job.runtime, name, timeout.total_seconds()
        self.members = Members(self.runtime.group(name, ranks), ranks, ranks.index(self.runtime.rank))
        self._tags = first_tag(name)
        self._closed = False
        self._lock = threading.RLock()  # Keeps the steps of one collective together.
        self.last: sluice.Event | None = None  # The event of the latest collective.
        self.ended: sluice.Event | None = None  # A wait sets this to `last`, which spares the next call a test.
        self.batch: list[sluice.Event] | None = None  # The events of the calls since torch began to coalesce them.

    def collective(
        self, submit: Callable[..., None], calls: Sequence[tuple[Any, ...]], outputs: list[Any], timeout: float = 0
    ) -> Work:
        """Calls a function of _collectives with each tuple of arguments. A timeout of 0 or less is the group's."""
        if not calls:
            raise ValueError("a coalesced collective needs at least one tensor")
        if frame := caller_of_backward():
            mark_caller(frame)
        with self._lock:
            steps = Steps(self.runtime, self._unfinished(), self._limit(timeout))
            for args in calls:
                submit(steps, self.members, *args)
            self.last = steps.finish()
            return self._add(Work(self, self.last, outputs))

    def all_reduce_directly(self, tensor: Tensor, operator: sluice.Op, timeout: float) -> Work:
        """A short cut for the most frequent call, on a contiguous tensor of real numbers, which takes one step."""
        operand, all_reduce = tensor_operand(tensor), self.members.group.all_reduce
        if frame := caller_of_backward():
            mark_caller(frame)
        with self._lock:
            self.last = all_reduce(operand, operand, operator, after=self._unfinished(), expect=self._limit(timeout))
            return self._add(Work(self, self.last, [tensor]))

    def send(self, tensor: Tensor, to: int, tag: int) -> Work:
        return self._message(self.runtime.send, self.members.rank(to, "destination"), tensor, Steps.read, tag)

    def receive(self, tensor: Tensor, source: int | None, tag: int) -> Work:
        rank = sluice.ANY_SOURCE if source is None else self.members.rank(source, "source")
        # A shorter message leaves the rest of the tensor as it was.
        return self._message(self.runtime.receive, rank, tensor, Steps.update, tag)

    def _message(
        self, post: Callable[..., sluice.Event], rank: int, tensor: Tensor, use: Callable[..., Tensor], tag: int
    ) -> Work:
        limit, steps = self._limit(0), Steps(self.runtime, None, None)
        posted = steps.communicate(post, rank, use(steps, tensor), self._tags | tag)
        unmatched = self._tags | (_NEVER_RECEIVED if use is Steps.read else _NEVER_SENT)
        timer = functools.partial(post, rank, bytearray(), unmatched, label="the group's timeout")
        return self._add(MessageWork(self, steps.finish(), tensor, posted, timer, limit))

    def _add(self, work: Work) -> Work:
        if self.batch is not None:
            self.batch.append(work.event)
        return work

    def _unfinished(self) -> sluice.Event | None:
        """Returns the event that the next collective must come after."""
        last = self.last
        return None if last is self.ended or last is None or last.done() else last

    def _limit(self, timeout: float) -> float:
        """Returns how long a new call may wait for other ranks."""
        if self._closed:
            raise RuntimeError(f"process group {self.name} has been destroyed")
        return timeout if timeout > 0 else self.timeout or math.inf

    def split(self, name: str, places: Sequence[int], timeout: timedelta) -> Communicator:
        """Returns the communicator of some members, which must include this one."""
        ranks = [self.members.rank(place, "member") for place in places]
        return Communicator(self.job.share(), name, ranks, timeout)

    def close(self) -> None:
        """Refuses further calls. Those in flight go on until the runtime closes."""
        if not self._closed:
            self._closed = True
            self.last = self.ended = None
            self.job.release()
