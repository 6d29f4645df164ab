"""Reads the parts network: articulated objects, their doors and drawers, and handles."""

import asyncio

from segserve.parts.assembly import assemble
from segserve.parts.dense import OUTPUTS
from segserve.parts.detections import Detections
from segserve.priors.base import Scene
from segserve.timing import stage


async def detect_parts(scene: Scene, min_score: float) -> Detections:
    outputs = await scene.infer("parts", *OUTPUTS)
    with stage("assemble"):
        return await asyncio.to_thread(assemble, outputs, scene.photo.size_wh, min_score)
