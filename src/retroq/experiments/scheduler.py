"""Hands jobs to an executor in batches, and takes in what comes back."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait

from retroq.experiments.executors import Executor
from retroq.experiments.results import Batch, Finished, Trouble, blank

_AHEAD = 2
"""Batches in hand for each worker, so that none waits for its next."""
_DIED = Trouble("failed", "its worker process died, as from a crash or a lack of memory")


class Scheduler:
    """`keep` is given the batches that finished since its last call, in the calling thread."""

    def __init__(
        self,
        executor: Executor,
        n_marks: int,
        keep: Callable[[list[Finished]], None],
        stop: threading.Event,
    ) -> None:
        self.executor, self.n_marks, self.keep, self.stop = executor, n_marks, keep, stop
        self.waiting: deque[Batch] = deque()
        self.running: dict[Future[Finished], Batch] = {}
        self.left = 0
        self.job_seconds: dict[int, float] = {}
        self._size, self._counted = 1, -math.inf

    def run(self, batches: Iterable[Batch]) -> None:
        """The variants advance side by side, so a sweep that is stopped still has paired seeds."""
        for batch in batches:
            self._queue(batch)
        while (self.waiting or self.running) and not self.stop.is_set():
            if time.monotonic() - self._counted > 2:  # A cluster may grow or shrink.
                self._size, self._counted = self.executor.size, time.monotonic()
            while self.waiting and len(self.running) < _AHEAD * self._size:
                batch = self._next()
                self.running[self.executor.submit(batch)] = batch
            finished: list[Finished] = []
            try:
                for future in wait(self.running, 0.1, FIRST_COMPLETED).done:
                    finished += self._collect(future)
            finally:
                self.keep(finished)

    def close(self) -> None:
        self.executor.close()
        done = [future for future in self.running if future.done() and not future.cancelled()]
        self.keep([future.result() for future in done if future.exception() is None])

    def _queue(self, batch: Batch) -> None:
        if batch.seeds:
            self.waiting.append(batch)
            self.left += len(batch.seeds)

    def _next(self) -> Batch:
        """As many jobs as fill the executor's pace, but fewer near the end, to end together."""
        variant, seeds = self.waiting.popleft()
        fitting = self.executor.pace / max(self.job_seconds.get(variant, math.inf), 1e-6)
        size = max(1, int(min(fitting, self.left / (_AHEAD * self._size))))
        self.left -= len(seeds)
        self._queue(Batch(variant, seeds[size:]))
        return Batch(variant, seeds[:size])

    def _collect(self, future: Future[Finished]) -> list[Finished]:
        variant, seeds = self.running.pop(future)
        try:
            finished = future.result()
        except CancelledError as error:
            raise ConnectionError("the cluster dropped the work: is its scheduler up?") from error
        except self.executor.deaths:
            if len(seeds) > 1:  # Each again on its own, to find the one that crashes.
                for seed in seeds:
                    self._queue(Batch(variant, [seed]))
            elif not self.stop.is_set():
                return [Finished(variant, seeds, blank(1, self.n_marks), {seeds[0]: _DIED})]
            return []
        if not finished.troubles or variant in self.job_seconds:
            known = self.job_seconds.get(variant, 0.0)
            self.job_seconds[variant] = max(finished.seconds / len(seeds), known / 2)
        return [finished]
