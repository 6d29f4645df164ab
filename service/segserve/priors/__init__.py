"""Object priors, one file each. `gt` needs annotations, so it is not among those that a request can name."""

from segserve.options import PriorName
from segserve.priors.auto import AutoPrior
from segserve.priors.base import Prior
from segserve.priors.cam import CamPrior
from segserve.priors.contour import ContourPrior
from segserve.priors.deepgaze import DeepGazePrior
from segserve.priors.dino import DinoPrior
from segserve.priors.dist import DistPrior
from segserve.priors.grid import GridPrior
from segserve.priors.superpixel import SuperpixelPrior
from segserve.priors.unet import UnetPrior
from segserve.priors.vocus2 import Vocus2Prior

PRIORS: dict[PriorName, Prior] = {
    "auto": AutoPrior(),
    "dino": DinoPrior(),
    "unet": UnetPrior(),
    "vocus2": Vocus2Prior(),
    "contour": ContourPrior(),
    "superpixel": SuperpixelPrior(),
    "deepgaze": DeepGazePrior(),
    "cam": CamPrior(),
    "grid": GridPrior(),
    "dist": DistPrior(),
}
