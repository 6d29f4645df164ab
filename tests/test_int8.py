"""The int8 graphs: their rounding, and how they are served."""

import json

import numpy as np
import onnx
import pytest
from benchmarks.agreement import mask_iou
from hypothesis import given
from hypothesis import strategies as st

from segserve import Segmenter
from segserve.runtime.manifest import INT8_GRAPH_FILE, Release
from segserve_export.int8.rounding import Coding
from support import CUP, linked_copy

FAST = ("sam_encoder_fast", "sam_decoder_fast")


@given(st.integers(0, 2**32))
def test_a_rounded_layer_is_close_and_cannot_overflow(seed):
    rng = np.random.default_rng(seed)
    inputs = (rng.normal(rng.normal(0, 2, 32), rng.uniform(0.2, 3, 32), (400, 32))).astype(np.float32)
    weight, bias = rng.normal(0.3, 1, (32, 6)).astype(np.float32), rng.normal(0, 1, 6).astype(np.float32)
    coding = Coding.of(inputs.min(0), inputs.max(0), inputs, "LayerNormalization")
    rounded, scales, new_bias = coding.weights(weight, bias)
    codes = coding.codes.round()
    assert 0 <= codes.min() < codes.max() <= 255
    for sign in (1, -1):  # the worst pair of inputs
        assert (255 * np.maximum(sign * rounded.astype(int), 0).reshape(-1, 2, 6).sum(1)).max() < 2**15
    exact = inputs @ weight + bias
    assert np.sqrt(((codes @ rounded * scales + new_bias - exact) ** 2).mean()) < 0.03 * exact.std(0).mean()


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        # 12 blocks' queries, keys and values; the other three layers of 8 blocks, and one pooling's.
        pytest.param("sam_encoder", 12 * 3 + 8 * 3 + 1, id="SAM"),
        pytest.param("dino", 11 * 5 + 1, id="DINO, of whose last block only the keys are needed"),
    ],
)
def test_export_rounds_every_layer_that_it_names(models, name, layers):
    graph = onnx.load(Release(models).folder(name) / INT8_GRAPH_FILE).graph
    assert sum(tensor.data_type == onnx.TensorProto.INT8 for tensor in graph.initializer) == layers


@pytest.fixture(scope="module")
def in_int8(models, tmp_path_factory):
    with Segmenter(models=linked_copy(models, tmp_path_factory.mktemp("int8"), *FAST), engine="openvino-int8") as api:
        yield api


def test_a_repository_without_int8_graphs_is_served_in_float32(in_int8, models, tmp_path, coffee):
    path = linked_copy(models, tmp_path, *FAST) / "manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["releases"][str(manifest["current"])][FAST[0]]["files"][INT8_GRAPH_FILE]
    path.write_text(json.dumps(manifest))
    with Segmenter(models=tmp_path, engine="openvino-int8") as older:
        assert [api.models()["models"][FAST[0]]["precision"] for api in (older, in_int8)] == ["fp32", "int8"]
        exact, rounded = (api.prompt(coffee, [{"box": CUP}], quality="fast").to_array() for api in (older, in_int8))
    assert 0.97 < mask_iou(exact, rounded)[0] < 1
