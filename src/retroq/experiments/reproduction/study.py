"""What the studies share: their results, a way to watch a run, and the look of a figure."""

import textwrap
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from retroq.arrays import Floats
from retroq.learning.trainer import Trainer
from retroq.problems.mdp import MDP

BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = (
    "#0072b2 #e69f00 #009e73 #d55e00 #cc79a7 #56b4e9 #444444".split()  # noqa: SIM905
)
"""Okabe and Ito's colours, which stay apart for colour-blind readers."""


class Claim(NamedTuple):
    source: str
    claim: str
    measurement: str
    verdict: str


class Study(NamedTuple):
    claims: list[Claim]
    figure: Figure | None = None


def holds(condition: Any) -> str:
    """The verdict on a mathematical statement, for the cases that were computed."""
    return "holds" if condition else "does not hold"


def seen(condition: Any) -> str:
    """The verdict on an effect, for the problems that were run."""
    return "seen" if condition else "not seen"


def watch(
    mdp: MDP, method: str, seed: int, marks: Iterable[int], **settings: Any
) -> Iterator[Floats]:
    """Q after each of so many steps of the library's learner."""
    trainer = Trainer(mdp, method, seed, settings)
    for mark in marks:
        for _ in trainer.advance_to(int(mark)):
            pass
        q = trainer.learner.snapshot()().q
        assert q is not None
        yield q


def slope(x: Any, y: Any) -> float:
    """The power p of the best fit y ∝ x^p, over the points that have a value."""
    known = np.isfinite(y)
    x, y = np.asarray(x)[known], np.asarray(y)[known]
    return float(np.polyfit(np.log(x), np.log(y), 1)[0]) if len(x) > 1 else np.nan


def canvas(title: str, caption: str, rows: int, columns: int, height: float) -> tuple[Figure, Any]:
    """A figure that explains itself, and its grid of axes."""
    figure = Figure((11, height), layout="constrained")
    lines = textwrap.wrap(caption, 150)
    # The blank lines keep room for the caption, which the layout does not see.
    figure.suptitle(title + "\n" * len(lines), x=0.01, ha="left", size=13, weight="bold")
    figure.text(0.01, 1 - 0.32 / height, "\n".join(lines), va="top", size=10, color=GREY)
    grid = figure.subplots(rows, columns, squeeze=False)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    return figure, grid


def plain_ticks(axis: Any, ticks: Any) -> None:
    """On a logarithmic axis, ordinary numbers at the places that were measured."""
    axis.set_ticks(ticks)
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def legend_below(figure: Figure, columns: int) -> None:
    """One legend for all the panels, with each label once."""
    lines: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        lines |= dict(zip(labels, handles, strict=True))
    figure.legend(
        lines.values(), list(lines), loc="outside lower center", ncols=columns, frameon=False
    )
