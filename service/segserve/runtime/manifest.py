"""The model repository's manifest: which graphs each release has, where they came from, and how well they match."""

import hashlib
import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from segserve.errors import ModelError

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
GRAPH_FILE = "model.onnx"
HALF_GRAPH_FILE = "model.fp16.onnx"
INT8_GRAPH_FILE = "model.int8.onnx"
REFERENCE_FILE = "reference.npz"

Quality = Literal["best", "fast"]
Target = Literal["onnxruntime", "tensorrt", "python"]
SAM_GRAPHS: dict[Quality, tuple[str, str]] = {
    "best": ("sam_encoder", "sam_decoder"),
    "fast": ("sam_encoder_fast", "sam_decoder_fast"),
}
DINO_GRAPHS: dict[Quality, str] = {"best": "dino", "fast": "dino_fast"}


class TensorSpec(BaseModel):
    """A graph's input or output. An axis that varies has a name; `batch` is the one that Triton may batch on."""

    dtype: str
    shape: list[int | str]


class ModelInfo(BaseModel):
    """The one description of a graph, from which every target's configuration is derived.

    Attributes:
        checkpoint: a hash of the weights that it was made from.
        family: the architecture, which decides resizing, prompt padding and how outputs are read.
        files: the SHA-256 of each file in the version's folder.
        resident: tensors that go from one graph to the next without leaving the engine.
        pieces: a decoder's `reader` and `painter`, which CPUs run in its place, and the `sifter` that GPUs run after
            it. Their graphs are among its `files`.
    """

    version: int
    source: str
    checkpoint: str
    family: str
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    resident: list[str] = []
    files: dict[str, str] = {}
    parity: dict[str, float] = {}
    graph_file: str = GRAPH_FILE
    pieces: dict[str, "ModelInfo"] = {}

    @property
    def label(self) -> str:
        return f"{self.source}@{self.version}"

    @property
    def is_piece(self) -> bool:
        return self.graph_file != GRAPH_FILE

    @property
    def batched(self) -> bool:
        return all(spec.shape[0] == "batch" for spec in self.inputs.values())

    @property
    def image_wh(self) -> tuple[int, int]:
        """The size of the `image` input."""
        height, width, _ = self.inputs["image"].shape[-3:]
        return int(width), int(height)


class Manifest(BaseModel):
    """Replacing this file is what publishes a release; version folders never change once it names them."""

    format_version: int = FORMAT_VERSION
    target: Target = "onnxruntime"
    current: int = 0
    releases: dict[int, dict[str, ModelInfo]] = {}

    @classmethod
    def read(cls, repository: Path) -> "Manifest":
        path = repository / MANIFEST_FILE
        try:
            fields = json.loads(path.read_bytes())
            if fields["format_version"] > FORMAT_VERSION:
                raise ModelError(f"{repository} has format version {fields['format_version']}: upgrade segserve")
            return cls.model_validate(fields)
        except (FileNotFoundError, NotADirectoryError):
            raise ModelError(f"there is no model repository at {repository}: run `segserve export`") from None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise ModelError(f"{path} is damaged: restore it, or export into an empty folder") from None


class Release:
    """One release of a repository on disk: the current one, unless `number` says otherwise."""

    def __init__(self, repository: Path, number: int | None = None) -> None:
        manifest = Manifest.read(repository)
        self.repository, self.target, self.number = repository.resolve(), manifest.target, number or manifest.current
        if self.number not in manifest.releases:
            raise ModelError(
                f"{repository} has releases {sorted(manifest.releases)}, but not {self.number}: "
                "choose one with SEGSERVE_RELEASE or `segserve export --activate`"
            )
        self.models = manifest.releases[self.number]
        check_sam_pairs(self.models)

    def folder(self, name: str) -> Path:
        return self.repository / name / str(self.models[name].version)

    def verify(self, name: str) -> None:
        """Refuse files that are not the ones that export wrote."""
        if path := damaged_file(self.folder(name), self.models[name]):
            command = f"segserve export --repair --models {shlex.quote(str(self.repository))}"
            raise ModelError(f"{path} is missing, damaged or from another checkpoint: run `{command}`")


def damaged_file(folder: Path, info: ModelInfo) -> Path | None:
    paths = {folder / file: digest for file, digest in info.files.items()}
    return next((path for path, digest in paths.items() if not path.is_file() or sha256(path) != digest), None)


def check_sam_pairs(models: Mapping[str, ModelInfo]) -> None:
    for encoder, decoder in SAM_GRAPHS.values():
        if len({models[name].checkpoint if name in models else None for name in (encoder, decoder)}) > 1:
            raise ModelError(f"{encoder} and {decoder} are from different checkpoints: run `segserve export --repair`")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
