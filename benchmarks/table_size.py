"""Time and peak memory of `unspeck clean` on long and wide tables, with a report. 1% of cells are corrupt."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

WRITERS = {"csv": csv.CSVWriter, "parquet": parquet.ParquetWriter}
PIECE_CELLS = 2**22


def write_table(path: Path, rows: int, columns: int) -> None:
    """A piece at a time, since a child's peak memory starts at its parent's."""
    rng, names = np.random.default_rng(0), [f"c{number}" for number in range(columns)]
    loadings, step = rng.normal(size=(3, columns)) / 1.7, PIECE_CELLS // columns
    with WRITERS[path.suffix[1:]](path, pa.schema([(name, pa.float64()) for name in names])) as writer:
        for start in range(0, rows, step):
            X = rng.normal(size=(min(step, rows - start), 3)) @ loadings
            X += 0.4 * rng.normal(size=X.shape)
            hit = rng.random(X.shape) < 0.01
            X[hit] += rng.uniform(3, 8, hit.sum()) * rng.choice([-1, 1], hit.sum())
            writer.write_table(pa.table(list((50 + 5 * X).round(3).T), names))


def measure(ending: str, rows: int, columns: int) -> str:
    with TemporaryDirectory() as folder:
        write_table(source := Path(folder, f"in.{ending}"), rows, columns)
        command = [sys.executable, "-m", "unspeck", "clean", source.name, "-o", "out", "--report", "report.html", "-q"]
        start = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as child:
            _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"unspeck failed on {rows:,} x {columns:,}.")
        with Path(folder, "out", "in.changes.csv").open() as changes:
            share = (sum(1 for _ in changes) - 1) / (rows * columns)
    figures = f"{seconds:.1f} | {usage.ru_utime + usage.ru_stime:.1f} | {usage.ru_maxrss / 1024:,.0f} | {share:.2%}"
    return f"| {ending} | {rows:,} x {columns:,} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["1000x10", "1000000x10", "10000000x10", "20000x200", "130x32768"])
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    options = parser.parse_args()
    print("| Format | Size | Seconds | Processor seconds | Peak MiB | Replaced |\n|---|--:|--:|--:|--:|--:|")
    for size in options.sizes:
        for ending in options.formats:
            print(measure(ending, *map(int, size.split("x"))), flush=True)


if __name__ == "__main__":
    main()
