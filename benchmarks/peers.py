"""The cleaner beside a switching median, biharmonic inpainting and astroscrappy, for error and speed.

Peers are tuned against the clean data, which the cleaner never sees. Run it on an idle machine.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import astroscrappy
import numpy as np
from scipy import ndimage
from skimage import data
from skimage.restoration import inpaint_biharmonic

import unspeck
from unspeck.corruption import random_values, salt_and_pepper, spots
from unspeck.metrics import damage, rmse
from unspeck.papers.filters import switching_median

Cleaner = Callable[[np.ndarray], np.ndarray]


def photographs() -> np.ndarray:
    return np.stack([data.camera(), data.astronaut()[..., 1], data.brick(), data.moon()])


def sensor() -> np.ndarray:
    """The photographs as a 16-bit camera would see them, through a lens and with shot noise."""
    light = 500 + 30.0 * ndimage.gaussian_filter(photographs().astype(float), (0, 1, 1))
    return np.random.default_rng(0).poisson(light).astype(np.uint16)


def large_frames() -> np.ndarray:
    """Two frames of 4 megapixels, as a beamline's camera gives."""
    light = 500 + 30.0 * ndimage.zoom(photographs()[:2].astype(float), (1, 4, 4), order=1)
    return np.random.default_rng(0).poisson(light).astype(np.uint16)


def series() -> np.ndarray:
    """A scene that stands still, so that the frames before and after are consulted."""
    return np.random.default_rng(0).poisson(sensor()[0], (16, 512, 512)).astype(np.uint16)


def colours() -> np.ndarray:
    return np.stack(
        [picture[:400, :512] for picture in (data.astronaut(), data.coffee(), data.rocket(), data.retina()[500:, 500:])]
    )


SPOTS, SALT = partial(spots, rate=0.01, heights=(500, 30_000)), partial(salt_and_pepper, rate=0.1)
SPEED_CASES = {
    "16-bit, 2,048 x 2,048, 0.1% spots": (large_frames, partial(SPOTS, rate=0.001)),
    "16-bit, 2,048 x 2,048, 1% spots": (large_frames, SPOTS),
    "16-bit, 512 x 512, 1% spots": (sensor, SPOTS),
    "16-bit series, 512 x 512, 1% spots": (series, SPOTS),
    "Grey photographs, 10% salt and pepper": (photographs, SALT),
    "Colour photographs, 10% salt and pepper": (colours, SALT),
}
CASES = {
    "photographs, 10% salt and pepper": (photographs, SALT),
    "photographs, 20% random values": (photographs, partial(random_values, rate=0.2)),
    "16-bit frames, 1% spots": (sensor, SPOTS),
}


def biharmonic(frames: np.ndarray, find: Cleaner) -> np.ndarray:
    filled = [inpaint_biharmonic(frame.astype(float), holes) for frame, holes in zip(frames, find(frames), strict=True)]
    return np.round(filled)


def la_cosmic(frames: np.ndarray, **options: float) -> np.ndarray:
    return np.round([astroscrappy.detect_cosmics(frame, satlevel=np.inf, **options)[1] for frame in frames])


def best_of(candidates: list[Cleaner], dirty: np.ndarray, clean: np.ndarray) -> Cleaner:
    return min(candidates, key=lambda cleaner: rmse(cleaner(dirty), clean))


def tuned_peers(dirty: np.ndarray, clean: np.ndarray) -> Iterator[tuple[str, Cleaner]]:
    settings = product((3, 5), clean.std() * np.geomspace(0.1, 2, 9), (False, True))
    medians = [partial(switching_median, size=size, bar=bar, bright_only=bright) for size, bar, bright in settings]
    median = best_of(medians, dirty, clean)
    yield "switching median", median
    # Inpainting needs a mask: the extreme values, or what the median would replace.
    masks = (lambda frames: (frames == 0) | (frames == 255), lambda frames: median(frames) != frames)
    yield "biharmonic inpainting", best_of([partial(biharmonic, find=find) for find in masks], dirty, clean)
    settings = product((3, 4.5, 7), (1, 2, 5), (0.3, 1))
    cosmics = [partial(la_cosmic, sigclip=clip, objlim=limit, sigfrac=share) for clip, limit, share in settings]
    yield "astroscrappy", best_of(cosmics, dirty, clean)


def timed(work: Callable[[], object], repeats: int = 1) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def at_defaults(dirty: np.ndarray) -> dict[str, Callable[[], object]]:
    """The peer for this kind of data, as it comes, and SciPy's median."""
    planes = np.moveaxis(dirty, -1, 1).reshape(-1, *dirty.shape[1:3]) if dirty.ndim == 4 else dirty
    if dirty.dtype == np.uint8:
        peer = {"biharmonic inpainting": partial(biharmonic, planes, lambda frames: (frames == 0) | (frames == 255))}
    else:
        peer = {"astroscrappy": partial(la_cosmic, planes)}
    return peer | {"3 x 3 median": partial(ndimage.median_filter, planes, 3, axes=(1, 2))}


def compare_speeds() -> None:
    print("| Case | unspeck | Peer | Its speed | Ratio | 3 x 3 median |\n|---|--:|---|--:|--:|--:|")
    for case, (load, corrupt) in SPEED_CASES.items():
        dirty = corrupt(load(), random_state=0)
        # Cleaning is as fast after a short fit, once the corruption is known.
        works = {"unspeck": partial(unspeck.MixtureAutoencoder(max_iter=400).fit(dirty).transform, dirty)}
        works |= at_defaults(dirty)
        own, peer, median = (dirty.size / 1e6 / timed(work, repeats=2) for work in works.values())
        print(f"| {case} | {own:.1f} | {list(works)[1]} | {peer:.1f} | {own / peer:.1f} | {median:.1f} |", flush=True)


def compare_errors() -> None:
    print("| Case | Method | RMSE | Good values changed | Megapixels a second |\n|---|---|--:|--:|--:|")
    for case, (load, corrupt) in CASES.items():
        clean = load()
        dirty = corrupt(clean, random_state=0)
        model = unspeck.MixtureAutoencoder()
        fit = timed(partial(model.fit, dirty))
        for name, cleaner in [(f"unspeck, after a fit of {fit:.0f} s", model.transform), *tuned_peers(dirty, clean)]:
            output, speed = cleaner(dirty), dirty.size / 1e6 / timed(partial(cleaner, dirty), repeats=3)
            figures = f"{rmse(output, clean):.2f} | {100 * damage(output, dirty, clean):.3f}% | {speed:.2f}"
            print(f"| {case} | {name} | {figures} |", flush=True)


def main() -> None:
    tables = {"speeds": compare_speeds, "errors": compare_errors}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=tables)
    only = parser.parse_args().only
    for name in [only] if only else tables:
        tables[name]()


if __name__ == "__main__":
    main()
