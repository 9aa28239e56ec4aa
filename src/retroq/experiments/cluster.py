"""The workers of a Dask cluster. Dask places the batches, and moves those whose worker is lost."""

import os
import uuid
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker, WorkerPlugin, get_worker

import retroq
from retroq.experiments.executors import JAX_PREALLOCATES, Executor
from retroq.experiments.results import Batch, Finished
from retroq.experiments.worker import Worker, Workload

_RETRIES = 2
_FEWEST_AHEAD = 8
"""Batches to queue on a cluster that has no workers yet, so that one which scales sees work."""


class _WorkloadPlugin(WorkerPlugin):
    """The scheduler hands a plugin to each worker once, also to those that join later."""

    def __init__(self, workload: Workload) -> None:
        self.pickled, self.version = cloudpickle.dumps(workload), retroq.__version__
        self.worker: Worker | None = None

    def opened(self) -> Worker:
        """Not done in `setup`, which would hold up the worker's heartbeat."""
        if self.version != retroq.__version__:
            raise ValueError(f"a worker has RetroQ {retroq.__version__}, and not {self.version}")
        os.environ.setdefault(JAX_PREALLOCATES, "false")
        self.worker = self.worker or Worker(cloudpickle.loads(self.pickled))
        return self.worker

    def teardown(self, worker: Any) -> None:
        if self.worker:
            self.worker.stop.set()


def _work(name: str, variant: int, seeds: list[int]) -> Finished:
    plugin: Any = get_worker().plugins[name]
    return plugin.opened().run(Batch(variant, seeds))


class Cluster(Executor):
    pace = 0.5
    deaths = (KilledWorker,)

    def __init__(self, workload: Workload, cluster: Any) -> None:
        """A client that was passed in is left open, and as it was."""
        self.name, plugin = f"retroq-{uuid.uuid4().hex}", _WorkloadPlugin(workload)
        with ExitStack() as stack:
            self.client = _client(cluster, stack)
            self.client.register_plugin(plugin, name=self.name)
            stack.callback(self._unregister)
            self.executor = self.client.get_executor(retries=_RETRIES, pure=False)
            stack.callback(self.executor.shutdown, wait=False)
            self._cleanup = stack.pop_all()

    @property
    def size(self) -> int:  # type: ignore[override]
        return sum(self.client.nthreads().values()) or _FEWEST_AHEAD

    def submit(self, batch: Batch) -> Future[Finished]:
        return self.executor.submit(_work, self.name, batch.variant, list(batch.seeds))

    def _unregister(self) -> None:
        with suppress(Exception):  # The scheduler or a worker is gone, and the plugin with it.
            self.client.unregister_worker_plugin(self.name)

    def close(self) -> None:
        self._cleanup.close()


def _client(cluster: Any, stack: ExitStack) -> Client:
    if isinstance(cluster, Client):
        return cluster
    address = getattr(cluster, "scheduler_address", cluster)
    if not isinstance(address, str) or not address:
        raise ValueError(f"cluster must be a Dask client, cluster or address, not {cluster!r}")
    try:
        return stack.enter_context(Client(cluster, set_as_default=False))
    except OSError as error:
        raise ValueError(f"no Dask scheduler answers at {address}: {error}") from error
