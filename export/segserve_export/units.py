"""What export builds: graphs, and the original model's outputs that they must match."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import skimage.data
import torch
from torch import Tensor, nn

from segserve.images import resize
from segserve.runtime.parity import EXPECTED, Case

OPSET = 20


@dataclass(frozen=True)
class GraphSource:
    """`write` saves the ONNX file. `resident` and `pieces` are as in `ModelInfo`. A graph of ours names its module."""

    write: Callable[[Path], None]
    resident: list[str] = field(default_factory=list)
    module: nn.Module | None = None
    outputs: list[str] = field(default_factory=list)
    pieces: dict[str, "GraphSource"] = field(default_factory=dict)


@dataclass(frozen=True)
class Unit:
    """Graphs that are checked together, in the order that they run. The first case is stored as the reference.

    `int8_layers` is a pattern for the names of those linear layers in the first graph that bear 8 bits.
    """

    graphs: dict[str, GraphSource]
    source: str
    checkpoint: str
    family: str
    cases: Callable[[], Iterator[Case]]
    int8_layers: str | None = None


@contextmanager
def quiet_exporter() -> Iterator[None]:
    """Hides the exporter's remarks on its own internals. Our parity check is what judges its work."""
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        yield


def check_photos() -> list[np.ndarray]:
    """Public-domain photos: landscape, portrait, and one large enough to be reduced."""
    return [skimage.data.coffee(), skimage.data.astronaut()[:, 60:400], resize(skimage.data.chelsea(), (1600, 1064))]


def torch_graph(
    module: nn.Module,
    example: Mapping[str, Tensor],
    outputs: list[str],
    axes: Mapping[str, Mapping[int, str]],
    resident: list[str] | None = None,
) -> GraphSource:
    """A module as a graph. `axes` names the axes of inputs that vary; they must exceed 1 in `example`."""

    def write(path: Path) -> None:
        sizes = {name: torch.export.Dim(name) for named in axes.values() for name in named.values()}
        shapes = [{axis: sizes[name] for axis, name in axes.get(key, {}).items()} for key in example]
        with quiet_exporter():
            program = torch.onnx.export(
                module.eval(),
                tuple(example.values()),
                input_names=list(example),
                output_names=outputs,
                dynamic_shapes=shapes,
                opset_version=OPSET,
                verbose=False,
            )
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)  # it holds this machine's paths
        program.save(path, external_data=False)  # torch moves the weights to a second file if they pass 2 GB

    return GraphSource(write, resident or [], module, outputs)


def image_graph(module: nn.Module, size_wh: tuple[int, int], outputs: list[str], resident: bool = False) -> GraphSource:
    """A module that takes (batch, H, W, 3) uint8."""
    example = {"image": torch.zeros(2, *size_wh[::-1], 3, dtype=torch.uint8)}
    return torch_graph(module, example, outputs, {"image": {0: "batch"}}, outputs if resident else None)


def image_cases(
    original: Callable[[Tensor], Mapping[str, Tensor]], size_wh: tuple[int, int]
) -> Callable[[], Iterator[Case]]:
    """Cases for a network that takes one stretched image."""

    def cases() -> Iterator[Case]:
        for photo in check_photos():
            image = np.array(resize(photo, size_wh))[None]
            with torch.no_grad():
                outputs = original(torch.from_numpy(image))
            yield {"image": image} | {EXPECTED + name: value.numpy() for name, value in outputs.items()}

    return cases
