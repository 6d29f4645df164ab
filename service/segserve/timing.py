"""One measurement of each stage of a request, for `Server-Timing`, metrics and logs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

stage_seconds: ContextVar[dict[str, float]] = ContextVar("stage_seconds")


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Add the time spent in this block to the current request's stage `name`."""
    start = time.perf_counter()
    try:
        yield
    finally:
        seconds = stage_seconds.get({})
        seconds[name] = seconds.get(name, 0) + time.perf_counter() - start
