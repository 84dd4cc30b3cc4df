"""torch futures for calls in flight.

Each has a thread that waits for the call and then runs the future's callbacks. So the watchdog sees a wait, and a
callback may wait for other futures.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.futures import Future

from sluice import _exit

_JOIN_SECONDS = 2.0


class _Waiter(threading.Thread):
    def __init__(self, wait: Callable[[], object], outputs: list[Any]) -> None:
        # Python would wait for any other kind of thread before it lets the runtime close.
        super().__init__(name="sluice future", daemon=True)
        self.wait, self.outputs = wait, outputs
        devices = {tensor.device for tensor in outputs if isinstance(tensor, torch.Tensor) and tensor.is_cuda}
        self.future: Future[Any] = Future(devices=list(devices))
        self.gpu = min((device.index for device in devices), default=-1)

    def run(self) -> None:
        # A new thread starts on GPU 0. The future would create a CUDA context there, and run its callbacks there too.
        with torch.cuda.device(self.gpu):
            try:
                self.wait()
            except Exception as error:
                self.future.set_exception(error)
            else:
                self.future.set_result(self.outputs)


def start(wait: Callable[[], object], outputs: list[Any], *, ended: bool) -> Future[Any]:
    """Returns a future that gets the outputs when wait returns, or fails if it raises."""
    waiter = _Waiter(wait, outputs)
    # C++ code such as DDP's takes set_exception for a success. It sees only the error that a callback raises.
    future = waiter.future.then(Future.value)
    if ended:
        waiter.run()
    else:
        waiter.start()
    return future


def join_threads() -> None:
    """Lets the callbacks of ended calls return. A thread that is inside torch when Python ends aborts the process."""
    deadline = time.monotonic() + _JOIN_SECONDS
    for thread in threading.enumerate():
        if isinstance(thread, _Waiter) and thread is not threading.current_thread():
            thread.join(max(deadline - time.monotonic(), 0))


_exit.after_close.append(join_threads)
