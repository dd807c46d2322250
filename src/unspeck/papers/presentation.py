"""Measured cells as Markdown tables, and as a grid of pictures."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from unspeck.io.atomic import new_file

Record = dict[str, Any]
NAMES = {"mnist": "MNIST", "cifar10": "CIFAR-10", "cifar100": "CIFAR-100"}


def arrange(records: list[Record]) -> dict[str, dict[str, Record]]:
    """Records by row and column. A label names only what varies."""
    sizes = len({(record["dataset"], record["given"]) for record in records}) > len({r["dataset"] for r in records})
    parts = len({record["part"] for record in records}) > 1
    rows: dict[str, dict[str, Record]] = {}
    for record in records:
        row = f"{NAMES[record['dataset']]}, {record['percent']}%" + f", {record['given']:,} given" * sizes
        rows.setdefault(row, {})[record["title"] + f", {record['part']}" * parts] = record
    return rows


def markdown(heading: str, rows: dict[str, dict[str, Record]], show: Callable[[Record], str]) -> list[str]:
    titles = list(dict.fromkeys(title for row in rows.values() for title in row))
    cells = {label: [show(row[title]) if title in row else "" for title in titles] for label, row in rows.items()}
    body = [f"| {label} | {' | '.join(row)} |" for label, row in cells.items()]
    return [f"| {heading} | {' | '.join(titles)} |", "|---|" + "--:|" * len(titles), *body, ""]


def tables(records: list[Record]) -> list[str]:
    """PSNR and SSIM with the printed figures in brackets, then the cost, then where fewer pictures were used."""

    def beside(measure: str, index: int) -> Callable[[Record], str]:
        return lambda cell: f"{cell[measure]:.2f}" + (f" ({cell['printed'][index]:.2f})" if cell["printed"] else "")

    rows = arrange(records)
    fewer = sorted({(cell["title"], cell["pictures"]) for cell in records if cell["pictures"] < cell["given"]})
    sampled = sorted({(cell["title"], cell["scored"]) for cell in records if cell["scored"] < cell["pictures"]})
    return [
        *markdown("PSNR in dB (paper)", rows, beside("psnr", 0)),
        *markdown("SSIM (paper)", rows, beside("ssim", 1)),
        *markdown(
            "Processor seconds: fit / all", rows, lambda cell: f"{cell['fit_seconds']:.0f} / {cell['seconds']:.0f}"
        ),
        *(f"{title} was given {count:,} pictures, fewer than in the paper." for title, count in fewer),
        *(f"{title}: of the given pictures, the first {count:,} are scored." for title, count in sampled),
    ]


def write_grid(records: list[Record], path: Path) -> None:
    """The first few pictures of every cell, beside the clean ones."""
    rows = arrange(records)
    columns = len(next(iter(rows.values()))) + 1
    figure = Figure(figsize=(1.9 * columns + 1.8, 0.66 * len(rows) + 0.4), dpi=110, layout="constrained")
    panels = figure.subplots(len(rows), columns, squeeze=False)
    for number, (label, row) in enumerate(rows.items()):
        strips = {"Clean": next(iter(row.values()))["clean"]} | {title: row[title]["examples"] for title in row}
        panels[number, 0].set_ylabel(label, rotation=0, ha="right", va="center", fontsize=9)
        for panel, (title, pictures) in zip(panels[number], strips.items(), strict=True):
            panel.imshow(
                np.hstack(list(pictures)).astype(np.uint8), cmap="gray", vmin=0, vmax=255, interpolation="nearest"
            )
            panel.set(xticks=[], yticks=[])
            panel.set_title(title if number == 0 else "", fontsize=9)
    with new_file(path, overwrite=True) as stream:
        figure.savefig(stream, format="png")
