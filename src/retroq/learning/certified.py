"""Learning that stops once the gap is proven to be within ε."""

from collections.abc import Callable

from retroq.arrays import Ints
from retroq.evaluation.certificate import CertificateRequest
from retroq.learning.assessment import certificate_of
from retroq.learning.planners.allocation import sample_until_certified
from retroq.learning.planners.directed import Directed
from retroq.learning.trainer import Trainer, marks
from retroq.problems.counts import Counts


def pursue(
    trainer: Trainer,
    promise: CertificateRequest,
    epsilon: float,
    budget: int,
    tick: Callable[[], None],
) -> bool:
    """Learn until certified or out of budget, and say which. `tick` is called as it goes.

    A certificate holds at whichever time a run stops, so looking at it often costs no confidence.
    """
    learner = trainer.learner
    if isinstance(learner, Directed):
        return _direct(trainer, learner, promise, epsilon, budget, tick)

    def is_proven() -> bool:
        return certificate_of(trainer, promise, learner.snapshot()()).gap <= epsilon

    if learner.one_pass or trainer.steps >= budget:
        return is_proven()
    too_few = min(learner.sampler.available.size, budget - 1)
    for mark in marks(max(trainer.steps, too_few), budget):
        for _ in trainer.run_to(mark):
            tick()
        if is_proven():
            return True
    return False


def _direct(
    trainer: Trainer,
    learner: Directed,
    promise: CertificateRequest,
    epsilon: float,
    budget: int,
    tick: Callable[[], None],
) -> bool:
    def draw(times: Ints) -> Counts:
        learner.wanted[:] = times
        if times.any():
            for _ in trainer.advance_to(min(trainer.steps + int(times.sum()), budget)):
                tick()
            trainer.mark()
        counts = learner.sampler.counts()
        assert counts is not None
        return counts

    so_far = draw(learner.wanted)  # A resumed run first finishes the round that it was in.
    rounds = sample_until_certified(
        draw, so_far, trainer.problem.gamma, epsilon=epsilon, budget=budget, **vars(promise)
    )
    return any(certificate.gap <= epsilon for _, certificate, _ in rounds)
