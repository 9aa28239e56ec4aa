"""A test, by sampling, that a user's env does what its table says. It is evidence, not proof."""

import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from retroq.arrays import Floats
from retroq.problems.adapters import checked_flag
from retroq.problems.env import copy_of
from retroq.problems.masks import MaskReader, mask_method
from retroq.problems.outcomes import OutcomeTable

STEPS = 20_000
_LONGEST_EPISODE = 2_000
_RESETS = 500
_EVIDENCE = 25.0
"""By Chernoff's bound, a true frequency is rejected with a chance below 2·exp(-25)."""


def probe(env: Any, model: OutcomeTable, start: Floats) -> int | None:
    """Raise ValueError if a copy of `env` departs from `model`; return its own time limit."""
    try:
        trial = _Probe(copy_of(env)[0], model, start)
        limit = trial.explore()
        trial.visit_the_rest()
    except ValueError:
        raise
    except Exception as error:  # This runs the user's code.
        raise ValueError(f"checking P on a copy raised {type(error).__name__}: {error}") from error
    trial.check_frequencies()
    return limit


class _Probe:
    def __init__(self, env: Any, model: OutcomeTable, start: Floats) -> None:
        self.env, self.model, self.start = env, model, start
        self.n_actions = len(model.actions)
        self.masks, self.mask_method = MaskReader("the env", model.actions), mask_method(env)
        self.tries = np.zeros(model.available.shape, np.int64)
        self.starts: Counter[int] = Counter()
        self.seen: dict[tuple[int, int], Counter[Any]] = defaultdict(Counter)
        self.rng = np.random.default_rng(0)

    def explore(self) -> int | None:
        """Walk from the env's own starts, by the least tried action, give or take some noise."""
        for seed in range(_RESETS):
            self._reset(seed)
        steps, longest, cuts = 0, 0, set()
        while steps < STEPS:
            state, length, done, cut = self._reset(None), 0, False, False
            while not (done or cut) and length < _LONGEST_EPISODE:
                tries = self.tries[state] + 3 * self.rng.random(self.n_actions)
                action = int(np.where(self.model.available[state], tries, np.inf).argmin())
                state, done, cut = self._step(state, action)
                length += 1
            steps, longest = steps + length, max(longest, length)
            if cut and not done:
                cuts.add(length)
        if cuts - {longest}:
            raise ValueError("it cuts episodes off at varying times, which P does not show")
        return longest if cuts else None

    def visit_the_rest(self) -> None:
        """Try the pairs that the walk hardly reached, if the env keeps its state in plain view."""
        model = self.model
        label = model.states[self._reset(None)]
        holders = [n for n in ("s", "state") if np.array_equal(getattr(self.env, n, ()), label)]
        entered = self.start > 0
        entered[model.successors[~model.terminated]] = True
        rare = np.argwhere(model.available & entered[:, None] & (self.tries < 10)).tolist()
        for state, action in rare * min(10, 1 + STEPS // (1 + len(rare))) if holders else ():
            self.env.reset()
            setattr(self.env, holders[0], model.states[state])
            self._step(state, action)

    def check_frequencies(self) -> None:
        for state in {*self.starts, *np.flatnonzero(self.start).tolist()}:
            if _unlikely(self.starts[state], self.starts.total(), self.start[state]):
                raise ValueError("its reset does not follow initial_state_distrib")
        for (state, action), counts in self.seen.items():
            listed = self._listed(state, action)
            for outcome in {*listed, *counts}:
                if _unlikely(counts[outcome], counts.total(), listed.get(outcome, 0.0)):
                    raise ValueError(
                        f"its step does not follow P in state {self.model.states[state]}, "
                        f"action {self.model.actions[action]}"
                    )

    def _reset(self, seed: int | None) -> int:
        observation, info = self.env.reset(seed=seed)
        state = self.model.states.index(observation)
        self._check_mask(state, info)
        self.starts[state] += 1
        return state

    def _step(self, state: int, action: int) -> tuple[int, bool, bool]:
        observation, reward, done, cut, info = self.env.step(self.model.actions[action])
        done = checked_flag(done, "terminated", "its step")
        cut = checked_flag(cut, "truncated", "its step")
        after = self.model.states.index(observation)
        if not done:
            self._check_mask(after, info)
        self.tries[state, action] += 1
        self.seen[state, action][self._outcome(after, reward, done)] += 1
        return after, done, cut

    def _check_mask(self, state: int, info: dict[str, Any]) -> None:
        listed = self.model.available[state]
        mask = self.masks.read(None, info, self.mask_method and self.mask_method())
        if not listed.any() or np.any(listed != (True if mask is None else mask)):
            raise ValueError(
                f"in state {self.model.states[state]}, the actions that it allows (its mask) "
                "are not those that P lists"
            )

    def _listed(self, state: int, action: int) -> dict[Any, float]:
        model, pair = self.model, state * self.n_actions + action
        listed: dict[Any, float] = defaultdict(float)
        for at in range(model.offsets[pair], model.offsets[pair + 1]):
            key = self._outcome(int(model.successors[at]), model.rewards[at], model.terminated[at])
            listed[key] += model.probabilities[at]
        return listed

    def _outcome(self, after: int, reward: Any, done: Any) -> tuple[int, float, bool]:
        """Rewards are compared in single precision, and an absorbing state counts as an end."""
        model = self.model
        own = slice(*model.offsets[[after * self.n_actions, (after + 1) * self.n_actions]])
        ends = done or (np.all(model.successors[own] == after) and not model.rewards[own].any())
        return after, float(np.float32(reward)), bool(ends)


def _unlikely(hits: int, trials: int, chance: float) -> bool:
    sides = ((hits, chance), (trials - hits, 1 - chance))
    surprise = sum(n * math.log(n / trials / max(p, 1e-300)) for n, p in sides if n)
    return surprise > _EVIDENCE
