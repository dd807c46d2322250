"""The methods, by the names that model files and `--method` use. Each is imported only when it is needed."""

from importlib import import_module

from unspeck.estimators.inputs import check_word
from unspeck.estimators.model import Model

METHODS = {
    "mixture": ("mixture", "MixtureAutoencoder"),
    "rae": ("robust_autoencoder", "RobustAutoencoder"),
    "rpca": ("robust_pca", "RobustPCA"),
    "rda": ("alternating", "RDA"),
    "rae-cha": ("alternating", "RAECHA"),
    "nrpca": ("nrpca", "NRPCA"),
    "contrastive": ("contrastive", "ContrastiveEncoder"),
    "dre": ("deep_robust_encoder", "DeepRobustEncoder"),
    "dae": ("stacked", "DAE"),
    "lrr": ("low_rank", "LRR"),
    "latlrr": ("low_rank", "LatLRR"),
    "lrcs": ("low_rank", "LRCS"),
    "srrs": ("low_rank", "SRRS"),
    "dlrd": ("dlrd", "DLRD"),
    "table": ("table_mixture", "TableMixture"),
}


def class_of(method: str) -> type[Model]:
    check_word("method", method, METHODS)
    module, name = METHODS[method]
    return getattr(import_module(f"unspeck.estimators.{module}"), name)


def new_model(method: str = "mixture") -> Model:
    return class_of(method)()


def method_of(model: object) -> str | None:
    named = (method for method, (_, name) in METHODS.items() if name == type(model).__name__)
    return next((method for method in named if class_of(method) is type(model)), None)
