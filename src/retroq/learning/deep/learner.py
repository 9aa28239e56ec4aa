"""The one loop's methods, with a network as the Q-function."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from retroq.arrays import Array
from retroq.compiled import Callback
from retroq.functions.learned import Learned
from retroq.functions.network import Network, NetworkSpec, forward_of
from retroq.functions.perceptron import new_perceptron
from retroq.learning import loop
from retroq.learning.deep.acting import Acting, Persistent
from retroq.learning.deep.queue import Queue, new_batches, revise_all
from retroq.learning.deep.states import view_of
from retroq.learning.deep.update import Rule
from retroq.learning.deep.updater import Updater
from retroq.learning.divergence import Diverged
from retroq.learning.learner import Learner
from retroq.learning.parts.draws import streams
from retroq.learning.parts.replay import PICK, Memory
from retroq.learning.parts.targets import Periods, new_periods
from retroq.learning.replaying import ORDERS, Pace
from retroq.learning.samplers.choice import new_sampler
from retroq.learning.schedules import read_behaviour, read_periods, read_step_size
from retroq.learning.settings import Settings
from retroq.problems.log import LogData
from retroq.problems.problem import Problem

STEP_SIZE = 3e-3
OWN_STEP_SIZE = 1e-3  # A user's model may lack the LayerNorm that makes larger steps safe.
PERIOD = 32
BATCH = 64
WINDOW = 16
REPLAY_RATIO = 0.25
CAPACITY = 100_000
EXPLORATION = [1.0, 0.02, 10_000]
FINITE_EXPLORATION = [1.0, 0.3, 10_000]  # As in a table, each pair has to be tried for itself.
PERSISTENCE = 8
SMOOTHING = 0.1
DIFFUSION = 0.5
_BUFFER_BYTES = 2**30  # The default buffer holds no more.
_NO_REPLAY = Pace(window=1, capacity=1, every=1, gap=0, rate=1.0, reuse=False)
_MOST_PICKS = 10**8
_IGNORE_ERRORS = ("q", "periodic", "replay", "forward", "rer", "ebu")


class NetworkLearner(Learner):
    """`q` and `periodic` replay nothing: each transition is a batch of its own."""

    def __init__(self, method: str, problem: Problem, settings: Settings, seed: int) -> None:
        data_rng, acting_rng, replay_rng, weights_rng = streams(seed, 4)
        space, self.points = view_of(problem)
        network, rescale = settings.take("network"), settings.take("rescale", True)
        key = int(weights_rng[0]) >> 33
        self.design = NetworkSpec(network, space, len(problem.actions), rescale, key)
        self.generalises = not (isinstance(problem, LogData) and space.leaves[0].categorical)
        pace, batch = _NO_REPLAY, 1
        if method in ORDERS:
            room = max(1000, _BUFFER_BYTES // (space.size * space.dtype.itemsize))
            pace = Pace.read(settings, WINDOW, min(CAPACITY, room), REPLAY_RATIO)
            batch = settings.take("batch", BATCH)
        self.sampler = new_sampler(
            problem,
            settings,
            data_rng,
            generalises=self.generalises,
            lifetime=pace.lifetime,
            stretch=pace.window,
        )
        self._callbacks = Callback(self._flush), Callback(self._evaluate)
        memory = pace.memory(method if method in ORDERS else "replay", settings, replay_rng)
        self.queue = self._new_queue(memory, batch, _periods(method, problem, settings), settings)
        self.updater = updater = self._new_updater(method, settings)
        self.acting = self._new_acting()
        self._sent = None if method in _IGNORE_ERRORS else np.zeros_like(self.queue.positions)
        actor = self._new_actor(settings, acting_rng)
        self.parts = actor, self.queue, updater.state, updater.mean, updater.done, self._sent

    def _new_queue(self, memory: Memory, batch: int, periods: Periods, settings: Settings) -> Queue:
        sampler, design = self.sampler, self.design
        if isinstance(settings.given.get("step_size"), str):
            raise ValueError("a network's step_size is a number, or (β, λ) for β/(λ+t)")
        if batch * len(memory.picks) > _MOST_PICKS:
            raise ValueError(f"batch times window must be at most {_MOST_PICKS:,}")
        batches = new_batches(batch, design.width, design.n_actions)
        step_size = OWN_STEP_SIZE if callable(design.network) else STEP_SIZE
        return Queue(
            memory,
            np.zeros((batch, len(memory.picks)), PICK),
            batches,
            np.zeros(batches.paid.shape, np.uint32),
            np.zeros(1, np.int64),
            sampler.observations if self.points is None else self.points,
            sampler.available,
            design.inputs,
            np.array([1.0, 0.0]),
            design.rescale,
            periods,
            read_step_size(settings, sampler, step_size, 1.0),
            sampler.problem.gamma,
            self._callbacks[0].address,
        )

    def _new_updater(self, method: str, settings: Settings) -> Updater:
        model, diffuses = self.design.model, method == "ebu"
        double = method != "q" and settings.take("double", True)
        rule = Rule(model, settings.take("optimiser", "adam"), double, diffuses)
        weights = model.first_weights(self.design.seed, self.design.space.size)
        return Updater(
            rule,
            rule.first_state(weights, self.queue.positions.shape),
            huber=settings.take("huber") or np.inf,
            diffusion=settings.take("diffusion", DIFFUSION) if diffuses else 0.0,
            smoothing=settings.take("smoothing", SMOOTHING),
        )

    def _new_acting(self) -> Acting:
        design, queue, sizes = self.design, self.queue, self.design.model.sizes
        self._on_device: Any = None
        return Acting(
            np.zeros(design.n_actions),
            np.zeros(1, np.int64),
            queue.available,
            queue.observations,
            design.inputs,
            new_perceptron(sizes or (design.width,), self.updater.state.online.copy()),
            0 if sizes else self._callbacks[1].address,
        )

    def _new_actor(self, settings: Settings, rng: Array) -> Persistent:
        sampler, lanes = self.sampler, len(self.sampler.walks)
        exploration = EXPLORATION if self.points is None else FINITE_EXPLORATION
        return Persistent(
            read_behaviour(settings, sampler, self.acting, exploration, rng),
            settings.take("persistence", PERSISTENCE) if sampler.acts else 1,
            sampler.walks,
            np.zeros((lanes, 2), np.int64),
            np.array([lanes - 1]),
        )

    def _flush(self, *_: int) -> int:
        updater, queue = self.updater, self.queue
        updater.wait()
        self.acting.perceptron.weights[:], self._on_device = updater.state.online, None
        if self._sent is not None:
            if updater.done[0]:
                revise_all(queue.memory.order, self._sent, updater.state.errors)
            self._sent[:] = queue.positions
        updater.start(queue.batches, self._unit)
        return 0

    def _evaluate(self, *_: int) -> int:
        net = self.acting.perceptron
        if self._on_device is None:
            self._on_device = jax.device_put(net.weights.copy())
        values = forward_of(self.design.model)(self._on_device, net.activations)
        self.acting.weights[:] = np.asarray(values)[0]
        return 0

    @property
    def _unit(self) -> float:
        return float(self.queue.payments[0])

    def draw(self, source: Any, steps: int) -> int:
        drawn = loop.run(source, self.parts[0], self.queue, steps)
        for callback in self._callbacks:
            callback.reraise()
        self.updater.wait()
        return drawn

    def snapshot(self) -> Callable[[], Learned]:
        queue = self.queue
        weights = self.updater.answer(queue.batches, int(queue.queued[0]), self._unit)
        if not np.isfinite(weights).all():
            raise Diverged(
                "the run diverged: the network's weights reached infinity. Use a smaller "
                "step_size, or a longer target period"
            )
        network = Network(self.design, weights, queue.inputs.moments.copy(), self._unit)
        if (points := self.points) is None:
            return lambda: Learned(function=network, weights=network.weights)
        available = self.sampler.allowed()
        # Only a log leaves states out of its table.
        function = (
            network if isinstance(self.sampler.problem, LogData) and self.generalises else None
        )
        return self.ending(
            lambda: Learned.greedy(
                network.values(points), available, function=function, weights=network.weights
            )
        )

    def updates(self) -> int:
        return int(self.updater.done[0] + self.queue.queued[0])

    def size(self) -> int:
        finite = 0 if self.points is None else self.sampler.available.size
        return len(self.updater.mean) + finite

    def magnitude(self) -> float:
        """At least one unit, since a user's model may start that far from 0."""
        return float(np.maximum(self.updater.state.largest, 1)) * self._unit

    def default_steps(self) -> int:
        return 200_000


def _periods(method: str, problem: Problem, settings: Settings) -> Periods:
    frozen = None if method == "q" else read_periods(settings, PERIOD, PERIOD, problem.gamma)
    return frozen or new_periods([1])
