"""The frozen backbone's features, computed once for each photo and kept on disk."""

import asyncio
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from segserve.files import replacing
from segserve.images import open_photo, resize
from segserve.runtime.engines import available_engines
from segserve.runtime.graphs import Graph, load_checked
from segserve.runtime.manifest import sha256
from segserve_export.build import build_unit
from segserve_export.networks.pyramid import DinoBackbone
from segserve_export.units import Unit, image_cases, image_graph
from segserve_training.loop import DEVICE, fast_precision

NAMES = ["tokens", "pixels"]


class FeatureCache:
    def __init__(self, backbone: DinoBackbone, folder: Path) -> None:
        self._backbone, self._folder, self._size_wh = backbone, folder, (backbone.side, backbone.side)

    def store(self, path: Path, mirrored: bool) -> Path:
        """The file with this photo's features."""
        stored = self._folder / f"{sha256(path)[:32]}{'-mirrored' * mirrored}.safetensors"
        if not stored.exists():
            photo = open_photo(path, None)
            outputs = self._run(resize(photo.pixels, self._size_wh)[None, :, :: -1 if mirrored else 1].copy())
            tensors = [torch.as_tensor(output)[0].permute(1, 2, 0).to("cpu", torch.bfloat16) for output in outputs]
            with replacing(stored) as draft:
                save_file({name: tensor.contiguous() for name, tensor in zip(NAMES, tensors, strict=True)}, draft)
        return stored

    @cached_property
    def _run(self) -> Callable[[np.ndarray], Any]:
        """On a CPU, the serving engine is about three times as fast as torch."""
        if DEVICE.type == "cuda":
            run = torch.no_grad()(fast_precision()(self._backbone.to(DEVICE)))
            return lambda image: run(torch.from_numpy(image).to(DEVICE))
        cases = image_cases(lambda image: dict(zip(NAMES, self._backbone(image), strict=True)), self._size_wh)
        unit = Unit({"backbone": image_graph(self._backbone, self._size_wh, NAMES)}, "", "", "", cases)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch).joinpath
            models = build_unit(unit, 1, folder)
            (graph,) = asyncio.run(
                load_checked(("backbone",), models, folder, available_engines("auto", None))
            ).values()
        assert isinstance(graph, Graph)
        return lambda image: graph.session({"image": image}).values()


def load_features(path: Path) -> list[Tensor]:
    """Tokens and pixels as `DinoBackbone` gives them, but (H, W, C) and bfloat16."""
    tensors = load_file(path)
    return [tensors[name] for name in NAMES]
