"""A learned network, as a Q-function of observations."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from retroq.arrays import Array, Floats
from retroq.compiled import kernel
from retroq.functions.architectures import BuiltIn, Model, Own, require_jax
from retroq.functions.inputs import Inputs, is_picture, new_inputs, shape_of
from retroq.functions.perceptron import Perceptron, new_perceptron
from retroq.problems.labels import Labels
from retroq.problems.spaces import Space

_AT_ONCE = 2**20  # So many inputs go to JAX in one call.


class NetworkSpec:
    """All of a network but what it learns. `network` is the hidden sizes, or a user's function."""

    def __init__(
        self, network: Any, space: Space, n_actions: int, rescale: bool, seed: int
    ) -> None:
        self.network, self.space, self.n_actions = network, space, n_actions
        self.rescale, self.seed = rescale, seed
        self.inputs = new_inputs(space, rescale)
        self.width = int(self.inputs.columns[-1])
        shape = shape_of(space, self.inputs)
        self.model: Model
        if callable(network):
            self.model = Own(network, shape, n_actions, seed)
        else:
            convolves = bool(network) and len(shape) > 1 and is_picture(space.leaves[0])
            self.model = BuiltIn(shape, tuple(network), n_actions, convolves)


@lru_cache(maxsize=8)
def forward_of(model: Model) -> Callable[..., Any]:
    require_jax()
    import jax

    return jax.jit(model.apply)


class Network:
    """Q is `unit` times the model's output. An MLP runs without JAX."""

    kind = "network"

    def __init__(self, spec: NetworkSpec, flat: Array, moments: Array, unit: float) -> None:
        self.spec, self.flat, self.unit = spec, flat, unit
        self.inputs = spec.inputs._replace(moments=moments)
        self.weights = spec.model.unpack(flat)

    def __call__(self, observation: Any) -> Floats:
        flat = self.spec.space.flatten(observation)
        if not np.isfinite(flat).all():
            raise ValueError(f"the observation {observation!r} is not finite")
        return self.values(flat[None])[0]

    def values(self, observations: Array) -> Floats:
        """(n, actions) values of (n, size) flat observations."""
        rows = np.array(observations, np.float64, order="C")
        values = np.empty((len(rows), self.spec.n_actions))
        self._evaluate(rows, values)
        values *= self.unit
        return values

    @cached_property
    def _evaluate(self) -> Callable[[Floats, Floats], None]:
        if (sizes := self.spec.model.sizes) is None:
            return self._through_jax
        inputs, flat, table = self.inputs, self.flat, np.empty((2, 2))
        run = _tabulate.specialised(inputs, new_perceptron(sizes, flat), table, table)
        # Each call has its own activations, so that threads can share a run.
        return lambda rows, values: run(inputs, new_perceptron(sizes, flat), rows, values)

    @cached_property
    def _on_device(self) -> Any:
        import jax

        return jax.device_put(self.flat)

    def _through_jax(self, rows: Floats, values: Floats) -> None:
        forward, most = forward_of(self.spec.model), max(1, _AT_ONCE // self.spec.width)
        for first in range(0, len(rows), most):
            some = rows[first : first + most]
            x = np.empty((len(some), self.spec.width), np.float32)
            _present_all(self.inputs, some, x)
            values[first : first + most] = forward(self._on_device, x)

    def saved(self) -> tuple[dict[str, Any], dict[str, Array]]:
        spec = self.spec
        description = {
            "hidden": None if callable(spec.network) else list(spec.network),
            "space": spec.space.to_json(),
            "rescale": spec.rescale,
            "seed": spec.seed,
            "unit": self.unit,
        }
        return description, {"weights": self.flat, "moments": self.inputs.moments}


@kernel
def _tabulate(inputs: Inputs, perceptron: Perceptron, rows: Floats, values: Floats) -> None:
    for row in range(len(rows)):
        inputs.present(rows[row], perceptron.activations[0, : perceptron.sizes[0]])
        perceptron.propagate(values[row])


@kernel
def _present_all(inputs: Inputs, rows: Floats, x: Array) -> None:
    for row in range(len(rows)):
        inputs.present(rows[row], x[row])


def load(
    description: dict[str, Any],
    arrays: dict[str, Array],
    actions: Labels,
    own: Callable[..., Any] | None,
) -> Network:
    """`own` is the function that builds the user's model, which no file can hold."""
    network = own if description["hidden"] is None else description["hidden"]
    if network is None:
        raise ValueError("this run used your own network: call load_run(path, function=network)")
    space = Space.from_json(description["space"])
    spec = NetworkSpec(network, space, len(actions), description["rescale"], description["seed"])
    flat, moments = arrays["weights"].astype(np.float32), arrays["moments"].astype(np.float64)
    if flat.shape != (spec.model.n_weights,) or moments.shape != spec.inputs.moments.shape:
        raise ValueError("the saved weights do not fit this network")
    return Network(spec, flat, moments, float(description["unit"]))
