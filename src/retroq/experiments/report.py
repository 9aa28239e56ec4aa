"""The charts and the page of a comparison."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from retroq.experiments import summary
from retroq.experiments.design import Design
from retroq.experiments.ranking import STEPS, Field, to_threshold
from retroq.experiments.statistics import interval, iqm, resampled
from retroq.problems.labels import brief
from retroq.reports.charts import Chart, Series
from retroq.reports.commands import command_line, python_call
from retroq.reports.markup import Html, article, bullets, facts, joined, section, small, table, tag
from retroq.reports.svg import draw_charts

if TYPE_CHECKING:
    from retroq.experiments.comparison import Comparison

_MOST_LINES = 14


def charts_of(field: Field) -> list[Chart]:
    """Each measure against steps and against seconds, then the seeds that reached the threshold."""
    design = field.design
    if not field.seeds:
        return []
    mirror = [m for m in design.measures if m != "error"][1:]  # Gap and value show the same.
    measures = [measure for measure in design.measures if measure not in mirror]
    charts = [chart for measure in measures for chart in _curves(field, measure)]
    if design.threshold is not None:
        charts.append(_reached(field))
    return [chart for chart in charts if not chart.is_empty()]


def _curves(field: Field, measure: str) -> list[Chart]:
    design, values = field.design, field.along(measure)
    middles, bands = iqm(values), interval(resampled(values, rough=True), len(field.seeds))
    bands[:, :, -1] = np.array(field.standings(measure))[:, 1:].T
    bands = np.where(np.isnan(bands), middles, bands)
    steps, seconds = np.broadcast_to(design.marks, middles.shape), iqm(field.along("seconds"))
    axes = [("Steps", steps), ("Seconds of learning", seconds)]
    at_the_end_only = design.kind == "log" and (measure == "value" or len(design.marks) == 1)
    ranks = measure == design.measure and design.threshold is not None
    return [
        Chart(
            x_label,
            summary.name_of(design, measure),
            [
                Series(xs[place], middles[place], brief(label), bands[:, place])
                for place, label in enumerate(field.labels)
            ],
            log_x=design.kind in ("model", "log"),
            log_y=measure == "error" and bool((middles > 0).all()),
            level=("threshold", design.threshold or 0.0) if ranks else None,
        )
        for x_label, xs in axes[at_the_end_only:]
    ]


def _reached(field: Field) -> Chart:
    marks, steps = np.array(field.design.marks), to_threshold(field.design, field.rows, STEPS)
    shares = 100 * (steps[:, :, None] <= marks).mean(axis=1)
    lines = [Series(marks, y, brief(label)) for y, label in zip(shares, field.labels, strict=True)]
    return Chart("Steps", "Seeds that met the threshold, %", lines, field.design.kind == "model")


def grid_charts(trial: Field) -> list[Chart]:
    """Each headline measure against the grid's first setting that is a number in all variants."""
    design, variants = trial.design, [trial.design.variants[index] for index in trial.variants]
    numeric = (
        name
        for name in design.request.get("grid", {})
        if all(type(variant.varied.get(name)) in (int, float) for variant in variants)
    )
    if not trial.seeds or (name := next(numeric, None)) is None:
        return []
    xs, lines = np.array([variant.varied[name] for variant in variants], float), defaultdict(list)
    for place in np.argsort(xs, kind="stable").tolist():
        others = {key: value for key, value in variants[place].varied.items() if key != name}
        lines[brief(replace(variants[place], varied=others).label)].append(place)
    charts = []
    for measure in summary.headline_measures(design) if len(lines) <= _MOST_LINES else ():
        found = np.array(trial.standings(measure))
        found = np.where(np.isnan(found), found[:, :1], found)
        series = [Series(xs[at], found[at, 0], key, found[at, 1:].T) for key, at in lines.items()]
        logs = bool((xs > 0).all()), measure != "value" and bool((found > 0).all())
        charts.append(Chart(name, summary.name_of(design, measure), series, *logs))
    return [chart for chart in charts if not chart.is_empty()]


def title_of(design: Design) -> str:
    names = list(dict.fromkeys(variant.name for variant in design.variants))
    return f"{brief(design.name)}: {brief(', '.join(names), 80)}"


def report_of(comparison: "Comparison") -> Html:
    design, field, trial = comparison.design, comparison.finals, comparison.trials
    headline = summary.headline_measures(design)
    others = [measure for measure in summary.scored_measures(field) if measure not in headline]
    picked = [design.variants[index] for index in field.variants]
    settings = [
        (brief(v.label), " ".join([v.method, *map("=".join, v.taken.items())])) for v in picked
    ]
    return article(
        title_of(design),
        comparison.verdict,
        _standings(field, headline),
        small(summary.reading_of(comparison)),
        bullets([*summary.troubles(comparison), *comparison.notes]),
        section("Learning curves", draw_charts(comparison.charts)),
        section("Paired differences", _differences(field)),
        section("Other measures", _standings(field, others)),
        section(
            "The grid",
            draw_charts(grid_charts(trial)),
            _standings(trial, headline, summary.TUNING_CAVEAT),
            bullets(summary.troubles(comparison, tuning=True)),
        ),
        section("Settings", facts(summary.about(design) + settings)),
        section("To repeat it", tag("pre", command_of(design))),
    )


def _standings(field: Field, measures: list[str], remark: str = "") -> Html:
    if not field.seeds:
        return Html()
    header, rows = summary.standings(field, measures)
    if len(rows) < len(field.variants):
        remark = f"The best {len(rows)} of {len(field.variants):,}. {remark}"
    return joined([table(header, rows), small(remark)])


def _differences(field: Field) -> Html:
    if not field.seeds or len(field.variants) < 2:
        return Html()
    together = "For each measure, the intervals of all pairs hold together with 95% confidence."
    return joined([table(*summary.differences(field)), small(together * (len(field.variants) > 2))])


def command_of(design: Design) -> str:
    request: dict[str, Any] = {"gamma": design.gamma, **design.request}
    request |= {name: int(request[name]) for name in ("seeds", "steps") if name in request}
    call = python_call("compare", design.source, request.items())
    methods, grid = request.pop("methods"), request.pop("grid", {})
    has_flags = all(len(xs) > 1 and not isinstance(xs[0], bool) for xs in grid.values())
    if isinstance(methods, Mapping) or not has_flags:
        return call
    flags = [("method", method) for method in methods] + list(request.items())
    flags += [(name, value) for name, values in grid.items() for value in values]
    return command_line("compare", design.source, flags) or call
