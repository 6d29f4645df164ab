"""A multipart or JSON body -> a job. A body waits for its turn unparsed, since parsing can multiply its size."""

import asyncio
import base64
import string
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile
from typing import Any

from fastapi import Request
from pydantic_core import from_json
from starlette.datastructures import FormData, Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from segserve.api import PROMPT, Route
from segserve.errors import BadInput, SlowUpload, TooLarge, Unavailable, UnsupportedBody
from segserve.pipelines.service import Job
from segserve.settings import Settings
from segserve.threads import in_thread
from segserve.timing import stage

IN_MEMORY_BYTES = 1 << 20  # a larger body waits on disk
QUICK_BYTES = 16 << 10
JSON_VALUES_A_PROMPT = 320  # one with every point and label has 270
MAX_FIELDS = 32
JSON_FIELDS = ("prompts", "intrinsics", "stamp")
JSON, MULTIPART = "application/json", "multipart/form-data"


@dataclass(frozen=True)
class Body:
    file: UploadFile
    headers: Headers
    settings: Settings
    cleanup: AsyncExitStack = field(default_factory=AsyncExitStack)

    async def job(self, route: Route, owner: str) -> Job:
        await self.file.seek(0)
        form = await self._form() if _media_type(self.headers) == MULTIPART else None

        def parse() -> Job:
            fields = self._json_fields(route) if form is None else self._form_fields(form, route)
            files = {name: fields.pop(name, None) for name in route.files}
            image_id = fields.pop("image_id", None) if route is PROMPT else None
            if not isinstance(image_id, str | None):
                raise BadInput("this must be the text of an earlier reply's `image.id`", "image_id")
            return Job(route.validate(fields), image_id=image_id, owner=owner, **files)

        uploads = [file for name in route.files if form and isinstance(file := form.get(name), UploadFile)]
        text_bytes = (self.file.size or 0) - sum(file.size or 0 for file in uploads)
        return await in_thread(parse, unless=text_bytes < QUICK_BYTES)

    async def _form(self) -> FormData:
        async def chunks() -> AsyncGenerator[bytes, None]:
            while chunk := await self.file.read(IN_MEMORY_BYTES):
                yield chunk

        parser = MultiPartParser(
            self.headers, chunks(), max_files=MAX_FIELDS, max_fields=MAX_FIELDS, max_part_size=self.file.size or 0
        )
        try:
            form = await parser.parse()
        except MultiPartException as error:
            raise BadInput(f"this is not valid multipart/form-data ({error})", "body") from None
        except OSError as error:
            raise _no_room(error) from None
        self.cleanup.push_async_callback(form.close)
        return form

    def _form_fields(self, form: FormData, route: Route) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name, value in form.multi_items():
            if name in fields:
                raise BadInput("this field is given twice", name[:60])
            if name in route.files:
                fields[name] = _from_base64(value, name) if isinstance(value, str) else value.file
                continue
            text = value if isinstance(value, str) else value.file.read().decode("utf-8-sig", "replace")
            fields[name] = self._parse_json(text.encode(), name) if name in JSON_FIELDS else text
        return fields

    def _json_fields(self, route: Route) -> dict[str, Any]:
        fields = self._parse_json(self.file.file.read().removeprefix(b"\xef\xbb\xbf"), "body")
        if not isinstance(fields, dict):
            raise BadInput("this must be a JSON object", "body")
        if len(fields) > MAX_FIELDS:
            raise BadInput(f"this has over {MAX_FIELDS} fields", "body")
        return fields | {name: _from_base64(fields[name], name) for name in route.files if fields.get(name) is not None}

    def _parse_json(self, data: bytes, name: str) -> Any:
        most = self.settings.max_prompts
        if sum(map(data.count, b",[{")) > JSON_VALUES_A_PROMPT * most:  # as objects, values outgrow their text
            raise TooLarge(f"this has more JSON values than the limit of {most} prompts (SEGSERVE_MAX_PROMPTS)", name)
        try:
            return from_json(data, cache_strings=False)
        except ValueError as error:
            cause = str(error).replace("recursion limit exceeded", "nested past the limit of 200 levels")
            raise BadInput(f"this is not valid JSON ({cause})", name) from None


@asynccontextmanager
async def receive_body(request: Request, settings: Settings) -> AsyncIterator[Body]:
    if _media_type(request.headers) not in (MULTIPART, JSON):
        raise UnsupportedBody("send multipart/form-data (curl -F image=@photo.jpg) or application/json")
    with SpooledTemporaryFile(IN_MEMORY_BYTES) as spool:
        body = Body(UploadFile(spool, size=0), request.headers, settings)  # type: ignore[arg-type]
        try:
            with stage("upload"):
                async with asyncio.timeout(settings.upload_timeout_s):
                    async for chunk in _chunks(request, settings.max_upload_mb):
                        await body.file.write(chunk)
        except TimeoutError:
            seconds = settings.upload_timeout_s
            raise SlowUpload(f"the upload took over {seconds:g} s (SEGSERVE_UPLOAD_TIMEOUT_S)") from None
        except OSError as error:
            raise _no_room(error) from None
        async with body.cleanup:
            yield body


def _media_type(headers: Headers) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def _no_room(error: OSError) -> Unavailable:
    return Unavailable(f"the server cannot store the upload in its temporary folder ({error.strerror})")


async def _chunks(request: Request, limit_mb: int) -> AsyncGenerator[bytes, None]:
    def check(size: int) -> None:
        if size > limit_mb << 20:
            raise TooLarge(f"the request is over the limit of {limit_mb} MB (SEGSERVE_MAX_UPLOAD_MB)", "body")

    check(int(request.headers.get("content-length", 0)))
    received = 0
    async for chunk in request.stream():
        check(received := received + len(chunk))
        yield chunk


def _from_base64(text: Any, name: str) -> bytes:
    try:
        digits = text.encode("ascii").translate(None, string.whitespace.encode()).rstrip(b"=")
        if digits[:5].lower() == b"data:":
            digits = digits.partition(b",")[2]
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), b"-_", validate=True)
    except (AttributeError, ValueError):
        raise BadInput(f"send a file (curl -F {name}=@FILE) or base64 text; we fetch no URL or path", name) from None
