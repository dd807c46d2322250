"""The time and peak memory of whole commands, start-up included. Run it on an idle Linux machine."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from skimage import data

from unspeck.corruption import random_values, salt_and_pepper

JOBS = {
    "`--help`": "--help",
    "`demo`": "demo",
    "`clean`, one 512 x 512 grey picture, 10% salt and pepper": "clean grey.png -o grey-out.png",
    "`clean`, one 512 x 512 colour picture, 20% random values": "clean colour.png -o colour-out.png",
    "`fit`, 1,000 files of 32 x 32": "fit small -o model.safetensors",
    "`clean --model`, those files": "clean small -o small-out --model model.safetensors",
    "`clean --model`, 10,000 such files": "clean many -o many-out --model model.safetensors",
    "`clean --model`, a stack of 4 megapixels": "clean short.tif -o short-out.tif --model model.safetensors",
    "`clean --model`, a stack of 42 megapixels": "clean long.tif -o long-out.tif --model model.safetensors",
}


def make_inputs(root: Path) -> None:
    camera, rng = data.camera(), np.random.default_rng(0)
    Image.fromarray(salt_and_pepper(camera, 0.1, random_state=rng)).save(root / "grey.png")
    Image.fromarray(random_values(data.astronaut(), 0.2, random_state=rng)).save(root / "colour.png")
    for name, count in (("small", 1000), ("many", 10_000)):
        (root / name).mkdir()
        for number, (top, left) in enumerate(rng.integers(0, 480, (count, 2))):
            crop = salt_and_pepper(camera[top : top + 32, left : left + 32], 0.01, random_state=rng)
            Image.fromarray(crop).save(root / name / f"{number}.png")
    for name, count in (("short", 4), ("long", 40)):
        frames = (salt_and_pepper(np.tile(camera, (2, 2)), 0.01, random_state=rng) for _ in range(count))
        tifffile.imwrite(root / f"{name}.tif", frames, shape=(count, 1024, 1024), dtype="u1", photometric="minisblack")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Command | Seconds | Peak MiB |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        make_inputs(Path(folder))
        for job, arguments in JOBS.items():
            start = time.perf_counter()
            command = [sys.executable, "-m", "unspeck", *arguments.split()]
            _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
            if status:
                sys.exit(f"unspeck {arguments} failed")
            print(f"| {job} | {time.perf_counter() - start:.2f} | {usage.ru_maxrss / 1024:.0f} |", flush=True)


if __name__ == "__main__":
    main()
