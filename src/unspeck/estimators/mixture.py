"""The default cleaner, as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from unspeck.data.errors import InputError
from unspeck.data.packing import Planes, map_tiles
from unspeck.data.repair import Repair, repair_arrays, replace_flagged
from unspeck.data.sampling import OnError, sample_crops
from unspeck.data.scaling import Scaling
from unspeck.data.source import MAX_CHANNELS, Kind, Source, common_kind
from unspeck.estimators.inputs import as_sources, check_number, like_input
from unspeck.learning.devices import choose_device
from unspeck.learning.fitting import fit_mixture, plan
from unspeck.learning.mixture import Mixture
from unspeck.learning.restoring import restore
from unspeck.learning.screen import DOUBT
from unspeck.learning.summary import Corruption, summarise
from unspeck.learning.training import Schedule

FITTED = ("max_iter_", "batch_size_", "n_iter_", "loss_curve_", "n_features_in_")


class MixtureAutoencoder(TransformerMixin, BaseEstimator):
    """Learns clean data and its corruption from corrupted pictures alone, and replaces only corrupt values.

    It fits `p(y | neighbours) = (1 - rate) * clean(y | neighbours) + rate * corrupt(y)` by stochastic EM.
    A value is flagged where the second term's posterior passes `threshold`, and becomes its posterior mean.

    `X` is (n, height, width), (n, height, width, channels), or a list of pictures of mixed sizes.
    A 2-D `X` is n signals, each a picture one pixel high. NaN and infinity are missing values.

    Parameters
    ----------
    threshold : the chance of corruption above which a value is replaced, 0.01 to 0.99. It needs no new fit.
    fill_missing : whether missing values are filled, or kept. It needs no new fit.
    width, depth : the network's hidden size and number of blocks.
    max_iter, batch_size : the most training steps, and the pixels in each. "auto" follows the amount of data.
    learning_rate : the step size at its peak.
    tol : training winds down once 600 steps gain less than this many nats a pixel.
    max_seconds : a cap on training time. A run that meets it does not repeat exactly.
    device : "auto", "cpu", "cuda" or "cuda:N".
    random_state : the seed. One seed gives one result on one machine.
    verbose : whether to show progress on a terminal.

    Attributes
    ----------
    corruption_ : the rate and kinds of corruption that were learnt.
    kind_ : the channel count and dtype that the model serves.
    max_iter_, batch_size_, n_iter_ : what was planned, and the steps taken.
    loss_curve_ : the mean loss of each 200 steps.
    """

    def __init__(
        self,
        *,
        threshold: float = 0.5,
        fill_missing: bool = False,
        width: int = 96,
        depth: int = 3,
        max_iter: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: float = 0.008,
        tol: float = 3e-3,
        max_seconds: float | None = None,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
    ) -> None:
        self.threshold = threshold
        self.fill_missing = fill_missing
        self.width = width
        self.depth = depth
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.tol = tol
        self.max_seconds = max_seconds
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: None = None) -> Self:
        """Learn from corrupted pictures. `y` is ignored."""
        return self.fit_sources(list(as_sources(self, X, reset=True)))

    def transform(self, X: Any) -> Any:
        """`X` with its flagged values replaced, and all others as they were."""
        return like_input(X, [repair.data for repair in self._repair_input(X)])

    def detect(self, X: Any) -> Any:
        """Which values `transform` replaces."""
        return like_input(X, [repair.mask for repair in self._repair_input(X)])

    def reconstruct(self, X: Any) -> Any:
        """The posterior mean of every value, flagged or not, as float64."""
        check_is_fitted(self)
        sources = as_sources(self, X, reset=False)
        self.check_sources(sources)
        blocks = [source.read(slice(None)) for source in sources]
        means = []
        for source, block, (score, estimate) in zip(sources, blocks, self._restore(blocks), strict=True):
            means.append(
                replace_flagged(block.astype(float), score, estimate, self.scaling_, DOUBT).data.reshape(
                    source.array.shape
                )
            )
        return like_input(X, means)

    @torch.inference_mode(False)  # the caller may have turned gradients off
    @torch.enable_grad()
    def fit_sources(self, sources: list[Source], on_error: OnError | None = None) -> Self:
        """Learn from a bounded sample of `sources`. Unreadable frames go to `on_error`, if that is given."""
        self.check_options()
        kind = common_kind(sources)
        seed = int(check_random_state(self.random_state).randint(2**31))
        crops = sample_crops(sources, np.random.default_rng(seed), on_error)
        pixels = int(np.isfinite(crops).any(axis=-1).sum())
        if not pixels:
            raise InputError(f"{sources[0].name} has no finite, readable values to learn from. Check the data.")
        scaling = Scaling.of(crops)
        steps, batch_size = plan(pixels, kind.channels)
        self.max_iter_ = steps if self.max_iter == "auto" else int(self.max_iter)
        self.batch_size_ = batch_size if self.batch_size == "auto" else int(self.batch_size)
        schedule = Schedule(self.max_iter_, self.learning_rate, self.tol, self.max_seconds, self.verbose)
        scaled = torch.from_numpy(scaling.apply(crops)).to(choose_device(self.device))
        mixture = Mixture(kind.channels, self.width, self.depth)
        self.n_iter_, self.loss_curve_ = fit_mixture(mixture, scaled, self.batch_size_, schedule, seed)
        self.kind_, self.scaling_, self.mixture_ = kind, scaling, mixture.cpu()
        return self

    def repair(self, blocks: Sequence[NDArray]) -> list[Repair]:
        """Flag and replace in blocks of (n, height, width, channels) frames. Further channels pass as alpha."""
        planes = self._restore([block[..., : self.kind_.channels] for block in blocks])
        return [
            replace_flagged(block, *two, self.scaling_, self.threshold)
            for block, two in zip(blocks, planes, strict=True)
        ]

    @property
    def corruption_(self) -> Corruption:
        check_is_fitted(self)
        return summarise(self.mixture_.law, self.scaling_)

    def check_sources(self, sources: Sequence[Source]) -> None:
        """Refuse data of another kind than the fit's. Floats of any width count as one kind."""
        check_is_fitted(self)
        self.check_options()
        for source in sources:
            floats = source.dtype.kind == np.dtype(self.kind_.dtype).kind == "f"
            if source.kind != self.kind_ and not (floats and source.kind.channels == self.kind_.channels):
                raise InputError(
                    f"{source.name} is {source.kind}, but the model was fitted on {self.kind_} pictures. "
                    "Check its axes, or fit a model on data like it."
                )

    def check_options(self) -> None:
        check_number("threshold", self.threshold, DOUBT, 1 - DOUBT)
        check_number("width", self.width, 4, 2048, whole=True)
        check_number("depth", self.depth, 0, 32, whole=True)
        check_number("max_iter", self.max_iter, 1, 10**9, whole=True, also=("auto",))
        check_number("batch_size", self.batch_size, 1, 2**18, whole=True, also=("auto",))
        check_number("learning_rate", self.learning_rate, 0, 0.1)
        check_number("tol", self.tol, -np.inf, np.inf)
        check_number("max_seconds", self.max_seconds, 0.001, np.inf, also=(None,))
        if not isinstance(self.random_state, np.random.RandomState):
            check_number("random_state", self.random_state, 0, 2**32 - 1, whole=True, also=(None,))
        if not isinstance(self.fill_missing, bool | np.bool_):
            raise InputError(f"fill_missing is {self.fill_missing!r}. Give True or False.")
        choose_device(self.device)

    def get_state(self) -> tuple[dict[str, Any], dict[str, NDArray]]:
        """What was learnt, as JSON facts and arrays."""
        check_is_fitted(self)
        facts = {"channels": self.kind_.channels, "dtype": self.kind_.dtype, **self.mixture_.size}
        facts |= {name: getattr(self, name) for name in FITTED if hasattr(self, name)}
        arrays = {name: tensor.cpu().numpy() for name, tensor in self.mixture_.state_dict().items()}
        return facts, arrays | {"scaling.centre": self.scaling_.centre, "scaling.unit": self.scaling_.unit}

    def set_state(self, facts: dict[str, Any], arrays: dict[str, NDArray]) -> Self:
        """The reverse of `get_state`."""
        self.check_options()
        type(self)(width=facts["width"], depth=facts["depth"]).check_options()
        centre, unit = (arrays[f"scaling.{name}"].reshape(facts["channels"]) for name in ("centre", "unit"))
        check_number("channels", len(centre), 1, MAX_CHANNELS)
        self.kind_, self.scaling_ = Kind(len(centre), np.dtype(facts["dtype"]).name), Scaling(centre, unit)
        self.mixture_ = Mixture(len(centre), facts["width"], facts["depth"])
        weights = {name: torch.tensor(array) for name, array in arrays.items() if not name.startswith("scaling.")}
        self.mixture_.load_state_dict(weights)
        for name in facts.keys() & FITTED:
            setattr(self, name, facts[name])
        return self

    def _restore(self, blocks: Sequence[NDArray]) -> list[Planes]:
        device = choose_device(self.device)

        def on_batch(batch: NDArray[np.float32], real: NDArray[np.bool_]) -> Planes:
            wanted = torch.from_numpy(real & np.isnan(batch)).to(device) if self.fill_missing else None
            score, estimate = restore(self.mixture_, torch.from_numpy(batch).to(device), wanted)
            return score.cpu().numpy(), estimate.cpu().numpy()

        self.mixture_.to(device)
        try:
            return map_tiles(on_batch, blocks, self.scaling_)
        finally:
            self.mixture_.cpu()  # so that a pickle opens anywhere

    def _repair_input(self, X: Any) -> list[Repair]:
        check_is_fitted(self)
        sources = as_sources(self, X, reset=False)
        self.check_sources(sources)
        return repair_arrays(self.repair, sources)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "mixture_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32", "float16"]
        return tags
