"""Loads checkpoints from a hub name, a folder or a file, without running any code from them."""

import hashlib
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from segserve.errors import ModelError

transformers.logging.set_verbosity_error()


def load_pretrained(source: str, loaders: Mapping[str, Callable[..., Any]]) -> Any:
    """Load a `transformers` checkpoint with the `from_pretrained` that `loaders` has for its model type."""
    if source.startswith((".", "/", "~")) and not Path(source).is_dir():
        raise ModelError(f"{source} is not a folder with a config.json")
    try:
        kind = transformers.PretrainedConfig.get_config_dict(source)[0].get("model_type")
        if kind not in loaders:
            raise ModelError(f"{source} is a model of type {kind}, not {' or '.join(loaders)}")
        model, report = loaders[kind](
            source, dtype=torch.float32, trust_remote_code=False, weights_only=True, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError, SafetensorError, pickle.UnpicklingError) as error:
        advice = "check the name and the network, or pass a folder that holds the checkpoint"
        raise ModelError(f"could not load {source} ({str(error).splitlines()[0]}): {advice}") from None
    if report["missing_keys"]:  # transformers would fill them with random numbers
        raise ModelError(f"{source} lacks weights, such as {min(report['missing_keys'])}")
    return model.eval().requires_grad_(False)


def load_tensors(path: Path) -> dict[str, Any]:
    """A torch file that holds nothing but tensors and plain containers."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ModelError(f"{path} is not a plain torch checkpoint; loading it could run code, so we do not") from None
    except (OSError, RuntimeError, EOFError, KeyError, IndexError) as error:
        raise ModelError(f"could not read {path}: {error}") from None


def weights_hash(model: torch.nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


def source_name(source: str) -> str:
    """What replies call the model. A local path is cut to its last part, so that they do not reveal folders."""
    return Path(source).resolve().name if Path(source).exists() else source
