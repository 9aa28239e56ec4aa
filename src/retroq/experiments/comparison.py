"""What `compare` returns, and the tables, figure and page that are saved from it."""

import os
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from retroq.experiments import storage, summary
from retroq.experiments.ranking import ComparisonData
from retroq.experiments.report import charts_of, grid_charts, report_of, title_of
from retroq.io.folders import TABLES, staging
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
        return charts_of(self.plotted)

    def plot(self, *, grid: bool = False) -> "Figure":
        """The learning curves with their bands, or with `grid` the results against a setting."""
        from retroq.reports.figures import figure_of

        if grid:
            return figure_of(self.design.name, grid_charts(self.trials))
        shown, n_finalists = len(self.plotted.variants), len(self.finals.variants)
        title = self.design.name + f": the best {shown} of {n_finalists}" * (shown < n_finalists)
        return figure_of(title, self.charts)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write to a folder, which must not hold a result unless `overwrite` is set."""
        path = storage.free_folder(folder, overwrite)
        storage.begin(path, self.design, self.outcomes)
        publish(path, self)

    def _repr_html_(self) -> str:
        return report_of(self)

    def __repr__(self) -> str:
        return f"Comparison({self.design.name!r}, {len(self.outcomes.rows):,} jobs)"

    def __str__(self) -> str:
        return summary.as_text(self)


def publish(path: Path, comparison: Comparison) -> None:
    """The tables, the figure and the page, all of which follow from the journal."""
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
