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
from retroq.evaluation.evaluator import Evaluator
from retroq.experiments import storage
from retroq.experiments.comparison import Comparison as Comparison
from retroq.experiments.comparison import publish
from retroq.experiments.design import Design, designed, request_to_resume, reusable
from retroq.experiments.executors import Executor, local_executor, sharing_the_gpu
from retroq.experiments.ranking import finalists
from retroq.experiments.results import Batch, Finished, JobResults
from retroq.experiments.scheduler import Scheduler
from retroq.experiments.worker import Workload
from retroq.io.folders import COMPARISON_FILES, OutputFolder, inputs_of
from retroq.io.load import load, reading_again, source_of
from retroq.learning.methods import Method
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
    methods: Iterable[str | Method] | Mapping[str, Mapping[str, Any] | Method] | None = None,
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

    `methods` lists methods, or maps a name of yours to its own `method` and settings. `grid` maps
    settings to the values to try; each method's best is picked on other seeds, and then scored.
    `measure` ranks the methods: gap, value or error. `threshold` is a level of it to be reached.
    Each job is measured at so many `points`, on an env by playing so many `episodes`.

    `workers` is the number of cores, all by default. `cluster` is a Dask client or a scheduler's
    address. Jobs are written to `out` as they finish, and `resume` runs only those still missing.
    `progress(done, total)` counts jobs. Ctrl-C raises `Stopped`.
    """
    terms = {"seeds": seeds, "steps": steps, "measure": measure, "threshold": threshold}
    grid = {k: _listed(v) for k, v in grid.items()} if isinstance(grid, Mapping) else grid
    methods = [methods] if isinstance(methods, str | Method) else _listed(methods)
    request = given(methods=methods, grid=grid, **terms, points=points, episodes=episodes)
    request |= given(**settings)
    reading = given(env_args=env_args, columns=columns, ends=ends, episode=episode)
    if workers is not None and cluster is not None:
        raise ValueError("a cluster brings its own workers: leave out `workers`")
    workers = None if workers is None else count("workers", workers, high=4096)
    with ExitStack() as stack:
        folder, inputs = None, inputs_of(problem, reading)
        if isinstance(resume, str | os.PathLike):
            out, overwrite = out or resume, overwrite or _goes_on_in(resume, out or resume)
        if out is not None:
            folder = stack.enter_context(OutputFolder(out, overwrite, COMPARISON_FILES, inputs))
        if earlier := _opened(resume, can_start=methods is not None):
            request = request_to_resume(earlier.design, request)
            gamma = earlier.design.gamma if gamma is None else gamma
            reading = reading_again(problem, reading, earlier.design.source)
        evaluator = Evaluator(load(problem, gamma, **reading))
        stack.enter_context(sharing_the_gpu())
        design, declared = designed(evaluator, request, source_of(problem, reading))
        workload = Workload.of(evaluator, design, declared)
        outcomes = reusable(earlier.design, design, earlier.outcomes) if earlier else JobResults()
        executor = _executor(workload, workers, cluster, max(1, design.n_jobs - len(outcomes.rows)))
        comparison = Comparison(design, outcomes, [executor.note] * bool(executor.note), inputs)
        return _carry_out(comparison, executor, folder, progress)


def _listed(values: Any) -> Any:
    is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    return [x.item() if isinstance(x, np.generic) else x for x in values] if is_list else values


def _goes_on_in(resume: Folder, out: Folder) -> bool:
    source = Path(resume).expanduser()
    return (source / storage.RECORD).exists() and source.resolve() == Path(
        out
    ).expanduser().resolve()


def _opened(resume: Comparison | Folder | None, can_start: bool) -> Comparison | None:
    """A folder that holds none yet starts one, so one command serves a job that is restarted."""
    if resume is None or isinstance(resume, Comparison):
        return resume
    is_empty = not (Path(resume).expanduser() / storage.RECORD).exists()
    return None if can_start and is_empty else Comparison.load(resume)


def _executor(workload: Workload, workers: int | None, cluster: Any, n_jobs: int) -> Executor:
    if cluster is not None and workload.obstacle:
        why = f"the env cannot be copied ({workload.obstacle})"
        warnings.warn(f"{why}, so it runs here. For the cluster, give its id", stacklevel=3)
    if cluster is None or workload.obstacle:
        return local_executor(workload, workers, n_jobs)
    try:
        from retroq.experiments.cluster import Cluster
    except ModuleNotFoundError as error:
        raise ValueError("a cluster needs Dask: in the checkout, pip install '.[dask]'") from error
    return Cluster(workload, cluster)


def _missing(design: Design, outcomes: JobResults) -> list[Batch]:
    """The jobs that can be run now. Those of a pick follow once its tuning is done."""
    wanted = [(variant, design.tuning_seeds) for variant in design.tuned]
    wanted += [(variant, design.scoring_seeds) for variant in finalists(design, outcomes)]
    batches = [Batch(v, [s for s in seeds if (v, s) not in outcomes.rows]) for v, seeds in wanted]
    return [batch for batch in batches if batch.seeds]


def _carry_out(
    comparison: Comparison,
    executor: Executor,
    folder: OutputFolder | None,
    progress: Callable[[int, int], None] | None,
) -> Comparison:
    """Run the jobs that the comparison lacks, and add them to it."""
    design, outcomes, journal = comparison.design, comparison.outcomes, None

    def keep(batches: list[Finished]) -> None:
        batches = [batch for batch in batches if batch.seeds]
        if journal and batches:
            journal.append(batches)
        for batch in batches:
            outcomes.add(batch)
            if progress:
                progress(min(len(outcomes.rows), design.n_jobs), design.n_jobs)

    with (
        interrupts.deferred() as stop,
        ExitStack() as files,
        closing(Scheduler(executor, len(design.eval_steps), keep, stop)) as scheduler,
    ):
        if folder:
            journal = files.enter_context(
                closing(storage.Journal(storage.begin(folder, design, outcomes)))
            )
        while not stop.is_set() and (batches := _missing(design, outcomes)):
            scheduler.run(batches)
    if folder:
        publish(folder, comparison)
    if stop.is_set():
        raise Stopped(comparison)
    return comparison
