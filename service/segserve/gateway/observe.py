"""Gives each request an id, a `Server-Timing` header, a log line and its metrics."""

import logging
import re
import time
import uuid

from pythonjsonlogger.json import JsonFormatter
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from segserve.gateway.metrics import Metrics
from segserve.gateway.problems import problem_response
from segserve.timing import Trace, current_trace

log = logging.getLogger("segserve.requests")

SAFE_REQUEST_ID = re.compile(r"[A-Za-z0-9_.-]{1,64}")
QUIET_ROUTES = ("/healthz", "/readyz", "/metrics")


class Observe:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get("x-request-id", "")
        trace = Trace(given if SAFE_REQUEST_ID.fullmatch(given) else uuid.uuid4().hex)
        current_trace.set(trace)
        start, status = time.perf_counter(), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                stages = trace.seconds | {"total": time.perf_counter() - start}
                headers["Server-Timing"] = ", ".join(f"{name};dur={1000 * s:.1f}" for name, s in stages.items())
                headers["X-Request-ID"] = trace.request_id
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except Exception:
            log.exception("request failed")
            if not status:
                detail = f"an internal error; the server's log has it under request id {trace.request_id}"
                await problem_response(500, detail)(scope, receive, send_with_headers)
        # The route's pattern, not the caller's path or query, which could hold anything, even a key.
        route, seconds = getattr(scope.get("route"), "path", "other"), time.perf_counter() - start
        self._metrics.record(route, status, seconds, trace)
        if route not in QUIET_ROUTES:
            stages_ms = {name: round(1000 * spent, 1) for name, spent in trace.seconds.items()}
            log.info(
                "request",
                extra={"route": route, "status": status, "ms": round(1000 * seconds, 1), "stages_ms": stages_ms},
            )


def log_as_json() -> None:
    def add_request_id(record: logging.LogRecord) -> bool:
        if trace := current_trace.get():
            record.request_id = trace.request_id
        return True

    handler = logging.StreamHandler()
    handler.addFilter(add_request_id)
    handler.setFormatter(
        JsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields={"levelname": "level"}, timestamp=True)
    )
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
