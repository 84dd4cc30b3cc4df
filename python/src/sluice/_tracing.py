"""Makes operations' spans the children of the application's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from ._arguments import text

traceparent: ContextVar[bytes | None] = ContextVar("sluice traceparent", default=None)


@contextlib.contextmanager
def parent_span(header: str) -> Iterator[None]:
    """Makes the spans of the operations in the block children of the span that a W3C traceparent header names."""
    token = traceparent.set(text(header, "header"))
    try:
        yield
    finally:
        traceparent.reset(token)
