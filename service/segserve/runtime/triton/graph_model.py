"""A Python-backend model that runs one graph on our embedded engines."""

from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from segserve.runtime.engines import float32_engine
from segserve.runtime.manifest import Release
from segserve.runtime.triton.configs import served_graphs
from segserve.runtime.triton.tensors import to_array, to_tensor


class TritonPythonModel:
    """Runs in float32: an encoder alone cannot be checked in a lower precision without its decoder."""

    def initialize(self, arguments: dict[str, str]) -> None:
        release, name = Release(Path(arguments["model_repository"]).resolve().parent), arguments["model_name"]
        self._info = served_graphs(release.models)[name].model_copy(update={"resident": []})
        if name in release.models:
            release.verify(name)
        folder = release.repository / name / str(self._info.version)
        self._session = float32_engine().load(folder, self._info, {"batch": 1})

    def execute(self, requests: list[Any]) -> list[Any]:
        responses = []
        for request in requests:
            inputs = {tensor.name(): to_array(tensor) for tensor in request.inputs()}
            if self._info.batched:  # a CPU gains nothing from a batch
                rows = [self._session({"image": image[None]}) for image in inputs["image"]]
                outputs = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
            else:
                outputs = self._session(inputs)
            responses.append(pb_utils.InferenceResponse([to_tensor(name, value) for name, value in outputs.items()]))
        return responses
