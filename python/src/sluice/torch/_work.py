"""The handle of a call in flight."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor

import sluice

from . import _futures
from ._compiler import never_compiled

if TYPE_CHECKING:
    from ._communicator import Communicator

_SHORT_WAIT = timedelta(milliseconds=250)


@never_compiled
class Work(dist.Work):
    """Waits on the host. An event fires once its bytes are visible, so every CUDA stream may use them afterwards."""

    def __init__(self, owner: Communicator, event: sluice.Event, outputs: list[Any]) -> None:
        dist.Work.__init__(self)
        self.event = event
        self._owner, self._outputs = owner, outputs
        self._future: torch.futures.Future[Any] | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Raises the call's error, if any. After a timeout of the caller's own, the call goes on. 0 sets none."""
        try:
            self.event.wait(timeout.total_seconds() if timeout else None)
        except sluice.VerdictError:
            self._owner.job.verdict_was_raised = True
            raise
        if self._owner.last is self.event:
            self._owner.ended = self.event
        return True

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return self.event.done()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> sluice.Error | None:
        try:
            if self.event.done():
                self.wait()
        except sluice.Error as error:
            return error
        return None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> torch.futures.Future[Any]:
        if self._future is not None:
            return self._future
        frame = sys._getframe().f_back  # There is none on a thread of autograd's own.
        caller = "torch" if frame is None else frame.f_globals.get("__name__", "")
        if caller.endswith(".powerSGD_hook"):
            # Its callbacks start collectives. On other threads those would race with the next bucket's, and ranks would
            # disagree about their order. A future that is complete runs them on this thread.
            self.wait()
        self._future = _futures.start(self.wait, self._outputs, ended=self.event.done())
        if type(self) is Work and caller.partition(".")[0] == "torch" and torch._C._current_graph_task_id() >= 0:
            # DDP waits for its futures at the end of the backward pass, in C++, where Ctrl-C has no effect and an error
            # loses its type. So wait for them here just before.
            torch.autograd.Variable._execution_engine.queue_callback(self.synchronize)
        return self._future


@never_compiled
class MessageWork(Work):
    """A send or a receive, for which the group's timeout counts only during a wait, as on Gloo.

    A program may post a receive for a signal that never comes. So the watchdog is not told to expect the message
    itself. A long wait posts a timer: an expected message with the same partner, which nothing matches.
    """

    def __init__(
        self,
        owner: Communicator,
        event: sluice.Event,
        tensor: Tensor,
        posted: sluice.Event,
        post_timer: Callable[..., sluice.Event],
        limit: float,
    ) -> None:
        super().__init__(owner, event, [tensor])
        self._posted, self._post_timer, self._limit = posted, post_timer, limit

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            return super().wait(timeout)
        with contextlib.suppress(sluice.TimeoutError):
            return super().wait(_SHORT_WAIT)
        try:
            timer = self._post_timer(expect=self._limit)
        except (sluice.ClosedError, sluice.VerdictError):  # The message has the same error.
            return super().wait()
        try:
            return super().wait()
        finally:
            with contextlib.suppress(sluice.Error):
                timer.cancel()

    def _source_rank(self) -> int:
        self.wait()
        return self._owner.members.ranks.index(self._posted.message.source)

    source_rank = _source_rank
