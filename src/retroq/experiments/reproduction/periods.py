"""Constant against growing periods, for one budget of samples."""

from typing import Any

import numpy as np

from retroq.exact.solve import solve
from retroq.experiments.reproduction import study as s
from retroq.experiments.reproduction.study import Claim, Study, seen, watch
from retroq.problems.builtin import garnet
from retroq.problems.mdp import MDP

_GAMMA = 0.99
_COUNTS = (100, 200, 300, 450, 600, 1000, 1500)
_GROWTH = _GAMMA ** (-2 / 3)
_OTHERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "standard Q-learning, step 0.1": (s.RED, "q", {"step_size": 0.1}),
    "standard Q-learning, step 1/(1+(1−γ)n)": (s.ORANGE, "q", {"step_size": "rescaled"}),
    "solving the observed model (empirical)": (s.GREY, "empirical", {}),
}


def study(quick: bool) -> Study:
    steps, seeds = (2 * 10**5, 1) if quick else (10**7, 5)
    figure, (row,) = s.canvas(
        "Should all periods be equally long?",
        f"Every run has {steps:,} independent samples and γ = {_GAMMA}. Lower is better; medians "
        f"of {seeds} seeds. Too few periods leave the starting error in place, and too many are "
        "each short and noisy. Growing periods hurry through the early refreshes and keep most "
        "samples for the last. The dashed lines use no periods.",
        1,
        2,
        5.4,
    )
    problems = {
        "FrozenLake 8×8": MDP.from_gymnasium("FrozenLake8x8-v1", _GAMMA),
        "Random problem, 50 states × 5 actions": garnet(50, 5, 5, gamma=_GAMMA),
    }
    claims = []
    for axes, (title, mdp) in zip(row, problems.items(), strict=True):
        claims += _compare(title, mdp, steps, seeds, axes)
    s.legend_below(figure, 3)
    return Study(claims, figure)


def _compare(title: str, mdp: MDP, steps: int, seeds: int, axes: Any) -> list[Claim]:
    best = solve(mdp).q

    def error(method: str, **settings: Any) -> float:
        runs = (watch(mdp, method, i, [steps], sampling="iid", **settings) for i in range(seeds))
        return float(np.median([np.abs(next(run) - best).max() for run in runs]))

    lowest = []
    for label, growth, colour in (
        ("constant periods", 1.0, s.GREEN),
        (f"periods, each {_GROWTH - 1:.2%} longer than the last", _GROWTH, s.BLUE),
    ):
        schedules = (lengths(count, growth, steps) for count in _COUNTS)
        errors = [error("periodic", step_size="visits", period=schedule) for schedule in schedules]
        axes.loglog(_COUNTS, errors, "o-", color=colour, lw=2, label=label)
        lowest.append(min(errors))
    others = []
    for label, (colour, method, settings) in _OTHERS.items():
        others.append(error(method, **settings))
        axes.axhline(others[-1], ls="--", color=colour, label=label)
    axes.set(title=title, xlabel="number of periods", ylabel="largest error in Q at the end")
    s.plain_ticks(axes.xaxis, _COUNTS)
    (constant, growing), (fixed, rescaled, limit) = lowest, others
    return [
        Claim(
            "Periods",
            f"{title}: growing periods beat {name}",
            f"Error {growing:.2g} against {baseline:.2g}",
            seen(growing < baseline),
        )
        for name, baseline in (
            ("constant ones", constant),
            ("Q-learning with step 0.1", fixed),
            ("Q-learning with step 1/(1+(1−γ)n)", rescaled),
            ("solving the observed model", limit),
        )
    ]


def lengths(count: int, growth: float, steps: int) -> list[int]:
    """So many periods, which use up the steps."""
    ends = np.cumsum(growth ** np.arange(count))
    return np.maximum(np.diff(np.floor(ends / ends[-1] * steps), prepend=0), 1).astype(int).tolist()
