import json

import numpy as np
import pytest

from segserve.errors import ModelError
from segserve.pipelines import auto
from segserve.priors.contour import edge_density


def one_question_forest(path):
    """A structured forest whose trees see an edge in a patch if the gradient at its centre is strong."""
    options = {
        "stride": 2,
        "shrinkNumber": 2,
        "patchSize": 32,
        "patchInnerSize": 16,
        "numberOfGradientOrientations": 4,
        "gradientSmoothingRadius": 0,
        "regFeatureSmoothingRadius": 2,
        "ssFeatureSmoothingRadius": 8,
        "gradientNormalizationRadius": 4,
        "selfsimilarityGridSize": 5,
        "numberOfTrees": 2,
        "numberOfTreesToEvaluate": 1,
    }
    centre, gradient_channel = 8 * 16 + 8, 3
    trees = {
        "childs": [[2, 0, 0]] * 2,
        "featureIds": [[gradient_channel * 256 + centre, 0, 0]] * 2,
        "thresholds": [[0.05, 0.0, 0.0]] * 2,
        "edgeBoundaries": [[0, 0, 0, 1, 1, 1, 2]],
        "edgeBins": [[centre, centre]],
    }
    path.write_text(json.dumps({"options": options, **trees}))
    return path


def test_the_contour_prior_uses_a_given_forest(tmp_path):
    pixels = np.full((240, 320, 3), 40, np.uint8)
    pixels[60:80, 220:240] = 250
    forest, gradient = (edge_density(pixels, path) for path in (one_question_forest(tmp_path / "forest.json"), None))
    assert np.allclose(np.unravel_index(forest.argmax(), forest.shape), (70, 230), atol=6)
    assert not np.allclose(forest, gradient)
    (tmp_path / "other.json").write_text("hello")
    with pytest.raises(ModelError, match="SEGSERVE_CONTOUR_MODEL"):
        edge_density(pixels, tmp_path / "other.json")


def test_a_default_request_skips_most_boxes_and_misses_no_mask(segmenter, coffee, monkeypatch):
    counts, ask_sam = [], auto.ask_sam
    monkeypatch.setattr(auto, "ask_sam", lambda *a, **filters: counts.append(len(a[2])) or ask_sam(*a, **filters))
    default, every = (segmenter.segment(coffee, min_score=bar).masks for bar in (None, auto.LONG_SHOT_CEILING))
    assert counts[0] < counts[1] / 2
    assert default == [mask for mask in every if mask.score >= 0.1] != []
