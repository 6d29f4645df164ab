"""A user's saliency network, such as DeepGaze IIE, given as ONNX."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from segserve.errors import ModelError
from segserve.images import resize
from segserve.runtime.engines import float32_engine
from segserve.runtime.manifest import GRAPH_FILE, ModelInfo, sha256
from segserve.runtime.parity import EXPECTED, Case
from segserve_export.build import tensor_specs
from segserve_export.checkpoints import source_name
from segserve_export.units import GraphSource, Unit, check_photos

CONTRACT = (
    "one float32 input of fixed shape [1, 3, H, W] and one output of fixed shape [1, 1, h, w], in opset 13 or later"
)


def saliency_units(source: str) -> Iterator[Unit]:
    """The network takes RGB from 0 to 255, and gives the logarithm of a fixation density."""
    try:
        model = onnx.load(source)
    except (OSError, DecodeError) as error:
        raise ModelError(f"{source} is not an ONNX file ({error}); docs/export.md shows how to make one") from None
    inputs, outputs = tensor_specs(model.graph.input), tensor_specs(model.graph.output)
    specs = [*inputs.values(), *outputs.values()]
    opset = max((entry.version for entry in model.opset_import if not entry.domain), default=0)
    fixed = all(spec.dtype == "float32" and [type(axis) for axis in spec.shape] == [int] * 4 for spec in specs)
    if not fixed or opset < 13 or [spec.shape[:2] for spec in specs] != [[1, 3], [1, 1]]:
        raise ModelError(f"{source} must have {CONTRACT}")
    height, width = map(int, specs[0].shape[2:])
    info = ModelInfo(
        version=0, source=source, checkpoint=sha256(Path(source)), family="saliency", inputs=inputs, outputs=outputs
    )

    def cases() -> Iterator[Case]:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, Path(folder) / GRAPH_FILE)
            original = float32_engine().load(Path(folder), info, {})
            for photo in check_photos():
                image = np.array(resize(photo, (width, height)))
                (density,) = original(dict.fromkeys(inputs, image.transpose(2, 0, 1)[None].astype("f", "C"))).values()
                yield {"image": image, f"{EXPECTED}heat": np.exp(density[0, 0] - density.max())}

    def write(path: Path) -> None:
        header = f'<ir_version: {model.ir_version}, opset_import: ["": {opset}]>'
        h, w = specs[1].shape[2:]
        before = onnx.parser.parse_model(f"""{header}
            before (uint8[{height},{width},3] image) => (float[1,3,{height},{width}] planes) <int64[1] first = {{0}}> {{
                values = Cast<to=1>(image)
                turned = Transpose<perm=[2,0,1]>(values)
                planes = Unsqueeze(turned, first) }}""")
        after = onnx.parser.parse_model(f"""{header}
            after (float[1,1,{h},{w}] density) => (float[{h},{w}] heat) <int64[2] outer = {{0,1}}> {{
                plane = Squeeze(density, outer)
                peak = ReduceMax(plane)
                lowered = Sub(plane, peak)
                heat = Exp(lowered) }}""")
        inner = onnx.compose.add_prefix(model, "saliency/")
        joined = onnx.compose.merge_models(before, inner, [("planes", inner.graph.input[0].name)])
        onnx.save(onnx.compose.merge_models(joined, after, [(inner.graph.output[0].name, "density")]), path)

    yield Unit({"deepgaze": GraphSource(write)}, source_name(source), info.checkpoint, info.family, cases)
