"""One way to step a single env, the sub-envs of a vector env, and a simulator.

`begin` and `step` return what is then seen: an observation and its mask of available actions, or
None for the mask where the problem gives none.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from retroq.problems.env import LiveEnv
from retroq.problems.simulator import Simulator

Seen = tuple[Any, Any]
Result = tuple[Any, Any, float, bool, bool]
"""The observation, mask and reward, and whether the episode was terminated or truncated."""


def _mask_in(info: Mapping[str, Any], n_actions: int, first: int) -> Any:
    mask = info.get("action_mask")
    if mask is None and (listed := info.get("admissible_actions")) is not None:
        mask = np.zeros(n_actions, bool)
        mask[np.asarray(listed, dtype=np.int64) - first] = True
    return mask


def _amount(reward: Any) -> float:
    try:
        return float(reward)
    except (TypeError, ValueError):
        raise ValueError(f"a reward must be one number, not {reward!r}") from None


def _scattered(seed: int) -> int:
    """Vector envs give sub-env i the seed `seed + i`, so nearby seeds must not stay near."""
    return int(np.random.SeedSequence(seed).generate_state(1)[0] >> 1)


class EnvAdapter:
    """Keeps the generator's state and the actions of the current episode, to replay on resuming."""

    def __init__(self, problem: LiveEnv, seed: int) -> None:
        self.env, self.space, self.seed = problem.env, problem.space, seed
        self.n_actions, self.first = len(problem.actions), problem.actions[0]
        self.opening: Any = None
        self.taken: list[int] = []
        self.observation: Any = None
        self.gain: Any = 0.0

    def begin(self, lane: int) -> Seen | None:
        if self.observation is None:
            self.observation, info = self.env.reset(seed=self.seed)
        else:
            self.opening = getattr(self._bits(), "state", {})
            self.observation, info = self.env.reset()
        self.taken, self.gain = [], 0.0
        return self.observation, _mask_in(info, self.n_actions, self.first)

    def step(self, lane: int, action: int) -> Result:
        self.taken.append(action)
        self.observation, reward, terminated, truncated, info = self.env.step(self.first + action)
        self.gain += (reward := _amount(reward))
        mask = _mask_in(info, self.n_actions, self.first) if info else None
        return self.observation, mask, reward, terminated, truncated

    def saved(self) -> dict[str, Any]:
        seen = None if self.observation is None else self.space.flatten(self.observation).tolist()
        return {"opening": self.opening, "taken": list(self.taken), "seen": [seen, self.gain]}

    def restore(self, saved: dict[str, Any]) -> bool:
        """Play the saved episode again, and say whether it paid the same and led to the same."""
        if saved["seen"][0] is None:
            return True
        self.begin(0)
        if saved["opening"] is not None:
            if saved["opening"]:
                self._bits().state = saved["opening"]
            self.begin(0)
        for action in saved["taken"]:
            if any(self.step(0, action)[3:]):
                break
        same = self.taken == saved["taken"] and self.saved()["seen"] == saved["seen"]
        return same and saved["opening"] != {}

    def _bits(self) -> Any:
        return getattr(self.env.unwrapped.np_random, "bit_generator", None)


