"""Charts and maps as inline SVG."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from retroq.arrays import Array
from retroq.reports.charts import Chart, Map, Series, line_style
from retroq.reports.markup import Html, joined, small, tag

_WIDTH, _HEIGHT = 440, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 422, 12, 236
_GREY = "#535c6b"


@dataclass(frozen=True)
class _Axis:
    """`low` and `high` are logarithms on a logarithmic axis."""

    low: float
    high: float
    log: bool
    pixels: tuple[int, int]

    @classmethod
    def around(cls, values: Array, log: bool, pixels: tuple[int, int]) -> "_Axis":
        low, high = (np.log10 if log else np.asarray)([values.min(), values.max()]).tolist()
        is_flat = high - low <= 1e-9 * abs(high)
        margin = (0.1 * abs(high) or 1.0) if is_flat else 0.04 * (high - low)
        return cls(low - margin, high + margin, log, pixels)

    def place(self, values: Array | float) -> Array:
        scaled = np.log10(np.maximum(values, 1e-300)) if self.log else values
        return np.asarray(np.interp(scaled, (self.low, self.high), self.pixels).round(1))

    def ticks(self) -> list[float]:
        rough = (self.high - self.low) / 6
        unit = 10.0 ** math.floor(math.log10(rough))
        round_step = min(m * unit for m in (1, 2, 5, 10, 20) if m * unit >= rough)
        step = math.ceil(rough) if self.log else round_step
        marks = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [10.0 ** (mark * step) if self.log else mark * step for mark in marks]


def _tick(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size and value % (size / 10) == 0:
            return f"{value / size:g}{suffix}"
    return f"{value:.9g}"


def _text(said: str, x: float | Array, y: float | Array, anchor: str, **rest: str) -> Html:
    return tag("text", said, x=x, y=y, text_anchor=anchor, fill=_GREY, **rest)


def _frame(chart: Chart, across: _Axis, up: _Axis) -> Iterator[Html]:
    for tick in across.ticks():
        yield tag("path", d=f"M{across.place(tick)} {_TOP}V{_BOTTOM}", stroke="#e8eaef")
        yield _text(_tick(tick), across.place(tick), _BOTTOM + 16, "middle")
    for tick in up.ticks():
        yield tag("path", d=f"M{_LEFT} {up.place(tick)}H{_RIGHT}", stroke="#e8eaef")
        yield _text(_tick(tick), _LEFT - 6, up.place(tick), "end", dy="4")
    yield tag("path", d=f"M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}", stroke=_GREY, fill="none")
    yield _text(chart.x_label, (_LEFT + _RIGHT) / 2, _HEIGHT - 6, "middle")
    yield _text(chart.y_label, -(_TOP + _BOTTOM) / 2, 12, "middle", transform="rotate(-90)")
    if chart.level:
        height = up.place(chart.level[1])
        yield tag("path", d=f"M{_LEFT} {height}H{_RIGHT}", stroke=_GREY, stroke_dasharray="4 3")
        yield _text(chart.level[0], _LEFT + 6, height, "start", dy="14" if height < 40 else "-5")


def _stroke(index: int) -> dict[str, str]:
    colour, dashes = line_style(index)
    pattern = " ".join(str(2 * dash) for dash in dashes) or "none"
    return {"stroke": colour, "stroke_width": "2", "stroke_dasharray": pattern, "fill": "none"}


def _line(chart: Chart, index: int, line: Series, across: _Axis, up: _Axis) -> Iterator[Html]:
    def path(x: Array, y: Array) -> str:
        return "M" + "L".join(f"{a} {b}" for a, b in zip(across.place(x), up.place(y), strict=True))

    colour, shown = line_style(index)[0], chart.drawable(line.x, line.y)
    x, y = line.x[shown], line.y[shown]
    if line.band is not None and len(x):
        low, high = line.band[:, shown]  # An end at infinity runs to the edge.
        outline = path(np.append(x, x[::-1]), np.append(low, high[::-1]))
        edge = 8 if len(x) == 1 else 0
        yield tag("path", d=outline, fill=colour, stroke=colour, stroke_width=edge, opacity=0.18)
    if len(x) == 1:
        yield tag("circle", cx=across.place(x)[0], cy=up.place(y)[0], r=4, fill=colour)
    elif len(x):
        yield tag("path", d=path(x, y), **_stroke(index))


def _chart(chart: Chart) -> Html:
    chart = chart.scaled()
    xs, ys = chart.extent()
    across = _Axis.around(xs, chart.log_x, (_LEFT, _RIGHT))
    up = _Axis.around(ys, chart.log_y, (_BOTTOM, _TOP))
    lines = [joined(_line(chart, *numbered, across, up)) for numbered in enumerate(chart.series)]
    about = {"role": "img", "aria_label": f"{chart.y_label} against {chart.x_label}"}
    return tag(
        "svg", *_frame(chart, across, up), *lines, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", **about
    )


def draw_charts(charts: Sequence[Chart]) -> Html:
    """Charts side by side, under the one legend that they share."""
    if not charts:
        return Html()
    keys = [
        tag("span", tag("svg", tag("path", d="M0 5H24", **_stroke(i)), width=30, height=10), name)
        for i, line in enumerate(charts[0].series)
        if (name := line.label)
    ]
    legend = tag("p", *keys, class_="legend") if keys else Html()
    return joined([legend, tag("div", *map(_chart, charts), class_="charts")])


def draw_map(policy: Map) -> Html:
    rows, columns = len(policy.marks), len(policy.marks[0])
    squares, marks = [], []
    for row, column in np.ndindex(rows, columns):
        colour = policy.colours[row][column]
        squares.append(tag("path", d=f"M{20 * column} {20 * row}h19v19h-19z", fill=colour))
        if mark := policy.marks[row][column]:
            marks.append(tag("text", mark, x=20 * column + 9.5, y=20 * row + 14))
    drawing = tag(
        "svg",
        *squares,
        tag("g", *marks, text_anchor="middle"),
        viewBox=f"0 0 {20 * columns} {20 * rows}",
        width=columns * min(44, max(18, 480 // rows)),
        role="img",
        aria_label="The policy",
    )
    return joined([drawing, small(policy.caption)])
