"""`rq.compare`: methods × settings × seeds, on any problem."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from retroq import interrupts
from retroq.checks import count, given
from retroq.experiments import storage
from retroq.experiments.comparison import Comparison as Comparison
from retroq.experiments.comparison import publish
from retroq.experiments.design import continued, designed, reusable
from retroq.experiments.executors import Executor, local_executor, sharing_the_gpu
from retroq.experiments.ranking import finalists
from retroq.experiments.results import Batch, Finished, JobResults
from retroq.experiments.scheduler import Scheduler
from retroq.experiments.worker import Workload
from retroq.io.load import load, reading_again, source_of
from retroq.learning.settings import Options

Folder = str | os.PathLike[str]


class Stopped(KeyboardInterrupt):
    """Ctrl-C. `comparison` holds the jobs that were finished, and can be saved or resumed."""

    def __init__(self, comparison: Comparison) -> None:
        done = len(comparison.outcomes.rows)
        super().__init__(f"stopped after {done:,} jobs; the exception's `comparison` has them")
        self.comparison = comparison


def compare(
    problem: Any,
    methods: Iterable[str] | Mapping[str, Mapping[str, Any]] | None = None,
    *,
    seeds: int | None = None,
    steps: float | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    measure: str | None = None,
    threshold: float | None = None,
    points: int | None = None,
    episodes: int | None = None,
    gamma: float | None = None,
    env_args: Mapping[str, Any] | None = None,
    columns: Mapping[str, Any] | None = None,
    ends: str | None = None,
    episode: str | None = None,
    workers: int | None = None,
    cluster: Any = None,
    out: Folder | None = None,
    overwrite: bool = False,
    resume: Comparison | Folder | None = None,
    progress: Callable[[int, int], None] | None = None,
    **settings: Unpack[Options],
) -> Comparison:
    """Run each method on the seeds 0 to `seeds` − 1 (20 by default), as `learn` would.

    `methods` lists names, or maps a name of yours to its own `method` and settings. `grid` maps
    settings to the values to try; each method's best is picked on other seeds, and then scored.
    `measure` ranks the methods: gap, value or error. `threshold` is a level of it to be reached.
    Each job is measured at so many `points`, on an env by playing so many `episodes`.

    `workers` is the number of cores, all by default. `cluster` is a Dask client or a scheduler's
    address. Jobs are written to `out` as they finish, and `resume` runs only those still missing.
    `progress(done, total)` counts jobs. Ctrl-C raises `Stopped`.
    """
    terms = {"seeds": seeds, "steps": steps, "measure": measure, "threshold": threshold}
    grid = {k: _listed(v) for k, v in grid.items()} if isinstance(grid, Mapping) else grid
    methods = [methods] if isinstance(methods, str) else _listed(methods)
    request = given(methods=methods, grid=grid, **terms, points=points, episodes=episodes)
    request |= given(**settings)
    reading = given(env_args=env_args, columns=columns, ends=ends, episode=episode)
    if workers is not None and cluster is not None:
        raise ValueError("a cluster brings its own workers: leave out `workers`")
    workers = None if workers is None else count("workers", workers, high=4096)
    earlier, path = _opened(resume, out, overwrite, can_start=methods is not None)
    if earlier:
        request = continued(earlier.design, request)
        gamma = earlier.design.gamma if gamma is None else gamma
        reading = reading_again(problem, reading, earlier.design.source)
    loaded = load(problem, gamma, **reading)
    with sharing_the_gpu():
        workload = Workload.of(loaded, *designed(loaded, request, source_of(problem, reading)))
        outcomes = JobResults()
        if earlier:
            outcomes = reusable(earlier.design, workload.design, earlier.outcomes)
        return _carry_out(
            workload, outcomes, lambda n: _executor(workload, workers, cluster, n), path, progress
        )


def _listed(values: Any) -> Any:
    is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    return [x.item() if isinstance(x, np.generic) else x for x in values] if is_list else values


def _opened(
    resume: Comparison | Folder | None, out: Folder | None, overwrite: bool, can_start: bool
) -> tuple[Comparison | None, Path | None]:
    """The comparison to go on from, and the folder to write to.

    A folder that holds none yet starts one, so one command serves a job that may be restarted.
    """
    if resume is None or isinstance(resume, Comparison):
        return resume, None if out is None else storage.free_folder(out, overwrite)
    source, target = Path(resume).expanduser(), Path(out or resume).expanduser()
    if can_start and not (source / storage.RECORD).exists():
        return None, storage.free_folder(target, overwrite)
    is_same = source.resolve() == target.resolve()
    return Comparison.load(source), storage.free_folder(target, overwrite or is_same)


def _executor(workload: Workload, workers: int | None, cluster: Any, n_jobs: int) -> Executor:
    if cluster is not None and workload.obstacle:
        why = f"the env cannot be copied ({workload.obstacle})"
        warnings.warn(f"{why}, so it runs here. For the cluster, give its id", stacklevel=5)
    if cluster is None or workload.obstacle:
        return local_executor(workload, workers, n_jobs)
    try:
        from retroq.experiments.cluster import Cluster
    except ModuleNotFoundError as error:
        raise ValueError("a cluster needs Dask: in the checkout, pip install '.[dask]'") from error
    return Cluster(workload, cluster)


def _missing(workload: Workload, outcomes: JobResults) -> list[Batch]:
    """The jobs that can be run now. Those of a pick follow once its tuning is done."""
    design = workload.design
    wanted = [(variant, design.tuning_seeds) for variant in design.tuned]
    wanted += [(variant, design.scoring_seeds) for variant in finalists(design, outcomes)]
    batches = [Batch(v, [s for s in seeds if (v, s) not in outcomes.rows]) for v, seeds in wanted]
    return [batch for batch in batches if batch.seeds]


def _carry_out(
    workload: Workload,
    outcomes: JobResults,
    start_executor: Callable[[int], Executor],
    path: Path | None,
    progress: Callable[[int, int], None] | None,
) -> Comparison:
    design, journal = workload.design, None

    def keep(batches: list[Finished]) -> None:
        batches = [batch for batch in batches if batch.seeds]
        if journal and batches:
            journal.append(batches)
        for batch in batches:
            outcomes.add(batch)
            if progress:
                progress(min(len(outcomes.rows), design.n_jobs), design.n_jobs)

    executor = start_executor(max(1, design.n_jobs - len(outcomes.rows)))
    with (
        interrupts.deferred() as stop,
        ExitStack() as files,
        closing(Scheduler(executor, len(design.marks), keep, stop)) as scheduler,
    ):
        if path:
            journal = files.enter_context(
                closing(storage.Journal(storage.begin(path, design, outcomes)))
            )
        while not stop.is_set() and (batches := _missing(workload, outcomes)):
            scheduler.run(batches)
    comparison = Comparison(design, outcomes, [executor.note] * bool(executor.note))
    if path:
        publish(path, comparison)
    if stop.is_set():
        raise Stopped(comparison)
    return comparison
