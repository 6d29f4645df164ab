"""One measurement of each request, for `Server-Timing`, metrics and logs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Trace:
    """`cache_hit` says whether SAM's embedding was cached when the request first needed it."""

    request_id: str = ""
    seconds: dict[str, float] = field(default_factory=dict)
    cache_hit: bool | None = None


current_trace: ContextVar[Trace | None] = ContextVar("current_trace", default=None)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Add the time spent in this block to the current request's stage `name`."""
    start = time.perf_counter()
    try:
        yield
    finally:
        if trace := current_trace.get():
            trace.seconds[name] = trace.seconds.get(name, 0) + time.perf_counter() - start


def note_cache(hit: bool) -> None:
    if (trace := current_trace.get()) and trace.cache_hit is None:
        trace.cache_hit = hit
