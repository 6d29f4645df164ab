"""The service without HTTP, in the caller's process."""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any, Self

from segserve.api import Api, Route
from segserve.images import ImageSource
from segserve.options import Options
from segserve.part_results import Parts
from segserve.pipelines.service import Job, Service
from segserve.results import PriorResult, Segmentation
from segserve.runtime.backends import make_backend
from segserve.settings import Settings


class Segmenter(Api[Segmentation, PriorResult, Parts]):
    """Loads the models, exporting them first if there are none. Safe to share between threads.

    Args:
        settings: any setting of docs/settings.md, such as `models="/srv/models"` or `triton="gpu-box:8001"`.
    """

    def __init__(self, **settings: Any) -> None:
        chosen = Settings(**settings)
        self.service = Service(make_backend(chosen), chosen)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="segserve", daemon=True)
        self._thread.start()
        try:
            self.wait(self.service.backend.__aenter__())
        except BaseException:
            self.close()
            raise

    def wait[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine that uses `service` on the loop that owns it."""
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def models(self) -> dict[str, Any]:
        """The models, engines and precisions in use."""
        return self.service.backend.describe()

    def close(self) -> None:
        if self._loop.is_closed():
            return
        self.wait(self.service.backend.__aexit__(None, None, None))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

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
        return self.wait(self.service.run(Job(options, image, image_id, depth=depth)))
