"""Keeps torch.compile out of this package, which it would otherwise trace like the program's own code, and fail on."""

from __future__ import annotations

from types import FunctionType
from typing import TypeVar

from torch._C._dynamo import eval_frame

T = TypeVar("T")


def never_compiled(target: T) -> T:
    """Marks a function, or the methods of a class, to run as they are, with everything that they call.

    Unlike torch.compiler.disable, this adds nothing to a call, and does not import the compiler, which takes seconds.
    """
    skip = eval_frame._FrameAction.SKIP
    for function in vars(target).values() if isinstance(target, type) else [target]:
        if isinstance(function, FunctionType):
            eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
            vars(function)["_torchdynamo_disable"] = True  # Otherwise a compiled caller would still inline it.
    return target
