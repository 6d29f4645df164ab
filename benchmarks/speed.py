"""Times segserve beside stock `transformers`, interleaved, on the same checkpoints, photos and points."""

import io
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import skimage.data
import transformers
import typer
from PIL import Image

from benchmarks.processes import Gateway, Triton
from benchmarks.report import print_table
from benchmarks.stock import SAM, Stock, mask_iou
from segserve import Client, Segmenter
from segserve.files import find_photos
from segserve.images import fit
from segserve.options import SegmentOptions

RECIPE = {"prior": "dino", "samples": 50}
SAMPLES = ("astronaut", "coffee", "chelsea", "rocket")


def main(
    folder: Annotated[Path | None, typer.Argument(help="Photos. Default: scikit-image's samples.")] = None,
    count: int = 8,
    automatic: Annotated[int, typer.Option(help="Photos for the mask-generation pipeline, a minute each.")] = 0,
    triton: Annotated[bool, typer.Option(help="Also time a local Triton.")] = True,
    models: Path | None = None,
) -> None:
    photos = [Image.open(p).convert("RGB") for p in find_photos(folder)[:count]] if folder else []
    photos = photos or [Image.fromarray(getattr(skimage.data, name)()) for name in SAMPLES]
    stock, seconds, overlaps = Stock(), defaultdict(list), defaultdict(list)
    generator = transformers.pipeline("mask-generation", SAM, device="cpu") if automatic else None
    with ExitStack() as stack:
        start = time.perf_counter()
        gateway = stack.enter_context(Gateway(models=models))
        print(f"Ready after {time.perf_counter() - start:.1f} s")
        clients = {"HTTP": Client(gateway.url)}
        if triton:
            server = stack.enter_context(Triton(models=models)).ready()
            clients["HTTP, Triton"] = Client(stack.enter_context(Gateway(triton=server.address)).url)
        local = stack.enter_context(Segmenter(**({"models": models} if models else {})))

        def timed(task: str, who: str, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            time.sleep(0.05)  # the last contestant's threads stop spinning
            start = time.perf_counter()
            result = call(*arguments, **options)
            seconds[task, who].append(time.perf_counter() - start)
            return result

        for number, photo in enumerate([photos[0].rotate(180), *photos]):
            # Each JPEG quality gives other pixels, which defeats the embedding cache.
            file, second, third, large = _jpeg(photo, 95), _jpeg(photo, 94), _jpeg(photo, 93), _jpeg(photo, 90, 4000)
            points = clients["HTTP"].prior(file, **RECIPE).points
            for bf16, name in ((False, "transformers, float32"), (True, "transformers, bf16")):
                timed("50 DINO points", name, stock.recipe, file, points, SegmentOptions().min_confidence, bf16)
            defaults = []
            for who, api in {**clients, "Python": local}.items():
                result = timed("50 DINO points", who, api.segment, file, **RECIPE)
                defaults.append(timed("Default", who, api.segment, second).to_array())
                timed("instances", who, api.instances, file, min_score=0)
                for point in points[:5]:
                    timed("Cached click", who, api.prompt, prompts=[{"points": [point]}], image_id=result.image.id)
            timed("50 DINO points", "HTTP, `quality=fast`", clients["HTTP"].segment, third, quality="fast", **RECIPE)
            timed("Default", "HTTP, `quality=fast`", clients["HTTP"].segment, second, quality="fast")
            timed("Default", "HTTP, 4000 px JPEG", clients["HTTP"].segment, large)
            square = np.asarray(photo.resize((448, 448)))
            dino_pass = local.service.backend.run("", lambda runtime, x=square: runtime.infer("dino", x, ["attention"]))
            timed("instances", "one DINOv2 pass at 448 px, our engine", local.wait, dino_pass)
            if triton:
                overlaps["Triton against embedded"] += list(mask_iou(*defaults[:2]))

            decoded = Image.open(io.BytesIO(file))
            embedding = stock.embed(decoded)
            for point in points[:5]:
                prompts = stock.prompts(decoded, input_points=[[list(point)]])
                logits, _ = timed(
                    "Cached click", "transformers' decoder call, float32", stock.decode, embedding, prompts, False
                )
                timed("Cached click", "transformers' decoder call, bf16", stock.decode, embedding, prompts, False, True)
                ours = clients["HTTP"].prompt(file, [{"points": [point]}]).to_array()
                overlaps["Clicks against float32 transformers"] += list(
                    mask_iou(ours, stock.full_size(logits, decoded)[0])
                )
            if generator and 0 < number <= automatic:
                timed("Default", "transformers' mask-generation pipeline", generator, decoded)
            if not number:  # a warm-up
                seconds.clear()
        peak = next(
            line for line in Path(f"/proc/{gateway.child.pid}/status").read_text().splitlines() if "VmHWM" in line
        )

    rows = [
        (task, who, 1000 * float(np.median(times)), f"{np.median(times) / np.median(seconds[task, 'HTTP']):.2f}")
        for (task, who), times in sorted(seconds.items())
    ]
    print_table(["Task", "Through", "Median, ms", "Time over HTTP's"], rows)
    print_table(["Masks", "Mean IoU"], [(name, f"{np.mean(values):.3f}") for name, values in overlaps.items()])
    print(f"\nThe server's peak resident memory: {int(peak.split()[1]) / 1024:.0f} MiB")


def _jpeg(photo: Image.Image, quality: int, long_side: int | None = None) -> bytes:
    file = io.BytesIO()
    photo.resize(fit(photo.size, long_side or max(photo.size))).save(file, "JPEG", quality=quality)
    return file.getvalue()


if __name__ == "__main__":
    typer.run(main)
