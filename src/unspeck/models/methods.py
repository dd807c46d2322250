"""The methods, by the names that model files and `--method` use."""

from unspeck.estimators.alternating import RAECHA, RDA
from unspeck.estimators.cleaner import Cleaner
from unspeck.estimators.inputs import check_word
from unspeck.estimators.mixture import MixtureAutoencoder
from unspeck.estimators.nrpca import NRPCA
from unspeck.estimators.robust_autoencoder import RobustAutoencoder
from unspeck.estimators.robust_pca import RobustPCA

METHODS: dict[str, type[Cleaner]] = {
    "mixture": MixtureAutoencoder,
    "rae": RobustAutoencoder,
    "rpca": RobustPCA,
    "rda": RDA,
    "rae-cha": RAECHA,
    "nrpca": NRPCA,
}


def new_model(method: str = "mixture") -> Cleaner:
    check_word("method", method, METHODS)
    return METHODS[method]()
