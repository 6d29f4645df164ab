"""What a default request costs outside the networks, and how many a gateway can feed to a GPU.

All figures are CPU time of the server's process, so other load on the machine hardly moves them.
"""

import io
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import httpx
import numpy as np
import psutil
import typer
from PIL import Image

from benchmarks.processes import Process, answers, free_port, settings_environment
from benchmarks.report import print_table
from segserve.files import find_photos

CLIENTS = 4
VARIANTS = {"default": {}, "`min_score=0`": {"min_score": "0"}}


def main(
    folder: Annotated[Path, typer.Argument(help="COCO-sized JPEGs.")],
    count: Annotated[int, typer.Option(help="Photos to record; a quarter of them again at 12 megapixels.")] = 12,
    requests: Annotated[int, typer.Option(help="Replayed requests for each row of 0.3 megapixels.")] = 240,
    models: Path | None = None,
) -> None:
    paths = find_photos(folder)
    first, *small = (path.read_bytes() for path in paths[:: max(1, len(paths) // (count + 1))][: count + 1])
    sizes = {"0.3": small, "12": [camera_jpeg(Image.open(io.BytesIO(file)), 12) for file in small[::4]]}
    shares, rates, real = [], [], {}
    with tempfile.TemporaryDirectory() as scratch:
        tape = Path(scratch) / "tape"
        with taped_gateway(tape, models) as http:
            segment(http, first)  # a warm-up
            for size, files in sizes.items():
                before = cpu_seconds(http)
                real[size] = [segment(http, file) for file in files]
                process_ms, outside_ms = 1000 * (cpu_seconds(http) - before) / len(files)
                least_ms = process_ms / len(psutil.Process().cpu_affinity())  # a request cannot be quicker
                shares.append((size, least_ms, outside_ms, 100 * outside_ms / least_ms))
                for file in files:
                    segment(http, file, min_score="0")  # records the search
        with taped_gateway(tape, models) as http, ThreadPoolExecutor(CLIENTS) as pool:
            for size, files in sizes.items():
                if [segment(http, file) for file in files] != real[size]:
                    raise SystemExit("the replayed replies differ from the real ones")
                for name, fields in VARIANTS.items():
                    before, queue = cpu_seconds(http), files * max(1, requests // count)
                    replies = list(pool.map(lambda file, fields=fields: segment(http, file, **fields), queue))
                    each_s = (cpu_seconds(http) - before)[0] / len(queue)
                    masks = np.mean([len(reply["masks"]) for reply in replies])
                    rates.append((size, name, masks, 1000 * each_s, 1 / each_s))
    print_table(["Megapixels", "CPU ms a request on each core", "CPU ms outside the networks", "At most, %"], shares)
    print_table(["Megapixels", "Replayed request", "Masks", "CPU ms", "Requests a CPU second"], rates)


@contextmanager
def taped_gateway(tape: Path, models: Path | None) -> Iterator[httpx.Client]:
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "benchmarks.replay", tape]
    with Process(command, settings_environment(port=port, models=models)) as server:
        server.wait_for(lambda: answers(f"{url}/readyz"))
        with httpx.Client(base_url=url, timeout=180) as http:
            yield http


def segment(http: httpx.Client, file: bytes, **fields: str) -> dict[str, Any]:
    return http.post("/v1/segment", data=fields, files={"image": file}).raise_for_status().json()


def cpu_seconds(http: httpx.Client) -> np.ndarray:
    spent = http.get("/v1/models").json()
    return np.array([spent["process_s"], spent["outside_s"]])


def camera_jpeg(photo: Image.Image, megapixels: float) -> bytes:
    """The photo enlarged, with a sensor's noise, without which it would be far quicker to decode than a real one."""
    scale = (megapixels * 1e6 / (photo.width * photo.height)) ** 0.5
    pixels = np.asarray(photo.convert("RGB").resize((round(photo.width * scale), round(photo.height * scale))))
    noise = np.random.default_rng(0).integers(0, 10, (*pixels.shape[:2], 1), np.uint8)
    Image.fromarray(np.minimum(pixels, 245) + noise).save(file := io.BytesIO(), "JPEG", quality=92)
    return file.getvalue()


if __name__ == "__main__":
    typer.run(main)
