"""Writing a folder of results so that a failure loses nothing."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from retroq.io.writing import move_in

RESULT_FILES = ("run.json", "comparison.json", "policy.csv", "curve.csv", "log.csv", "report.html")
TABLES = ("table", "curves", "summary", "differences", "tuning")
COMPARISON_FILES = (
    "comparison.json",
    "report.html",
    "figure.pdf",
    *(f"{name}.{ending}" for name in TABLES for ending in ("csv", "parquet")),
)
# An exported log.csv is left alone, since it may be the very file that is being learned from.
_RUN_FILES = ("run.json", "policy.csv", "curve.csv", "report.html")
_STAMPED = re.compile(r"(arrays|design|jobs)-[0-9a-f]{12}\.(npz|log)")
_DRAFT = ".retroq-draft-"


def check_free(
    folder: str | os.PathLike[str], overwrite: bool, names: tuple[str, ...] = RESULT_FILES
) -> Path:
    """Refuse a folder that cannot be written, or that holds an earlier result."""
    path = Path(folder).expanduser()
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise ValueError(f"cannot write to {path}: {nearest} is a file, not a folder")
    if not os.access(nearest, os.W_OK):
        raise ValueError(f"cannot write to {path}: {nearest} is read-only")
    if not overwrite and (found := [name for name in names if (path / name).exists()]):
        raise ValueError(
            f"{path} already holds a result ({found[0]}): choose another folder, or replace it "
            "with overwrite=True (--overwrite)"
        )
    return path


@contextmanager
def staging(folder: Path, last: str) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` once all are on disk, `last` at the end."""
    folder.mkdir(parents=True, exist_ok=True)
    for abandoned in folder.glob(f"{_DRAFT}*"):  # By a process that was killed.
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=folder) as scratch:
        yield Path(scratch)
        drafts = sorted(Path(scratch).iterdir(), key=lambda draft: draft.name == last)
        move_in(drafts, [folder / draft.name for draft in drafts])


@contextmanager
def replacing_result(folder: Path, last: str) -> Iterator[Path]:
    """`staging`, after which what is left of an earlier run or comparison is removed."""
    with staging(folder, last) as draft:
        yield draft
        present = {file.name for file in folder.iterdir()}
        earlier = set(filter(_STAMPED.fullmatch, present))
        for names in (_RUN_FILES, COMPARISON_FILES):
            earlier.update(names if names[0] in present else ())
        earlier -= {file.name for file in draft.iterdir()}
    for name in earlier:
        (folder / name).unlink(missing_ok=True)
