"""Arrays in, cleaned arrays out."""

from dataclasses import dataclass
from typing import Any

from unspeck.data.errors import InputError
from unspeck.data.source import ArraySource
from unspeck.estimators.cleaner import Cleaner
from unspeck.estimators.encoder import Learner
from unspeck.estimators.inputs import is_list_of_pictures, is_xarray
from unspeck.estimators.mixture import MixtureAutoencoder
from unspeck.estimators.model import Model, configured
from unspeck.estimators.table_mixture import TableMixture
from unspeck.workflow.protection import masks_for
from unspeck.workflow.wrappers import as_source, like, like_dataset, pictures_in


@dataclass(frozen=True)
class Result:
    """`data`, `mask` and `score` have the input's shape, and are lists if it was one.

    `data[~mask]` is the input, bit for bit. `score` is each value's chance of being corrupt,
    and `mask` is `score > model.threshold`.
    """

    data: Any
    mask: Any
    score: Any
    model: Cleaner


def chosen_cleaner(model: Model | None, options: dict[str, Any]) -> Cleaner:
    """A copy of `model`, or a new default cleaner, with these options."""
    if isinstance(model, Learner):
        raise InputError(f"A {type(model).__name__} learns features, and does not clean. Use `unspeck encode`.")
    if isinstance(model, TableMixture):
        raise InputError("The model was made for tables, not pictures. Give it a table, or fit one on pictures.")
    if not isinstance(model, Cleaner | None):
        raise InputError(f"model is a {type(model).__name__}. Give a model, such as unspeck.load(path) returns.")
    return configured(MixtureAutoencoder() if model is None else model, options)


def named_pictures(images: Any) -> dict[Any, Any]:
    if is_xarray(images, "Dataset"):
        return pictures_in(images)
    if is_list_of_pictures(images):
        return {f"Picture {index}": item for index, item in enumerate(images)}
    return {"The input": images}


def array_sources(
    images: Any, channel_axis: int | None = None, alpha: bool | None = None, axes: str | None = None
) -> list[ArraySource]:
    return [as_source(item, str(name), axes, channel_axis, alpha) for name, item in named_pictures(images).items()]


def clean_images(
    images: Any,
    *,
    model: Model | None = None,
    axes: str | None = None,
    channel_axis: int | None = None,
    alpha: bool | None = None,
    protect: Any = None,
    **options: Any,
) -> Result:
    """Remove sparse corruption from pictures, learning from those pictures alone.

    Parameters
    ----------
    images : (h, w), (n, h, w), (h, w, c), (n, h, w, c), or a list of such arrays of any sizes.
        Masked arrays, torch tensors and xarray objects come back as what they were, and Dask arrays as lazy ones.
    model : a fitted model to use in place of a new fit, or an unfitted one to choose the method. It is not changed.
    axes : a letter for each axis, such as "TZCYX": Y and X span a picture, C is channels, and others count frames.
    channel_axis : by default the last of four axes, or the last of any if it is at most 4 long.
    alpha : whether the last channel is left alone. By default it is where `channel_axis` is not
        given and there are 4 channels, or 2 of uint8.
    protect : a mask of values that are never touched: of one frame's height and width, or of the input's shape.
        For a list it may also be a list of such masks.
    options : any parameter of the model, such as `threshold`, `polarity`, `defects`, `bayer` or `occlusions`.

    Examples
    --------
    >>> result = clean_images(stack)  # doctest: +SKIP
    >>> keener = clean_images(stack, model=result.model, threshold=0.2)  # doctest: +SKIP
    """
    cleaner, listed = chosen_cleaner(model, options), is_list_of_pictures(images)
    sources = array_sources(images, channel_axis, alpha, axes)
    protected = [] if protect is None else masks_for(sources, named_pictures(images).values(), protect, listed)
    if cleaner.__sklearn_is_fitted__():
        cleaner.check_sources(sources)
        cleaner.warn_if_unfamiliar(list(sources))
    else:
        cleaner.fit_sources(list(sources))
    repairs = cleaner.repair_sources(sources)
    for repair, spared in zip(repairs, protected, strict=False):
        repair.spare(spared)
    results = {
        name: like(item, repair) for (name, item), repair in zip(named_pictures(images).items(), repairs, strict=True)
    }
    if is_xarray(images, "Dataset"):
        return Result(*like_dataset(images, results), cleaner)
    data, mask, score = (list(part) if listed else part[0] for part in zip(*results.values(), strict=True))
    return Result(data, mask, score, cleaner)
