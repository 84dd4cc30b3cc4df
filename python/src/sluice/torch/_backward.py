"""Finds the program's line during a backward pass. On a GPU, torch runs that on a thread that has no such line."""

from __future__ import annotations

import sys
import threading
from types import FrameType

import torch


def caller_of_backward() -> FrameType | None:
    """Returns the main thread's frame if this is another thread, which is running a backward pass."""
    if torch._C._current_graph_task_id() < 0 or threading.get_ident() == (main := threading.main_thread().ident):
        return None
    return sys._current_frames().get(main or 0)
