"""A Gymnasium env that has to be stepped, and what can be read from an env without stepping it."""

import copy
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from retroq.checks import discount
from retroq.problems.labels import Labels
from retroq.problems.spaces import Space


class _Ownership:
    """Closes an env when the last problem that shares this is gone. A pickled one does nothing."""

    def __init__(self, env: Any) -> None:
        weakref.finalize(self, _close, env, os.getpid())


def _close(env: Any, process: int) -> None:
    if os.getpid() == process:  # A forked child shares the env's files and connections.
        env.close()


@dataclass(frozen=True, eq=False)
class LiveEnv:
    env: Any
    space: Space
    actions: Labels
    gamma: float
    name: str
    num_envs: int | None
    """The number of sub-envs of a vector env; None for a single env."""
    time_limit: int | None
    """The limit that the env itself applies, where it shows one."""
    reason: str
    """Why there is no table to solve."""
    ownership: _Ownership | None = None

    @property
    def states(self) -> Labels | None:
        return self.space.labels

    @property
    def can_cut(self) -> bool:
        """Whether one episode can be cut off, which takes a reset of its env alone."""
        return self.num_envs is None or resets_singly(self.env)

    @classmethod
    def of(cls, env: Any, gamma: float, reason: str) -> "LiveEnv":
        from gymnasium import spaces, vector

        is_vector = isinstance(env, vector.VectorEnv)
        name = env.spec.id if env.spec else type(env.unwrapped).__name__
        observed, acted = (
            _space(env, "single_" * is_vector + attribute, name)
            for attribute in ("observation_space", "action_space")
        )
        if isinstance(acted, spaces.Box):
            raise ValueError(
                f"{name} has continuous actions, and Q-learning needs a finite set of them. "
                "Wrap it in gymnasium.wrappers.DiscretizeAction"
            )
        choices = Space.from_gymnasium(acted).labels if isinstance(acted, spaces.Discrete) else None
        if choices is None:
            raise ValueError(
                f"{name} has actions from {acted}. Wrap it so that they are one Discrete space"
            )
        return cls(
            env=env,
            space=Space.from_gymnasium(observed),
            actions=Labels(choices, "action"),
            gamma=discount(gamma),
            name=name,
            num_envs=env.num_envs if is_vector else None,
            time_limit=_vector_time_limit(env) if is_vector else time_limit_of(env),
            reason=reason,
        )

    def owned(self) -> "LiveEnv":
        """The same problem, whose env is closed once neither it nor a `replace` of it is left."""
        return replace(self, ownership=_Ownership(self.env))


def _space(env: Any, attribute: str, name: str) -> Any:
    from gymnasium import spaces

    if not isinstance(space := getattr(env, attribute, None), spaces.Space):
        raise ValueError(f"{name}.{attribute} must be a space of gymnasium.spaces, not {space!r}")
    return space


def resets_singly(vector_env: Any) -> bool:
    from gymnasium import vector

    return isinstance(vector_env.unwrapped, vector.SyncVectorEnv | vector.AsyncVectorEnv)


def layers(env: Any) -> Iterator[Any]:
    """Each wrapper from the outside in, and then the env itself."""
    from gymnasium import Wrapper, vector

    while isinstance(env, Wrapper | vector.VectorWrapper):
        yield env
        env = env.env
    yield env


def time_limit_of(env: Any) -> int | None:
    """The tightest `TimeLimit` around a single env. Its spec may tell of one that is not there."""
    from gymnasium.wrappers import TimeLimit

    limits = (layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit))
    return min(limits, default=None)


def _vector_time_limit(env: Any) -> int | None:
    """The longest limit of the sub-envs, or None if one has none."""
    from gymnasium import vector

    base = env.unwrapped
    limits: list[Any] = [None]
    if isinstance(base, vector.SyncVectorEnv):
        limits = [*map(time_limit_of, base.envs)]
    elif not isinstance(base, vector.AsyncVectorEnv):
        passed = base.spec.kwargs.get("max_episode_steps") if base.spec else None
        limits = [getattr(base, "max_episode_steps", passed)]
    elif all(base.call("has_wrapper_attr", "_max_episode_steps")):  # Its absence kills a worker.
        limits = [*base.get_attr("_max_episode_steps")]
    known = [int(limit) for limit in limits if isinstance(limit, Integral) and int(limit) > 0]
    return max(known) if len(known) == len(limits) else None


def copy_of(env: Any) -> tuple[Any, bool]:
    """A copy to experiment on, and whether it may share files or processes with the original.

    It is made from the attributes, since `EzPickle` would rebuild the env and lose later changes.
    Nothing in it runs its `__del__`, and it must not be closed: either could free what is shared.
    """
    from gymnasium.vector import SyncVectorEnv

    originals = list(layers(env))
    if isinstance(originals[-1], SyncVectorEnv):
        originals += [layer for sub_env in originals[-1].envs for layer in layers(sub_env)]
    memo: dict[int, Any] = {id(layer): object.__new__(type(layer)) for layer in originals}
    try:
        for layer in originals:
            attributes = vars(memo[id(layer)])
            attributes.update(copy.deepcopy(vars(layer), memo))
            if attributes.get("render_mode") == "human":
                attributes["render_mode"] = None
    finally:
        owners = [part for part in memo.values() if hasattr(type(part), "__del__")]
        for part in owners:
            inert = {"__slots__": (), "__del__": lambda self: None}
            part.__class__ = type(type(part).__name__, (type(part),), inert)
    return memo[id(env)], bool(owners)
