"""Reads detectron2's checkpoints without running code from them."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from segserve.errors import ModelError
from segserve_export.checkpoints import load_tensors

NUMPY_PICKLE_NAMES = {"_reconstruct", "ndarray", "dtype", "scalar", "_frombuffer"}


class ArrayUnpickler(pickle.Unpickler):
    """Reads the model zoo's `.pkl` files, which hold NumPy arrays, and refuses to build anything else."""

    def find_class(self, module: str, name: str) -> Any:
        is_numpy = module.split(".")[0] == "numpy" and name in NUMPY_PICKLE_NAMES
        if not is_numpy and (module, name) not in (("collections", "OrderedDict"), ("_codecs", "encode")):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, and loading that could run code")
        return super().find_class(module, name)


def load_weights(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".pkl":
        try:
            with path.open("rb") as file:
                contents = ArrayUnpickler(file, encoding="latin1").load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise ModelError(f"could not read {path}: {error}") from None
    else:
        contents = load_tensors(path)
    return {name: torch.as_tensor(value) for name, value in contents.get("model", contents).items()}
