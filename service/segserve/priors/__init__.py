"""Object priors, one file each."""

from segserve.priors.base import Prior
from segserve.priors.dino import DinoPrior
from segserve.priors.grid import GridPrior

PRIORS: dict[str, Prior] = {"dino": DinoPrior(), "grid": GridPrior()}
