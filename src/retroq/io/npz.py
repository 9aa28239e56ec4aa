"""Models in NumPy's NPZ format."""

import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy

from retroq.io import limits
from retroq.io.columns import listing
from retroq.problems.mdp import MDP

_OPTIONAL = ("gamma", "start", "terminal", "available", "axes", "states", "actions")
_NO_WORKBOOKS = "zip archives and workbooks cannot be read. Save the table as CSV"
_REMEDY = "save it with numpy.savez, which does not compress"
_SPARSE_FROM, _SPARSE_RATIO = 2**27, 100
"""A file that unpacks to so many bytes, and so many times its size, is read as sparse matrices."""
_PIECE = 2**20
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


def _arrays(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        names = [entry.removesuffix(".npy") for entry in archive.namelist()]
        if not any(entry.endswith(".npy") for entry in archive.namelist()):
            raise ValueError(_NO_WORKBOOKS)
        entries = dict(zip(map(str.lower, names), archive.infolist(), strict=True))
        if not {"p", "r"} <= entries.keys():
            raise ValueError(f"a model needs the arrays P and R, but this has {listing(names, 8)}")
        wanted = {key: entries[key] for key in ("p", "r", *_OPTIONAL) if key in entries}
        sizes, shapes = {}, {}
        for key, entry in wanted.items():
            with archive.open(entry) as file:
                shapes[key], _, dtype = _header(file, entry)
            # Numbers count as the floats that they become.
            sizes[key] = abs(math.prod(shapes[key])) * max(dtype.itemsize, 8)
        limits.check_bytes("the file", sum(sizes.values()))
        stored = path.stat().st_size
        # Only a matrix that is nearly all zeros, or one value, packs so well.
        packed = sum(sizes.values()) > max(_SPARSE_FROM, _SPARSE_RATIO * stored)
        large = [key for key in "pr" if packed and len(shapes[key]) == 3]
        held = sum(size for key, size in sizes.items() if key not in large)
        limits.check_unpacked("the file", held, stored, _REMEDY)
        arrays: dict[str, Any] = {}
        for key in sorted(wanted, key=large.__contains__):
            with archive.open(wanted[key]) as file:
                if key not in large:
                    arrays[key] = npy.read_array(file, allow_pickle=False)
                    continue
                by_action = "asn" in arrays.get("axes", np.array("")).ravel().tolist()
                support = arrays["p"] if key == "r" and "p" in large else None
                if key == "r" and len(shapes["p"]) == 3 and shapes["p"] != shapes["r"]:
                    raise ValueError(f"R has shape {shapes['r']}, but P has {shapes['p']}")
                arrays[key] = _sparse(file, wanted[key], by_action, support, stored)
        return arrays


def _header(file: IO[bytes], entry: zipfile.ZipInfo) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The array's shape, whether it is in Fortran order, and its type."""
    first = npy.read_magic(file) == (1, 0)
    header = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    if header[2].hasobject:
        raise ValueError(
            f"{entry.filename.removesuffix('.npy')} holds Python objects, which are never loaded. "
            "Save it as a dense array of numbers"
        )
    return header


def _sparse(
    file: IO[bytes], entry: zipfile.ZipInfo, by_action: bool, support: Any, stored: int
) -> Any:
    """A large P or R as a CSR matrix, read in pieces so that memory follows its non-zeros.

    Finite entries outside the `support`, which is P, are left out: they are never paid.
    """
    from scipy.sparse import csr_array

    shape, fortran, dtype = _header(file, entry)
    if dtype.kind not in "biuf" or shape[int(by_action)] != shape[2]:
        wanted = "(A, S, S)" if by_action else '(S, A, S), or (A, S, S) with axes="asn"'
        name = entry.filename.removesuffix(".npy")
        raise ValueError(f"{name} has shape {shape} and type {dtype}, but must be numbers {wanted}")
    size = math.prod(shape)
    order: Literal["C", "F"] = "F" if fortran else "C"
    if support is not None:
        rows, columns = support.nonzero()
        possible = np.ravel_multi_index((*np.divmod(rows, shape[1]), columns), shape, order=order)
        possible.sort()
    places, values, count = [], [], 0
    for start in range(0, size, _PIECE):
        length = min(_PIECE, size - start)
        if len(data := file.read(length * dtype.itemsize)) < length * dtype.itemsize:
            raise EOFError(f"{entry.filename} ends early")
        piece = np.frombuffer(data, dtype)
        kept = piece != 0 if support is None else ~np.isfinite(piece)
        if support is not None:
            kept[possible[slice(*np.searchsorted(possible, (start, start + length)))] - start] = (
                True
            )
        places.append(np.flatnonzero(kept) + start)
        values.append(piece[kept].astype(np.float64))
        count += len(values[-1])
        limits.check_unpacked("the file", 32 * count, stored, _REMEDY)
    first, second, successor = np.unravel_index(np.concatenate(places), shape, order=order)
    entries = np.concatenate(values), (first * shape[1] + second, successor)
    return csr_array(entries, (shape[0] * shape[1], shape[2]))
