"""Errors as RFC 9457 problem details."""

from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from segserve.errors import Overloaded, SegserveError, Unauthorized, Unavailable

MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_S = 2


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(examples=["prompts[0].points: [900, 20] is outside the 640 x 480 image"])
    field: str | None = Field(None, description="The request field at fault.", examples=["prompts[0].points"])


def problem_response(status: int, detail: str, field: str | None = None) -> Response:
    # A caller's text may hold lone surrogates, which JSON allows and UTF-8 does not.
    detail, field = (text and text.encode(errors="replace").decode() for text in (detail, field))  # type: ignore[assignment]
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, field=field)
    response = Response(problem.model_dump_json(exclude_none=True), status, media_type=MEDIA_TYPE)
    if status in (Overloaded.status, Unavailable.status):
        response.headers["Retry-After"] = str(RETRY_AFTER_S)
    if status == Unauthorized.status:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def add_problem_handlers(app: FastAPI) -> None:
    @app.exception_handler(SegserveError)
    async def ours(_: Request, error: SegserveError) -> Response:
        return problem_response(error.status, str(error), error.field)

    @app.exception_handler(HTTPException)
    async def routing(request: Request, error: HTTPException) -> Response:
        response = problem_response(error.status_code, f"{request.method} {request.url.path:.200}: {error.detail}")
        response.headers.update(error.headers or {})
        return response