class VectorEnvAdapter:
    """Stepping lane 0 steps every sub-env with `actions`; the other lanes collect their results."""

    def __init__(self, problem: LiveEnv, seed: int) -> None:
        from gymnasium import vector

        self.env, self.seed = problem.env, seed
        self.first, self.n_actions = problem.actions[0], len(problem.actions)
        mode = self.env.metadata.get("autoreset_mode", vector.AutoresetMode.NEXT_STEP)
        self.mode = vector.AutoresetMode(mode).name
        self.can_cut = isinstance(self.env.unwrapped, vector.SyncVectorEnv | vector.AsyncVectorEnv)
        """Whether one sub-env can be reset alone, as it is after `horizon` steps."""
        self.horizon = 2**62
        self.actions = np.zeros(self.env.num_envs, np.int64)
        self.lengths = [0] * self.env.num_envs
        self.seen: list[Seen | None] = []
        """What each lane would begin with; None where it spends its next step on resetting."""
        self.due = np.zeros(self.env.num_envs, bool)
        """The lanes that we have to reset."""

    def begin(self, lane: int) -> Seen | None:
        if not self.seen:
            self.seen = [*self._split(*self.env.reset(seed=self.seed))]
        elif self.due[lane]:
            fresh = self._split(*self.env.reset(options={"reset_mask": self.due.copy()}))
            for other in np.flatnonzero(self.due):
                self.seen[other], self.due[other] = fresh[other], False
        return self.seen[lane]

    def step(self, lane: int, action: int) -> Result:
        if lane == 0:
            taken = np.maximum(self.actions, 0) + self.first
            observations, *results, self.info = self.env.step(taken)
            self.arrivals = self._split(observations, self.info)
            self.results = list(zip(*(np.asarray(x).tolist() for x in results), strict=True))
        reward, terminated, truncated = self.results[lane]
        self.seen[lane] = observation, mask = self.arrivals[lane]
        self.lengths[lane] += action >= 0
        if terminated or truncated:
            self.lengths[lane], self.due[lane] = 0, self.mode == "DISABLED"
            if self.mode == "NEXT_STEP":
                self.seen[lane] = None
            elif self.mode == "SAME_STEP":
                observation = _entry(self.info, "final_obs", lane)
                mask = self._mask(self.info, lane, final=True)
        elif self.can_cut and self.lengths[lane] >= self.horizon:
            self.lengths[lane], self.due[lane], truncated = 0, True, True
        return observation, mask, _amount(reward), terminated, truncated

    def saved(self) -> dict[str, Any]:
        return {"seed": self.seed}

    def restore(self, saved: dict[str, Any]) -> bool:
        self.seed = _scattered(saved["seed"])
        return False

    def _split(self, observations: Any, info: Any) -> list[Seen]:
        from gymnasium.vector.utils import iterate

        each = enumerate(iterate(self.env.observation_space, observations))
        return [
            (observation, self._mask(info, lane) if info else None) for lane, observation in each
        ]

    def _mask(self, info: Any, lane: int, final: bool = False) -> Any:
        if final:
            is_list = isinstance(info, list)
            info = (
                [each.get("final_info", {}) for each in info]
                if is_list
                else info.get("final_info", {})
            )
        own = {key: _entry(info, key, lane) for key in ("action_mask", "admissible_actions")}
        return _mask_in(own, self.n_actions, self.first)


def _entry(info: Any, key: str, lane: int) -> Any:
    """One sub-env's part of a vector env's info, which is a dict of arrays or a list of dicts."""
    if isinstance(info, list):
        return info[lane].get(key)
    is_set = key in info and (f"_{key}" not in info or info[f"_{key}"][lane])
    return info[key][lane] if is_set else None


class SimulatorAdapter:
    """Steps from `state`, which a caller may set."""

    def __init__(self, problem: Simulator, seed: int) -> None:
        self.problem = problem
        self.rng = np.random.Generator(np.random.SFC64(seed))
        self.state: Any = None

    def begin(self, lane: int) -> Seen | None:
        problem = self.problem
        if problem.reset is not None:
            self.state = problem.reset(self.rng)
        elif problem.start is not None:
            self.state = problem.state_at(self.rng.choice(len(problem.start), p=problem.start))
        else:
            assert problem.space is not None
            self.state = problem.space.unflatten(problem.space.flatten(problem.first))
        return self.state, None

    def step(self, lane: int, action: int) -> Result:
        result = self.problem.step(self.state, self.problem.actions[action], self.rng)
        if not isinstance(result, tuple | list) or len(result) != 3:
            raise ValueError(f"step must return (next_state, reward, terminated), not {result!r}")
        self.state, reward, terminated = result
        return self.state, None, _amount(reward), terminated, False

    def saved(self) -> dict[str, Any]:
        state: Any = self.rng.bit_generator.state
        return {**state, "state": {"state": state["state"]["state"].tolist()}}

    def restore(self, saved: dict[str, Any]) -> bool:
        self.rng.bit_generator.state = saved
        return True


Adapter = EnvAdapter | VectorEnvAdapter | SimulatorAdapter


def adapter_for(problem: LiveEnv | Simulator, seed: int) -> Adapter:
    seed = _scattered(seed)
    if isinstance(problem, Simulator):
        return SimulatorAdapter(problem, seed)
    return EnvAdapter(problem, seed) if problem.lanes is None else VectorEnvAdapter(problem, seed)
