"""The charts and the page of a comparison."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from retroq.experiments import summary
from retroq.experiments.design import Design
from retroq.experiments.ranking import STEPS, ComparisonData, Field
from retroq.experiments.statistics import interval, iqm, resampled
from retroq.problems.labels import brief
from retroq.reports.charts import COLOURS, Chart, Series
from retroq.reports.commands import command_line, python_call
from retroq.reports.markup import CaptionedTable, render

_MOST_LINES = len(COLOURS)


def charts_of(field: Field) -> list[Chart]:
    """Each measure against steps and against seconds, then the seeds that reached the threshold."""
    design = field.design
    if not field.seeds:
        return []
    mirror = [m for m in design.measures if m != "error"][1:]  # Gap and value show the same.
    measures = [measure for measure in design.measures if measure not in mirror]
    best = sorted(field.order(design.measure)[:_MOST_LINES])
    charts = [chart for measure in measures for chart in _curves(field, best, measure)]
    if design.threshold is not None:
        charts.append(_reached(field, best))
    caption = _best_of(len(best), len(field.variants))
    return [replace(chart, caption=caption) for chart in charts if not chart.is_empty()]


def _best_of(shown: int, total: int) -> str:
    return f"The best {shown} of {total:,}." if shown < total else ""


def _curves(field: Field, places: list[int], measure: str) -> list[Chart]:
    design, values = field.design, field.along(measure)[places]
    middles, bands = iqm(values), interval(resampled(values, rough=True), len(field.seeds))
    bands[:, :, -1] = np.array(field.standings(measure))[places, 1:].T
    bands = np.where(np.isnan(bands), middles, bands)
    steps = np.broadcast_to(design.eval_steps, middles.shape)
    axes = [("Steps", steps), ("Seconds of learning", iqm(field.along("seconds")[places]))]
    at_the_end_only = design.kind == "log" and (measure == "value" or len(design.eval_steps) == 1)
    ranks = measure == design.measure and design.threshold is not None
    return [
        Chart(
            x_label,
            summary.name_of(design, measure),
            [
                Series(xs[line], middles[line], brief(field.labels[place]), bands[:, line])
                for line, place in enumerate(places)
            ],
            log_x=design.kind in ("model", "log"),
            log_y=measure == "error" and bool((middles > 0).all()),
            level=("threshold", design.threshold or 0.0) if ranks else None,
        )
        for x_label, xs in axes[at_the_end_only:]
    ]


def _reached(field: Field, places: list[int]) -> Chart:
    eval_steps, steps = np.array(field.design.eval_steps), field.final(STEPS)
    shares = 100 * (steps[:, :, None] <= eval_steps).mean(axis=1)
    lines = [Series(eval_steps, shares[place], brief(field.labels[place])) for place in places]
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
        lines[replace(variants[place], varied=others).label].append(place)
    ranks = np.argsort(trial.order(design.measure))
    best = sorted(lines, key=lambda label: ranks[lines[label]].min())[:_MOST_LINES]
    shown = [(brief(label), at) for label, at in lines.items() if label in best]
    charts, caption = [], _best_of(len(shown), len(lines))
    for measure in summary.headline_measures(design):
        found = np.array(trial.standings(measure))
        found = np.where(np.isnan(found), found[:, :1], found)
        series = [Series(xs[at], found[at, 0], label, found[at, 1:].T) for label, at in shown]
        logs = bool((xs > 0).all()), measure != "value" and bool((found > 0).all())
        charts.append(Chart(name, summary.name_of(design, measure), series, *logs, caption=caption))
    return [chart for chart in charts if not chart.is_empty()]


def title_of(design: Design) -> str:
    names = list(dict.fromkeys(variant.name for variant in design.variants))
    return f"{brief(design.name)}: {brief(', '.join(names), 80)}"


def report_of(comparison: ComparisonData, curves: list[Chart]) -> str:
    design, field, trial = comparison.design, comparison.finals, comparison.trials
    headline = summary.headline_measures(design)
    others = [measure for measure in summary.scored_measures(field) if measure not in headline]
    picked = [design.variants[index] for index in field.variants]
    settings = [
        (brief(v.label), " ".join([v.method, *map("=".join, v.taken.items())])) for v in picked
    ]
    return render(
        "comparison.html",
        title=title_of(design),
        verdict=summary.verdict(comparison),
        standings=_standings(field, headline),
        reading=summary.reading_of(comparison),
        notes=[*summary.troubles(comparison), *comparison.notes],
        curves=curves,
        differences=_differences(field),
        other_standings=_standings(field, others),
        grid_charts=grid_charts(trial),
        grid_standings=_standings(trial, headline, summary.TUNING_CAVEAT),
        grid_notes=summary.troubles(comparison, tuning=True),
        settings=summary.about(design) + settings,
        command=command_of(design),
    )


def _standings(field: Field, measures: list[str], remark: str = "") -> CaptionedTable | None:
    if not field.seeds:
        return None
    header, rows = summary.standings(field, measures)
    caption = f"{_best_of(len(rows), len(field.variants))} {remark}"
    return CaptionedTable(header, rows, caption.strip())


def _differences(field: Field) -> CaptionedTable | None:
    if not field.seeds or len(field.variants) < 2:
        return None
    together = "For each measure, the intervals of all pairs hold together with 95% confidence."
    return CaptionedTable(*summary.differences(field), together * (len(field.variants) > 2))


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
