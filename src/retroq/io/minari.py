"""Minari's data sets, from this computer only."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from retroq.arrays import Array
from retroq.io import limits
from retroq.io.frames import read_arrays
from retroq.io.table import RawTable


def open_dataset(source: Any) -> Any:
    """The data set in a folder, or the local one with this id. A data set is returned as it is."""
    if hasattr(source, "iterate_episodes"):
        return source
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"expected a Minari data set, not {type(source).__name__}")
    folder = Path(source).expanduser()
    if folder.is_dir() and _data_in(folder) is None:
        raise ValueError(f"{source} is a folder, and not that of a Minari data set")
    try:
        from minari import MinariDataset
        from minari.storage import get_dataset_path
    except ImportError:
        raise ValueError(
            "Minari data sets need, in the checkout: pip install '.[minari]'"
        ) from None
    data = _data_in(folder) or _data_in(get_dataset_path(str(source).removeprefix("minari:")))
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


def _data_in(folder: Path) -> Path | None:
    found = (path for path in (folder / "data", folder) if (path / "metadata.json").is_file())
    return next(found, None)


def read_dataset(dataset: Any) -> RawTable:
    """An episode of T actions has T + 1 observations, and gives T rows."""
    name, observed, acted = dataset.id, dataset.observation_space, dataset.action_space
    if not dataset.total_steps:
        raise ValueError(f"{name} has no steps")
    if isinstance(acted, spaces.Box) and np.issubdtype(acted.dtype, np.floating):
        raise ValueError(f"{name} has continuous actions, and Q-learning needs discrete ones")
    limits.check_parts(f"the observation of {name}", _width(observed))
    limits.check_rows(name, dataset.total_steps, 2 * _width(observed))
    try:
        episodes = [_columns(episode, i) for i, episode in enumerate(dataset.iterate_episodes())]
    except (OSError, KeyError, AssertionError) as error:
        raise ValueError(f"the Minari data set {name} is damaged: {error}") from None
    roles = episodes[0]
    return read_arrays({role: np.concatenate([e[role] for e in episodes]) for role in roles}, name)


def _columns(episode: Any, index: int) -> dict[str, Array]:
    size, seen = len(episode.rewards), _flat(episode.observations)
    if len(seen) != size + 1:
        raise ValueError(
            f"episode {episode.id} has {size} rewards and {len(seen)} observations, not {size + 1}"
        )
    return {
        "state": seen[:-1],
        "action": _flat(episode.actions),
        "reward": episode.rewards,
        "next_state": seen[1:],
        "terminated": episode.terminations,
        "truncated": episode.truncations,
        "episode": np.full(size, index),
    }


def _flat(values: Any) -> Array:
    """One row a step. The parts of a Tuple space, or a Dict space's by key, lie side by side."""
    if isinstance(values, dict):
        values = tuple(values[key] for key in sorted(values))
    if isinstance(values, tuple):
        parts = [_flat(part) for part in values]
        mixed = any(part.dtype.kind not in "biuf" for part in parts)
        return np.hstack([part.astype(object) for part in parts] if mixed else parts)
    array = np.asarray(values)
    return array.reshape(len(array), int(np.prod(array.shape[1:])))


def _width(space: spaces.Space[Any]) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(_width, space.values() if isinstance(space, spaces.Dict) else space))
    return int(np.prod(space.shape or ()))
