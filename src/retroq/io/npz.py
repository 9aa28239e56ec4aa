"""Models in NumPy's NPZ format."""

import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from retroq.arrays import Array
from retroq.io import limits
from retroq.io.columns import listing
from retroq.problems.mdp import MDP

_OPTIONAL = ("gamma", "start", "terminal", "available", "axes", "states", "actions")
_NO_WORKBOOKS = "zip archives and workbooks cannot be read. Save the table as CSV"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, TokenError, SyntaxError)


def read_npz(path: Path, gamma: float | None, name: str) -> MDP:
    """A `gamma` that is given overrides the file's."""
    try:
        arrays = _arrays(path)
        for key in arrays.keys() & {"gamma", "axes"}:
            if arrays[key].size != 1:
                raise ValueError(f"{key} must be one value, not an array of {arrays[key].size}")
        scalars = {key: arrays.pop(key).item() for key in ("gamma", "axes") if key in arrays}
        return MDP.from_arrays(
            arrays["p"],
            arrays["r"],
            scalars.get("gamma") if gamma is None else gamma,
            axes=scalars.get("axes", "san"),
            name=name,
            **{key: arrays[key] for key in _OPTIONAL if key in arrays},
        )
    except _DAMAGE as error:
        if path.suffix.lower() != ".npz":
            raise ValueError(f"{path.name}: {_NO_WORKBOOKS}") from None
        raise ValueError(f"{path.name} is a damaged NPZ file: {error}") from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path.name}: {error}") from None


def _arrays(path: Path) -> dict[str, Array]:
    with zipfile.ZipFile(path) as archive:
        names = [entry.removesuffix(".npy") for entry in archive.namelist()]
        if not any(entry.endswith(".npy") for entry in archive.namelist()):
            raise ValueError(_NO_WORKBOOKS)
        entries = dict(zip(map(str.lower, names), archive.infolist(), strict=True))
        if not {"p", "r"} <= entries.keys():
            raise ValueError(f"a model needs the arrays P and R, but this has {listing(names, 8)}")
        wanted = {key: entries[key] for key in ("p", "r", *_OPTIONAL) if key in entries}
        limits.check_bytes("the file", sum(_size(archive, entry) for entry in wanted.values()))
        return {key: _load(archive, entry) for key, entry in wanted.items()}


def _size(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> int:
    """The bytes that an array's header asks for, counting numbers as the floats they become."""
    with archive.open(entry) as file:
        first = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise ValueError(
            f"{entry.filename.removesuffix('.npy')} holds Python objects, which are never loaded. "
            "Save it as a dense array of numbers"
        )
    return abs(math.prod(shape)) * max(dtype.itemsize, np.float64().itemsize)


def _load(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Array:
    with archive.open(entry) as file:
        return npy.read_array(file, allow_pickle=False)
