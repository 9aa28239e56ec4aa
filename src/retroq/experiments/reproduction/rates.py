"""The inner and outer rates of periodic Q-learning, with Lee and He's own step size."""

from typing import Any

import numpy as np

from retroq.arrays import Floats
from retroq.bounds import Periodic, outer_error, policy_loss
from retroq.bounds.matrices import moves_of
from retroq.exact.evaluate import evaluate
from retroq.exact.solve import solve
from retroq.experiments.reproduction import study as s
from retroq.experiments.reproduction.misprints import algorithm1_update
from retroq.experiments.reproduction.study import Claim, Study, holds, seen, slope, watch
from retroq.problems.builtin import garnet
from retroq.problems.mdp import MDP
from retroq.problems.policies import best_values

_PAPER: dict[str, Any] = {"sampling": "iid", "step_size": "paper"}
_PERIOD, _PERIODS, _FITTED = 20_000, 100, 30


def study(quick: bool) -> Study:
    mdp, seeds = garnet(5, 2, 3, gamma=0.9), range(4 if quick else 40)
    figure, ((left, right),) = s.canvas(
        "Does periodic Q-learning converge at the rates that its paper proves?",
        "The learner fits a frozen target for one period, then refreshes it. Left: within a period "
        "the squared error should fall as 1/t, a slope of −1. Right: each refresh should multiply "
        "the error by the discount γ = 0.9, until only the periods' own noise is left. Means of "
        f"{len(seeds)} runs on a random problem with 5 states and 2 actions.",
        1,
        2,
        5,
    )
    claims = [_sign(), _period_of_one(mdp), *_inner(mdp, seeds, left), *_outer(mdp, seeds, right)]
    return Study([*claims, _horizon()], figure)


def _backup(mdp: MDP, q: Floats) -> Floats:
    return mdp.expected_rewards + mdp.gamma * (
        moves_of(mdp) @ best_values(q, mdp.available)
    ).reshape(q.shape)


def _sign() -> Claim:
    q = 0.0
    for t in range(1000):
        q = algorithm1_update(q, 1.0, 2 / (16 + t))
    return Claim(
        "PQ Algorithm 1",
        "The update, with its printed minus sign, approaches its target",
        f"From 0 towards a target of 1, 1,000 updates reach {q:,.0f}",
        holds(abs(q - 1) < 1),
    )


def _period_of_one(mdp: MDP) -> Claim:
    (standard,) = watch(mdp, "q", 0, [1000], sampling="iid", step_size=0.1)
    # A list of lengths keeps the frozen copy, which the number 1 would skip.
    (periodic,) = watch(mdp, "periodic", 0, [1000], sampling="iid", step_size=0.1, period=[1, 1])
    difference = np.abs(standard - periodic).max()
    return Claim(
        "PQ Section 1",
        "Periods of one update are standard Q-learning (Section 2 says 0)",
        f"The two differ by {difference:.2g} after 1,000 samples",
        holds(difference < 1e-12),
    )


def _inner(mdp: MDP, seeds: range, axes: Any) -> list[Claim]:
    theory, eval_steps = Periodic.of(mdp), np.geomspace(1, 10**6, 25).astype(int)
    first = np.linspace(-1, 1, 10).reshape(5, 2) * theory.reward_bound / (1 - mdp.gamma)
    runs = [
        [*watch(mdp, "periodic", i, eval_steps, period=10**9, initial=first, **_PAPER)]
        for i in seeds
    ]
    each = np.square(np.array(runs) - _backup(mdp, first)).mean(axis=(2, 3))
    errors = each.mean(axis=0)
    bound, late = np.array([theory.inner_error(t) for t in eval_steps]), eval_steps >= 5000
    clock = theory.step_size[1] + eval_steps[late]
    power, low, high = s.with_interval(lambda x: slope(clock, x.mean(axis=0)[late]), each)
    axes.loglog(eval_steps, bound, color=s.ORANGE, lw=2, label="bound (Proposition 2)")
    axes.loglog(eval_steps, errors, "o", color=s.BLUE, ms=4, label="measured")
    _draw_fit(axes, eval_steps[late], errors[late], clock**power, f"fit: slope {power:.2f}")
    axes.set(title="Within one period", xlabel="updates t")
    axes.set_ylabel("mean squared distance from the target")
    measured = f"The error is at most {(errors / bound).max():.2g} of the bound"
    claim, fitted = (
        "The squared error falls at least as 1/(λ+t)",
        f"Fitted slope {power:.2f} ({low:.2f} to {high:.2f})",
    )
    return [
        Claim(
            "PQ Proposition 2",
            "The inner error is under its bound",
            measured,
            holds(all(errors <= bound)),
        ),
        Claim("PQ Proposition 2", claim, fitted, seen(low <= -1)),
    ]


def _outer(mdp: MDP, seeds: range, axes: Any) -> list[Claim]:
    best, periods, gamma = solve(mdp), np.arange(_PERIODS + 1), mdp.gamma
    runs = np.array(
        [[*watch(mdp, "periodic", i, periods * _PERIOD, period=_PERIOD, **_PAPER)] for i in seeds]
    )
    errors = np.abs(runs - best.q).max(axis=(2, 3)).mean(axis=0)
    backups = np.array([[_backup(mdp, q) for q in run[:-1]] for run in runs])
    inner = np.square(runs[:, 1:] - backups).sum(axis=(2, 3)).mean(axis=0)
    bound = np.array([outer_error(inner[:k], gamma, errors[0]) for k in periods])
    early = periods[:_FITTED]
    ratio = float(np.exp(np.polyfit(early, np.log(errors[early]), 1)[0]))
    axes.semilogy(bound, color=s.ORANGE, lw=2, label="bound (Proposition 1)")
    axes.semilogy(periods[::2], errors[::2], "o", color=s.BLUE, ms=4, label="measured")
    _draw_fit(axes, early, errors[early], ratio**early, f"fit: ×{ratio:.3f} a period")
    axes.set(title="Across periods", xlabel=f"periods T, of {_PERIOD:,} updates each")
    axes.set_ylabel("largest error in Q")
    under = (
        f"The error is {(errors / bound)[1:].min():.2f} to {(errors / bound)[1:].max():.2f} of it"
    )
    under += f", and at first falls by a factor of {ratio:.3f} a period, with γ={gamma}"
    share = max(
        (best.v - evaluate(mdp, q.argmax(axis=1))).max() / policy_loss(abs(q - best.q).max(), gamma)
        for q in runs[0]
    )
    lost = f"Along a run it loses at most {share:.2g} of that"
    return [
        Claim(
            "PQ Proposition 1",
            "The outer error is under its bound, which falls as γ^T to the periods' noise",
            under,
            holds(all(errors <= bound)),
        ),
        Claim("PQ Lemma 4", "The greedy policy loses at most 2ε/(1−γ)", lost, holds(share <= 1)),
    ]


def _draw_fit(axes: Any, x: Any, y: Floats, shape: Any, label: str) -> None:
    axes.plot(x, shape * np.exp(np.log(y / shape).mean()), "--", color="black", label=label)
    axes.legend(frameon=False)


def _horizon() -> Claim:
    """1/ln(1/γ) looks like a logarithm, but is about 1/(1−γ)."""
    horizons = np.geomspace(1e3, 1e9, 7)
    power = slope(horizons, [float(Periodic(10, 1 - 1 / h).plan(0.01).samples) for h in horizons])
    return Claim(
        "PQ Theorem 3",
        "Up to logarithms, its count of samples grows as 1/(1−γ)⁴",
        f"The theorem's own formula grows with the power {power:.2f}",
        holds(round(power) <= 4),
    )
