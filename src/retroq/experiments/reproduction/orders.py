"""Reverse, forward and uniform replay of Markov data."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from retroq.arrays import Floats
from retroq.bounds import noise_floor, target_noise
from retroq.exact.solve import solve
from retroq.experiments.reproduction import study as s
from retroq.experiments.reproduction.study import (
    Claim,
    Sticky,
    Study,
    holds,
    ring,
    seen,
    two_states,
    watch,
)
from retroq.problems.builtin import grid_world
from retroq.problems.linear_mdp import linear_mdp
from retroq.problems.mdp import MDP

_ORDERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "rer": ("reverse order", s.BLUE, {"marker": "o", "ms": 9, "mfc": "white"}),
    "forward": ("forward order", s.RED, {"marker": "s", "ms": 4}),
    "replay": (
        "uniform draws from a large buffer",
        s.GREEN,
        {"marker": "^", "ms": 4, "ls": "none"},
    ),
}
_ETA, _WINDOW = 0.3, 8
_FROZEN = 10**15
_Z = 4
"""A difference counts when it is so many standard errors."""


class Errors(NamedTuple):
    """Of Q(0) in the long run, for each setting, with standard errors."""

    bias: Floats
    bias_se: Floats
    size: Floats
    size_se: Floats


def study(quick: bool) -> Study:
    etas = (0.04, _ETA) if quick else (0.01, 0.04, 0.1, _ETA, 0.6, 1.0)
    windows = (1, _WINDOW) if quick else (1, 2, 4, _WINDOW, 16, 32, 64)
    cases = [(eta, _WINDOW) for eta in etas] + [(_ETA, window) for window in windows]
    figure, grid = s.canvas(
        "Does the order of replay matter when consecutive steps are alike?",
        "The learner replays windows of L steps with step size η, towards a frozen target, on "
        "chains that mostly stay put. Left half: the long-run average error of one Q value, which "
        "is 0 if it settles on the truth. Right half: the typical size of that error. Earlier "
        "theory covers only the shaded part, ηL ≤ 1/3. Bars are two standard errors.",
        2,
        4,
        7,
    )
    claims = [_exact_bias(), _carries(), *_speed(quick)]
    for row, sticky in zip(grid, (two_states(), ring()), strict=True):
        found = {
            method: _errors(sticky, method, cases, 300 if quick else 2000) for method in _ORDERS
        }
        noise = target_noise(sticky.mdp, sticky.mdp.expected_rewards).max()
        floors = np.array([noise_floor(eta, noise) for eta, _ in cases])
        _draw(
            row[0::2],
            etas,
            slice(len(etas)),
            found,
            floors,
            f"step size η (L = {_WINDOW})",
            _WINDOW,
        )
        _draw(
            row[1::2],
            windows,
            slice(len(etas), None),
            found,
            floors,
            f"window L (η = {_ETA})",
            _ETA,
        )
        row[0].set_ylabel(f"{sticky.title.capitalize()}\naverage error (bias)")
        row[2].set_ylabel("root mean square error")
        for first, second in (row[:2], row[2:]):
            second.sharey(first)
            first.autoscale(axis="y")
        claims += _claims(sticky.title, found, floors, etas.index(_ETA))
    s.legend_below(figure, 4)
    return Study(claims, figure)


def _errors(sticky: Sticky, method: str, cases: list[tuple[float, int]], looks: int) -> Errors:
    """Each episode is one window. Looks at Q are far enough apart to be nearly independent."""
    pace: dict[str, Any] = {"replays": 1} if method == "replay" else {"reuse": False}
    pace |= {"features": sticky.features, "period": _FROZEN}
    errors = np.zeros((len(cases), looks))
    for seed, (eta, window) in enumerate(cases):
        eval_steps = window * (8 + math.ceil(12 / (eta * window))) * np.arange(looks + 10)
        if method == "replay":
            eval_steps += 100_000 // window * window  # The buffer fills first.
        run = watch(
            sticky.mdp,
            method,
            seed,
            eval_steps,
            step_size=eta,
            window=window,
            horizon=window,
            **pace,
        )
        errors[seed] = [q[0, 0] - sticky.mdp.expected_rewards[0, 0] for q in run][10:]
    size = np.sqrt(np.square(errors).mean(axis=1))
    deviations = errors.std(axis=1), np.square(errors).std(axis=1) / (2 * size)
    return Errors(errors.mean(axis=1), deviations[0] / looks**0.5, size, deviations[1] / looks**0.5)


def _draw(
    pair: Any,
    x: Any,
    part: slice,
    found: dict[str, Errors],
    floors: Floats,
    name: str,
    other: float,
) -> None:
    for method, errors in found.items():
        label, colour, marker = _ORDERS[method]
        for axes, y, se in zip(pair, errors[0::2], errors[1::2], strict=True):
            axes.errorbar(x, y[part], 2 * se[part], color=colour, label=label, **marker)
    pair[0].axhline(0, color="black", lw=0.6)
    pair[1].plot(x, floors[part], "--", color="black", label="bound for reverse order", lw=1)
    for axes in pair:
        axes.set(xscale="log", xlabel=name, xlim=(x[0] / 1.3, x[-1] * 1.3))
        axes.axvspan(x[0] / 1.3, 1 / (3 * other), color="0.9", zorder=0)
        s.plain_ticks(axes.xaxis, x[::2] if len(x) > 6 else [at for at in x if at != 0.6])


def _claims(title: str, found: dict[str, Errors], floors: Floats, base: int) -> list[Claim]:
    reverse, forward, uniform = found.values()
    worst = np.abs(reverse.bias / reverse.bias_se).max()
    lead = (uniform.size - reverse.size) / np.hypot(uniform.size_se, reverse.size_se)
    return [
        Claim(
            "Replay order",
            f"With {title}, reverse order has no bias at any η and L, and forward order has",
            f"Reverse is within {worst:.1f} standard errors of 0 in {len(floors)} settings; at "
            f"η={_ETA}, L={_WINDOW} forward is off by {forward.bias[base]:.3f}",
            seen(worst < _Z < forward.bias[base] / forward.bias_se[base]),
        ),
        Claim(
            "Noise floor",
            f"With {title}, reverse order's noise is at most σ√(η/(2−η))",
            f"It is {(reverse.size / floors).min():.2f} to {(reverse.size / floors).max():.2f} "
            "of that, with sampling error",
            seen((reverse.size <= floors + _Z * reverse.size_se).all()),
        ),
        Claim(
            "Replay order",
            f"With {title}, reverse order ends more accurate than uniform replay",
            f"Clearly so in {(lead > _Z).sum()} of {len(lead)} settings; the median ratio of "
            f"their errors is {np.median(reverse.size / uniform.size):.2f}",
            seen((lead > _Z).mean() > 0.5),
        ),
    ]


def long_run_mean(backwards: bool) -> float:
    """Of Q(0) on the two-state chain, over every path. A window turns Q into kept·Q + added."""
    kept = added = 0.0
    for path in itertools.product((0, 1), repeat=_WINDOW + 1):
        moves = list(itertools.pairwise(path))
        chance, q = math.prod(0.9 if a == b else 0.1 for a, b in moves) / 2, 0.0
        for state, target in reversed(moves) if backwards else moves:
            q += _ETA * (target - q) * (state == 0)
        kept, added = kept + chance * (1 - _ETA) ** path[:-1].count(0), added + chance * q
    return added / (1 - kept)


def _exact_bias() -> Claim:
    reverse, forward = long_run_mean(True), long_run_mean(False)
    return Claim(
        "Replay order",
        "With a frozen target, reverse order settles on the true value, 0.1",
        f"Exactly, on two states: {reverse:.6f}; forward order settles on {forward:.6f}",
        holds(abs(reverse - 0.1) < 1e-12),
    )


def _speed(quick: bool) -> list[Claim]:
    problems = [("a grid world", grid_world()), ("a linear MDP", linear_mdp())]
    targets = [("a frozen", 8 * _WINDOW), ("an online", 1)]
    cases = list(itertools.product(problems, targets))[: 1 if quick else None]
    return [
        _against_uniform(f"On {title} with {target} target", mdp, period, 2 if quick else 40)
        for (title, mdp), (target, period) in cases
    ]


def _against_uniform(setting: str, mdp: MDP, period: int, seeds: int) -> Claim:
    """The paper's comparison: Algorithm 1 against uniform replay, with the same updates."""
    eval_steps, best = np.arange(1, 21) * 1000, solve(mdp).q[mdp.available]
    settings = {"replays": 8, "window": _WINDOW, "step_size": _ETA, "horizon": 100}

    def error(method: str, seed: int) -> float:
        run = np.array([*watch(mdp, method, seed, eval_steps, period=period, **settings)])
        return float(np.abs(run[:, mdp.available] - best).mean())

    errors = np.array([[error("rer", seed), error("replay", seed)] for seed in range(seeds)])
    ratio, low, high = s.with_interval(lambda x: x[:, 0].mean() / x[:, 1].mean(), errors)
    return Claim(
        "RER Section 2",
        f"{setting}, reverse replay converges faster than uniform replay",
        f"With the same updates, its mean error over {eval_steps[-1]:,} steps is {ratio:.2f} "
        f"({low:.2f} to {high:.2f}) times as large",
        seen(high < 1),
    )


def _carries() -> Claim:
    length, states = 16, np.arange(16)
    ends = states == length - 1
    corridor = MDP.from_transitions(
        *(
            states,
            0 * states,
            np.minimum(states + 1, length - 1),
            np.ones(length),
            1.0 * ends,
            ends,
        ),
        gamma=0.9,
        states=range(length),
        actions=["on"],
        start=0,
    )

    def reached(method: str, period: int) -> int:
        (q,) = watch(
            corridor, method, 0, [length], step_size=1, window=length, period=period, reuse=False
        )
        return int((q > 0).sum())

    online, frozen, forward = reached("rer", 1), reached("rer", _FROZEN), reached("forward", 1)
    return Claim(
        "RER Section 2",
        "With an online target, one reverse pass carries a reward along the whole window",
        f"It reaches {online} of {length} states (frozen: {frozen}; forwards: {forward})",
        holds(online == length),
    )
