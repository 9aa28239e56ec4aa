"""The two forms of a policy, brought to one."""

from typing import Any

import numpy as np

from retroq.arrays import Bools, Floats
from retroq.problems.outcomes import SUM_TOLERANCE


def as_probabilities(policy: Any, n_states: int, n_actions: int) -> Floats:
    """(S, A) probabilities, with a row of zeros where the policy recommends nothing."""
    given = np.asarray(policy)
    if given.shape == (n_states, 1) and n_actions > 1:
        given = given[:, 0]
    if given.shape == (n_states,) and given.dtype.kind in "iuf":
        if not (valid := np.isin(given, np.arange(-1, n_actions))).all():
            raise ValueError(
                f"state {valid.argmin()}: a policy's actions must be -1 to {n_actions - 1}, "
                f"not {given[~valid][0]}"
            )
        return (given[:, None] == np.arange(n_actions)).astype(np.float64)
    if given.shape != (n_states, n_actions) or given.dtype.kind not in "biuf":
        raise ValueError(
            f"a policy must be {n_states} action indices or ({n_states}, {n_actions}) "
            f"probabilities, not {given.dtype} of shape {given.shape}"
        )
    table = np.ascontiguousarray(given, dtype=np.float64)
    sums = table.sum(axis=1)
    valid = (table >= 0).all(axis=1) & ((sums == 0) | (abs(sums - 1) <= SUM_TOLERANCE))
    if not valid.all():
        raise ValueError(
            f"row {valid.argmin()} of the policy must hold probabilities that sum to 1, or zeros"
        )
    return table / np.where(sums > 0, sums, 1)[:, None]


def uniform(available: Bools) -> Floats:
    """The policy that takes every available action equally often."""
    return available / np.maximum(available.sum(axis=1, keepdims=True), 1)


def best_values(q: Floats, available: Bools) -> Floats:
    """(S,): the highest available Q of each state, or 0 where there is none."""
    top = np.where(available, q.reshape(available.shape), -np.inf).max(axis=1)
    return np.where(available.any(axis=1), top, 0.0)
