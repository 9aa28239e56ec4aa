"""What a policy does in the rows of a log: its mix of actions, and the columns that drive it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from retroq.arrays import Array, Bools, Floats, Ints, one_blas_thread
from retroq.functions.policy_tree import Split, Tree
from retroq.problems.columns import Column
from retroq.problems.labels import Labels
from retroq.problems.log import LogData

Chooser = Callable[[Sequence[Column]], Ints]
"""The index of each state's action, or -1 where that is unknown."""

_MOST_ROWS, _SHUFFLED_CELLS = 20_000, 30_000
_MOST_LISTED = 100_000
"""The cells of a table of states in which shuffled states are looked up."""
_RANGES, _MOST_LEVELS = 8, 10
_MATTERS = 0.1
"""Of the first column's importance, for a second one to be drawn."""


class Bins(NamedTuple):
    """A column's values in order: ranges or levels, then any other levels, then missing cells."""

    column: int
    cuts: Sequence[float]
    """Each is the top of a range, and belongs to it. One more range lies above the last."""
    levels: Sequence[Any]
    has_other: bool
    has_missing: bool

    @property
    def size(self) -> int:
        return (len(self.levels) or len(self.cuts) + 1) + self.has_other + self.has_missing


@dataclass(frozen=True, eq=False)
class Profile:
    """Shares are of the log's rows, in the states that they were logged in."""

    rows: int
    episodes: int | None
    """None for loose transitions."""
    actions: Labels
    logged: Floats
    """Each action's share in the log."""
    chosen: Floats
    """Its share under the policy. What is short of 1 has no action."""
    changed: float
    """The share in which the policy does not take the logged action."""
    drivers: Sequence[tuple[int, float]] = ()
    """Columns and their permutation importance: the share of actions that shuffling changes."""
    leaves: Sequence[float] = ()
    """The share in each leaf of a tree, with `yes` before `no`."""
    bins: Sequence[Bins] = ()
    """Of the one or two columns that matter most."""
    counts: Array | None = None
    """(*bins, actions): the sampled rows in which the policy takes each action."""


@one_blas_thread
def profile_of(log: LogData, table: Array, function: Any = None) -> Profile:
    """`table` has each state's action index or chances, and `function` is what was learned."""
    if table.ndim == 2:
        chosen = np.bincount(log.state, minlength=log.n_states) @ table
        kept = table[log.state, log.action].mean()
        table = np.where(table.max(axis=1) > 1 - 1e-9, table.argmax(axis=1), -1)
    else:
        chosen = np.bincount(table[log.state] + 1, minlength=log.n_actions + 1)[1:]
        kept = np.mean(table[log.state] == log.action)
    rng = np.random.default_rng(0)
    states = log.state[rng.choice(len(log), min(len(log), _MOST_ROWS), replace=False)]
    states = states[table[states] >= 0]
    return Profile(
        len(log),
        int(log.last.sum()) if log.has_episodes else None,
        log.actions,
        np.bincount(log.action, minlength=log.n_actions) / len(log),
        chosen / len(log),
        1 - float(kept),
        **(_by_column(log, table, states, function) if log.columns and len(states) else {}),
    )


def _by_column(log: LogData, table: Ints, states: Ints, function: Any) -> dict[str, Any]:
    columns, actions = log.columns_of(states), table[states]
    tree = getattr(function, "tree", None)
    leaves = [] if tree is None else _leaves(tree, columns, np.ones(len(states), bool))
    if (actions == actions[0]).all():
        return {"leaves": leaves}
    choose = getattr(function, "choose", None) or _looking_up(log, table)
    drivers = _drivers(choose, columns, actions) if choose and len(columns) > 1 else []
    drawn = [index for index, share in drivers[:2] if share >= _MATTERS * drivers[0][1]]
    drawn = drawn or [*range(len(columns))] * (len(columns) <= 2)
    binned = [
        _binned(i, columns[i], _thresholds(tree, i) or _changes(columns[i], actions)) for i in drawn
    ]
    binned = [(bins, places) for bins, places in binned if _tells_apart(bins, places)]
    found: dict[str, Any] = {"leaves": leaves, "drivers": drivers}
    if binned:
        all_bins, places = zip(*binned, strict=True)
        shape = *(bins.size for bins in all_bins), log.n_actions
        cells = np.ravel_multi_index((*places, actions), shape)
        counts = np.bincount(cells, minlength=math.prod(shape)).reshape(shape)
        found |= {"bins": all_bins, "counts": counts}
    return found


