"""The picture of a sweep."""

from collections import defaultdict
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

Row = dict[str, Any]

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_MARKERS = "os^Dv<>P"
_ROW_LABELS = ("parameter", "criterion", "feature")
_AXIS_LABELS = {"length": "Length (samples)", "radius": "Pole radius", "snr_db": "SNR (dB)"}
_MOST_PANELS, _MOST_LINES = 8, 24


class Measure(NamedTuple):
    """A column to plot. Its error bars are in the column of the same name with `_error` added."""

    column: str
    label: str
    log: bool = False
    beside: str | None = None  # a column to draw with it, dashed


class Plot(NamedTuple):
    """One row of panels for each measure. Whatever else varies tells the lines apart."""

    x: str
    measures: tuple[Measure, ...]
    panels: str | None = None
    log_x: bool = False


def sweep_figure(rows: list[Row], plot: Plot, varied: tuple[str, ...]) -> Figure:
    """A row of panels for each measure, and a line for each mix of what else varies."""
    if not rows:
        figure = Figure(figsize=(4, 1))
        figure.text(0.5, 0.5, "Every cell failed", ha="center")
        return figure
    keys = [key for key in (*varied, *_ROW_LABELS) if len({row.get(key) for row in rows}) > 1]
    x = plot.x if plot.x in keys else next((key for key in keys if key in varied), plot.x)
    panel_keys = [key for key in keys if key == plot.panels != x]
    line_keys = [key for key in keys if key not in (x, *panel_keys)]
    panels = list(_grouped(rows, panel_keys).items())[:_MOST_PANELS]
    lines = list(_grouped(rows, line_keys))[:_MOST_LINES]
    styles: dict[Any, Any] = {
        line: {"color": colour, "marker": marker}
        for line, colour, marker in zip(lines, cycle(_COLOURS), cycle(_MARKERS))
    }

    size = max(3.1 * len(panels), 5.5), 2.5 * len(plot.measures) + 1.2
    figure = Figure(figsize=size, layout="constrained")
    # Parameters have units of their own; other panels are there to be compared.
    shared: Any = False if plot.panels == "parameter" else "row"
    grid = figure.subplots(
        len(plot.measures), len(panels), sharex=True, sharey=shared, squeeze=False
    )
    for column, (panel, members) in zip(grid.T, panels, strict=True):
        for axes, measure in zip(column, plot.measures, strict=True):
            for line, points in _grouped(members, line_keys).items():
                if line in styles:
                    _draw(axes, sorted(points, key=lambda row: row[x]), x, measure, styles[line])
            # A logarithmic axis needs a decade to have any labels worth reading.
            values = [row[measure.column] for row in (rows if shared else members)]
            if measure.log and np.nanmax(values) > 10 * np.nanmin(values):
                axes.set_yscale("log")
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
        column[0].set_title(_label(panel_keys, panel), fontsize=10)
        column[-1].set_xlabel(_AXIS_LABELS.get(x, _plain(x).capitalize()))
    for axes, measure in zip(grid[:, 0], plot.measures, strict=True):
        axes.set_ylabel(measure.label)
    if plot.log_x and x == plot.x:
        grid[0, 0].set_xscale("log")
    if type(rows[0][x]) is int:
        ticks = sorted({row[x] for row in rows})
        grid[0, 0].set_xticks(ticks := ticks[:: len(ticks) // 8 + 1], map(str, ticks))
        grid[0, 0].xaxis.set_minor_locator(NullLocator())

    entries = [
        Line2D([], [], label=_label(line_keys, line), **styles[line]) for line in lines if line
    ]
    if any(measure.beside for measure in plot.measures):
        entries.append(Line2D([], [], color="0.3", linestyle="--", label="bound"))
    if entries:
        widest = max(len(str(entry.get_label())) for entry in entries)
        across = max(int(size[0] / (0.08 * widest + 0.8)), 1)
        figure.legend(handles=entries, loc="outside lower center", ncols=across, frameon=False)
    return figure


def _draw(axes: Axes, points: list[Row], x: str, measure: Measure, style: dict[str, Any]) -> None:
    def values(column: str) -> list[Any]:
        return [point.get(column, 0) for point in points]

    places = [_plain(place) if isinstance(place, str) else place for place in values(x)]
    errors = values(f"{measure.column}_error")
    line = "none" if measure.beside else "-"  # A line would hide the bound.
    axes.errorbar(
        places, values(measure.column), errors, linestyle=line, markersize=3.5, linewidth=1, **style
    )
    if measure.beside:
        axes.plot(
            places, values(measure.beside), "--", color=style["color"], linewidth=1, alpha=0.7
        )


def _grouped(rows: list[Row], keys: list[str]) -> dict[tuple[Any, ...], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row.get(key) for key in keys)].append(row)
    return groups


def _label(keys: list[str], values: tuple[Any, ...]) -> str:
    parts = (
        value if isinstance(value, str) and value[:1] != "[" else f"{key} = {value}"
        for key, value in zip(keys, values, strict=True)
    )
    return _plain(", ".join(parts)).replace("yule walker", "Yule-Walker")


def _plain(text: str) -> str:
    """Users' text must not be read as Matplotlib's mathematics."""
    return text.removeprefix("parameters.").replace("_", " ").replace("$", r"\$")
