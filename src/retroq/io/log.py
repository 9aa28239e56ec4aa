"""`rq.Log`: a log that can be made from arrays, frames and data sets, and written out."""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from retroq.arrays import Ints
from retroq.checks import discount
from retroq.io.columns import Columns, Layout
from retroq.io.writing import replacing, write_csv
from retroq.problems.labels import Labels, Tuples
from retroq.problems.log import LogData

if TYPE_CHECKING:
    import polars as pl


class Log(LogData):
    """A log of transitions. Polars is imported only by the methods that need it."""

    @classmethod
    def of(cls, data: LogData) -> "Log":
        return cls(**{field.name: getattr(data, field.name) for field in fields(data)})

    @classmethod
    def from_arrays(
        cls,
        state: Any,
        action: Any,
        reward: Any,
        next_state: Any = None,
        *,
        gamma: float | None = None,
        terminated: Any = None,
        truncated: Any = None,
        episode: Any = None,
        step: Any = None,
        propensity: Any = None,
        ends: str | None = None,
        name: str = "log",
    ) -> "Log":
        """A log from a copy of its columns. States are labels, or the rows of a 2-D array.

        `ends` says how episodes end where `terminated` is not given. Without `next_state`, each
        row leads to the next row of its episode.
        """
        from retroq.io.frames import read_arrays
        from retroq.io.transitions import build_log

        gamma = discount(gamma)
        columns = {"state": state, "action": action, "reward": reward, "next_state": next_state}
        flags = {"terminated": terminated, "truncated": truncated, "episode": episode}
        table = read_arrays(columns | flags | {"step": step, "propensity": propensity})
        return cls.of(build_log(table, gamma, ends, name))

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        *,
        gamma: float | None = None,
        columns: Columns | None = None,
        ends: str | None = None,
        episode: str | None = None,
        name: str = "log",
    ) -> "Log":
        """A log from a pandas or Polars frame. `columns` maps roles to the frame's own names."""
        from retroq.io.frames import read_frame
        from retroq.io.transitions import build_log

        gamma = discount(gamma)
        return cls.of(
            build_log(read_frame(frame, Layout.of_problem(columns, episode)), gamma, ends, name)
        )

    @classmethod
    def from_minari(cls, dataset: Any, *, gamma: float | None = None) -> "Log":
        """A log from a Minari data set, its folder or its id. Nothing is downloaded."""
        from retroq.io.minari import open_dataset, read_dataset, space_of
        from retroq.io.transitions import build_log

        dataset = open_dataset(dataset)
        gamma = discount(gamma)
        log = build_log(read_dataset(dataset), gamma, None, dataset.id)
        return cls.of(replace(log, space=space_of(dataset)))

    def to_frame(self) -> "pl.DataFrame":
        """The rows in the log's own labels. A state of several parts is state_0, state_1, ..."""
        return log_frame(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .csv or .parquet file that loads as this log, given only gamma."""
        save_log(self, Path(path).expanduser())


def log_frame(log: LogData) -> "pl.DataFrame":
    import polars as pl

    columns = [
        *_labelled("state", log.states, log.state),
        *_labelled("action", log.actions, log.action),
        pl.Series("reward", log.reward.copy()),
        *_labelled("next_state", log.states, log.next_state),
        pl.Series("terminated", log.terminated),
    ]
    if log.propensity is not None:
        columns.append(pl.Series("propensity", log.propensity.copy()))
    if not log.has_episodes:
        return pl.DataFrame(columns)
    episode = pl.Series("episode", np.cumsum(log.first) - 1)
    return pl.DataFrame([episode, *columns, pl.Series("truncated", log.last & ~log.terminated)])


def save_log(log: LogData, path: Path) -> None:
    if path.suffix.lower() == ".parquet":
        with replacing(path) as draft, open(draft, "wb") as file:
            log_frame(log).write_parquet(file)
    elif path.suffix.lower() == ".csv":
        write_csv(path, {column.name: _cells(column) for column in log_frame(log)})
    else:
        raise ValueError(f"a log is saved as .csv or .parquet, not as {path.name}")


def _cells(column: "pl.Series") -> Any:
    """NumPy would turn whole numbers into floats where one is missing."""
    return column.to_list() if column.has_nulls() else column.to_numpy()


def _labelled(role: str, labels: Labels, indices: Ints) -> list["pl.Series"]:
    from retroq.io.cells import split

    if isinstance(labels.values, Tuples):
        parts = [split(role, part)[0] for part in labels.values.parts]
        parts = [part.fill_nan(None) if part.dtype.is_float() else part for part in parts]
    else:
        parts = split(role, list(labels))
    names = [role] if len(parts) == 1 else [f"{role}_{i}" for i in range(len(parts))]
    return [part.gather(indices).alias(name) for part, name in zip(parts, names, strict=True)]
