"""The report: one HTML page that needs no other file, no script and no network."""

import base64
import io
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from unspeck.data.census import NOTABLE, WORDS, Corruption
from unspeck.io.png import encode
from unspeck.workflow.findings import Summary
from unspeck.workflow.gallery import Example
from unspeck.workflow.pages import render_page

MOST_ROWS = 2000
COLOURS = {"stuck": "#c2410c", "random": "#2563eb", "bright": "#c2410c", "dark": "#2563eb"}


def data_uri(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def chart(corruption: Corruption) -> bytes:
    """The learnt histograms, with the channels laid over each other."""
    figure = Figure(figsize=(10, 2.8), dpi=130, layout="constrained")
    replaced, added = figure.subplots(1, 2, sharey=True)
    for kind, histogram in corruption.kinds.items():
        axes = replaced if kind in ("stuck", "random") else added
        shown = histogram.rates > max(NOTABLE / 10, corruption.rate / 1000)
        lower, upper, rates = histogram.lower[shown], histogram.upper[shown], histogram.rates[shown]
        if not shown.any():
            continue
        if kind == "stuck":
            axes.vlines(lower, 0, rates, color=COLOURS[kind], linewidth=3, label=WORDS[kind])
            continue
        if kind == "dark":
            lower, upper = -upper, -lower
        opacity = 0.3 + 0.4 / len(shown)
        axes.bar(lower, rates, upper - lower, align="edge", color=COLOURS[kind], alpha=opacity, label=WORDS[kind])
    for axes, label in (
        (replaced, "value left in place of the true one"),
        (added, "size of what was added or taken away"),
    ):
        axes.set_xlabel(label)
        axes.spines[["top", "right"]].set_visible(False)
        if axes.has_data():
            axes.legend(frameon=False)
        else:
            axes.set_xticks([])
            axes.text(0.5, 0.5, "none found", ha="center", color="grey", transform=axes.transAxes)
    if added.has_data():
        added.set_xscale("log")
    replaced.set_ylim(0, 1.25 * max(NOTABLE, *(np.max(histogram.rates) for histogram in corruption.kinds.values())))
    replaced.set_ylabel("share of all values")
    replaced.yaxis.set_major_formatter(PercentFormatter(1))
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def report_page(source: Path, summary: Summary, examples: Iterable[Example]) -> bytes:
    filters: dict[str, Callable] = {
        "picture": lambda pixels: data_uri(encode(pixels)),
        "percent": lambda share: f"{100 * share:.3g}%",
        "short": lambda file: file.relative_to(source) if source.is_dir() else file.name,
    }
    return render_page(
        "report.html",
        filters,
        title=source.resolve().name,
        summary=summary,
        rows=sorted(summary.files, key=lambda file: -file.rate)[:MOST_ROWS],
        examples=examples,
        charts={kind: data_uri(chart(model.corruption_)) for kind, model in summary.models.items()},
    )
