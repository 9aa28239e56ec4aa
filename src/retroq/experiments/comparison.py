"""What `compare` returns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

from retroq.experiments import storage, summary
from retroq.experiments.design import Design
from retroq.experiments.ranking import Field, finalists
from retroq.experiments.report import charts_of, grid_charts, report_of
from retroq.experiments.results import JobResults
from retroq.reports.charts import Chart

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure


def _frame(name: str, *arguments: object) -> "pl.DataFrame":
    """Polars is slow to import, and the verdict does not need it."""
    return getattr(import_module("retroq.experiments.tables"), name)(*arguments)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Every job's results, and what they show. Each table is worked out when first asked for."""

    design: Design
    outcomes: JobResults
    notes: Sequence[str] = ()

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Comparison":
        """A saved comparison, or as much as is done of one that was stopped or is still running."""
        return cls(*storage.read(folder))

    @cached_property
    def finals(self) -> Field:
        chosen = finalists(self.design, self.outcomes)
        chosen = chosen if len(chosen) == self.design.n_finalists else []
        return Field(self.design, self.outcomes, chosen, self.design.scoring_seeds)

    @cached_property
    def trials(self) -> Field:
        return Field(self.design, self.outcomes, self.design.tuned, self.design.tuning_seeds)

    @property
    def finished(self) -> bool:
        return len(self.finals.seeds) == self.design.seeds

    @cached_property
    def winner(self) -> str | None:
        """The method that is clearly better than every other, with its pick from the grid."""
        field = self.finals
        if not field.seeds or len(field.variants) < 2:
            return None
        best, *level = field.leaders(self.design.measure)
        return None if level else field.labels[best]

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
        """A row for each measure and pair of methods, the better first."""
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
        path = storage.free_folder(folder, overwrite)
        storage.begin(path, self.design, self.outcomes)
        storage.publish(path, self)

    def _repr_html_(self) -> str:
        return report_of(self)

    def __repr__(self) -> str:
        return f"Comparison({self.design.name!r}, {len(self.outcomes.rows):,} jobs)"

    def __str__(self) -> str:
        return summary.as_text(self)
