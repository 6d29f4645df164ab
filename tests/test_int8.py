"""The int8 graphs: their rounding, and how they are served."""

import json

import numpy as np
import pytest
from benchmarks.agreement import mask_iou
from hypothesis import given
from hypothesis import strategies as st

from segserve import Segmenter
from segserve.runtime.manifest import INT8_GRAPH_FILE
from segserve_export.int8.attention import projections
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


@given(st.integers(0, 2**32))
def test_narrowing_loses_nothing_where_half_of_the_directions_are_unused(seed):
    rng = np.random.default_rng(seed)
    queries, keys = rng.normal(size=(1, 2, 50, 8)), rng.normal(size=(2, 8, 4)) @ rng.normal(size=(1, 2, 4, 50)) + 3
    for_queries, for_keys = projections(queries, keys)
    change = queries @ for_queries @ (for_keys @ keys) - queries @ keys
    assert for_keys.shape == (2, 4, 8)
    assert np.ptp(change, axis=-1).max() < 1e-3  # softmax ignores a shift of a whole row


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
