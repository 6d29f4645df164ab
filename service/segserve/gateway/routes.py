"""The POST routes: admit, receive, wait for a turn, run. What each one computes is in `pipelines`."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from starlette.requests import ClientDisconnect

from segserve.api import PROMPT, Route
from segserve.errors import Unavailable
from segserve.gateway.access import Keys
from segserve.gateway.admission import Lane
from segserve.gateway.bodies import Body, receive_body
from segserve.options import PromptOptions
from segserve.part_results import Parts
from segserve.pipelines.service import Job, Service
from segserve.runtime.sam import CLICK_PROMPTS

CLICK_BYTES = 16 << 10
CLICKS_AT_ONCE = 4  # for each replica
CALLER_LEFT = 499  # nginx's status for it; only logs and metrics see it


class Routes:
    """Three lanes, so that a click never queues behind prompts on new images, nor those behind segmentations."""

    def __init__(self, service: Service, keys: Keys) -> None:
        self._service, self._keys, settings = service, keys, service.settings

        def lane(per_replica: int) -> Lane:
            return Lane(lambda: per_replica * max(1, service.backend.replicas), settings.max_queue)

        self.lanes = {
            "bulk": lane(settings.concurrency),
            "prompt": lane(settings.concurrency),
            "click": lane(CLICKS_AT_ONCE),
        }

    def endpoint(self, route: Route) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            owner = self._keys.owner(request.headers.get("authorization", ""))
            if not self._service.backend.ready:
                raise Unavailable("the models are not answering")
            small = int(request.headers.get("content-length", CLICK_BYTES)) < CLICK_BYTES
            lane = self.lanes["bulk" if route is not PROMPT else "click" if small else "prompt"]
            try:
                with lane.place():
                    async with receive_body(request, self._service.settings) as body:
                        return await _unless_caller_leaves(request, self._answer(route, body, owner, lane))
            except ClientDisconnect:
                return Response(status_code=CALLER_LEFT)

        return handle

    async def _answer(self, route: Route, body: Body, owner: str, lane: Lane) -> Response:
        timeout_s = self._service.settings.timeout_s
        try:
            async with asyncio.timeout(timeout_s):
                async with lane.turn():
                    job = await body.job(route, owner)
                    if lane is not self.lanes["click"] or _is_click(job):
                        return await self._run(job)
                with self.lanes["prompt"].place():  # small, but no click
                    async with self.lanes["prompt"].turn():
                        return await self._run(job)
        except TimeoutError:
            raise Unavailable(f"there was no answer within {timeout_s:g} s (SEGSERVE_TIMEOUT_S)") from None

    async def _run(self, job: Job) -> Response:
        result = await self._service.run(job)
        keeps_nulls = isinstance(result, Parts)  # there, null says "unknown"
        return Response(result.model_dump_json(exclude_none=not keeps_nulls), media_type="application/json")


def _is_click(job: Job) -> bool:
    return job.image is None and isinstance(job.options, PromptOptions) and len(job.options.prompts) <= CLICK_PROMPTS


async def _unless_caller_leaves(request: Request, work: Coroutine[Any, Any, Response]) -> Response:
    """Once the body is read, the only message left to receive is the disconnection."""
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        leaving.cancel()
        if working.cancel():
            await asyncio.wait([working])
    if working.cancelled():
        raise ClientDisconnect
    return working.result()
