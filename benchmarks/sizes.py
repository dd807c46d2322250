"""The time and peak memory of `unspeck clean` on very large inputs, with its fit, masks and a report.

Run it on Linux, with 15 GiB of free disk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from scipy import ndimage
from skimage import data

from unspeck.io.png import encode

RATE = 0.001
ROWS = 256
SIDE = 20_000
# For each case: its title, the input's name, and its shape and dtype at full size.
CASES = {
    "stack": ("A 16-bit stack", "stack.tif", (512, 2048, 2048), "uint16"),
    "frame": ("One 16-bit frame", "frame.tif", (1, SIDE, SIDE), "uint16"),
    "colour": ("One 8-bit RGB frame", "colour.tif", (1, SIDE, SIDE, 3), "uint8"),
    "float": ("One float32 frame", "float.tif", (1, SIDE, SIDE), "float32"),
    "files": ("8-bit PNG files", "files", (100_000, 32, 32), "uint8"),
}


def rows_of(shape: tuple[int, ...], dtype: str) -> Iterator[NDArray]:
    """Frames in runs of rows: a soft scene with fresh noise and bright spots."""
    rng, (count, height, width, *channels) = np.random.default_rng(0), shape
    scene = ndimage.gaussian_filter(np.float32(data.astronaut() if channels else data.camera()), 2, axes=(0, 1))
    gain = 0.5 if dtype == "uint8" else 40
    for frame in range(count):
        for top in range(0, height, ROWS):
            rows, columns = np.arange(top, min(top + ROWS, height)), np.arange(width)
            values = gain * (scene[(rows + 7 * frame) % len(scene)][:, (columns + 3 * frame) % len(scene)] + 30)
            values += gain * 2 * rng.standard_normal(values.shape, np.float32)
            hits = rng.integers(values.size, size=rng.poisson(RATE * values.size))
            values.flat[hits] += gain * rng.uniform(50, 200, len(hits))
            yield values.astype(dtype)


def make_input(path: Path, shape: tuple[int, ...], dtype: str) -> None:
    if path.suffix:
        photometric = "rgb" if len(shape) == 4 else "minisblack"
        tifffile.imwrite(path, rows_of(shape, dtype), shape=shape, dtype=dtype, photometric=photometric, bigtiff=True)
        return
    path.mkdir()
    for number, picture in enumerate(rows_of(shape, dtype)):
        (path / f"{number}.png").write_bytes(encode(picture))


def scaled(shape: tuple[int, ...], scale: float) -> tuple[int, ...]:
    """Fewer frames, or fewer rows of a single one."""
    axis = int(shape[0] == 1)
    return (*shape[:axis], max(round(scale * shape[axis]), 1), *shape[axis + 1 :])


def measure(folder: str, *arguments: str) -> str:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "unspeck", *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"unspeck {' '.join(arguments)} failed")
    return f"{time.perf_counter() - start:.0f} | {usage.ru_utime + usage.ru_stime:.0f} | {usage.ru_maxrss / 1024:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="Run only these.")
    parser.add_argument("--scale", type=float, default=1, help="The share of each input's full size.")
    parser.add_argument("--max-iter", help="Cut each fit short, to try the rest.")
    given = parser.parse_args()
    settings = ["--set", f"max_iter={given.max_iter}"] if given.max_iter else []
    print("| Input | Seconds | CPU seconds | Peak MiB |\n|---|--:|--:|--:|")
    for title, name, full, dtype in map(CASES.get, given.case or CASES):
        shape = scaled(full, given.scale)
        with tempfile.TemporaryDirectory() as folder:
            with ProcessPoolExecutor(1) as maker:  # a child's peak starts from its parent's
                maker.submit(make_input, Path(folder, name), shape, dtype).result()
            size = " x ".join(f"{length:,}" for length in shape[shape[0] == 1 :])
            figures = measure(folder, "clean", name, "-o", "out", "--masks", "masks", "--report", "report", *settings)
            print(f"| {title}, {size} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
