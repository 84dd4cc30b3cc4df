"""Finds the exception that has ended a rank of torch.multiprocessing.spawn.

torch catches it and writes its traceback to a file, so at exit the rank seems to have ended well. The parent shows only
the file of the first rank that exits, which may be one that merely has the verdict.
"""

from __future__ import annotations

import pickle
import re
import sys
import traceback
from typing import NamedTuple

from torch.multiprocessing.spawn import _wrap

from sluice._site import is_skipped

_FRAME = re.compile(r'^  File "(.*)", line (\d+).*\n(?:    .*\n)*', re.MULTILINE)


class Failure(NamedTuple):
    traceback: str
    summary: str


def find_error_file() -> str | None:
    """Returns the file that torch would write, if the caller runs under spawn."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code is _wrap.__code__)
    return next((frame.f_locals.get("error_file") for frame in frames), None)


def read_failure(error_file: str) -> Failure | None:
    try:
        with open(error_file, "rb") as file:
            text = pickle.load(file)  # This process has written it.
    except FileNotFoundError:
        return None
    summary = " ".join(_FRAME.split(text)[-1].split())
    places = [f"{path}:{line}" for path, line in _FRAME.findall(text) if not is_skipped(path)]
    return Failure(text, f"{summary} (raised at {places[-1]})" if places else summary)
