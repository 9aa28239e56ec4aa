"""Charts and maps as Matplotlib figures, which need no display and leave pyplot's state alone."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from retroq.problems.labels import brief
from retroq.reports.charts import Chart, Map, line_style

_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For users' text, in which $ is only a dollar."""


class _Shown(Figure):
    """A notebook shows a plain Figure only once pyplot has been started."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def figure_of(title: str, panels: Sequence[Chart | Map]) -> Figure:
    """Two panels to a row, at the width of a journal's page; three alone share one row."""
    if not panels:
        raise ValueError("there is nothing to plot: no curve or policy was measured")
    columns = len(panels) if len(panels) <= 3 else 2
    rows = -(-len(panels) // columns)
    figure = _Shown(figsize=(3.6 * columns + 0.6 * (columns == 1), 2.8 * rows + 0.6), dpi=130)
    figure.set_layout_engine("constrained")
    figure.suptitle(brief(title), fontsize=11, **_LITERAL)
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        _chart(axes, panel.scaled()) if isinstance(panel, Chart) else _map(axes, panel)
    if isinstance(panels[0], Chart) and any(labels := [line.label for line in panels[0].series]):
        across = max(1, 35 * columns // (max(map(len, labels)) + 6))
        lines = figure.axes[0].lines[: len(labels)]
        legend = figure.legend(
            lines, labels, loc="outside lower center", ncols=across, frameon=False, fontsize=9
        )
        for entry in legend.get_texts():
            entry.set(**_LITERAL)
    return figure


def _chart(axes: Axes, chart: Chart) -> None:
    heights = chart.extent()[1]
    for index, line in enumerate(chart.series):
        colour, dashes = line_style(index)
        shown = chart.drawable(line.x, line.y)
        x, alone = line.x[shown], np.count_nonzero(shown) == 1
        style = (0, dashes) if dashes else "-"
        axes.plot(x, line.y[shown], color=colour, linestyle=style, marker="o" if alone else "")
        if line.band is not None:
            low, high = line.band[:, shown].clip(heights.min(), heights.max())
            axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=6 * alone)
    if chart.level:
        name, height = chart.level
        axes.axhline(height, color="grey", linestyle="--", linewidth=0.8)
        place: dict[str, Any] = {"xycoords": ("axes fraction", "data"), "xytext": (3, 2)}
        axes.annotate(name, (0, height), textcoords="offset points", fontsize=8, **place)
    axes.set_xscale("log" if chart.log_x else "linear")
    axes.set_yscale("log" if chart.log_y else "linear")
    axes.set_xlabel(chart.x_label, fontsize=9)
    axes.set_ylabel(chart.y_label, fontsize=9)
    axes.tick_params(which="both", labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)


def _map(axes: Axes, policy: Map) -> None:
    axes.imshow([[to_rgb(colour) for colour in row] for row in policy.colours])
    size = min(12, 130 / len(policy.marks), 180 / len(policy.marks[0]))
    for row, marks in enumerate(policy.marks):
        for column, mark in enumerate(marks):
            axes.text(column, row, mark, ha="center", va="center", fontsize=size, **_LITERAL)
    axes.set(xticks=[], yticks=[])
    axes.set_xlabel(textwrap.fill(policy.caption, 56), fontsize=7, **_LITERAL)
