"""What a policy earns in fresh episodes of a live env or a simulator."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from retroq.evaluation.estimate import Estimate
from retroq.problems.adapters import VectorEnvAdapter, adapter_for
from retroq.problems.env import LiveEnv
from retroq.problems.simulator import Simulator

_USUAL, _FEWEST, _PILOT = 100, 10, 3
_LEAST_STEPS, _MOST_STEPS = 20_000, 200_000
"""Short episodes are cheap and noisy, so more than usual are played; and of long ones, fewer."""
_LONGEST = 10_000


def estimate_by_playing(
    problem: LiveEnv | Simulator,
    choose: Callable[[Any, Any], int],
    seed: int,
    episodes: int | None = None,
) -> Estimate:
    """The mean return of `choose(observation, mask)`, with a 95% interval.

    It is the plain sum of rewards, as Gymnasium reports it. A simulator with no time limit may go
    on for ever, so its returns are discounted. The choice never depends on the policy.
    """
    from scipy.special import stdtrit

    gamma, longest = problem.gamma, problem.time_limit or _LONGEST
    discounts = isinstance(problem, Simulator) and problem.time_limit is None and gamma < 1
    if discounts:
        longest = math.ceil(math.log(1e-4) / math.log(max(gamma, 1e-4)))
    # These seeds are ones that no run learns with.
    if episodes is None:
        length = _play(problem, choose, seed + 2**66, _PILOT, longest)[:, 2].mean()
        episodes = max(
            int(np.clip(_USUAL * length, _LEAST_STEPS, _MOST_STEPS) / length + 0.5), _FEWEST
        )
        episodes = min(episodes, 100 * _USUAL)
    played = _play(problem, choose, seed + 2**65, episodes, longest)
    returns, n = played[:, int(discounts)], len(played)
    mean = float(returns.mean())
    margin = float(stdtrit(n - 1, 0.975) * returns.std(ddof=1) / n**0.5) if n > 1 else math.inf
    kind = "discounted" if discounts else "undiscounted"
    method = f"The estimate is the mean {kind} return of {n:,} fresh greedy episodes"
    if problem.time_limit is None and (cut := np.count_nonzero(played[:, 2] >= longest)):
        method += f", of which {cut:,} were cut off after {longest:,} steps"
    return Estimate(mean, mean - margin, mean + margin, method=f"{method}.")


def _play(
    problem: LiveEnv | Simulator,
    choose: Callable[[Any, Any], int],
    seed: int,
    episodes: int,
    longest: int,
) -> Any:
    """Rows of (return, discounted return, length).

    Each sub-env plays as many episodes as the others: taking the first to end favours short ones.
    """
    lanes = adapter_for(problem, seed)
    actions = np.zeros(1, np.int64)
    if isinstance(lanes, VectorEnvAdapter):
        actions, lanes.horizon = lanes.actions, longest
        if not lanes.can_cut:
            episodes = min(episodes, len(actions)) if problem.time_limit is None else episodes
    left = [math.ceil(episodes / len(actions))] * len(actions)
    seen: list[Any] = [None] * len(actions)
    sums = [[0.0, 0.0, 0] for _ in actions]
    played = []
    while any(left):
        for lane in range(len(actions)):
            seen[lane] = seen[lane] or lanes.begin(lane)
            actions[lane] = choose(*seen[lane]) if seen[lane] else -1
        for lane, action in enumerate(actions.tolist()):
            observation, mask, reward, terminated, truncated = lanes.step(lane, action)
            if action < 0:
                continue
            total, discounted, length = sums[lane]
            reward = float(reward)
            sums[lane] = [total + reward, discounted + problem.gamma**length * reward, length + 1]
            seen[lane] = observation, mask
            if terminated or truncated or length + 1 >= longest:
                played += [sums[lane]] * (left[lane] > 0)
                left[lane], sums[lane], seen[lane] = max(left[lane] - 1, 0), [0.0, 0.0, 0], None
    return np.array(played)
