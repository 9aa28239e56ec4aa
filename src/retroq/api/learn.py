"""`rq.learn`: from a problem to a run."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack

from retroq import interrupts
from retroq.api.run import Run
from retroq.checks import given, number
from retroq.io.folders import check_free
from retroq.io.load import load, reading_again, source_of
from retroq.learning.course import Course, unassessed
from retroq.learning.settings import Options

_WORTH_KEEPING = 5.0
"""After so many seconds of learning, a run is saved before it is assessed, which may be stopped."""


class _Stop(Exception):
    """Leaves the loop between two chunks."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C. `run` holds what had been learned, and can be saved or resumed."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"stopped after {run.steps:,} steps; the exception's `run` has the result")
        self.run = run


def learn(
    problem: Any,
    method: str | None = None,
    *,
    steps: float | None = None,
    seed: int | None = None,
    gamma: float | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    reward_range: tuple[float, float] | None = None,
    return_range: tuple[float, float] | None = None,
    env_args: Mapping[str, Any] | None = None,
    columns: Mapping[str, Any] | None = None,
    ends: str | None = None,
    episode: str | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    resume: Run | str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 60.0,
    progress: Callable[[int, int], None] | None = None,
    **settings: Unpack[Options],
) -> Run:
    """Learn a policy from anything that `load` accepts. `method` is "auto" and `seed` 0 by default.

    `steps` counts the transitions drawn. With `epsilon` it is a budget: the run stops as soon as
    its policy is proven to be within ε of optimal, with probability 1 − `delta` (0.05). A
    certificate needs `reward_range` or `return_range`, unless the problem is a model.

    `out` is a folder for the result and, every `checkpoint_seconds`, for a checkpoint. `resume`
    goes on from a run or its folder until `steps` in all. `progress(done, total)` is called as the
    run goes. Ctrl-C raises `Interrupted`, and a run that blows up raises `Diverged`.
    """
    request = given(method=method, seed=seed, steps=steps, epsilon=epsilon, delta=delta)
    request |= given(reward_range=reward_range, return_range=return_range, **settings)
    reading = given(env_args=env_args, columns=columns, ends=ends, episode=episode)
    earlier = None if resume is None else _opened(resume, request)
    if isinstance(resume, str | os.PathLike):
        out = out or resume
        overwrite = overwrite or Path(out).resolve() == Path(resume).resolve()
    if out is not None:
        check_free(out, overwrite)
    if earlier:
        gamma = earlier.gamma if gamma is None else gamma
        reading = reading_again(problem, reading, earlier.source)
    course = Course(load(problem, gamma, **reading), request, source_of(problem, reading), earlier)
    return _carry_out(course, out, number("checkpoint_seconds", checkpoint_seconds, 0), progress)


def _opened(resume: Run | str | os.PathLike[str], request: Mapping[str, Any]) -> Run:
    from retroq.api.run import load_run

    if not isinstance(resume, Run | str | os.PathLike):
        raise ValueError(f"resume must be a run or its folder, not {resume!r}")
    own = next(filter(callable, request.values()), None)
    run = resume if isinstance(resume, Run) else load_run(resume, function=own)
    if run.findings.checkpoint is None:
        raise ValueError(f"a run of {run.method!r} takes no steps, so there is nothing to resume")
    return run


def _carry_out(
    course: Course,
    out: str | os.PathLike[str] | None,
    checkpoint_seconds: float,
    progress: Callable[[int, int], None] | None,
) -> Run:
    saved = time.monotonic()

    def tick() -> None:
        nonlocal saved
        if progress:
            progress(course.trainer.steps, course.total)
        if interrupted.is_set():
            raise _Stop
        if out is not None and time.monotonic() - saved >= checkpoint_seconds:
            unassessed(course.result()).save(out, overwrite=True)
            saved = time.monotonic()

    with interrupts.deferred() as interrupted, suppress(_Stop):
        course.follow(tick)
    run = course.result()
    if out is not None and (interrupted.is_set() or course.trainer.seconds > _WORTH_KEEPING):
        unassessed(run).save(out, overwrite=True)
    if interrupted.is_set():
        raise Interrupted(run)
    if out is not None:
        run.save(out, overwrite=True)
    return run
