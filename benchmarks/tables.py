"""Bad cells and unusual rows in tables, beside peers. It needs PyOD, and the ODDS tables and the coffee spectra."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score

from unspeck import clean_table

SEEDS = range(3)


def shifted(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return X + X.std(axis=0) * rng.uniform(3, 8, X.shape) * rng.choice([-1, 1], X.shape)


CORRUPTIONS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "Moved": shifted,
    "Times 10": lambda X, rng: 10 * X,
    "Swapped": lambda X, rng: rng.permuted(X, axis=0),
}


def tables(data: Path) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(100)
    related = rng.normal(size=(1000, 3)) @ rng.normal(size=(3, 10)) / 1.7 + 0.4 * rng.normal(size=(1000, 10))
    return {
        "Wine": datasets.load_wine().data,
        "Breast cancer": datasets.load_breast_cancer().data,
        "Diabetes": np.delete(datasets.load_diabetes().data, 1, axis=1),
        "Vowels": np.load(data / "odds" / "vowels.npz")["x"],
        "Cardio": np.load(data / "odds" / "cardio.npz")["x"],
        "Coffee spectra": np.loadtxt(data / "tables" / "coffee_spectra.csv", delimiter=",", skiprows=1),
        "Normal": related[:100],
        "Log-normal": np.exp(related),
        "Counts": rng.poisson(np.exp(1 + 0.7 * related)).astype(float),
        "Pareto, unrelated": rng.pareto(1.5, (1000, 6)),
    }


def cell_figures(X: np.ndarray, corruption: Callable, seed: int) -> tuple[float, ...]:
    """Our average precision, that of a robust z-score, and the percentages of bad and of good cells replaced."""
    rng = np.random.default_rng(seed)
    dirty = np.where(rng.random(X.shape) < 0.03, corruption(X, rng), X)
    hit, result = dirty != X, clean_table(dirty)
    distance = np.abs(dirty - np.median(dirty, axis=0))
    spread = np.where(np.median(distance, axis=0) > 0, np.median(distance, axis=0), distance.mean(axis=0))
    precisions = (average_precision_score(hit.ravel(), score.ravel()) for score in (result.score, distance / spread))
    return *precisions, 100 * result.mask[hit].mean(), 100 * result.mask[~hit].mean()


def cells(data: Path) -> None:
    print(f"| Table | Size | Clean: changed | {' | '.join(CORRUPTIONS)} | Most good changed |\n|---|{'--:|' * 6}")
    for name, X in tables(data).items():
        means = [np.mean([cell_figures(X, kind, seed) for seed in SEEDS], axis=0) for kind in CORRUPTIONS.values()]
        figures = " | ".join(f"{ours:.2f} ({peer:.2f}), {found:.0f}%" for ours, peer, found, _ in means)
        changed, harm = 100 * clean_table(X).mask.mean(), max(mean[3] for mean in means)
        print(f"| {name} | {len(X):,} x {X.shape[1]:,} | {changed:.2f}% | {figures} | {harm:.2f}% |", flush=True)


def rows(data: Path) -> None:
    from pyod.models.auto_encoder import AutoEncoder

    methods = {
        "unspeck": lambda X, seed: clean_table(X, random_state=seed).row_score,
        "IsolationForest": lambda X, seed: -IsolationForest(random_state=seed).fit(X).score_samples(X),
        "PyOD AutoEncoder": lambda X, seed: AutoEncoder(random_state=seed, verbose=0).fit(X).decision_scores_,
    }
    print(f"| Table | {' | '.join(methods)} |\n|---|{'--:|' * len(methods)}")
    areas = []
    for path in sorted((data / "odds").glob("*.npz")):
        X, y = np.load(path)["x"].astype(float), np.load(path)["y"]
        areas.append([np.mean([roc_auc_score(y, score(X, seed)) for seed in SEEDS]) for score in methods.values()])
        print(f"| {path.stem} | {' | '.join(f'{area:.3f}' for area in areas[-1])} |", flush=True)
    print(f"| Mean | {' | '.join(f'{area:.3f}' for area in np.mean(areas, axis=0))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["cells", "rows"])
    parser.add_argument("data", type=Path, help="a folder with odds/*.npz (x and y) and tables/coffee_spectra.csv")
    options = parser.parse_args()
    {"cells": cells, "rows": rows}[options.part](options.data)


if __name__ == "__main__":
    main()
