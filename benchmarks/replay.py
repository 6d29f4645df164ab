"""A gateway whose runtime records the real one's answers, or replays them: `python -m benchmarks.replay FILE`.

An answer is stored under everything that its call holds, pixels included. A gateway that asks anything else fails, so
it cannot skip work. Calls and answers cross in the form that they have on the way to Triton.
"""

import pickle
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from segserve.errors import ImageNotCached
from segserve.gateway.server import serve
from segserve.runtime.backends import make_backend
from segserve.runtime.protocol import Runtime, SamMask, SamRequest
from segserve.runtime.triton import wire
from segserve.settings import Settings


class Tape:
    """Both a `Runtime` and its `Backend`. It records if `path` does not exist yet."""

    ready, replicas = True, 1

    def __init__(self, path: Path, settings: Settings) -> None:
        self._path = path
        self._real: Any = None if path.exists() else make_backend(settings)
        self.models, self._answers = (self._real.models, {}) if self._real else pickle.loads(path.read_bytes())

    async def __aenter__(self) -> Self:
        if self._real:
            await self._real.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._real:
            self._path.write_bytes(pickle.dumps((self.models, self._answers)))

    def describe(self) -> dict[str, Any]:
        """CPU seconds so far: of the process, and of its Python threads but those that run the networks."""
        ours = [thread for thread in threading.enumerate() if not thread.name.startswith("graph")]
        outside_s = sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident or 0)) for thread in ours)
        return {"process_s": time.process_time(), "outside_s": outside_s}

    async def run[T](self, image_id: str, job: Callable[[Runtime], Awaitable[T]]) -> T:
        return await job(self)

    async def infer(self, model: str, image: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        key = _key({"model": model, "outputs": outputs}, image)
        if self._real:
            results = await self._real.infer(model, image, outputs)
            self._answers[key] = wire.pack({}, [results[name] for name in outputs])
        return dict(zip(outputs, wire.unpack(self._answers[key])[1], strict=True))

    async def sam(self, request: SamRequest) -> list[SamMask]:
        key = _key(vars(request) | {"image": None}, request.image)
        if self._real and key not in self._answers:
            self._answers[key] = None  # stays if the photo is not cached, so that it is new in every replay too
            self._answers[key] = wire.pack(*wire.masks_to_message(await self._real.sam(request)))
        if self._answers[key] is None:
            raise ImageNotCached("this image is not cached", "image_id")
        return wire.masks_from_message(*wire.unpack(self._answers[key]))


def _key(header: dict[str, Any], image: np.ndarray | None) -> tuple[bytes, int]:
    """The call's header, and a sum of its pixels; a stronger checksum would cost a tenth of what we measure."""
    message = wire.pack(header, [] if image is None else [image])
    words = np.frombuffer(message, np.uint64, message.size // 8)
    return message[: message.size - (0 if image is None else image.size)].tobytes(), int(words.sum())


if __name__ == "__main__":
    serve(Settings(), lambda settings: Tape(Path(sys.argv[1]), settings))
