"""Monte Carlo evaluation: what a policy earns in fresh episodes of a live env or a simulator."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

import numpy as np

from retroq.arrays import Floats
from retroq.evaluation.estimate import Estimate
from retroq.problems.adapters import Adapter, EnvAdapter, VectorEnvAdapter, adapter_for
from retroq.problems.env import LiveEnv
from retroq.problems.generators import generator_states
from retroq.problems.labels import amount, plain
from retroq.problems.simulator import Simulator

Policy = Callable[[Any, Any], int]
Chance = Literal["none", "start", "any"]
"""Where randomness enters: nowhere, only in a first observation that shows it, or anywhere."""

_FEWEST, _USUAL, _THOROUGH, _MOST = 10, 100, 400, 10_000
"""Numbers of episodes. 400 meet an outcome of 1 in 100 with probability 0.98."""
_LEAST_STEPS, _USUAL_STEPS, _THOROUGH_STEPS = 20_000, 200_000, 500_000
"""Short episodes are cheap and noisy, so more than usual are played; and of long ones, fewer."""
_IF_EQUAL = {"none": 0, "start": 60_000, "any": 300_000}
"""Where all returns are equal, play goes on up to so many steps."""
_PILOT = 3
ENDLESS, COUNTED = 100_000, 10_000
"""With no time limit, an episode that lasts ENDLESS steps counts for its first COUNTED."""
_NEGLIGIBLE = 1e-4
_TAIL = 0.025


def estimate_by_playing(
    problem: LiveEnv | Simulator,
    choose: Policy,
    seed: int,
    episodes: int | None = None,
    *,
    stochastic: bool = False,
    largest_reward: float = 0.0,
) -> Estimate:
    """The mean return of `choose(observation, mask)`, with a 95% interval.

    It is the plain sum of rewards, as Gymnasium reports it. A simulator with no time limit may go
    on for ever, so its returns are discounted. The choice never depends on the policy.
    `stochastic` says that the policy draws its actions. `largest_reward`, in magnitude and from
    learning, sizes the outcome that equal returns may have missed.
    """
    player = _Player(problem, choose, seed)
    chance: Chance | None = "any" if stochastic else None
    if episodes is None:
        pilot, found = player.pilot(_PILOT)
        chance, length = chance or found, float(np.mean([episode.length for episode in pilot]))
        is_endless = player.discount == 1 and all(episode.cut for episode in pilot)
        played = player.play(_FEWEST if is_endless else _planned(length, chance))
        if not is_endless and _all_equal(played):
            played += player.play(min(2 * _THOROUGH, int(_IF_EQUAL[chance] / length)) - len(played))
    else:
        played = player.play(episodes)
    returns = np.array([episode.total for episode in played])
    mean, n = float(returns.mean()), len(returns)
    unseen = f"An outcome that comes in under {100 * (1 - 0.05 ** (1 / n)):.2g}% of episodes"
    if not _all_equal(played):
        below, above = mean_margins(returns)
        caveat = f"{unseen} could be unseen, and move the mean outside the interval."
    elif not player.starts_vary and (chance or player.pilot(1)[1]) == "none":
        below = above = 0.0
        caveat = "All were equal, and no random number was seen to be drawn."
    else:
        size = max(abs(mean), largest_reward) or 1.0
        below = above = size * (1 - _TAIL ** (1 / n))
        caveat = (
            f"All were equal, but chance has a part in them. {unseen} could be unseen, and the "
            f"interval allows for one that differs by up to {size:.4g}."
        )
    if player.discount < 1 and any(episode.cut for episode in played):
        rest = np.abs(returns).max() * _NEGLIGIBLE / (1 - _NEGLIGIBLE)
        below, above = below + rest, above + rest
    method = f"{player.described(played)} {caveat}"
    return Estimate(mean, float(mean - below), float(mean + above), method=method)


def mean_margins(returns: Floats) -> tuple[float, float]:
    """The 95% margins below and above the mean of returns that are not all equal.

    Each is the wider of Student's and that of a Bayesian bootstrap with one more return at that
    side's extreme. For two outcomes the latter is Clopper and Pearson's, so a rare one is covered.
    Its quantile is that of the gamma distribution with the same first three moments.
    """
    from scipy.special import gammaincinv, stdtrit

    n, scale = len(returns), float(np.ptp(returns))
    centred = (returns - returns.mean()) / scale
    student = stdtrit(n - 1, 1 - _TAIL) * centred.std(ddof=1) / n**0.5

    def above(values: Floats) -> float:
        values = np.append(values, values.max())
        deviation = values.std() / math.sqrt(n + 2)
        skew = 2 * np.mean((values - values.mean()) ** 3) / ((n + 2) * (n + 3) * deviation**3)
        shape = 4 / max(skew**2, 1e-8)
        quantile = abs(gammaincinv(shape, 1 - _TAIL if skew > 0 else _TAIL) - shape) / shape**0.5
        return scale * float(max(student, values.mean() + quantile * deviation))

    return above(-centred), above(centred)


def _planned(length: float, chance: Chance) -> int:
    """How many episodes of this mean length to play."""
    steps = min(max(_USUAL * length, _LEAST_STEPS), _USUAL_STEPS)
    if chance == "any":
        steps = max(steps, min(_THOROUGH * length, _THOROUGH_STEPS))
    return min(max(round(steps / length), _FEWEST), _MOST)


@dataclass(slots=True)
class _Episode:
    total: float = 0.0
    length: int = 0
    counted: float = 0.0
    """The total after COUNTED steps."""
    cut: bool = False
    """Whether we stopped it, and not the problem."""


def _all_equal(played: list[_Episode]) -> bool:
    """Up to the rounding of a sum."""
    returns = np.array([episode.total for episode in played])
    return bool(np.ptp(returns) <= 1e-14 * np.abs(returns).max())


class _Player:
    """Plays each batch of episodes from a new seed, which no run learns with."""

    def __init__(self, problem: LiveEnv | Simulator, choose: Policy, seed: int) -> None:
        self.problem, self.choose, self.seeds = problem, choose, count(seed + 2**65, 2**65)
        self.discount = 1.0
        self.limit: float = math.inf
        """Where we end a simulator's episodes. An env applies its own limit."""
        if isinstance(problem, Simulator):
            if problem.available is not None:
                self.choose = lambda state, _: choose(state, problem.mask_at(state))
            if problem.time_limit:
                self.limit = problem.time_limit
            elif problem.gamma < 1:
                self.discount = problem.gamma
                self.limit = math.ceil(math.log(_NEGLIGIBLE, max(problem.gamma, _NEGLIGIBLE)))
        together = min(getattr(problem, "num_envs", None) or 1, 3)
        self.patience = max(ENDLESS // together, COUNTED, 2 * (problem.time_limit or 0))
        """How long to wait for an end. It shortens once an episode has shown that there is none."""
        self.longest_ended, self.starts_vary = 0, False
        self.first_start: Any = None

    def pilot(self, episodes: int) -> tuple[list[_Episode], Chance]:
        """Episodes that are left out of the estimate, and where they drew random numbers."""
        adapter = adapter_for(self.problem, next(self.seeds))
        if isinstance(adapter, VectorEnvAdapter):
            return self._vector_pilot(adapter, episodes)
        owner = adapter.env if isinstance(adapter, EnvAdapter) else (adapter.rng, self.problem)
        played, states = [], []
        for _ in range(episodes):
            seen = self._begin(adapter, 0)
            states.append(generator_states(owner))
            played.append(self._finish(adapter, seen))
            states.append(generator_states(owner))
        if states[::2] != states[1::2]:
            return played, "any"
        self._begin(adapter, 0)
        is_fixed = generator_states(owner) == states[0] and played.count(played[0]) == episodes
        return played, self._chance_of_resets(is_fixed)

    def _vector_pilot(
        self, adapter: VectorEnvAdapter, episodes: int
    ) -> tuple[list[_Episode], Chance]:
        """Its steps also reset sub-envs, so a step's draws show only until the first ending."""
        from gymnasium.vector import AsyncVectorEnv

        adapter.begin(0)
        before, batch = generator_states(adapter.env), self._together(adapter, episodes)
        played = [next(batch)]
        steps_draw = generator_states(adapter.env) != before
        played += batch
        if steps_draw or isinstance(adapter.env.unwrapped, AsyncVectorEnv):  # Out of our sight.
            return played, "any"
        adapter.env.reset()
        return played, self._chance_of_resets(generator_states(adapter.env) == before)

    def _chance_of_resets(self, is_fixed: bool) -> Chance:
        return "start" if self.starts_vary else "none" if is_fixed else "any"

    def _begin(self, adapter: Adapter, index: int) -> Any:
        seen = adapter.begin(index)
        if seen and not self.starts_vary:
            start = self.problem.space.label(seen[0]) if self.problem.space else plain(seen[0])
            self.first_start = start if self.first_start is None else self.first_start
            self.starts_vary = start != self.first_start
        return seen

    def play(self, episodes: int) -> list[_Episode]:
        played: list[_Episode] = []
        while (left := episodes - len(played)) > 0:
            adapter = adapter_for(self.problem, next(self.seeds))
            if isinstance(adapter, VectorEnvAdapter):
                played += self._together(adapter, left)
            else:
                played += [self._finish(adapter, self._begin(adapter, 0)) for _ in range(left)]
        return played

    def _finish(self, adapter: Adapter, seen: Any) -> _Episode:
        episode, (observation, mask) = _Episode(), seen
        while True:
            action = self.choose(observation, mask)
            observation, mask, reward, terminated, truncated = adapter.step(0, action)
            if self._is_over(episode, reward, terminated, truncated):
                return episode

    def _together(self, adapter: VectorEnvAdapter, episodes: int) -> Iterator[_Episode]:
        """Each sub-env plays as many as the others: taking the first to end favours short ones."""
        actions = adapter.actions
        left = [math.ceil(episodes / len(actions))] * len(actions)
        seen: list[Any] = [None] * len(actions)
        current = [_Episode() for _ in actions]
        while any(left):
            for index in range(len(actions)):
                seen[index] = seen[index] or self._begin(adapter, index)
                actions[index] = self.choose(*seen[index]) if seen[index] else -1
            for index, action in enumerate(actions.tolist()):
                observation, mask, reward, terminated, truncated = adapter.step(index, action)
                if action < 0:
                    continue
                seen[index] = None if terminated or truncated else (observation, mask)
                if left[index] and self._is_over(current[index], reward, terminated, truncated):
                    yield current[index]
                    is_stuck = current[index].cut and not adapter.cut(index)
                    left[index] = 0 if is_stuck else left[index] - 1
                    seen[index], current[index] = None, _Episode()

    def _is_over(self, episode: _Episode, reward: float, terminated: bool, truncated: bool) -> bool:
        """Add a step to the episode."""
        episode.total += reward if self.discount == 1 else reward * self.discount**episode.length
        episode.length += 1
        if episode.length == COUNTED:
            episode.counted = episode.total
        if terminated or truncated:
            self.longest_ended = max(self.longest_ended, episode.length)
        elif episode.length >= self.limit:
            episode.cut = self.discount < 1
        elif episode.length >= self.patience and self.limit == math.inf:
            self.patience = min(self.patience, max(COUNTED, 2 * self.longest_ended))
            episode.total, episode.length, episode.cut = episode.counted, COUNTED, True
        else:
            return False
        if not math.isfinite(episode.total):
            raise ValueError(f"the step of {self.problem.name} gave a reward of {episode.total}")
        return True

    def described(self, played: list[_Episode]) -> str:
        """What the estimate is of, and how that differs from what is learned and certified."""
        problem, cut = self.problem, sum(episode.cut for episode in played)
        episodes = f"{len(played):,} fresh greedy episodes"
        if self.discount < 1:
            return (
                f"The estimate is the mean discounted return (γ = {self.discount!r}) of "
                f"{episodes}, with no time limit. Each is followed for up to {self.limit:,} "
                f"steps, when the discount is down to {_NEGLIGIBLE:g}."
            )
        said = f"The estimate is the mean undiscounted return of {episodes}"
        if problem.time_limit:
            said += f", within the time limit of {amount(problem.time_limit, 'step')}"
        if cut:
            said += (
                f", of which {cut:,} were cut off as endless and count for their first "
                f"{COUNTED:,} steps"
            )
        if problem.time_limit or problem.gamma < 1:
            discounted = f"discounted by γ = {problem.gamma!r}, " * (problem.gamma < 1)
            said += (
                f". Q-values and any certificate are of the return {discounted}with no time limit"
            )
        return f"{said}."
