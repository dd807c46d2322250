"""Methods from the literature, under the names that it uses."""

from unspeck.estimators.alternating import RAECHA, RDA
from unspeck.estimators.dlrd import DLRD
from unspeck.estimators.low_rank import LRCS, LRR, SRRS, LatLRR
from unspeck.estimators.nrpca import NRPCA
from unspeck.estimators.stacked import DAE

__all__ = ["DAE", "DLRD", "LRCS", "LRR", "NRPCA", "RAECHA", "RDA", "SRRS", "LatLRR"]
