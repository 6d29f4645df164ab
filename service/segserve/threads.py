"""Long work in threads, which stops when its request is cancelled."""

import asyncio
import threading
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any

_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


async def in_thread[T](work: Callable[..., T], *arguments: Any, unless: bool = False) -> T:
    """Unlike `asyncio.to_thread`, this ends only when `work` has, so a request keeps its turn while it uses memory.

    `unless` says that the work takes a few milliseconds at most. It then runs in place, which spares two wake-ups.
    """
    if unless:
        return work(*arguments)
    context, cancelled = copy_context(), threading.Event()
    context.run(_cancelled.set, cancelled)
    working = asyncio.get_running_loop().run_in_executor(None, context.run, work, *arguments)
    try:
        await asyncio.wait([working])
    except asyncio.CancelledError:
        cancelled.set()
        await asyncio.gather(working, return_exceptions=True)
        raise
    return working.result()


def stop_if_cancelled() -> None:
    """For `in_thread`'s work to call between its steps."""
    if (cancelled := _cancelled.get()) and cancelled.is_set():
        raise asyncio.CancelledError
