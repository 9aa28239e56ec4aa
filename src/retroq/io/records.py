"""A record on disk: a versioned JSON file, which names the file that holds its arrays."""

import io
import json
import math
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from retroq.arrays import Array
from retroq.problems.labels import Labels

FORMAT = 2
_DAMAGE = (
    LookupError,
    TypeError,
    AttributeError,
    EOFError,
    OSError,
    RuntimeError,
    json.JSONDecodeError,
    UnicodeError,
    zipfile.BadZipFile,
)


def write_record(file: Path, record: Mapping[str, Any], prefix: str) -> None:
    """The arrays get a new name each time, so an older record never meets newer arrays."""
    arrays: dict[str, Any] = {}
    name = f"{prefix}-{uuid.uuid4().hex[:12]}.npz"
    encoded = {"format": FORMAT, **encode(record, arrays), "arrays": name}
    np.savez(file.with_name(name), allow_pickle=False, **arrays)
    file.write_text(json.dumps(encoded, indent=1), encoding="utf-8")


@contextmanager
def opened(file: Path) -> Iterator[dict[str, Any]]:
    """A record from `write_record`. Whatever proves to be missing from it is reported as damage."""
    try:
        record = json.loads(file.read_text(encoding="utf-8"))
        if record["format"] not in range(1, FORMAT + 1):
            raise ValueError(
                f"it is in format {record['format']!r}, and this RetroQ reads formats "
                f"1 to {FORMAT}: upgrade RetroQ"
            )
        with zipfile.ZipFile(file.parent / Path(record["arrays"]).name) as archive:
            arrays = {Path(name).stem: _array(archive, name) for name in archive.namelist()}
        yield decode(record, arrays)
    except _DAMAGE as error:
        raise ValueError(
            f"{file} is damaged or was edited: {type(error).__name__}: {error}"
        ) from error
    except ValueError as error:
        raise ValueError(f"cannot open {file}: {error}") from error


def expect(record: Mapping[Any, Any], types: Mapping[Any, Any]) -> None:
    """Inside `opened`: report an entry of the wrong type as damage."""
    for name, kind in types.items():
        if not isinstance(record[name], kind):
            raise TypeError(f"{name} cannot be {record[name]!r:.60}")


def _array(archive: zipfile.ZipFile, name: str) -> Any:
    """Read whole before it is parsed, so that its checksum covers its header too."""
    try:
        return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
    except ValueError as error:
        raise zipfile.BadZipFile(error) from error


_LONG = 100
"""A longer list is set aside too, so that the JSON stays short enough to read."""


class Unsaved:
    """Stands for a user's function, which no file can hold."""

    def __repr__(self) -> str:
        return "<your function>"


def encode(value: Any, arrays: dict[str, Array]) -> Any:
    def aside(array: Array) -> str:
        arrays[name := f"a{len(arrays)}"] = array
        return name

    def as_json(data: Any) -> str:
        return aside(np.frombuffer(json.dumps(data).encode(), np.uint8))

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        return {"$array": aside(value)}
    if isinstance(value, Labels):
        return {"$labels": as_json(value.to_json()), "kind": value.kind}
    if hasattr(value, "tocsr"):
        matrix = value.tocsr()
        parts = [aside(array) for array in (matrix.data, matrix.indices, matrix.indptr)]
        return {"$sparse": parts, "shape": list(matrix.shape)}
    if isinstance(value, Mapping):
        return {key: encode(item, arrays) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        items = [encode(item, arrays) for item in value]
        return {"$list": as_json(items)} if len(items) > _LONG else items
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    return value if value is None or isinstance(value, str | int | float) else {"$unsaved": True}


def decode(value: Any, arrays: Mapping[str, Array]) -> Any:
    match value:
        case {"$array": name}:
            return arrays[name]
        case {"$labels": name, "kind": kind}:
            return Labels.from_json(json.loads(arrays[name].tobytes()), kind)
        case {"$sparse": parts, "shape": shape}:
            from scipy.sparse import csr_array

            return csr_array(tuple(arrays[name] for name in parts), tuple(shape))
        case {"$list": name}:
            return decode(json.loads(arrays[name].tobytes()), arrays)
        case {"$float": text}:
            return float(text)
        case {"$unsaved": _}:
            return Unsaved()
        case dict():
            return {key: decode(item, arrays) for key, item in value.items()}
        case list():
            return [decode(item, arrays) for item in value]
    return value
