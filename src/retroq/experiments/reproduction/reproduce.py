"""Run every study, and write the figures and the table."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from retroq.experiments.reproduction import contraction, lemmas, orders, periods, rates, samples
from retroq.experiments.reproduction.study import Claim, Study
from retroq.io.folders import OutputFolder
from retroq.io.writing import write_csv

_STUDIES: dict[str, tuple[str, Callable[[bool], Study]]] = {
    "contraction": ("The contraction of a window of replay", contraction.study),
    "lemmas": ("The lemmas on reverse replay", lemmas.study),
    "orders": ("The order of replay", orders.study),
    "rates": ("The rates of periodic Q-learning", rates.study),
    "samples": ("Samples to reach a given error", samples.study),
    "periods": ("Constant and growing periods", periods.study),
}
PAGE, TABLE = "claims.md", "claims.csv"
_INTRODUCTION = """\
# The papers' claims, measured

PQ is Lee and He, *Periodic Q-Learning*. RER is Jiang, Li and Xue, *A Tighter Convergence Proof of
Reverse Experience Replay*. Rows that name neither are RetroQ's corrections and comparisons.

Each verdict is computed from the measurement beside it. A mathematical statement **holds** in the
cases computed, or **does not hold**. An effect is **seen** or **not seen** on the problems run,
which proves nothing about others. A paper's claim is judged against the paper's own baseline, with
no margin of ours: only sampling error counts. Ranges are 95% bootstrap intervals over runs."""
_QUICK = "This was a quick run. Its samples are too few to trust a verdict of seen or not seen."


def reproduce(
    out: str | os.PathLike[str],
    *,
    quick: bool = False,
    overwrite: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[Claim]:
    """Write `claims.md`, `claims.csv` and the figures into a folder, all at once or not at all."""
    names = (PAGE, TABLE, *(f"{name}.png" for name in _STUDIES))
    with OutputFolder(out, overwrite, names) as folder:
        studies = {}
        for name, (_, study) in _STUDIES.items():
            studies[name] = study(quick)
            progress(len(studies), len(_STUDIES))
        claims = [claim for found in studies.values() for claim in found.claims]
        sections = [_section(name, found) for name, found in studies.items()]
        page = "\n\n".join([_INTRODUCTION, *[_QUICK] * quick, *sections])
        columns = dict(zip(Claim._fields, zip(*claims, strict=True), strict=True))
        writers: dict[str, Callable[[Path], object]] = {
            f"{name}.png": partial(found.figure.savefig, dpi=100)
            for name, found in studies.items()
            if found.figure
        }
        writers[TABLE] = partial(write_csv, columns=columns)
        writers[PAGE] = lambda file: file.write_text(f"{page}\n", encoding="utf-8")
        folder.write(writers)
    return claims


def _section(name: str, study: Study) -> str:
    title = _STUDIES[name][0]
    blocks = [f"## {title}", *[f"![{title}]({name}.png)"] * bool(study.figure)]
    rows = [[field.capitalize() for field in Claim._fields], ["---"] * 4, *study.claims]
    return "\n\n".join([*blocks, "\n".join(map(_row, rows))])


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("*", r"\*") for cell in cells) + " |"
