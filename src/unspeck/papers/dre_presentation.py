"""Recognition rates as Markdown tables, and as the plots of the paper's Fig. 4."""

from collections import defaultdict
from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure

from unspeck.io.atomic import new_file
from unspeck.papers.presentation import Record, markdown

# Each plot's horizontal axis: its title, and the setting or field that it shows.
PLOTS = {
    "dre-corruption": ("White pixels (%)", "percent"),
    "dre-weights": ("graph_weight (alpha)", "graph_weight"),
    "dre-depth": ("Encoder layers", "depth"),
}


def row_label(record: Record, without: str = "") -> str:
    settings = (f"{name} {value:g}" for name, value in record["settings"].items() if name != without)
    return ", ".join([record["title"], *settings])


def tables(records: list[Record]) -> list[str]:
    """A row for each method. Its figures are the mean over splits, and their standard deviation."""
    rows: dict[str, dict[str, Record]] = defaultdict(dict)
    for record in records:
        rows[row_label(record)][f"{record['case']}, {record['percent']}%"] = record
    splits = len(records[0]["accuracies"])

    def show(cell: Record) -> str:
        return f"{cell['mean']:.1f}" + f" ± {cell['deviation']:.1f}" * (splits > 1)

    return [
        *markdown(f"% right, {splits} split{'s' * (splits > 1)}", rows, show),
        *markdown("Processor seconds a fit", rows, lambda cell: f"{cell['fit_seconds']:.0f}"),
    ]


def write_plot(table: str, records: list[Record], path: Path) -> None:
    title, varied = PLOTS[table]
    lines: dict[str, list[tuple]] = defaultdict(list)
    for record in records:
        label = row_label(record, without=varied) + f", {record['percent']}%" * (varied == "depth")
        lines[label].append(((record | record["settings"]).get(varied), record["mean"], record["deviation"]))
    figure = Figure(figsize=(8, 4.5), dpi=110, layout="constrained")
    axes = figure.subplots()
    for number, (label, points) in enumerate(lines.items()):
        (places, means, deviations), colour = (
            zip(*points, strict=True),
            colormaps["tab20"](number * 2 % 20 + number // 10),
        )
        if places[0] is None:
            axes.axhline(means[0], label=label, color=colour, linestyle=":")
        else:
            axes.errorbar(places, means, deviations, label=label, color=colour, marker=".", capsize=2)
    axes.set(xlabel=title, ylabel="% right", xscale="log" if varied == "graph_weight" else "linear")
    axes.set_title(records[0]["case"])
    figure.legend(loc="outside right upper", fontsize=8)
    with new_file(path, overwrite=True) as stream:
        figure.savefig(stream, format="png")
