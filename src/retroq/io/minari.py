"""Minari's data sets, from this computer only."""

import json
import os
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from retroq.arrays import Array
from retroq.io import limits
from retroq.problems.spaces import Space

if TYPE_CHECKING:
    from retroq.io.table import RawTable

_DAMAGE = (OSError, LookupError, AssertionError, ValueError, TypeError)


def open_dataset(source: Any) -> Any:
    """The data set in a folder, or the local one with this id. A data set is returned as it is."""
    if hasattr(source, "iterate_episodes"):
        return source
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"expected a Minari data set, not {type(source).__name__}")
    folder = Path(source).expanduser()
    if folder.is_dir() and data_in(folder) is None:
        raise ValueError(f"{source} is a folder, and not that of a Minari data set")
    try:
        from minari import MinariDataset
        from minari.storage import get_dataset_path
    except ImportError:
        raise ValueError(
            "Minari data sets need, in the checkout: pip install '.[minari]'"
        ) from None
    data = data_in(folder) or data_in(get_dataset_path(str(source).removeprefix("minari:")))
    if data is None:
        raise ValueError(
            f"the Minari data set {source} is not on this computer. Get it with `minari download`"
        )
    try:
        # Minari would find missing spaces by running whatever code the data set names as its env.
        metadata = json.loads((data / "metadata.json").read_bytes())
        if "observation_space" not in metadata or "action_space" not in metadata:
            raise ValueError("it does not describe its spaces")
        return MinariDataset(data)
    except (OSError, ValueError, KeyError, TypeError, AssertionError, ImportError) as error:
        raise ValueError(f"the Minari data set {source} cannot be opened: {error}") from None


def data_in(folder: Path) -> Path | None:
    """The folder of a data set's files, if this is a data set's folder or that one itself."""
    found = (path for path in (folder / "data", folder) if os.path.isfile(path / "metadata.json"))
    return next(found, None)


def space_of(dataset: Any) -> Space | None:
    """None for observations with text in them, whose labels are found without a space."""
    try:
        return Space.from_gymnasium(dataset.observation_space)
    except ValueError:
        return None


def read_dataset(dataset: Any) -> "RawTable":
    """An episode of T actions has T + 1 observations, and gives T rows."""
    from retroq.io.frames import read_arrays

    name, observed, acted = dataset.id, dataset.observation_space, dataset.action_space
    if any(np.issubdtype(space.dtype or int, np.floating) for space, _ in _leaves(acted)):
        raise ValueError(f"{name} has continuous actions, and Q-learning needs discrete ones")
    width = sum(int(np.prod(space.shape or ())) for space, _ in _leaves(observed))
    limits.check_parts(f"the observation of {name}", width)
    episodes: list[dict[str, Array]] = []
    indices = dataset.episode_indices.tolist()
    try:
        stated = dataset.total_steps
    except _DAMAGE:  # It adds up the episodes' own counts, and the one at fault is named below.
        stated = 0
    limits.check_rows(name, stated, 2 * width)
    try:
        described = dataset.storage.get_episode_metadata(indices)
        for episode, metadata in zip(dataset.iterate_episodes(), described, strict=True):
            steps = metadata.get("total_steps", len(episode.rewards))
            episodes.append(_columns(episode, len(episodes), steps, observed, acted))
    except _DAMAGE as error:
        raise ValueError(
            f"the Minari data set {name} is damaged in episode {indices[len(episodes)]}: {error}"
        ) from None
    if not (held := sum(len(episode["reward"]) for episode in episodes)):
        raise ValueError(f"{name} has no steps")
    if held < stated:
        raise ValueError(
            f"the Minari data set {name} is damaged: it should hold {stated:,} steps, but ends "
            f"with episode {indices[-1]} after {held:,}"
        )
    arrays = {role: np.concatenate([episode[role] for episode in episodes]) for role in episodes[0]}
    return read_arrays(arrays, name)


def _columns(episode: Any, index: int, steps: int, observed: Any, acted: Any) -> dict[str, Array]:
    seen = _records(observed, episode.observations)
    columns = {
        "state": seen[:-1],
        "action": _records(acted, episode.actions),
        "reward": episode.rewards,
        "next_state": seen[1:],
        "terminated": episode.terminations,
        "truncated": episode.truncations,
    }
    for role in reversed(columns):
        if (held := len(columns[role])) != steps:
            raise ValueError(f"it should hold {steps:,} steps, but has {held:,} for the {role}")
    return columns | {"episode": np.full(steps, index), "step": np.arange(steps)}


def _records(space: Any, values: Any) -> Array:
    """One record a step, whose fields are the space's parts in its order, each of its own type."""
    fields = []
    for leaf, path in _leaves(space):
        array = np.asarray(
            reduce(getitem, path, values), None if leaf.shape is not None else object
        )
        fields.append(("/".join(map(str, path)), array))
    if len(fields) == 1:
        return fields[0][1]
    if len(sizes := {len(array) for _, array in fields}) > 1:
        raise ValueError(f"the parts of its rows differ in length: {min(sizes)} to {max(sizes)}")
    records = np.empty(sizes.pop(), [(key, array.dtype, array.shape[1:]) for key, array in fields])
    for key, array in fields:
        records[key] = array
    return records


def _leaves(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """The spaces inside a Tuple or Dict, in its own order, each with the keys that lead to it."""
    if (parts := getattr(space, "spaces", None)) is None:
        yield space, path
        return
    for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
        yield from _leaves(part, (*path, key))
