"""A Gymnasium env that has to be stepped, because no table describes it."""

from dataclasses import dataclass
from typing import Any

from retroq.checks import discount
from retroq.problems.labels import Labels
from retroq.problems.spaces import Space


@dataclass(frozen=True, eq=False)
class LiveEnv:
    env: Any
    space: Space
    actions: Labels
    gamma: float
    name: str
    lanes: int | None
    """The number of sub-envs of a vector env; None for a single env."""
    time_limit: int | None
    reason: str
    """Why there is no table to solve."""

    @property
    def states(self) -> Labels | None:
        return self.space.labels

    @classmethod
    def of(cls, env: Any, gamma: float, reason: str) -> "LiveEnv":
        from gymnasium import spaces, vector

        from retroq.problems.gym_table import time_limit_of

        is_vector = isinstance(env, vector.VectorEnv)
        observed = env.single_observation_space if is_vector else env.observation_space
        acted = env.single_action_space if is_vector else env.action_space
        spec, one = env.spec, getattr(env.unwrapped, "envs", [env])[0] if is_vector else env
        name = spec.id if spec else type(env.unwrapped).__name__
        if isinstance(acted, spaces.Box):
            raise ValueError(
                f"{name} has continuous actions, and Q-learning needs a finite set of them. "
                "Wrap it in gymnasium.wrappers.DiscretizeAction"
            )
        choices = Space.from_gymnasium(acted).labels
        if not isinstance(acted, spaces.Discrete) or choices is None:
            raise ValueError(
                f"{name} has actions from {acted}. Wrap it so that they are one Discrete space"
            )
        return cls(
            env=env,
            space=Space.from_gymnasium(observed),
            actions=Labels(choices, "action"),
            gamma=discount(gamma),
            name=name,
            lanes=env.num_envs if is_vector else None,
            time_limit=time_limit_of(one) or (spec.max_episode_steps if spec else None),
            reason=reason,
        )
