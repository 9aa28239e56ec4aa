"""One reset and one step before learning, so that a broken contract is named before compiling."""

import inspect
import math
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from retroq.problems.adapters import SIMULATOR_CONTRACT, Adapter, adapter_for
from retroq.problems.env import LiveEnv, copy_of
from retroq.problems.masks import method_owner
from retroq.problems.simulator import Simulator

_RETURNS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}
_ARGUMENTS = {"reset": "(*, seed=None, options=None)", "step": "(action)"}
_SLACK = 0.1
"""How far a real number may lie outside its bounds, as a share of their range."""


def check_env(problem: LiveEnv) -> None:
    """Try a copy, so that the env's wrappers, counters and generators stay as they are.

    Only where the copy fails or cannot stand alone is the env itself tried, and that decides.
    """
    with suppress(Exception):
        env, shares = copy_of(problem.env)
        if not shares:
            _try_env(replace(problem, env=env))
            return
    _try_env(problem)


def _try_env(problem: LiveEnv) -> None:
    from gymnasium.vector import SyncVectorEnv

    base = problem.env.unwrapped
    if isinstance(base, SyncVectorEnv) and method_owner(problem.env) is None:
        _try_sub_env(base.envs[0])  # The vector env would convert values of the wrong type.
    adapter = adapter_for(problem, 0)
    adapter.env = _Watched(problem.env, problem.name)  # type: ignore[union-attr]
    _try_step(problem, adapter, f"{problem.name}.reset", f"{problem.name}.step")


def _try_sub_env(env: Any) -> None:
    """A sub-env is left out if only a vector wrapper makes its spaces fit."""
    try:
        sub_env = LiveEnv.of(env, 1, "")
    except ValueError:
        return
    _try_env(sub_env)


class _Watched:
    """An env whose `reset` and `step` are held to Gymnasium's signatures."""

    def __init__(self, env: Any, name: str) -> None:
        self.env, self.name, self.observation_space = env, name, env.observation_space

    def reset(self, seed: int) -> Any:
        return self._call("reset", seed=seed)

    def step(self, action: Any) -> Any:
        return self._call("step", action)

    def _call(self, method: str, *args: Any, **options: Any) -> Any:
        names = _RETURNS[method]
        rule = (
            f"{self.name}.{method} must follow Gymnasium's API, not the old Gym's: it takes "
            f"{_ARGUMENTS[method]} and returns ({', '.join(names)}), where info is a dict"
        )
        with _explaining(rule):
            result = getattr(self.env, method)(*args, **options)
        fits = isinstance(result, tuple | list) and len(result) == len(names)
        infos = list if hasattr(self.env, "num_envs") else Mapping
        if not fits or not (result[-1] is None or isinstance(result[-1], Mapping | infos)):
            raise ValueError(f"{rule}. It returned {result!r:.200}")
        return result


@contextmanager
def _explaining(rule: str) -> Iterator[None]:
    """Put the rule before an error that a caller raised over a call's arguments or results."""
    try:
        yield
    except (TypeError, ValueError, AssertionError, AttributeError, LookupError) as error:
        frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
        package = frame.f_globals.get("__name__", "").split(".")[0]
        if package not in ("gymnasium", "retroq") and "unpack" not in str(error):
            raise
        raise ValueError(f"{rule}. Calling it gave {type(error).__name__}: {error}") from error


def check_simulator(problem: Simulator) -> None:
    """Take a step with a generator of our own, which no run uses."""
    function = getattr(problem.step, "py_func", problem.step)
    method = f"the step of {problem.name}"
    _check_arguments(function, 3, f"{method} {SIMULATOR_CONTRACT}")
    if problem.reset:
        _check_arguments(problem.reset, 1, f"the start of {problem.name} must take (rng)")
    _try_step(problem, adapter_for(problem, 0), f"the start of {problem.name}", method)


def _check_arguments(function: Any, number: int, rule: str) -> None:
    try:
        inspect.signature(function).bind(*range(number))
    except TypeError as error:
        raise ValueError(f"{rule}: {error}") from None
    except ValueError:  # A built-in function need not have a signature.
        pass


def _try_step(problem: LiveEnv | Simulator, adapter: Adapter, reset: str, step: str) -> None:
    actions = getattr(adapter, "actions", np.zeros(1, np.int64))
    starts = []
    for index in range(len(actions)):
        observation, mask = adapter.begin(index) or (None, None)
        _check_observation(problem, observation, reset)
        if isinstance(problem, Simulator):
            mask = problem.mask_at(observation)
            adapter.state = problem.as_given_to_step(observation)  # type: ignore[union-attr]
        if mask is not None and not mask.any():
            raise ValueError(f"{reset} gave {observation!r}, whose action mask allows no action")
        actions[index] = 0 if mask is None else mask.argmax()
        starts.append(f"in state {observation} after action {problem.actions[actions[index]]!r}")
    for index, where in enumerate(starts):
        try:
            observation, _, reward, terminated, _ = adapter.step(index, int(actions[index]))
        except Exception as error:
            if not hasattr(getattr(problem, "step", None), "py_func"):
                raise  # Only a compiled step's traceback fails to show where it was.
            raise ValueError(f"{where}, {step} gave an exception: {error}") from error
        if not math.isfinite(reward):
            raise ValueError(f"{where}, {step} gave the reward {reward}")
        if not terminated:  # Nothing follows, so the last observation may be anything.
            _check_observation(problem, observation, step)


def _check_observation(problem: LiveEnv | Simulator, observation: Any, method: str) -> None:
    space, states = problem.space, problem.states
    try:
        if states is not None:
            states.index(space.label(observation) if space else observation)
            return
        assert space is not None
        flat = space.flatten(observation)
        if not np.isfinite(flat).all():
            raise ValueError(f"{observation!r} is not finite")
        extent = np.fmax(np.fmax(np.abs(space.low), np.abs(space.high)), 1)
        slack = _SLACK * np.where(np.isnan(width := space.high - space.low), extent, width)
        slack += 1e-6 * extent  # Bounds are often rounded to single precision.
        if (outside := (flat < space.low - slack) | (flat > space.high + slack)).any():
            at = int(outside.argmax())
            low, high = np.fmax(space.low[at], -np.inf), np.fmin(space.high[at], np.inf)
            raise ValueError(f"{flat[at]} is not from {low:g} to {high:g}. Widen the space")
    except (ValueError, TypeError) as error:
        raise outside_space(problem, method, error) from None


def outside_space(problem: LiveEnv | Simulator, method: str, error: Exception) -> ValueError:
    if isinstance(problem, LiveEnv):
        return ValueError(f"{method} gave an observation outside its observation_space: {error}")
    is_range = problem.states is not None and isinstance(problem.states.values, range)
    known = f"{problem.states[0]} to {problem.states[-1]}" if is_range else "its `states`"  # type: ignore[index]
    return ValueError(f"{method} gave a state outside {known}: {error}")
