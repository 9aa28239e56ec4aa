"""From methods and a grid of settings to the distinct learners that they name."""

import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from retroq.learning.settings import Settings
from retroq.learning.trainer import Trainer
from retroq.problems.problem import Problem
from retroq.reports.commands import is_plain
from retroq.reports.text import shown

MOST_COMBINATIONS = 10_000
PLANNERS = ("optimistic", "empirical", "cautious", "fitted")
_SWEEPERS = ("phased", "primal-dual", "variance-reduced")


@dataclass(frozen=True)
class Variant:
    """One method at one point of the grid."""

    name: str
    """What the user called the method. All its variants share this."""
    method: str
    settings: Mapping[str, Any]
    """Those of the given settings that it uses."""
    varied: Mapping[str, Any]
    """Its place in the grid, as numbers or as text."""
    taken: Mapping[str, str]
    """Every setting, defaults included, as text."""
    default_steps: int
    one_pass: bool
    compiled: bool
    """Whether it learns without holding Python's lock."""
    sampling: str
    """How it gets its transitions: see `sampling_of`."""
    plans: bool
    """Whether it plans on all its data at once, and so makes no updates."""

    @property
    def label(self) -> str:
        return " ".join([self.name, *(f"{name}={value}" for name, value in self.varied.items())])


def variants_of(
    problem: Problem, methods: Any, grid: Mapping[str, Any], common: Mapping[str, Any]
) -> list[Variant]:
    """Each is built once here, so that a bad setting is refused before any work is done."""
    axes = _axes(grid, common)
    variants: list[Variant] = []
    used: set[str] = set()
    for name, own in _entries(methods).items():
        try:
            found = list(_across(problem, name, own, axes, common))
        except ValueError as error:
            raise ValueError(f"method {name!r}: {error}") from error
        used.update(setting for variant in found for setting in variant.settings.keys() - own)
        variants += found
    if unused := [name for name in (*common, *axes) if name not in used]:
        raise ValueError(f"{' and '.join(unused)} would have no effect on any of these methods")
    return variants


def _entries(methods: Any) -> dict[str, dict[str, Any]]:
    if isinstance(methods, Mapping):
        entries = list(methods.items())
    else:
        is_list = isinstance(methods, Iterable) and not isinstance(methods, str)
        entries = [(name, {}) for name in (methods if is_list else [methods])]
    if not entries or not all(isinstance(a, str) and isinstance(b, Mapping) for a, b in entries):
        raise ValueError(
            "methods must be a list of names, such as ['q', 'rer'], or map each name to its own "
            f"settings, not {methods!r}"
        )
    if len(dict(entries)) < len(entries):
        raise ValueError("methods names a method twice: to try several settings, use a grid")
    return {name: dict(own) for name, own in entries}


def _axes(grid: Any, common: Mapping[str, Any]) -> dict[str, list[tuple[Any, Any]]]:
    """For each setting of the grid, its values and what tables call them."""
    if not isinstance(grid, Mapping):
        raise ValueError(f"grid must map each setting to a list of its values, not {grid!r}")
    for name, values in grid.items():
        if name in common:
            raise ValueError(f"{name} is both fixed and in the grid")
        if not isinstance(values, list) or not values or any(x is None for x in values):
            raise ValueError(f"the grid's {name} must be a list of values, not {values!r}")
    if (size := math.prod(map(len, grid.values()))) > MOST_COMBINATIONS:
        raise ValueError(f"the grid has {size:,} combinations, of at most {MOST_COMBINATIONS:,}")
    return {name: _axis(name, values) for name, values in grid.items()}


def _axis(name: str, values: list[Any]) -> list[tuple[Any, Any]]:
    checked = [Settings({name: value}).given[name] for value in values]
    cells = [_cell(value, place) for place, value in enumerate(checked, 1)]
    if len(set(cells)) < len(cells):
        raise ValueError(f"the grid's {name} lists a value twice")
    return list(zip(checked, cells, strict=True))


def _cell(value: Any, place: int) -> Any:
    if not is_plain(value):
        return f"#{place}"
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _across(
    problem: Problem,
    name: str,
    own: Mapping[str, Any],
    axes: Mapping[str, list[tuple[Any, Any]]],
    common: Mapping[str, Any],
) -> Iterator[Variant]:
    """A method's own settings come before the grid's. Those that it ignores multiply nothing."""
    method, own = own.get("method", name), {key: own[key] for key in own if key != "method"}
    if method == "directed" or "record" in {**common, **axes, **own}:
        raise ValueError("'directed' and `record` belong to a single run: use `learn`")
    free, seen = [key for key in axes if key not in own], set()
    used: set[str] = set()
    for point in itertools.product(*(axes[key] for key in free)):
        values, cells = (dict(zip(free, [at[i] for at in point], strict=True)) for i in (0, 1))
        trainer = Trainer(problem, method, 0, {**common, **values, **own}, strict=False)
        used.update(taken := trainer.settings.taken)
        varied = {key: cell for key, cell in cells.items() if key in taken}
        if (place := tuple(varied.items())) not in seen:
            seen.add(place)
            yield _variant(name, trainer, varied)
    if unused := [key for key in own if key not in used]:
        raise ValueError(f"{' and '.join(unused)} would have no effect on it")


def _variant(name: str, trainer: Trainer, varied: Mapping[str, Any]) -> Variant:
    learner, given, taken = trainer.learner, trainer.settings.given, trainer.settings.taken
    calls_python = "network" in taken or (
        trainer.problem.states is None and callable(taken.get("features"))
    )
    return Variant(
        name,
        learner.method,
        {key: value for key, value in given.items() if key in taken},
        varied,
        {key: shown(value) for key, value in taken.items()},
        learner.default_steps(),
        learner.one_pass,
        learner.sampler.compiled and not calls_python,
        sampling_of(learner.method, taken, given, learner.one_pass),
        learner.method in PLANNERS,
    )


def sampling_of(
    method: str, taken: Mapping[str, Any], given: Mapping[str, Any], one_pass: bool
) -> str:
    """The `sampling` setting, unless that does not say it all. A checksum names a distribution."""
    if one_pass:
        return "whole log"
    if method in _SWEEPERS:
        return "every pair in turn"
    if taken["sampling"] == "iid" and "distribution" in given:
        weights = np.asarray(given["distribution"], float).tobytes()
        return f"iid from distribution {hashlib.sha256(weights).hexdigest()[:4]}"
    return str(taken["sampling"])
