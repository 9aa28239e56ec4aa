"""The samples that each method of Table 1 really needs."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from retroq.arrays import Floats
from retroq.bounds import Periodic
from retroq.exact.solve import solve
from retroq.experiments.reproduction import study as s
from retroq.experiments.reproduction.study import Claim, Study, seen, slope, watch
from retroq.problems.builtin import garnet
from retroq.problems.mdp import MDP

_METHODS = {
    "periodic": (s.BLUE, "o"),
    "q": (s.ORANGE, "s"),
    "delayed": (s.RED, "^"),
    "phased": (s.GREEN, "v"),
    "primal-dual": (s.PURPLE, "D"),
    "variance-reduced": (s.SKY, "P"),
    "empirical": (s.GREY, "x"),
}
_LABELS = {"q": "Q-learning, step 1/(1+(1−γ)n)", "empirical": "solving the observed model"}
_STATES, _HORIZON, _EPSILON = 10, 10, 0.05
_PAPERS_PQ, _PAPERS_Q = "periodic, the paper's step size", "Q-learning, the paper's step 1/n"
_PERIODS = 100


class Effort(NamedTuple):
    seeds: int
    budget: int
    samples: int
    """At which errors are compared."""
    epsilons: tuple[float, ...]
    states: tuple[int, ...]
    horizons: tuple[int, ...]


_FULL = Effort(
    9, 3 * 10**7, 10**7, (0.1, 0.05, 0.02, 0.01), (5, 10, 20, 40, 80), (3, 5, 10, 20, 40)
)
_QUICK = Effort(1, 10**6, 10**5, (0.1, 0.05), (5, 10), (5, 10))


def study(quick: bool) -> Study:
    effort = _QUICK if quick else _FULL
    figure, grid = s.canvas(
        "How many samples does each method need to get every Q value within ε?",
        f"Lower is better. Medians over {effort.seeds} random problems with 3 actions, on "
        "independent samples. Dashed lines are the two methods as Lee and He compare them, with "
        f"{_PERIODS} equal periods; the others have RetroQ's defaults. Three panels each vary one "
        f"of ε = {_EPSILON}, {_STATES} states and a horizon of {_HORIZON} (γ = 0.9). A line ends "
        f"where {effort.budget:,} samples were not enough. The numbers are fitted slopes: 2 means "
        "that doubling x takes four times the samples.",
        2,
        2,
        9,
    )
    first, *others = grid.flat
    claims = _table_1(first, effort)
    needs = {method: _sweeps(method, effort) for method in _METHODS}
    medians = {method: [np.median(x, axis=0) for x in found] for method, found in needs.items()}
    places = 1 / np.array(effort.epsilons), np.array(effort.states), np.array(effort.horizons)
    names = "accuracy 1/ε", "states", "horizon 1/(1−γ)"
    for panel, (axes, x, name) in enumerate(zip(others, places, names, strict=True)):
        _draw(axes, x, {method: found[panel] for method, found in medians.items()})
        axes.set(xlabel=name, ylabel="samples", ylim=(100, effort.budget))
    s.legend_below(figure, 3)
    base = {method: found[1][effort.states.index(_STATES)] for method, found in medians.items()}
    return Study([*claims, *_growth(places, needs["periodic"]), *_needs(base)], figure)


def _problem(seed: int, states: int = _STATES, horizon: int = _HORIZON) -> MDP:
    return garnet(states, 3, 3, seed, 1 - 1 / horizon)


def _table_1(axes: Any, effort: Effort) -> list[Claim]:
    """The table's Q-learning is Even-Dar and Mansour's with the linear step size, 1/n.

    That may not reach ε in any run, so the methods are compared by their errors.
    """
    eval_steps = np.geomspace(effort.samples / 100, effort.samples, 21).round()
    as_printed = {"step_size": "paper", "period": effort.samples // _PERIODS}
    lines: dict[str, tuple[str, dict[str, Any], str]] = {
        _PAPERS_PQ: ("periodic", as_printed, "--"),
        _PAPERS_Q: ("q", {"step_size": "visits"}, "--"),
        "periodic": ("periodic", {}, "-"),
        _LABELS["q"]: ("q", {}, "-"),
    }
    last = {}
    for label, (method, settings, style) in lines.items():
        errors = np.zeros((effort.seeds, len(eval_steps)))
        for seed, mdp in enumerate(map(_problem, range(effort.seeds))):
            run = np.array([*watch(mdp, method, seed, eval_steps, sampling="iid", **settings)])
            errors[seed] = np.abs(run - solve(mdp).q).max(axis=(1, 2))
        axes.loglog(eval_steps, np.median(errors, 0), style, color=_METHODS[method][0], label=label)
        last[label] = errors[:, -1]
    axes.set(xlabel="samples", ylabel="largest error in Q")

    def compared(source: str, ours: str, baseline: str, claim: str) -> Claim:
        errors = np.median(last[ours]), np.median(last[baseline])
        lower = np.count_nonzero(last[ours] < last[baseline])
        measured = (
            f"Error {errors[0]:.2g} against {errors[1]:.2g} after {effort.samples:,} samples; "
            f"lower on {lower} of {effort.seeds} problems"
        )
        return Claim(source, claim, measured, seen(errors[0] < errors[1]))

    linear, rescaled = "Q-learning with step 1/n", "Q-learning with the better step 1/(1+(1−γ)n)"
    return [
        compared("PQ Table 1", _PAPERS_PQ, _PAPERS_Q, f"Periodic Q-learning beats {linear}"),
        compared("Beyond Table 1", _PAPERS_PQ, _LABELS["q"], f"It also beats {rescaled}"),
        compared(
            "Beyond Table 1",
            "periodic",
            _LABELS["q"],
            f"With RetroQ's defaults it beats {rescaled}",
        ),
    ]


def _sweeps(method: str, effort: Effort) -> list[Floats]:
    """For each panel, the samples needed: (problems, places)."""

    def needed(states: int, horizon: int, epsilons: tuple[float, ...]) -> Floats:
        seeds = range(effort.seeds)
        return np.array([_needed(method, states, horizon, epsilons, i, effort) for i in seeds])

    return [
        needed(_STATES, _HORIZON, effort.epsilons),
        np.hstack([needed(states, _HORIZON, (_EPSILON,)) for states in effort.states]),
        np.hstack([needed(_STATES, horizon, (_EPSILON,)) for horizon in effort.horizons]),
    ]


def _needed(
    method: str, states: int, horizon: int, epsilons: tuple[float, ...], seed: int, effort: Effort
) -> Floats:
    """For each ε, the first checkpoint from which the error stays within it until twice as late."""
    mdp = _problem(seed, states, horizon)
    eval_steps = (100 * 2 ** np.arange(0, np.log2(effort.budget / 50), 0.25)).astype(int)
    run = watch(mdp, method, seed, eval_steps, sampling="iid")
    best, since = solve(mdp).q, np.full(len(epsilons), np.inf)
    for point, q in zip(eval_steps, run, strict=True):
        within = (np.abs(q - best).max() <= np.array(epsilons)) | (point > 2.1 * since)
        since = np.where(within, np.minimum(since, point), np.inf)
        if (point > 1.9 * since).all():
            break
    return np.where(since <= effort.budget, since, np.inf)


def _draw(axes: Any, x: Floats, needs: dict[str, Floats]) -> None:
    lines = []
    for method, y in needs.items():
        colour, marker = _METHODS[method]
        width = 3 if method == "periodic" else 1.3
        label = _LABELS.get(method, method)
        lines += axes.loglog(x, y, color=colour, marker=marker, ms=5, lw=width, label=label)
    powers = [slope(x, y) for y in needs.values()]
    texts = [f"{power:.1f}" if np.isfinite(power) else "?" for power in powers]
    axes.legend(
        lines, texts, title="slopes", ncols=4, fontsize=8, loc="lower right", columnspacing=0.6
    )
    s.plain_ticks(axes.xaxis, x)


def _growth(places: Sequence[Floats], needs: Sequence[Floats]) -> list[Claim]:
    """Theorem 3's powers are upper bounds, so only an interval wholly above one is against it."""

    def power_of(x: Floats, runs: Floats) -> float:
        return slope(x, np.median(runs, axis=0))

    claims, names = [], ("1/ε", "the states", "1/(1−γ)")
    for name, x, runs, most in zip(names, places, needs, (2, 3, 5), strict=True):
        power, low, high = s.with_interval(partial(power_of, x), runs)
        claim = f"With RetroQ's defaults too, samples grow with {name} to a power of at most {most}"
        measured = f"Fitted power {power:.2f} ({low:.2f} to {high:.2f})"
        claims.append(Claim("Beyond Theorem 3", claim, measured, seen(low <= most)))
    return claims


def _needs(base: dict[str, float]) -> list[Claim]:
    ours, planned = base["periodic"], Periodic.of(_problem(0)).plan(_EPSILON).samples
    claim = "With RetroQ's defaults, fewer samples than the theorem asks for are enough"
    measured = f"{ours:,.0f} against {planned:.1e}"
    claims = [Claim("Beyond Theorem 3", claim, measured, seen(ours < planned))]
    for baseline in ("delayed", "primal-dual"):
        claim = f"Periodic needs fewer samples than RetroQ's practical version of {baseline}"
        measured = f"{ours:,.0f} against {base[baseline]:,.0f}"
        claims.append(Claim("Beyond Table 1", claim, measured, seen(ours < base[baseline])))
    fewest = min(base, key=base.__getitem__)
    measured = f"The fewest is {base[fewest]:,.0f}, by {_LABELS.get(fewest, fewest)}"
    claim = "Periodic Q-learning is not the most frugal method"
    return [*claims, Claim("PQ Section 1", claim, measured, seen(base[fewest] < ours))]
