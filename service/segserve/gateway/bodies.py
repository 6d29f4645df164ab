"""A multipart or JSON body -> a job."""

import asyncio
import base64
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Any

from fastapi import Request
from pydantic_core import from_json
from python_multipart.exceptions import FormParserError
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from segserve.api import PROMPT, Route
from segserve.errors import BadInput, SlowUpload, TooLarge, UnsupportedBody
from segserve.pipelines.service import Job
from segserve.settings import Settings
from segserve.timing import stage

IN_MEMORY_BYTES = 1 << 20  # a larger body waits for its turn on disk
MAX_TEXT_BYTES = 8 << 20  # of everything but the files
MAX_JSON_VALUES = 1 << 20
JSON_FIELDS = ("prompts", "intrinsics", "stamp")


@dataclass(frozen=True)
class Body:
    """A body that has arrived, but is not parsed further than it had to be."""

    content: FormData | UploadFile

    async def job(self, route: Route, owner: str) -> Job:
        if isinstance(self.content, FormData):
            fields = await _form_fields(self.content, route.files)
        else:
            await self.content.seek(0)
            data = await self.content.read()
            parse = partial(_json_fields, data, route.files)
            fields = parse() if len(data) < IN_MEMORY_BYTES else await asyncio.to_thread(parse)
        files = {name: fields.pop(name, None) for name in route.files}
        image_id = fields.pop("image_id", None) if route is PROMPT else None
        if not isinstance(image_id, str | None):
            raise BadInput("this must be the text of an earlier reply's `image.id`", "image_id")
        return Job(route.validate(fields), image_id=image_id, owner=owner, **files)


@asynccontextmanager
async def receive_body(request: Request, settings: Settings) -> AsyncIterator[Body]:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind not in ("multipart/form-data", "application/json"):
        raise UnsupportedBody("send multipart/form-data (curl -F image=@photo.jpg) or application/json")
    content: FormData | UploadFile = UploadFile(SpooledTemporaryFile(IN_MEMORY_BYTES))  # type: ignore[arg-type] # noqa: SIM115
    try:
        try:
            with stage("upload"):
                async with asyncio.timeout(settings.upload_timeout_s):
                    chunks = _chunks(request, settings.max_upload_mb)
                    if isinstance(content, UploadFile) and kind == "application/json":
                        async for chunk in chunks:
                            await content.write(chunk)
                    else:
                        parser = MultiPartParser(
                            request.headers, chunks, max_files=8, max_fields=32, max_part_size=MAX_TEXT_BYTES
                        )
                        content = await parser.parse()
        except TimeoutError:
            raise SlowUpload(
                f"the upload took over {settings.upload_timeout_s:g} s (SEGSERVE_UPLOAD_TIMEOUT_S)"
            ) from None
        except (MultiPartException, FormParserError) as error:
            raise BadInput(f"this is not valid multipart/form-data ({error})", "body") from None
        yield Body(content)
    finally:
        await content.close()


async def _chunks(request: Request, limit_mb: int) -> AsyncGenerator[bytes, None]:
    too_large = TooLarge(f"the request is over the limit of {limit_mb} MB (SEGSERVE_MAX_UPLOAD_MB)", "body")
    left = limit_mb << 20
    if int(request.headers.get("content-length", 0)) > left:
        raise too_large
    async for chunk in request.stream():
        left -= len(chunk)
        if left < 0:
            raise too_large
        yield chunk


async def _form_fields(form: FormData, files: tuple[str, ...]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in form.multi_items():
        if name in fields:
            raise BadInput("this field is given twice", name[:60])
        if name in files:
            fields[name] = (
                value.file if isinstance(value, UploadFile) else await asyncio.to_thread(_from_base64, value, name)
            )
            continue
        text = value if isinstance(value, str) else (await value.read(MAX_TEXT_BYTES)).decode("utf-8-sig", "replace")
        fields[name] = _parse_json(text.encode(), name) if name in JSON_FIELDS else text
    return fields


def _json_fields(data: bytes, files: tuple[str, ...]) -> dict[str, Any]:
    fields = _parse_json(data.removeprefix(b"\xef\xbb\xbf"), "body")
    if not isinstance(fields, dict):
        raise BadInput("this must be a JSON object", "body")
    return fields | {name: _from_base64(fields[name], name) for name in files if fields.get(name) is not None}


def _parse_json(data: bytes, field: str) -> Any:
    if data.count(b",") > MAX_JSON_VALUES:  # as Python objects, values take many times the room of their text
        raise TooLarge(f"this has over {MAX_JSON_VALUES} JSON values", field)
    try:
        return from_json(data, cache_strings=False)
    except ValueError as error:
        raise BadInput(f"this is not valid JSON ({error})", field) from None


def _from_base64(text: Any, field: str) -> bytes:
    try:
        encoded = text.partition(",")[2] if text.startswith("data:") else text
        digits = "".join(encoded.split()).rstrip("=")
        return base64.b64decode(digits + "=" * (-len(digits) % 4), "-_", validate=True)
    except (AttributeError, ValueError):
        raise BadInput(f"send a file (curl -F {field}=@FILE) or base64 text; we fetch no URL or path", field) from None
