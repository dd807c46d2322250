"""RobustPCA beside pyrpca, and alone on a very tall one. Run it on an idle Linux machine."""

import argparse
import resource
import time

import numpy as np
from pyrpca import rpca_pcp_ialm

from unspeck import RobustPCA

BESIDE_PEER = [(300, 200, 5), (2000, 800, 20), (400, 6000, 40)]
TALL = (500_000, 375, 8)


def problem(rows: int, columns: int, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two factors, and their product with a tenth of it corrupted."""
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(rows, rank)), rng.normal(size=(rank, columns))
    X = left @ right
    for part in np.array_split(X, 50):
        part += (rng.random(part.shape) < 0.1) * rng.uniform(-30, 30, part.shape)
    return left, right, X


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Matrix | Rank | Seconds | Times pyrpca's speed | Error | Peak GiB so far |\n|---|--:|--:|--:|--:|--:|")
    for rows, columns, rank in [*BESIDE_PEER, TALL]:
        left, right, X = problem(rows, columns, rank)
        started = time.perf_counter()
        found = RobustPCA().fit(X).low_rank_
        seconds, ratio = time.perf_counter() - started, ""
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        if (rows, columns, rank) in BESIDE_PEER:
            started = time.perf_counter()
            rpca_pcp_ialm(X, max(X.shape) ** -0.5, verbose=False)
            ratio = f"{(time.perf_counter() - started) / seconds:.0f}"
        truth = left @ right
        error = np.linalg.norm(found - truth) / np.linalg.norm(truth)
        print(f"| {rows:,} x {columns:,} | {rank} | {seconds:.2f} | {ratio} | {error:.0e} | {peak:.1f} |", flush=True)


if __name__ == "__main__":
    main()
