"""Comparisons on disk: `comparison.json` holds the design, and names the journal of its jobs."""

import itertools
import os
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

from retroq.experiments import journal
from retroq.experiments.design import Design
from retroq.experiments.results import JobResults
from retroq.experiments.variants import Variant
from retroq.io.folders import (
    COMPARISON_FILES,
    RESULT_FILES,
    TABLES,
    check_free,
    replacing_result,
    staging,
)
from retroq.io.records import opened, write_record

if TYPE_CHECKING:
    from retroq.experiments.comparison import Comparison

RECORD = "comparison.json"
_JOBS_A_LINE = 500


def free_folder(folder: str | os.PathLike[str], overwrite: bool) -> Path:
    return check_free(folder, overwrite, RESULT_FILES + COMPARISON_FILES)


def begin(path: Path, design: Design, outcomes: JobResults) -> Path:
    """Replace any result in the folder, and return the journal to append to."""
    name = f"jobs-{uuid.uuid4().hex[:12]}.log"
    record = {**vars(design), "variants": [vars(variant) for variant in design.variants]}
    with replacing_result(path, last=RECORD) as draft:
        with open(draft / name, "wb") as file:
            for variant, jobs in itertools.groupby(sorted(outcomes.rows), lambda job: job[0]):
                while seeds := [seed for _, seed in itertools.islice(jobs, _JOBS_A_LINE)]:
                    file.write(journal.line_of(outcomes.of(variant, seeds)))
        write_record(draft / RECORD, {"design": record, "journal": name}, "design")
    return path / name


def publish(path: Path, comparison: "Comparison") -> None:
    """The tables, the figure and the page, all of which follow from the journal."""
    from retroq.experiments.report import report_of, title_of
    from retroq.io.writing import write_csv
    from retroq.reports.markup import document

    with staging(path, last="report.html") as draft:
        for name in TABLES:
            if not (frame := getattr(comparison, name)).is_empty():
                frame.write_parquet(draft / f"{name}.parquet")
                columns = {
                    c.name: c.to_numpy() if c.dtype.is_float() else c.to_list() for c in frame
                }
                write_csv(draft / f"{name}.csv", columns)
        if comparison.charts:
            comparison.plot().savefig(draft / "figure.pdf")
        page = document(title_of(comparison.design), report_of(comparison))
        (draft / "report.html").write_text(page, encoding="utf-8")


def read(folder: str | os.PathLike[str]) -> tuple[Design, JobResults]:
    path = Path(folder).expanduser()
    if not (path / RECORD).is_file():
        raise ValueError(f"{path} holds no comparison: there is no {RECORD} in it")
    with opened(path / RECORD) as record:
        variants = [Variant(**variant) for variant in record["design"]["variants"]]
        design = Design(**record["design"] | {"variants": variants})
        return design, journal.read(path / Path(record["journal"]).name)
