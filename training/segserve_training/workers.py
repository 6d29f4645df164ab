"""Prepares data on the cores that a GPU leaves idle."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import cv2
import torch
from loky import cpu_count
from torch.utils.data import DataLoader

from segserve.errors import SegserveError

MAX_WORKERS = 14


def in_workers[T](work: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """`map`, in order and a little ahead. Without a GPU, training needs every core, so there are no workers."""
    count = min(cpu_count() - 1, MAX_WORKERS) if torch.cuda.is_available() and sys.platform == "linux" else 0
    loader: DataLoader[Any] = DataLoader(
        items,  # type: ignore[arg-type]
        batch_size=None,
        num_workers=count,
        collate_fn=partial(_result_or_error, work),
        worker_init_fn=_one_thread,
        multiprocessing_context="fork" if count else None,  # workers share the labels, which are too many to pickle
    )
    for result in loader:
        if isinstance(result, SegserveError):
            raise result
        yield result


def _result_or_error[T](work: Callable[[Any], T], item: Any) -> T | SegserveError:
    """torch would replace an error's message with its traceback."""
    try:
        return work(item)
    except SegserveError as error:
        return error


def _one_thread(_: int) -> None:
    cv2.setNumThreads(0)
