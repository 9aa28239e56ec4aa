"""The workers of one machine: threads where jobs let go of Python's lock, or else processes."""

import os
import queue
import signal
import threading
import time
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from typing import Any

import loky

from retroq.experiments.results import Batch, Finished
from retroq.experiments.worker import Worker, Workload

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
_MAY_GROW = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
"""Otherwise Loky takes JAX or a large buffer for a leak, and replaces the worker."""
_LOCKED_STEPS = 10_000
"""A job holds Python's lock for about as long as so many compiled steps take."""
_WORTH_PROCESSES = 50_000
"""With fewer jobs, processes take longer to start than threads spend waiting for the lock."""
_worker: Worker
"""That of a worker process."""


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
    pace = 0.05

    def __init__(self, workload: Workload, size: int, note: str = "") -> None:
        self.size, self.note = size, note
        self.worker, self.pool = Worker(workload), ThreadPoolExecutor(size)

    def submit(self, batch: Batch) -> Future[Finished]:
        return self.pool.submit(self.worker.run, batch)

    def close(self) -> None:
        self.worker.stop.set()
        self.pool.shutdown(cancel_futures=True)


class Processes(Executor):
    """Each has a pool to itself, so that a crash costs only the batch that it was running.

    Loky starts them afresh, without forking and without importing the user's script again.
    """

    pace = 0.1
    deaths = (BrokenExecutor,)

    def __init__(self, workload: Workload, size: int) -> None:
        import cloudpickle

        self.size, self.parcel = size, cloudpickle.dumps(workload)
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
        pool.submit(_settle, self.parcel, os.getpid()).result()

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


def _settle(parcel: bytes, parent: int) -> None:
    import cloudpickle

    global _worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    _worker = Worker(cloudpickle.loads(parcel))


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _work(batch: Batch) -> Finished:
    return _worker.run(batch)


def local_executor(workload: Workload, workers: int | None, n_jobs: int) -> Executor:
    design, size = workload.design, min(workers or loky.cpu_count(), n_jobs)
    if workload.shares_env:
        return Threads(
            workload, 1, "The env cannot be copied, so the jobs took turns at it on one core."
        )
    crowded = n_jobs >= _WORTH_PROCESSES and size * _LOCKED_STEPS > design.marks[-1]
    if size == 1 or (all(variant.compiled for variant in design.variants) and not crowded):
        return Threads(workload, size)
    try:
        return Processes(workload, size)
    except Exception as error:
        why = f"{type(error).__name__}: {error}".splitlines()[0]
        return Threads(
            workload, 1, f"The jobs ran on one core: no process could take them ({why})."
        )
