"""Tells the library which line of the program is calling, for the watchdog's reports."""

from __future__ import annotations

import os
import sys
from types import CodeType, FrameType

from ._library import quick

_skipped = [os.path.dirname(__file__) + os.sep]
# Each file's name as the library gets it, or b"" for a file to skip.
_files: dict[str, bytes] = {}
_retired: list[bytes] = []  # The library may still point to a name that is not in _files.


def skip_folder(folder: str) -> None:
    """Makes reports show the callers of the code in a folder, in place of that code."""
    _skipped.append(os.path.join(folder, ""))
    _retired.extend(_files.values())
    _files.clear()


def mark_caller(frame: FrameType | None = None) -> None:
    """Names the innermost line outside Sluice and torch as the source of this thread's next call.

    It searches the stack that ends in the given frame, or else the caller's. Without such a line it names nothing.
    """
    site = find_site(frame or sys._getframe(1))
    if site is not None:
        quick.sluice_at(*site)


def find_site(frame: FrameType | None) -> tuple[bytes, int] | None:
    """Returns the innermost file and line outside Sluice and torch. The file's bytes are never freed."""
    while frame is not None:
        path = frame.f_code.co_filename
        file = _files.get(path)
        if file is None:
            file = _files.setdefault(path, b"" if is_skipped(path) else os.fsencode(path))
        if file:
            return file, frame.f_lineno or 0
        frame = frame.f_back
    return None


def mark_definition(code: CodeType) -> None:
    """Is like mark_caller, but names the first line of a function."""
    file = _files.get(code.co_filename)
    if not file:
        file = os.fsencode(code.co_filename)
        _retired.append(file)
    quick.sluice_at(file, code.co_firstlineno)


def is_skipped(path: str) -> bool:
    torch = getattr(sys.modules.get("torch"), "__file__", None)
    return path.startswith(tuple(_skipped)) or (torch is not None and path.startswith(os.path.dirname(torch) + os.sep))
