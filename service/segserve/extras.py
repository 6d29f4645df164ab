"""Turns a missing optional package into the command that installs it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from segserve.errors import SegserveError


def needs_extra(extra: str) -> AbstractContextManager[None]:
    return _needs(f'run `pip install ".[{extra}]"` in the segserve checkout')


def needs_detectron2() -> AbstractContextManager[None]:
    return _needs("Mask R-CNN needs an environment with detectron2, which docs/training.md shows how to make")


@contextmanager
def _needs(advice: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise SegserveError(f"{error.name} is not installed: {advice}") from None
