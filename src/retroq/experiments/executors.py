"""The workers of one machine: threads where jobs let go of Python's lock, or else processes."""

import os
import queue
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import loky

from retroq.experiments.results import Batch, Finished
from retroq.experiments.worker import Worker, Workload

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
_MAY_GROW = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
"""Otherwise Loky takes JAX or a large buffer for a leak, and replaces the worker."""
JAX_PREALLOCATES = "XLA_PYTHON_CLIENT_PREALLOCATE"
"""Unless this is false, each process that starts JAX takes 75% of a GPU's memory."""
_GRACE_SECONDS = 0.5
_LOCKED_STEPS = 10_000
"""A job holds Python's lock for about as long as so many compiled steps take."""
_WORTH_PROCESSES = 50_000
"""With fewer jobs, processes take longer to start than threads spend waiting for the lock."""
_worker: Worker
"""That of a worker process."""


@contextmanager
def sharing_the_gpu() -> Iterator[None]:
    """For this process, which builds each network once, and the workers that it starts."""
    was_set = JAX_PREALLOCATES in os.environ
    os.environ.setdefault(JAX_PREALLOCATES, "false")
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop(JAX_PREALLOCATES, None)


class Executor:
    size: int
    pace: float
    """The seconds that a batch should take: long beside its dispatch, and little to lose."""
    deaths: tuple[type[BaseException], ...] = ()
    """What a batch raises if its worker died."""
    note = ""

    def submit(self, batch: Batch) -> Future[Finished]:
        raise NotImplementedError

    def close(self) -> None:
        """Stop all work. Whatever can still be had is then in the futures."""
        raise NotImplementedError


class Threads(Executor):
    """Daemons, unlike `ThreadPoolExecutor`'s, so that Ctrl-C need not wait for a long call."""

    pace = 0.05

    def __init__(self, workload: Workload, size: int, note: str = "") -> None:
        self.size, self.note, self.worker = size, note, Worker(workload)
        self.waiting: queue.SimpleQueue[tuple[Batch, Future[Finished]] | None] = queue.SimpleQueue()
        self.threads = [threading.Thread(target=self._serve, daemon=True) for _ in range(size)]
        for thread in self.threads:
            thread.start()

    def _serve(self) -> None:
        while (item := self.waiting.get()) and not self.worker.stop.is_set():
            batch, future = item
            try:
                future.set_result(self.worker.run(batch))
            except BaseException as error:
                future.set_exception(error)

    def submit(self, batch: Batch) -> Future[Finished]:
        future: Future[Finished] = Future()
        self.waiting.put((batch, future))
        return future

    def close(self) -> None:
        self.worker.stop.set()
        for _ in self.threads:
            self.waiting.put(None)
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self.threads:
            thread.join(max(0, deadline - time.monotonic()))


class Processes(Executor):
    """Each has a pool to itself, so that a crash costs only the batch that it was running.

    Loky starts them afresh, without forking and without importing the user's script again.
    """

    pace = 0.1
    deaths = (BrokenExecutor,)

    def __init__(self, workload: Workload, size: int) -> None:
        import cloudpickle

        self.size, self.pickled = size, cloudpickle.dumps(workload)
        self.drivers, self.closed = ThreadPoolExecutor(size), False
        self.pools: list[Any] = [None] * size
        self.idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        try:
            for place, _ in enumerate(self.drivers.map(self._start, range(size))):
                self.idle.put(place)
        except BaseException:
            self.close()
            raise

    def _start(self, place: int) -> None:
        pool = self.pools[place] = loky.ProcessPoolExecutor(1, env=_ONE_THREAD | _MAY_GROW)
        if self.closed:  # By Ctrl-C, too early to have seen this pool.
            pool.shutdown()
        pool.submit(_set_up, self.pickled, os.getpid()).result()

    def submit(self, batch: Batch) -> Future[Finished]:
        return self.drivers.submit(self._drive, batch)

    def _drive(self, batch: Batch) -> Finished:
        place = self.idle.get()
        try:
            return self.pools[place].submit(_work, batch).result()
        except BrokenExecutor:
            if not self.closed:
                self._start(place)
            raise
        finally:
            self.idle.put(place)

    def close(self) -> None:
        self.closed = True
        self.drivers.shutdown(wait=False, cancel_futures=True)
        for pool in filter(None, self.pools):
            pool.shutdown(kill_workers=True)
        self.drivers.shutdown()


def _set_up(pickled: bytes, parent: int) -> None:
    import cloudpickle

    global _worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    _worker = Worker(cloudpickle.loads(pickled))


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _work(batch: Batch) -> Finished:
    return _worker.run(batch)


def local_executor(workload: Workload, workers: int | None, n_jobs: int) -> Executor:
    design, size = workload.design, min(workers or loky.cpu_count(), n_jobs)
    if workload.obstacle:
        note = (
            f"The env cannot be copied ({workload.obstacle}), so the jobs took turns on it on one "
            "core, and any state that it keeps across resets passed from job to job."
        )
        return Threads(workload, 1, note)
    crowded = n_jobs >= _WORTH_PROCESSES and size * _LOCKED_STEPS > design.eval_steps[-1]
    if size == 1 or (all(variant.compiled for variant in design.variants) and not crowded):
        return Threads(workload, size)
    try:
        return Processes(workload, size)
    except Exception as error:
        why = f"{type(error).__name__}: {error}".splitlines()[0]
        return Threads(
            workload, 1, f"The jobs ran on one core: no process could take them ({why})."
        )
