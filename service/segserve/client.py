"""Clients for a running service."""

import asyncio
import io
import os
import random
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from pathlib import Path
from typing import Any, Self

import httpx
import numpy as np
from cachetools import LRUCache
from pydantic_core import to_json

from segserve.api import PROMPT, Api, Route
from segserve.depth import read_depth
from segserve.errors import BadInput, ImageNotCached, Overloaded, SegserveError, Unavailable
from segserve.images import ImageSource, read_upright
from segserve.options import Options
from segserve.part_results import Parts
from segserve.results import PriorResult, Segmentation

DEFAULT_URL = "http://127.0.0.1:8000"
REMEMBERED_BYTES = 256 << 20

# Yields a request to send (and is given the response) or seconds to wait; returns the result.
Exchange = Generator[httpx.Request | float, Any, Any]


class _Conversation:
    """What to send and when, without doing any I/O itself, so that both clients can use it."""

    def __init__(self, http: httpx.Client | httpx.AsyncClient, retries: int) -> None:
        self._http, self._retries = http, retries
        self._files: LRUCache[str, bytes] = LRUCache(REMEMBERED_BYTES, getsizeof=len)
        self._lock = threading.Lock()

    def call(
        self, route: Route, options: Options, file: bytes | None, image_id: str | None, depth: bytes | None
    ) -> Exchange:
        fields = options.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        if route is PROMPT and (file is None or image_id is not None):
            with self._lock:
                file = file or self._files.get(image_id or "")
            try:
                request = self._http.build_request("POST", PROMPT.path, json={**fields, "image_id": image_id})
                return route.result.model_validate_json((yield from self.fetch(request)).content)
            except ImageNotCached:
                if file is None:
                    raise
        if file is None:
            raise BadInput("this field is required", "image")
        form = {name: value if isinstance(value, str) else to_json(value).decode() for name, value in fields.items()}
        files = {name: (name, data) for name, data in (("image", file), ("depth", depth)) if data is not None}
        request = self._http.build_request("POST", route.path, data=form, files=files)
        result = route.result.model_validate_json((yield from self.fetch(request)).content)
        if len(file) <= REMEMBERED_BYTES:
            with self._lock:
                self._files[result.image.id] = file
        return result

    def fetch(self, request: httpx.Request) -> Exchange:
        """Send a request until it succeeds, waiting as long as each `Retry-After` says."""
        for retries_left in range(self._retries, -1, -1):
            response: httpx.Response = yield request
            if response.is_success:
                return response
            if response.status_code not in (Overloaded.status, Unavailable.status) or not retries_left:
                break
            seconds = response.headers.get("retry-after", "")
            yield (int(seconds) if seconds.isdecimal() else 1) * random.uniform(1, 1.25)
        if response.headers.get("content-type") != "application/problem+json":  # a proxy's page, or another server's
            raise SegserveError.from_status(response.status_code, f"{request.url}: {response.reason_phrase}")
        problem = response.json()
        raise SegserveError.from_status(response.status_code, problem["detail"], problem.get("field"))


def _png(image: ImageSource, file: io.BytesIO) -> None:
    read_upright(image)[0].save(file, "PNG", compress_level=1)


def _npy(depth: ImageSource, file: io.BytesIO) -> None:
    np.save(file, read_depth(depth))


def _file(image: ImageSource | None, write: Callable[[ImageSource, io.BytesIO], None]) -> bytes | None:
    if image is None or isinstance(image, bytes):
        return image
    if isinstance(image, str | os.PathLike):
        return Path(image).read_bytes()
    write(image, file := io.BytesIO())
    return file.getvalue()


def _http_options(url: str, api_key: str | None, timeout_s: float) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    return {"base_url": url if "://" in url else f"http://{url}", "headers": headers, "timeout": timeout_s}


def _unreachable(error: httpx.TransportError) -> Unavailable:
    return Unavailable(f"no answer from {error.request.url} ({str(error) or type(error).__name__})")


class Client(Api[Segmentation, PriorResult, Parts]):
    """Safe to share between threads.

    Args:
        api_key: one of the server's `SEGSERVE_API_KEYS`.
        retries: how often to try again when the server is busy (429) or not ready (503).
    """

    def __init__(
        self, url: str = DEFAULT_URL, api_key: str | None = None, timeout_s: float = 180, retries: int = 5
    ) -> None:
        self._http = httpx.Client(**_http_options(url, api_key, timeout_s))
        self._conversation = _Conversation(self._http, retries)

    def models(self) -> dict[str, Any]:
        """The models, engines and precisions in use."""
        return self._follow(self._conversation.fetch(self._http.build_request("GET", "/v1/models"))).json()

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(
        self,
        route: Route,
        options: Options,
        image: ImageSource | None,
        image_id: str | None = None,
        depth: ImageSource | None = None,
    ) -> Any:
        return self._follow(self._conversation.call(route, options, _file(image, _png), image_id, _file(depth, _npy)))

    def _follow(self, exchange: Exchange) -> Any:
        try:
            step = next(exchange)
            while True:
                step = exchange.send(self._http.send(step) if isinstance(step, httpx.Request) else time.sleep(step))  # type: ignore[func-returns-value]
        except StopIteration as done:
            return done.value
        except httpx.TransportError as error:
            raise _unreachable(error) from error


class AsyncClient(Api[Awaitable[Segmentation], Awaitable[PriorResult], Awaitable[Parts]]):
    """`Client` for asyncio: the same arguments and methods, awaited."""

    def __init__(
        self, url: str = DEFAULT_URL, api_key: str | None = None, timeout_s: float = 180, retries: int = 5
    ) -> None:
        self._http = httpx.AsyncClient(**_http_options(url, api_key, timeout_s))
        self._conversation = _Conversation(self._http, retries)

    async def models(self) -> dict[str, Any]:
        return (await self._follow(self._conversation.fetch(self._http.build_request("GET", "/v1/models")))).json()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _call(
        self,
        route: Route,
        options: Options,
        image: ImageSource | None,
        image_id: str | None = None,
        depth: ImageSource | None = None,
    ) -> Any:
        file, depth_file = await asyncio.to_thread(lambda: (_file(image, _png), _file(depth, _npy)))
        return await self._follow(self._conversation.call(route, options, file, image_id, depth_file))

    async def _follow(self, exchange: Exchange) -> Any:
        try:
            step = next(exchange)
            while True:
                step = exchange.send(
                    await (self._http.send(step) if isinstance(step, httpx.Request) else asyncio.sleep(step))
                )
        except StopIteration as done:
            return done.value
        except httpx.TransportError as error:
            raise _unreachable(error) from error
