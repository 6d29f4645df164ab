"""The SOS recipe and clicks, beside each peer in a process of its own."""

import gc
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from benchmarks.agreement import mask_iou
from benchmarks.peers.base import Peer, Point, open_small
from benchmarks.processes import forget_peak, peak_mib
from benchmarks.report import print_table
from benchmarks.speed.clock import Clock, after_a_pause, unseen_jpeg
from segserve.api import Api
from segserve.heap import return_freed_memory
from segserve.options import SegmentOptions

RECIPE = {"prior": "dino", "samples": 50}
CLICKS = 8
TASKS = ("Recipe", "First click", "Cached click")

_peer: Peer  # in a peer's process


def contest(
    photos: Sequence[Image.Image],
    ours: Mapping[str, tuple[Api, str, int | None]],
    peers: Mapping[str, Callable[[], Peer]],
) -> None:
    """`ours` has an interface, a quality and the process to watch. Others are compared with the first of each."""
    clock, overlaps, first = Clock(), defaultdict(list), next(iter(ours))
    with ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for name in peers}
        for number, photo in enumerate([photos[0].rotate(180), *photos]):
            file = unseen_jpeg(photo)
            points = ours[first][0].prior(file, **RECIPE).points
            if not number:  # a warm-up
                for name, pool in pools.items():
                    print(f"{name}: {pool.submit(_start, peers[name], file, points).result()}", flush=True)
                points = points[:20]
            answers = {}
            for name, pool in pools.items():
                seconds, *answers[name] = pool.submit(_peer_turn, file, points).result()
                for task, times in zip(TASKS, seconds, strict=True):
                    clock.seconds[name, task] += times
            for name, (api, quality, _) in ours.items():
                answers[name] = _our_turn(clock, name, api, quality, file, photo, points)
            true_masks, true_clicks = next(iter(pools.values())).submit(_truth, file, points).result()
            for name, (masks, clicks) in answers.items() if number else ():  # `fast` draws other points
                best = [
                    coco_mask.iou([rle], true_masks[point], [0] * 3).max()
                    for point, rle in masks
                    if point in true_masks
                ]
                overlaps[name, "masks"] += best
                overlaps[name, "clicks"] += list(mask_iou(clicks, true_clicks))
            if not number:
                clock.seconds.clear()
        pids = {name: pid for name, (*_, pid) in ours.items()} | {
            n: p.submit(os.getpid).result() for n, p in pools.items()
        }
        rows = [
            (
                name,
                *(f"{clock.cell(name, task)} ({clock.ms(name, task) / clock.ms(first, task):.2f})" for task in TASKS),
                *(f"{np.mean(values):.3f}" if (values := overlaps[name, kind]) else "" for kind in ("masks", "clicks")),
                f"{peak_mib(pid):,.0f}" if pid else "",
            )
            for name, pid in pids.items()
        ]
    print_table([f"p50 / p95 ms (over {first})", *TASKS, "IoU, recipe", "IoU, clicks", "Peak MiB"], rows)


def _our_turn(
    clock: Clock, name: str, api: Api, quality: str, file: bytes, photo: Image.Image, points: list[Point]
) -> tuple:
    def click(task: str, point: Point, **image: Any) -> Any:
        return clock.time((name, task), api.prompt, prompts=[{"points": [point]}], quality=quality, **image)

    result = clock.time((name, "Recipe"), api.segment, file, quality=quality, **RECIPE)
    click("First click", points[0], image=unseen_jpeg(photo))
    clicks = [click("Cached click", point, image_id=result.image.id).to_array()[0] for point in points[:CLICKS]]
    return [(mask.prompt.points[0], mask.to_rle()) for mask in result.masks], np.array(clicks)


def _start(make: Callable[[], Peer], file: bytes, points: list[Point]) -> str:
    global _peer
    _peer = make()
    _peer.tune(open_small(file)[0], points)
    gc.collect()
    return_freed_memory()
    forget_peak(os.getpid())
    return f"{_peer.points_per_call} points a call, {_peer.callers} calls at once"


def _peer_turn(file: bytes, points: list[Point]) -> tuple:
    recipe_s, masks = after_a_pause(_peer.recipe, file, points, SegmentOptions().min_confidence)
    first_s, (embedding, size_wh) = after_a_pause(_peer.first_click, file, points[0])
    turns = [after_a_pause(_peer.click, embedding, point, size_wh) for point in points[:CLICKS]]
    clicks_s, clicks = zip(*turns, strict=True)
    found = [(point, rle) for point, rles in zip(points, masks, strict=True) for rle in rles]
    return ([recipe_s], [first_s], list(clicks_s)), found, np.array(clicks)


def _truth(file: bytes, points: list[Point]) -> tuple:
    """Each point's three masks, however unsure, and the clicks' masks."""
    photo, size_wh = open_small(file)
    embedding = _peer.embed(photo)
    clicks = [_peer.click(embedding, point, size_wh) for point in points[:CLICKS]]
    return dict(zip(points, _peer.masks(embedding, points, size_wh, -np.inf), strict=True)), np.array(clicks)
