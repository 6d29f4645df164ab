"""The graph that filters and suppresses masks on a GPU, run here by ONNX Runtime on the CPU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from segserve import Segmenter
from segserve.runtime.choice import Wish
from segserve.runtime.engines.onnxruntime import CPU, OnnxRuntimeEngine
from segserve.runtime.manifest import Release
from segserve.runtime.sifting import as_decoded, sieve
from support import CUP, QUICK, linked_copy

SIDE = 128


@pytest.fixture(scope="module")
def sift(models):
    release = Release(models)
    info = release.models["sam_decoder_fast"].pieces["sifter"].model_copy(update={"resident": []})
    session = OnnxRuntimeEngine(CPU, 1).load(release.folder("sam_decoder_fast"), info, {})

    def kept(logits, confidence, unsure, wish, prompts):
        """Except the very first mask, which always comes back."""
        decoded = {"logits": logits, "confidence": np.float32(confidence), "unsure": np.float32(unsure)}
        left = as_decoded(session(decoded | {"sieve": sieve(wish, prompts)}))["logits"]
        is_kept = left.any((2, 3))
        assert (left[is_kept] == logits[is_kept]).all()
        return {tuple(place) for place in np.argwhere(is_kept).tolist()} - {(0, 0)}

    return kept


@given(st.integers(0, 2**32), st.sampled_from(["sam1", "sam2"]), st.integers(1, 4), st.sampled_from([None, 0, 0.6]))
def test_it_keeps_the_masks_that_the_host_would_choose_and_no_padding(sift, seed, family, count, min_confidence):
    rng, wish = np.random.default_rng(seed), Wish(family, count, min_confidence)
    confidence, unsure = rng.choice([-0.25, 0.25, 0.5, 0.75, 1.25], (6, 4)), rng.uniform(0, 0.04, 6)
    chosen = {(n, k) for n in range(5) for k in wish.choices(confidence[n], unsure[n])}
    assert sift(np.full((6, 4, SIDE, SIDE), 200, np.uint8), confidence, unsure, wish, 5) == chosen - {(0, 0)}


@pytest.mark.parametrize(
    ("widths", "confidences", "nms_iou", "kept"),
    [
        pytest.param([100, 95], [0.7, 0.8], 0.7, [1], id="the less confident twin goes"),
        pytest.param([100, 100], [0.8, 0.8], 0.7, [0], id="of equals, the later"),
        pytest.param([100, 85], [0.9, 0.8], 0.7, [0, 1], id="a looser likeness is for the host to judge"),
        pytest.param([100, 92, 85], [0.9, 0.8, 0.7], 0.7, [0, 2], id="a dropped mask drops no other"),
        pytest.param([100, 95], [0.9, 0.8], 0.97, [0, 1], id="the caller's higher bar"),
        pytest.param([100, 100], [0.9, 0.8], None, [0, 1], id="no suppression"),
    ],
)
def test_it_suppresses_twins(sift, widths, confidences, nms_iou, kept):
    logits = np.where(np.arange(SIDE) < np.reshape(widths, (-1, 1, 1, 1)), 200, 50).repeat(4, 1).repeat(SIDE, 2)
    confidence = np.outer(confidences, [0, 1, 0, 0])
    wish = Wish("sam2", 3, 0.5, nms_iou=nms_iou)
    assert sift(np.uint8(logits), confidence, [0] * len(widths), wish, len(widths)) == {(n, 1) for n in kept}


def test_sifting_changes_no_answer(models, tmp_path, monkeypatch, coffee):
    linked_copy(models, tmp_path, "sam_encoder_fast", "sam_decoder_fast")
    engine, answers = OnnxRuntimeEngine(CPU, 2), []
    monkeypatch.setattr("segserve.runtime.embedded.available_engines", lambda *_: [engine])
    for sifts in (False, True):
        engine.sparse, engine.sifts, engine.prompt_batch = False, sifts, 12
        with Segmenter(models=tmp_path) as api:
            prompts = [{"box": CUP}, {"points": [[290, 140]]}]
            answers.append([api.segment(coffee, **QUICK), api.prompt(coffee, prompts, quality="fast")])
    assert answers[0] == answers[1] and len(answers[0][0].masks) > 3
