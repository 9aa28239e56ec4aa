"""The settings for step size, target and exploration, as the parts that carry them out."""

from typing import Any

import numpy as np

from retroq.arrays import Array
from retroq.learning.parts.behaviour import EpsilonGreedy, new_behaviour
from retroq.learning.parts.step_sizes import Clocked, Constant, Normalised, PerVisit, Polynomial
from retroq.learning.parts.targets import Periods, new_periods
from retroq.learning.samplers.sampler import Sampler
from retroq.learning.settings import Settings

POLYNOMIAL_POWER = 0.7
NORMALISED_STEP = 0.1


def effective_horizon(gamma: float) -> float:
    """1/(1−γ). Without a discount it is the episodes' length, for which 100 stands in."""
    return 1 / (1 - gamma) if gamma < 1 else 100.0


def growth_rate(gamma: float, power: float) -> float:
    """γ^−power, and at most 2."""
    return min(2.0, max(1 - 1 / effective_horizon(gamma), 0.01) ** -power)


def read_step_size(
    settings: Settings, sampler: Sampler, default: Any, conditioning: float, frozen: bool = False
) -> Any:
    """A frozen target passes news on only once a period, so rescaled steps stay twice as long."""
    chosen = settings.take("step_size", default)
    if isinstance(chosen, float):
        return Constant(chosen)
    if isinstance(chosen, list):
        return Clocked(*chosen)
    if chosen == "normalised":
        return Normalised(NORMALISED_STEP)
    if chosen == "polynomial":
        return Polynomial(POLYNOMIAL_POWER)
    if chosen == "paper":
        return _from_paper(sampler)
    horizon = (
        (1 + frozen) * effective_horizon(sampler.problem.gamma) if chosen == "rescaled" else 1.0
    )
    return PerVisit(horizon * conditioning)


def _from_paper(sampler: Sampler) -> Clocked:
    """β = 2/c and λ = 16L/c², with c and L the least and greatest of d (uniform, if not given)."""
    if sampler.problem.states is None:
        raise ValueError("step_size='paper' needs finite states")
    d = (
        sampler.available / sampler.available.sum()
        if sampler.distribution is None
        else sampler.distribution
    )
    least, greatest = float(d[sampler.available].min()), float(d.max())
    if least == 0:
        raise ValueError("step_size='paper' needs a distribution that is above 0 on every pair")
    return Clocked(2 / least, 16 * greatest / least**2)


def read_periods(
    settings: Settings, default: int | str, first: int, gamma: float
) -> Periods | None:
    """None for an online target. `first` is the length of the first growing period."""
    period = settings.take("period", "growing" if "period_growth" in settings.given else default)
    if period == "growing":
        # Slow enough for γ^k, the error inherited, to fall well before the noise does.
        growth = growth_rate(gamma, 1 / 3)
        return new_periods([first], settings.take("period_growth", growth))
    growth = settings.take("period_growth") or 1.0
    if period == 1 and growth == 1:
        return None
    return new_periods(np.atleast_1d(period).tolist(), growth)


def read_behaviour(
    settings: Settings, sampler: Sampler, q: Any, default: Any, rng: Array
) -> EpsilonGreedy:
    """Where the supply chooses the actions itself, the behaviour is never asked."""
    schedule = settings.take("exploration", default) if sampler.acts else 1.0
    start, end, steps = schedule if isinstance(schedule, list) else (schedule, schedule, 1)
    return new_behaviour(q, start, end, steps, rng)