def _leaves(tree: Tree, columns: Sequence[Column], rows: Bools) -> list[float]:
    if not isinstance(tree, Split):
        return [float(rows.mean())]
    holds = tree.condition.of(columns)
    return _leaves(tree.yes, columns, rows & holds) + _leaves(tree.no, columns, rows & ~holds)


def _thresholds(tree: Tree | None, column: int) -> list[float]:
    if not isinstance(tree, Split):
        return []
    own = tree.condition.column == column and tree.condition.kind in ("above", "at most")
    return [tree.condition.low] * own + _thresholds(tree.yes, column) + _thresholds(tree.no, column)


def _changes(column: Column, actions: Ints) -> list[float]:
    """The values after which the action changes, if this column alone decides it in a few steps."""
    order = np.argsort(column.values, kind="stable")
    order = order[~column.missing[order]]
    changes = column.values[order[np.flatnonzero(np.diff(actions[order]))]]
    return changes[changes < column.values[order[-1:]]].tolist() if len(changes) < _RANGES else []


def _looking_up(log: LogData, table: Ints) -> Chooser | None:
    """A table of states knows only those that the log holds."""
    if len(log.columns) < 2 or log.n_states * len(log.columns) > _MOST_LISTED:
        return None

    def keys(columns: Sequence[Column]) -> Any:
        return zip(*(np.where(c.missing, np.inf, c.values).tolist() for c in columns), strict=True)

    known = dict(zip(keys(log.columns), table.tolist(), strict=True))
    return lambda columns: np.array([known.get(key, -1) for key in keys(columns)])


def _drivers(choose: Chooser, columns: Sequence[Column], actions: Ints) -> list[tuple[int, float]]:
    """The most important first; none if the policy cannot answer for most shuffled states."""
    rows = slice(max(_SHUFFLED_CELLS // len(columns), 1000))
    columns, actions, found = [column.take(rows) for column in columns], actions[rows], []
    order = np.random.default_rng(1).permutation(len(actions))
    for index, column in enumerate(columns):
        after = choose([*columns[:index], column.take(order), *columns[index + 1 :]])
        if np.mean(after >= 0) < 0.5:
            return []
        if share := float(np.mean((after != actions)[after >= 0])):
            found.append((index, share))
    return sorted(found, key=lambda driver: -driver[1])


def _binned(index: int, column: Column, thresholds: Sequence[float]) -> tuple[Bins, Ints]:
    """With each row's place among the bins."""
    missing = column.missing
    distinct, times = np.unique(column.values[~missing], return_counts=True)
    if column.kind == "text":
        common = distinct[np.argsort(-times, kind="stable")[:_MOST_LEVELS]].tolist()
        codes = sorted(common, key=lambda code: column.levels[code])
        lookup = np.full(len(column.levels) + 1, len(codes))
        lookup[codes] = range(len(codes))
        places, levels = lookup[column.values], [column.levels[code] for code in codes]
        bins = Bins(index, [], levels, len(distinct) > len(codes), bool(missing.any()))
    elif len(distinct) <= _MOST_LEVELS:
        places = np.searchsorted(distinct, column.values)
        bins = Bins(index, [], distinct.tolist(), False, bool(missing.any()))
    else:
        cuts = _cuts(column, thresholds)
        places = np.searchsorted(cuts, column.values)
        bins = Bins(index, cuts, [], False, bool(missing.any()))
    return bins, np.where(missing, bins.size - 1, places)


def _cuts(column: Column, thresholds: Sequence[float]) -> list[float]:
    """Round numbers near the quantiles, which give way to the policy's own thresholds."""
    known = np.sort(column.values[~column.missing])
    cuts = np.unique(known[np.arange(1, _RANGES) * len(known) // _RANGES])
    if len(cuts) < 3:  # Most rows share one value.
        distinct = np.unique(known)
        cuts = np.union1d(cuts, distinct[np.arange(1, _RANGES - 2) * len(distinct) // _RANGES])
    replaced = [np.abs(cuts - threshold).argmin() for threshold in thresholds]
    gap = float(np.diff(cuts).min(initial=np.ptp(known)))
    places = -math.floor(math.log10(gap) - 0.3) if column.kind == "number" else 0
    rounded = {round(cut, places) + 0.0 for cut in np.delete(cuts, replaced).tolist()}
    return sorted({cut for cut in rounded if known[0] <= cut < known[-1]} | {*thresholds})


def _tells_apart(bins: Bins, places: Ints) -> bool:
    """Not so for a constant, nor for ids, most of which fall among the other levels."""
    return bool(np.ptp(places)) and not (bins.has_other and np.mean(places == _MOST_LEVELS) > 0.75)
