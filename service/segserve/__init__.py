"""segserve: a mask for every object in a photo, with no class list and no clicks."""

from segserve.client import AsyncClient, Client
from segserve.errors import SegserveError
from segserve.options import Prompt
from segserve.part_results import Part, Parts
from segserve.results import Mask, PriorResult, Segmentation
from segserve.segmenter import Segmenter

__all__ = [
    "AsyncClient",
    "Client",
    "Mask",
    "Part",
    "Parts",
    "PriorResult",
    "Prompt",
    "Segmentation",
    "Segmenter",
    "SegserveError",
]
