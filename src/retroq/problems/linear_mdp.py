"""Built-in models that come with their features."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from retroq.arrays import Floats
from retroq.checks import count, number
from retroq.problems.mdp import MDP


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearMDP(MDP):
    """A model whose Q* is linear in `features`, which `learn` then uses unless told otherwise."""

    features: Floats
    """(S, A, d): φ(s, a)."""
    optimal_weights: Floats
    """w*, with Q* = φ·w*."""
    distribution: Floats
    """(S, A): the distribution d of i.i.d. samples."""
    initial_weights: Floats
    sampling: str = "trajectory"
    """What `learn` uses by default."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, ({field.name: getattr(self, field.name) for field in fields(self)},)

    @cached_property
    def kappa(self) -> float:
        """The least κ with E[φφᵀ] ⪰ I/κ under `distribution`; infinite if there is none."""
        moment = np.einsum("sa,sai,saj->ij", self.distribution, self.features, self.features)
        sizes = np.linalg.eigvalsh(moment)
        return 1 / float(sizes[0]) if sizes[0] > 1e-12 * sizes[-1] else np.inf

    def with_gamma(self, gamma: float) -> MDP:
        if gamma == self.gamma:
            return self
        raise ValueError(f"w* depends on the discount: build {self.name} with gamma={gamma}")


def _rebuild(values: dict[str, Any]) -> LinearMDP:
    return LinearMDP(**values)


def _with_features(model: MDP, **linear: Any) -> LinearMDP:
    return _rebuild({field.name: getattr(model, field.name) for field in fields(model)} | linear)


def linear_mdp(
    states: int = 30, actions: int = 3, dimension: int = 5, gamma: float = 0.9, seed: int = 0
) -> LinearMDP:
    """A random linear MDP: P(·|s,a) = φ(s,a)·μ and r(s,a) = φ(s,a)·θ, with φ on the simplex."""
    states, actions = count("states", states, high=5000), count("actions", actions, high=100)
    dimension = count("dimension", dimension, high=states * actions)
    if number("gamma", gamma, 0, 1) == 1:
        raise ValueError("a linear MDP never ends, so gamma must be below 1")
    rng = np.random.default_rng(count("seed", seed, 0))
    features = rng.dirichlet(np.full(dimension, 0.3), (states, actions))
    measures = rng.dirichlet(np.full(states, 0.3), dimension)
    theta = rng.random(dimension)
    return _with_features(
        MDP.from_arrays(features @ measures, features @ theta, gamma, name="linear"),
        features=features,
        optimal_weights=_optimal_weights(features, measures, theta, gamma),
        distribution=np.full((states, actions), 1 / (states * actions)),
        initial_weights=np.zeros(dimension),
    )


def _optimal_weights(features: Floats, measures: Floats, theta: Floats, gamma: float) -> Floats:
    """Policy iteration on w = θ + γ·μ·max_a φ·w, which needs only d×d systems."""
    weights, tried = theta, set()
    while (policy := (features @ weights).argmax(axis=1)).tobytes() not in tried:
        tried.add(policy.tobytes())
        chosen = features[np.arange(len(features)), policy]
        weights = np.linalg.solve(np.eye(len(theta)) - gamma * measures @ chosen, theta)
    return weights


def baird(gamma: float = 0.99) -> LinearMDP:
    """Baird's counterexample (1995). Nothing pays, so Q* = 0, yet Q-learning diverges.

    `solid` leads to state 6 and `dashed` to any of the six others. The solid pairs share a weight,
    and are sampled too seldom to correct what their targets do to it.
    """
    transitions = np.zeros((7, 2, 7))
    transitions[:, 0, :6] = 1 / 6
    transitions[:, 1, 6] = 1
    features = np.zeros((7, 2, 15))
    features[:, 0, 8:] = np.eye(7)
    features[:, 1, :7] = np.diag([2, 2, 2, 2, 2, 2, 1])
    features[:, 1, 7] = [1, 1, 1, 1, 1, 1, 2]
    initial = np.ones(15)
    initial[6] = 10
    model = MDP.from_arrays(
        transitions, np.zeros((7, 2)), gamma, actions=["dashed", "solid"], name="baird"
    )
    return _with_features(
        model,
        features=features,
        optimal_weights=np.zeros(15),
        distribution=np.tile([6 / 49, 1 / 49], (7, 1)),
        initial_weights=initial,
        sampling="iid",
    )
