"""Chooses where the models run."""

from segserve.extras import needs_extra
from segserve.runtime.protocol import Backend
from segserve.settings import Settings


def make_backend(settings: Settings) -> Backend:
    if settings.triton:
        with needs_extra("triton"):
            from segserve.runtime.triton.replicas import TritonBackend

        return TritonBackend(settings.triton, settings.timeout_s)
    from segserve.runtime.embedded import EmbeddedRuntime
    from segserve.runtime.first_run import ensure_repository

    ensure_repository(settings.models)
    return EmbeddedRuntime(settings)
