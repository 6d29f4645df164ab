"""`segserve train dist`: a histogram of where the known objects' centres lie."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from segserve.errors import BadInput
from segserve.files import replacing
from segserve_training.coco import Dataset, centroids

BINS = 64
SMOOTHING_BINS = 1.5  # a small data set leaves only a few objects in each bin


def fit_dist(datasets: Sequence[Dataset], out: Path) -> None:
    points = [np.empty((0, 2))]
    for dataset in datasets:
        known = dataset.by_image()
        points += [centroids([a for a in known[image.id] if not a.pseudo], image) for image in dataset.coco.images]
    x, y = np.concatenate(points).T
    if not x.size:
        raise BadInput("there are no known annotations to count")
    counts = np.histogram2d(y, x, BINS, [[0, 1], [0, 1]])[0].astype(np.float32)
    with replacing(out) as draft, draft.open("wb") as file:
        np.save(file, cv2.GaussianBlur(counts, (0, 0), SMOOTHING_BINS))
