"""Sluice runs tasks and moves data between the GPUs and host memories of many processes.

Every operation completes, or fails with its cause named. Start with sluice.init, and see docs/python.md.
"""

from typing import TYPE_CHECKING

from ._annotations import (
    BFloat16,
    Complex64,
    Float16,
    Float32,
    Int8,
    Int16,
    Int32,
    Int64,
    Length,
    UInt,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
)
from ._arguments import Op
from ._copies import Plan
from ._counter import Counter
from ._errors import (
    CanceledError,
    ClosedError,
    Error,
    ForgottenError,
    ForkedError,
    GPUError,
    HandleError,
    InterruptedError,
    InvalidError,
    LimitError,
    MismatchError,
    NotSubmittedError,
    OutOfMemoryError,
    Report,
    SystemFailureError,
    TaskError,
    TimeoutError,
    UsageError,
    VerdictError,
)
from ._event import Event, Message, UserEvent
from ._future import Future
from ._group import Group
from ._handle import current
from ._header import ANY_SOURCE, ANY_TAG
from ._region import Memory, Region
from ._runtime import Runtime
from ._start import Rendezvous, init
from ._tasks import Task, check_canceled, task, task_stream
from ._tracing import parent_span

__all__ = [
    "ANY_SOURCE",
    "ANY_TAG",
    "BFloat16",
    "CanceledError",
    "ClosedError",
    "Complex64",
    "Counter",
    "Error",
    "Event",
    "Float16",
    "Float32",
    "ForgottenError",
    "ForkedError",
    "Future",
    "GPUError",
    "Group",
    "HandleError",
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "InterruptedError",
    "InvalidError",
    "Length",
    "LimitError",
    "Memory",
    "Message",
    "MismatchError",
    "NotSubmittedError",
    "Op",
    "OutOfMemoryError",
    "Plan",
    "Region",
    "Rendezvous",
    "Report",
    "Runtime",
    "SystemFailureError",
    "Task",
    "TaskError",
    "TimeoutError",
    "UInt",
    "UInt8",
    "UInt16",
    "UInt32",
    "UInt64",
    "UsageError",
    "UserEvent",
    "VerdictError",
    "check_canceled",
    "current",
    "init",
    "parent_span",
    "task",
    "task_stream",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> str:
        if name == "__version__":
            from importlib import metadata  # It is slow to import.

            try:
                return metadata.version("sluice-dma")
            except metadata.PackageNotFoundError:
                return "0.0.0.dev0"
        raise AttributeError(f"module 'sluice' has no attribute {name!r}")
