"""What `compare` returns, and the tables, figure and page that are saved from it."""

import os
from collections.abc import Callable
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from retroq.experiments import storage, summary
from retroq.experiments.ranking import ComparisonData
from retroq.experiments.report import charts_of, grid_charts, report_of, title_of
from retroq.io.folders import COMPARISON_FILES, TABLES, OutputFolder
from retroq.io.writing import write_csv
from retroq.reports.charts import Chart
from retroq.reports.markup import document

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure


def _frame(name: str, *arguments: object) -> "pl.DataFrame":
    """Polars is slow to import, and the verdict does not need it."""
    return getattr(import_module("retroq.experiments.tables"), name)(*arguments)


class Comparison(ComparisonData):
    """Every job's results, and what they show. Each table is worked out when first asked for."""

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Comparison":
        """A saved comparison, or as much as is done of one that was stopped or is still running."""
        return cls(*storage.read(folder))

    @cached_property
    def verdict(self) -> str:
        return summary.verdict(self)

    @cached_property
    def table(self) -> "pl.DataFrame":
        """A row for each job: its method, settings and seed, and how it ended."""
        return _frame("jobs_table", self.design, self.outcomes)

    @cached_property
    def curves(self) -> "pl.DataFrame":
        """A row for each point on each job's learning curve."""
        return _frame("curves_table", self.design, self.outcomes)

    @cached_property
    def summary(self) -> "pl.DataFrame":
        """A row for each method and measure: the IQM over the scoring seeds, and its interval."""
        return _frame("standings_table", self.finals)

    @cached_property
    def tuning(self) -> "pl.DataFrame":
        """As `summary`, for every point of the grid, on the seeds that picked among them."""
        return _frame("standings_table", self.trials)

    @cached_property
    def differences(self) -> "pl.DataFrame":
        """A row for each measure and pair of methods, the better first; of many, the best's."""
        return _frame("differences_table", self.finals)

    @cached_property
    def charts(self) -> list[Chart]:
        return charts_of(self.finals)

    def plot(self, *, grid: bool = False) -> "Figure":
        """The learning curves with their bands, or with `grid` the results against a setting."""
        from retroq.reports.figures import figure_of

        return figure_of(self.design.name, grid_charts(self.trials) if grid else self.charts)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write to a folder, which must not hold a result unless `overwrite` is set."""
        with OutputFolder(folder, overwrite, COMPARISON_FILES, self.inputs) as out:
            storage.begin(out, self.design, self.outcomes)
            publish(out, self)

    def _repr_html_(self) -> str:
        return report_of(self, self.charts)

    def __repr__(self) -> str:
        return f"Comparison({self.design.name!r}, {len(self.outcomes.rows):,} jobs)"

    def __str__(self) -> str:
        return summary.as_text(self)


def publish(folder: OutputFolder, comparison: Comparison) -> None:
    """The tables, the figure and the page, all of which follow from the journal."""
    writers: dict[str, Callable[[Path], object]] = {}
    for name in TABLES:
        if not (frame := getattr(comparison, name)).is_empty():
            columns = {c.name: c.to_numpy() if c.dtype.is_float() else c.to_list() for c in frame}
            writers[f"{name}.parquet"] = frame.write_parquet
            writers[f"{name}.csv"] = partial(write_csv, columns=columns)
    if comparison.charts:
        writers["figure.pdf"] = comparison.plot().savefig
    page = document(title_of(comparison.design), report_of(comparison, comparison.charts))
    writers["report.html"] = lambda file: file.write_text(page, encoding="utf-8")
    folder.write(writers)
