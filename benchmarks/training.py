"""How soon training reaches the paper's figure, and how near a step comes to the machine's convolution rate.

Run it on an idle machine.
"""

import argparse
import time
from functools import partial

import numpy as np
import torch
from peers import photographs, timed

import unspeck
from unspeck.corruption import salt_and_pepper
from unspeck.learning.devices import has_bfloat16
from unspeck.metrics import psnr

PAPERS_FIGURE = 38.2  # dB on CIFAR-10 with 10% salt and pepper


def time_to_figure(pictures: np.ndarray) -> None:
    """Whole fits of ever more steps, each from nothing, with sampling and the cold start included."""
    dirty = salt_and_pepper(pictures, 0.1, random_state=0)
    print("| Steps | Seconds to fit | PSNR |\n|--:|--:|--:|")
    for steps in (10, 30, 100, 300):
        model = unspeck.MixtureAutoencoder(max_iter=steps)
        seconds = timed(partial(model.fit, dirty))
        score = psnr(model.transform(dirty[:2000]), pictures[:2000], data_range=255)
        print(f"| {steps} | {seconds:.1f} | {score:.1f}{' (past the paper)' * (score >= PAPERS_FIGURE)} |", flush=True)


def convolution_rate() -> float:
    """Operations a second in a large 3 x 3 convolution, in the precision that training uses."""
    dtype = torch.bfloat16 if has_bfloat16(torch.device("cpu")) else torch.float32
    pictures, weights = (
        torch.randn(shape, dtype=dtype).to(memory_format=torch.channels_last)
        for shape in ((16, 128, 32, 32), (128, 128, 3, 3))
    )
    seconds = timed(partial(torch.conv2d, pictures, weights, padding=1), repeats=50)
    return 2 * weights.numel() * 16 * 32 * 32 / seconds


def step_rate(model: unspeck.MixtureAutoencoder, data: np.ndarray) -> tuple[float, float]:
    """A step's seconds, and the network's operations a second in it: forward, and twice that backward."""
    seconds = []
    for steps in (350, 750):
        start = time.perf_counter()
        model.set_params(max_iter=steps).fit(data)
        seconds.append(time.perf_counter() - start)
    weights = sum(weight.numel() for weight in model.mixture_.predictor.parameters() if weight.ndim == 2)
    step = (seconds[1] - seconds[0]) / 400
    return step, 3 * 2 * weights * model.batch_size_ / step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar", metavar="FILE", help="an .npz file whose x_train is CIFAR-10")
    if path := parser.parse_args().cifar:
        time_to_figure(np.load(path)["x_train"][:10_000])
    peak = convolution_rate()
    step, rate = step_rate(unspeck.MixtureAutoencoder(), salt_and_pepper(photographs(), 0.1, random_state=0))
    print(f"\nA step takes {1000 * step:.1f} ms: {rate / 1e9:.0f} GFLOP/s, or {rate / peak:.0%} of {peak / 1e9:.0f}.")


if __name__ == "__main__":
    main()
