"""RobustPCA beside pyrpca, and alone with missing values and on a very tall matrix. Run it on an idle Linux machine."""

import argparse
import resource
import time
from typing import NamedTuple

import numpy as np
from pyrpca import rpca_pcp_ialm

from unspeck import RobustPCA


class Case(NamedTuple):
    rows: int
    columns: int
    rank: int
    noise: float = 0.0
    missing: float = 0.0
    beside_peer: bool = True


CASES = [
    Case(300, 200, 5),
    Case(2000, 800, 20),
    Case(400, 6000, 40),
    Case(5000, 300, 10, noise=0.1),
    Case(2000, 800, 20, missing=0.2, beside_peer=False),  # pyrpca takes no missing values
    Case(500_000, 375, 8, beside_peer=False),
]


def problem(case: Case) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two factors, and their product with a tenth of it corrupted."""
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(case.rows, case.rank)), rng.normal(size=(case.rank, case.columns))
    X = left @ right
    for part in np.array_split(X, 50):
        part += (rng.random(part.shape) < 0.1) * rng.uniform(-30, 30, part.shape)
        if case.noise or case.missing:
            part += np.where(rng.random(part.shape) < case.missing, np.nan, rng.normal(0, case.noise, part.shape))
    return left, right, X


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Matrix | Rank | Noise | Missing | Seconds | Times pyrpca's speed | Error | Peak GiB so far |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for case in CASES:
        left, right, X = problem(case)
        started = time.perf_counter()
        found = RobustPCA().fit(X).low_rank_
        seconds, ratio = time.perf_counter() - started, ""
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        if case.beside_peer:
            started = time.perf_counter()
            rpca_pcp_ialm(X, max(X.shape) ** -0.5, verbose=False)
            ratio = f"{(time.perf_counter() - started) / seconds:.0f}"
        truth = left @ right
        error = np.linalg.norm(found - truth) / np.linalg.norm(truth)
        print(
            f"| {case.rows:,} x {case.columns:,} | {case.rank} | {case.noise:g} | {case.missing:.0%} | {seconds:.2f} "
            f"| {ratio} | {error:.0e} | {peak:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
