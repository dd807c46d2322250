"""Methods from the literature, under the names that it uses."""

from unspeck.estimators.alternating import RAECHA, RDA
from unspeck.estimators.nrpca import NRPCA

__all__ = ["NRPCA", "RAECHA", "RDA"]
