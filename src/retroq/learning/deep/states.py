"""How a network sees each kind of state."""

import numpy as np

from retroq.arrays import Array
from retroq.functions.inputs import MOST_CATEGORIES
from retroq.problems.env import LiveEnv
from retroq.problems.log import LogData
from retroq.problems.problem import Problem, points_of
from retroq.problems.spaces import Leaf, Space


def view_of(problem: Problem) -> tuple[Space, Array | None]:
    """The space of the network's observations and, where states are finite, each one's row.

    One-hot states can take any values, so a model has them while they fit. A log's numbers let
    its policy act in states that it never saw, unless they are only ids.
    """
    if problem.states is None:
        return getattr(problem, "space"), None  # noqa: B009
    n = len(problem.states)
    if isinstance(problem, LiveEnv):
        return problem.space, _frozen(np.array(problem.states.values).reshape(n, -1))
    points = points_of(problem) if isinstance(problem, LogData) or n > MOST_CATEGORIES else None
    if points is not None and (points.shape[1] > 1 or (points != points.round()).any()):
        return Space.around(points), _frozen(points)
    index = Leaf([], [], "int64", [0], [n - 1], categorical=True)
    return Space([index]), _frozen(np.arange(n)[:, None])


def _frozen(rows: Array) -> Array:
    """Read-only arrays stay out of checkpoints."""
    rows = np.array(rows, np.float64, order="C")
    rows.flags.writeable = False
    return rows
