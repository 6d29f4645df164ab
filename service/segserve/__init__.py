"""segserve: a mask for every object in a photo, with no class list and no clicks."""

from segserve.client import AsyncClient, Client
from segserve.errors import SegserveError
from segserve.options import Prompt
from segserve.results import Mask, PriorResult, Segmentation
from segserve.segmenter import Segmenter

__all__ = ["AsyncClient", "Client", "Mask", "PriorResult", "Prompt", "Segmentation", "Segmenter", "SegserveError"]
