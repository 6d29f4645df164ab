"""Overload control: a request takes a place at once or is refused, then waits for its turn."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from segserve.errors import Overloaded
from segserve.timing import stage


class Lane:
    """First come, first served. `turns` says how many may run at once, and may change as replicas come and go."""

    def __init__(self, turns: Callable[[], int], max_queue: int) -> None:
        self._turns, self._max_queue = turns, max_queue
        self._waiting: deque[asyncio.Future[None]] = deque()
        self.admitted = self.running = 0

    @contextmanager
    def place(self) -> Iterator[None]:
        if self.admitted >= self._turns() + self._max_queue:
            raise Overloaded("the queue is full (SEGSERVE_MAX_QUEUE): try again shortly")
        self.admitted += 1
        try:
            yield
        finally:
            self.admitted -= 1

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        granted = asyncio.get_running_loop().create_future()
        self._waiting.append(granted)
        self._grant()
        try:
            with stage("queue"):
                await granted
            yield
        finally:
            if granted.done() and not granted.cancelled():
                self.running -= 1
            elif granted in self._waiting:
                self._waiting.remove(granted)
            self._grant()

    def _grant(self) -> None:
        while self._waiting and self.running < self._turns():
            granted = self._waiting.popleft()
            if not granted.cancelled():
                granted.set_result(None)
                self.running += 1
