import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from benchmarks.processes import SEGSERVE, settings_environment
from PIL import Image

from segserve.runtime.triton.install import NEWEST_PYTHON

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
CUP = [172, 18, 410, 305]
QUICK = {"prior": "grid", "samples": 16, "quality": "fast"}


def encode(pixels, kind="PNG", **options) -> bytes:
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file, kind, **options)
    return file.getvalue()


def fresh_photo() -> bytes:
    """The coffee, with a few pixels that no cache has seen."""
    pixels = skimage.data.coffee()
    pixels[0, :4] = np.frombuffer(os.urandom(12), np.uint8).reshape(4, 3)
    return encode(pixels, "BMP")


def post(http, route, image=None, **fields):
    form = {name: value if isinstance(value, str) else json.dumps(value) for name, value in fields.items()}
    if image is None:
        return http.post(f"/v1/{route}", json=fields)
    return http.post(f"/v1/{route}", data=form, files={"image": image})


def run_cli(*arguments, status=0, **settings) -> str:
    return run(*SEGSERVE, *arguments, status=status, env=settings_environment(**settings) | {"COLUMNS": "200"})


def run(*command, status=0, **options) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout + done.stderr


def need(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}, which .ci/run installs")


def need_triton():
    if sys.version_info[:2] > NEWEST_PYTHON and "TRITON_PYTHON" not in os.environ:
        pytest.skip("Triton needs an older Python with segserve in it: TRITON_PYTHON, which .ci/run sets up")


def linked_copy(models: Path, folder: Path, *names: str) -> Path:
    """A repository with only these graphs, whose version folders are links."""
    manifest = json.loads((models / "manifest.json").read_text())
    release = manifest["releases"][str(manifest["current"])]
    manifest["releases"] = {manifest["current"]: {name: release[name] for name in names}}
    for name in names:
        shutil.copytree(models / name, folder / name, copy_function=lambda source, link: Path(link).symlink_to(source))
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def first_photos(source: Path, count: int, out: Path) -> Path:
    """A COCO file with the first annotated photos of another."""
    coco = json.loads(source.read_text())
    annotated = {annotation["image_id"] for annotation in coco["annotations"]}
    coco["images"] = [image for image in coco["images"] if image["id"] in annotated][:count]
    ids = {image["id"] for image in coco["images"]}
    coco["annotations"] = [annotation for annotation in coco["annotations"] if annotation["image_id"] in ids]
    out.write_text(json.dumps(coco | {"info": {"image_root": str(source.with_suffix(""))}}))
    return out
