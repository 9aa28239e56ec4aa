"""The step size and window that forget the start fastest, for a given floor of noise."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from retroq.arrays import Floats, sums_over
from retroq.bounds.chain import Chain
from retroq.bounds.contraction import contraction_constant, noise_floor
from retroq.checks import count, number
from retroq.exact.solve import solve
from retroq.exact.system import reward_scale
from retroq.problems.mdp import MDP
from retroq.problems.policies import best_values

_LONGEST = 1024
_RAREST = 16
_NEARLY = 0.95
"""The shortest window that is this nearly the fastest is chosen, since it costs less to store."""


@dataclass(frozen=True)
class Advice:
    """Settings for method "rer" with `reuse=False`, for one period at the optimal target."""

    step_size: float
    window: int
    gap: int
    """The steps discarded after each window, so that the next is nearly independent of it."""
    floor: float
    """The root mean square of the noise left in any one Q(s, a) is at most this."""
    noise: float
    """σ: the largest standard deviation of a target."""
    halving_steps: float
    """The steps, gaps included, for each halving of the bias's root mean square."""
    basis: str
    """What that rests on: "exact"; for a large table its "rarest pairs", which is an estimate; or
    for many features the "bound", which is cautious."""


def target_noise(mdp: MDP, q: Floats) -> Floats:
    """(S, A): the standard deviation of r + γ·max Q(s′)."""
    targets = (
        mdp.rewards + mdp.gamma * best_values(q, mdp.available)[mdp.successors] * ~mdp.terminated
    )
    means = np.repeat(sums_over(mdp.offsets, mdp.probabilities * targets), np.diff(mdp.offsets))
    variances = sums_over(mdp.offsets, mdp.probabilities * (targets - means) ** 2)
    return np.sqrt(variances).reshape(mdp.available.shape)


def advise(chain: Chain | MDP, floor: float | None = None, gap: int | None = None) -> Advice:
    """The fastest contraction per step drawn, among the settings with noise within `floor`.

    That is 1% of the largest |Q*| by default, and `gap` is the chain's mixing time. The floor caps
    the step size. Each window pays for a gap, which favours long ones, and the later updates of a
    window repeat the earlier, which favours short ones.
    """
    chain = chain if isinstance(chain, Chain) else Chain(chain)
    if chain.kappa == math.inf:
        raise ValueError("κ is infinite: the behaviour never visits some pairs, or next to never")
    q = solve(chain.mdp).q
    best = q.ravel()[chain.pairs]
    _check_representable(chain, best)
    noise = float(target_noise(chain.mdp, q).ravel()[chain.pairs].max())
    floor = 0.01 * np.abs(best).max() if floor is None else number("floor", floor, 0, strict=True)
    gap = chain.mixing_time() if gap is None else count("gap", gap, 0)
    # Above 1 a step overshoots, which is both noisier and slower.
    largest = 1.0 if noise <= floor else 2 * float(floor / math.hypot(noise, floor)) ** 2
    if largest < 1e-100:
        raise ValueError(f"no step size brings noise of {noise:.3g} down to a floor of {floor:.3g}")
    basis = _basis(chain)
    # In a table a longer step always contracts faster. With features it may not.
    steps = largest / 2 ** np.arange(1 if chain.features is None else 4)
    rates = np.array([_rates(chain, step, basis) for step in steps])
    rates /= gap + np.arange(1, _LONGEST + 1)
    column = int((rates.max(axis=0) >= _NEARLY * rates.max()).argmax())
    step, rate = float(steps[rates[:, column].argmax()]), float(rates[:, column].max())
    halving, floor = math.log(4) / rate if rate else math.inf, noise_floor(step, noise)
    return Advice(step / chain.scale, column + 1, gap, floor, noise, halving, basis)


def _basis(chain: Chain) -> str:
    """The best that takes about a second."""
    if chain.features is None:
        return "exact" if chain.longest_exact >= 4 * _LONGEST else "rarest pairs"
    return "exact" if chain.longest_exact >= 8 * _LONGEST else "bound"


def _rates(chain: Chain, step: float, basis: str) -> Floats:
    """−log of the share of E‖bias‖² that each length of window leaves."""
    if basis == "bound":
        kappa = chain.kappa * chain.scale
        progress = (contraction_constant(step, window) / kappa for window in itertools.count(1))
        return _logged(progress)
    return _logged(chain.progress(step / chain.scale, None if basis == "exact" else _RAREST))


def _logged(progress: Iterator[float]) -> Floats:
    return -np.log1p(-np.minimum(np.fromiter(progress, float, _LONGEST), 1 - 1e-12))


def _check_representable(chain: Chain, best: Floats) -> None:
    if chain.features is not None:
        fitted = chain.features @ np.linalg.lstsq(chain.features, best)[0]
        allowed = 1e-6 * reward_scale(best) + 1e-13 * np.abs(best).max()
        if (miss := np.abs(fitted - best).max()) > allowed:
            raise ValueError(
                f"the features miss Q* by up to {miss:.3g}, and the noise floor is proved only for "
                "features that represent it"
            )
