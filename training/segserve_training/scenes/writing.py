"""Writes rendered scenes as a COCO file with its pictures."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
from loky import ProcessPoolExecutor, cpu_count

from segserve.errors import BadInput
from segserve.files import find_photos
from segserve_training.scenes.dice import Dice
from segserve_training.scenes.labels import CATEGORIES, annotate
from segserve_training.scenes.sensors import photograph, sense_depth
from segserve_training.scenes.stage import stage
from segserve_training.scenes.styles import STYLES
from segserve_training.scenes.views import choose_view
from segserve_training.scenes.world import World

VIEWS = 3  # of one world
IDS_A_PICTURE = 10_000
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1") | {
    "LP_NUM_THREADS": "0"  # Mesa's software rasteriser
}


def write_scenes(
    out: Path,
    count: int,
    styles: str = "train",
    seed: int = 0,
    workers: int | None = None,
    depth: bool = False,
    backgrounds: Path | None = None,
) -> None:
    """Writes `out`, X.json, and `count` pictures to X/. They depend on the seed, not on the number of workers."""
    if styles not in STYLES:
        raise BadInput(f"must be one of {', '.join(STYLES)}", "styles")
    if count < 1:
        raise BadInput("must be at least 1", "count")
    if workers is not None and workers < 1:
        raise BadInput("must be at least 1", "workers")
    photos = find_photos(backgrounds) if backgrounds else []
    if backgrounds and not photos:
        raise BadInput(f"{backgrounds} holds no photos", "backgrounds")
    folder = out.with_suffix("")
    folder.mkdir(parents=True, exist_ok=True)
    ids = range(1, count + 1)
    batches = [ids[start : start + VIEWS] for start in range(0, count, VIEWS)]
    workers = min(workers or cpu_count(), len(batches))
    work = partial(_write_world, folder, styles, seed, depth, [str(photo) for photo in photos])
    with ProcessPoolExecutor(workers, env=ONE_THREAD) as pool:
        written = list(pool.map(work, batches, chunksize=max(1, min(4, len(batches) // workers // 8))))
    images, annotations = (
        ",".join(text for texts in column for text in texts) for column in zip(*written, strict=True)
    )
    info = json.dumps({"description": "segserve's synthetic scenes", "styles": styles, "seed": seed})
    categories = json.dumps([{"id": n, "name": name} for n, name in enumerate(CATEGORIES, 1)])
    out.write_text(f'{{"info":{info},"categories":{categories},"images":[{images}],"annotations":[{annotations}]}}')


def _write_world(
    folder: Path, styles: str, seed: int, depth: bool, photos: Sequence[str], ids: range
) -> tuple[list[str], list[str]]:
    """Returns images and annotations as JSON text, which leaves the parent process nothing to do but join them."""
    world = World(Dice(f"{styles} {seed} world {ids[0]}"), styles, photos)
    images, annotations = [], []
    for number in ids:
        dice = Dice(f"{styles} {seed} picture {number}")
        view = choose_view(world, dice)
        render = stage().render(world, view, world.palette.backdrop(world.indoors))
        image = {"id": number, "file_name": f"{number:06d}.jpg", "width": view.size_wh[0], "height": view.size_wh[1]}
        image |= {"intrinsics": view.intrinsics, "exhaustive": ["objects", "parts", "handles"]}
        (folder / str(image["file_name"])).write_bytes(photograph(render.colour, render.depth_m, dice))
        if depth:
            image["depth_file_name"] = name = f"{number:06d}.depth.png"
            (folder / name).write_bytes(cv2.imencode(".png", sense_depth(render.depth_m, dice))[1].tobytes())
        images.append(json.dumps(image))
        for record in annotate(world, view, render.owners):
            record |= {key: record[key] + number * IDS_A_PICTURE for key in ("id", "parent") if key in record}
            annotations.append(json.dumps(record | {"image_id": number}, separators=(",", ":")))
    return images, annotations
