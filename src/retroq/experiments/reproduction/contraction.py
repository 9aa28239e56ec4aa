"""Figure 1 of Jiang, Li and Xue: as printed, as plotted, corrected and exact."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from retroq.bounds import Chain, agarwal_constant, contraction_constant
from retroq.experiments.reproduction import study as s
from retroq.experiments.reproduction.misprints import plotted_constant, theorem1_constant
from retroq.experiments.reproduction.study import Claim, Study, holds, ring, two_states
from retroq.problems.builtin import garnet
from retroq.problems.linear_mdp import linear_mdp

Case = tuple[float, int]
_SMALL = [(share / (3 * window), window) for share in (0.01, 0.3, 1) for window in range(2, 10)]
_WIDE = list(itertools.product((0.01, 0.1, 0.3, 0.6, 0.99), (1, 2, 3, 5, 9, 30)))
_OVERSHOOTING = list(itertools.product((1.3, 1.9), (1, 2, 9, 30)))


def study(quick: bool) -> Study:
    chains = [Chain(sticky.mdp, sticky.features) for sticky in (two_states(), ring())]
    for seed in range(1 if quick else 5):
        chains += [
            Chain(linear_mdp(6, 2, 3, seed=seed)),
            Chain(garnet(4, 2, 3, seed), restart=0.01),
        ]
    exact = {
        case: min(_exact_constant(chain, *case) for chain in chains)
        for case in _SMALL + _WIDE + _OVERSHOOTING
    }

    def tested(source: str, claim: str, constant: Callable[..., Any], cases: list[Case]) -> Claim:
        broken = sum(constant(*case) > exact[case] + 1e-9 for case in cases)
        measured = f"Above the exact C of some chain in {broken} of {len(cases)} settings"
        return Claim(source, claim, f"{measured} ({len(chains)} chains)", holds(not broken))

    claims = [
        tested("Agarwal et al.", "C = ηL, where ηL ≤ 1/3", agarwal_constant, _SMALL),
        tested("RER Theorem 1", "The printed C is valid", theorem1_constant, _SMALL + _WIDE),
        _is_empty(),
        _is_tighter("RER Figure 1", "The printed C", theorem1_constant),
        tested("RER Figure 1", "The plotted C is valid", plotted_constant, _SMALL),
        tested(
            "Corrected bound", "C = η(2−η)L/‖B‖², for 0 < η < 2", contraction_constant, [*exact]
        ),
        _is_tighter(
            "Corrected bound", "Its closed form", partial(contraction_constant, closed_form=True)
        ),
    ]
    return Study(claims, _figure(chains[1], 12 if quick else 60))


def _exact_constant(chain: Chain, eta: float, window: int) -> float:
    return chain.kappa * (1 - chain.contraction(eta, window))


def _is_empty() -> Claim:
    found = [theorem1_constant(*case) for case in _SMALL + _WIDE if case[1] >= 3]
    return Claim(
        "RER Theorem 1",
        "It shows contraction for long windows, which needs C > 0",
        f"For L ≥ 3, C is above 0 in {sum(c > 0 for c in found)} of {len(found)} settings",
        holds(max(found) > 0),
    )


def _is_tighter(source: str, subject: str, constant: Callable[[float, int], float]) -> Claim:
    ratios = [constant(eta, window) / (eta * window) for eta, window in _SMALL]
    return Claim(
        source,
        f"{subject} is larger, and so tighter, than ηL",
        f"Where ηL ≤ 1/3 it is {min(ratios):.3f} to {max(ratios):.3f} times ηL",
        holds(min(ratios) > 1),
    )


def _figure(chain: Chain, points: int) -> Figure:
    figure, grid = s.canvas(
        "How much of the starting error does one window of replay remove?",
        "A window of L transitions, replayed with step size η, removes the share C/κ of the "
        "squared error (κ says how rarely features are seen). Higher is a stronger guarantee. A "
        "valid bound lies on or below the exact curve, and one below 0 says nothing. Top: the "
        "small steps of Jiang, Li and Xue's Figure 1, on a scale that is compressed away from 0. "
        "Bottom: every step size.",
        2,
        3,
        7.6,
    )
    for (top, bottom), window in zip(grid.T, (2, 5, 9), strict=True):
        small, every = np.linspace(1e-3, 1 / (3 * window), points), np.linspace(1e-3, 1.999, points)
        plotted = [plotted_constant(eta, window) for eta in small]
        top.plot(small, plotted, ":", color=s.RED, lw=2.5, label="Figure 1 as plotted (false)")
        for axes, etas in ((top, small), (bottom, every)):
            _draw_bounds(axes, chain, window, etas)
            axes.plot(
                small, small * window, color=s.GREEN, lw=2, label="Agarwal et al., for ηL ≤ 1/3"
            )
            axes.axhline(0, color="black", lw=0.6)
            axes.set(xlabel="step size η", ylabel="strength C" if window == 2 else None)
        top.set_title(f"L = {window}, ηL ≤ 1/3")
        top.set_yscale("asinh", linear_width=0.3)
        top.set_ylim(-3, 12)
        s.plain_ticks(top.yaxis, [-3, -1, -0.3, 0, 0.3, 1, 3, 10])
        bottom.set(title=f"L = {window}, any η", ylim=(-0.5, 2.6))
    s.legend_below(figure, 3)
    return figure


def _draw_bounds(axes: Any, chain: Chain, window: int, etas: Any) -> None:
    exact = [_exact_constant(chain, eta, window) for eta in etas]
    axes.plot(etas, exact, color="black", lw=2.5, label=f"Exact, for {ring().title}")
    corrected = [contraction_constant(eta, window) for eta in etas]
    axes.plot(etas, corrected, color=s.BLUE, lw=2, label="Corrected bound, for any problem")
    printed = [theorem1_constant(eta, window) for eta in etas[etas < 1]]
    axes.plot(etas[etas < 1], printed, "--", color=s.ORANGE, lw=2, label="Theorem 1 as printed")
