"""Prepares data on the cores that a GPU leaves idle."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import cv2
import torch
from loky import cpu_count
from torch.utils.data import DataLoader

from segserve.errors import SegserveError

T = TypeVar("T")

MAX_WORKERS = 14


def in_workers(work: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """`map`, in order and a little ahead. Without a GPU, training needs every core, so there are no workers."""
    count = min(cpu_count() - 1, MAX_WORKERS) if torch.cuda.is_available() else 0
    loader: DataLoader[Any] = DataLoader(
        items,  # type: ignore[arg-type]
        batch_size=None,
        num_workers=count,
        collate_fn=partial(_result_or_error, work),
        worker_init_fn=_one_thread,
    )
    for result in loader:
        if isinstance(result, SegserveError):
            raise result
        yield result


def _result_or_error(work: Callable[[Any], T], item: Any) -> T | SegserveError:
    """torch would replace an error's message with its traceback."""
    try:
        return work(item)
    except SegserveError as error:
        return error


def _one_thread(_: int) -> None:
    cv2.setNumThreads(0)
