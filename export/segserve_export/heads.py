"""The files in which our own small networks are kept: safetensors, with a description in the metadata."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from segserve.errors import ModelError
from segserve.files import replacing

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parent / "weights"


def save_head(path: Path, head: torch.nn.Module, architecture: str, **details: Any) -> None:
    description = {"format_version": FORMAT_VERSION, "architecture": architecture, **details}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in head.state_dict().items()}
    with replacing(path) as draft:
        save_file(tensors, draft, {"segserve": json.dumps(description)})


def load_head(path: Path, architecture: str) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """The weights, and the details that they were saved with."""
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})["segserve"])
            tensors = file.get_tensors()
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise ModelError(f"{path} is not a checkpoint from `segserve train {architecture}` ({error})") from None
    if description["format_version"] > FORMAT_VERSION:
        raise ModelError(f"{path} has format version {description['format_version']}: upgrade segserve")
    if description["architecture"] != architecture:
        raise ModelError(f"{path} holds a {description['architecture']} network, not {architecture}")
    return tensors, description
