"""The methods, by the names that model files and `--method` use."""

from unspeck.estimators.alternating import RAECHA, RDA
from unspeck.estimators.contrastive import ContrastiveEncoder
from unspeck.estimators.deep_robust_encoder import DeepRobustEncoder
from unspeck.estimators.dlrd import DLRD
from unspeck.estimators.inputs import check_word
from unspeck.estimators.low_rank import LRCS, LRR, SRRS, LatLRR
from unspeck.estimators.mixture import MixtureAutoencoder
from unspeck.estimators.model import Model
from unspeck.estimators.nrpca import NRPCA
from unspeck.estimators.robust_autoencoder import RobustAutoencoder
from unspeck.estimators.robust_pca import RobustPCA
from unspeck.estimators.stacked import DAE
from unspeck.estimators.table_mixture import TableMixture

METHODS: dict[str, type[Model]] = {
    "mixture": MixtureAutoencoder,
    "rae": RobustAutoencoder,
    "rpca": RobustPCA,
    "rda": RDA,
    "rae-cha": RAECHA,
    "nrpca": NRPCA,
    "contrastive": ContrastiveEncoder,
    "dre": DeepRobustEncoder,
    "dae": DAE,
    "lrr": LRR,
    "latlrr": LatLRR,
    "lrcs": LRCS,
    "srrs": SRRS,
    "dlrd": DLRD,
    "table": TableMixture,
}


def new_model(method: str = "mixture") -> Model:
    check_word("method", method, METHODS)
    return METHODS[method]()
