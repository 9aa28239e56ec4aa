"""A run's actions and action values for rows that a user brings."""

from collections.abc import Callable
from typing import Any

import numpy as np

from retroq.arrays import Array, Ints
from retroq.functions.learned import best_allowed, choose
from retroq.io.states import columns_of, frame_of, read_states
from retroq.problems.labels import plain
from retroq.problems.problem import Problem
from retroq.run import RunData


def column_policy(run: RunData) -> Any:
    """The run's `ColumnPolicy`, if it has one. That class is slow to import."""
    function = run.learned.function
    return function if function and function.kind == "column_policy" else None


def action_of(run: RunData, observation: Any, mask: Any = None) -> int:
    if not (policy := column_policy(run)):
        return choose(run.problem, run.learned, observation, mask)
    space = run.problem.space
    columns = columns_of(space.label(observation) if space else observation, policy.columns)
    action = int(policy.choose(columns)[0])
    if mask is None or (np.shape(mask) == (len(run.actions),) and mask[action]):
        return action
    return best_allowed(policy(columns)[:, 0], mask)


def predict(run: RunData, rows: Any) -> Array:
    policy = column_policy(run)
    columns = read_states(rows, policy.columns if policy else run.problem.columns)[0]
    if policy:
        return np.array(run.actions.values)[policy.choose(columns)]
    return np.array(
        [
            run.actions[action_of(run, row if len(row) > 1 else row[0])]
            for row in frame_of(columns).rows()
        ]
    )


def called_on_states(function: Callable[[Any], Any], problem: Problem) -> tuple[Ints, list[Any]]:
    """A user's function of a frame, on every state: indices into its distinct answers, and those.

    A missing answer has the index -1.
    """
    import polars as pl

    assert problem.states is not None
    columns = getattr(problem, "columns", ())
    frame = frame_of(columns) if columns else pl.DataFrame({"state": list(problem.states)})
    answer = function(frame)
    if isinstance(answer, pl.Expr):
        answer = frame.with_columns(answer.alias("")).get_column("")
    elif isinstance(answer, pl.DataFrame) and answer.width == 1:
        answer = answer.to_series()
    if not hasattr(answer, "__len__") or isinstance(answer, str) or len(answer) != len(frame):
        raise ValueError(
            f"a policy function must return an action for each of the {len(frame):,} rows that it "
            f"is given, not {answer!r:.60}"
        )
    indices: dict[Any, int] = {None: -1}
    cells = answer.to_list() if isinstance(answer, pl.Series) else plain(np.asarray(answer, object))
    codes = np.array([indices.setdefault(plain(cell), len(indices) - 1) for cell in cells])  # type: ignore[union-attr]
    return codes, list(indices)[1:]
