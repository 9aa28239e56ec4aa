"""The loop's default settings. None depends on the number of steps, so a run can be extended."""

from typing import Any, NamedTuple

from retroq.learning.representations import Representation
from retroq.problems.log import LogData

_CAPACITY = 100_000
_CACHED_FEATURES = 10_000_000  # The default buffer keeps no more than so many.


class Defaults(NamedTuple):
    step_size: str
    exploration: Any
    period: int | str
    first_period: int
    """The length of the first period, where they grow."""
    window: int
    capacity: int
    replay_ratio: float = 4.0


def defaults_for(method: str, representation: Representation) -> Defaults:
    problem, conditioning = representation.problem, representation.conditioning
    window = 64 if method == "ebu" else 16
    if conditioning is None or problem.states is None:
        # Features that only approximate must keep tracking a policy that moves.
        width = representation.map.width if representation.map else 1
        capacity = min(_CAPACITY, _CACHED_FEATURES // width)
        # The built-in ones learn fastest with an online target, on data that follow the policy.
        online = representation.named and method != "periodic" and not isinstance(problem, LogData)
        length = 1 if online else 1000
        return Defaults("normalised", [0.5, 0.02, 20_000], length, 1000, window, capacity)
    pairs = len(problem.states) * len(problem.actions)
    exploration = [1.0, 0.3, max(200_000, 100 * pairs)]
    if (features := representation.features) is None or features.widest <= 1:
        period = "growing" if method == "periodic" else min(pairs, 10_000)
        return Defaults("rescaled", exploration, period, pairs, window, _CAPACITY)
    # Where pairs share weights, a frozen target is safe only if a period is long enough to fit it.
    weights = features.n_weights
    first = min(round(20 * weights * conditioning), max(weights, 5000))
    # And features that miss part of Q* diverge on data far from the policy's own.
    return Defaults("rescaled", [0.5, 0.05, 20_000], "growing", first, window, _CAPACITY)
