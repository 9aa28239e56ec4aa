"""The network's update. It runs on JAX's default device."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from retroq.arrays import Array
from retroq.functions.architectures import Model
from retroq.learning.deep.queue import Batches

_OPTIMISERS = {"adam": optax.scale_by_adam(), "sgd": optax.identity()}
_FULL_STEP = 10.0  # In units of reward.
_LEAST_SHARE = 0.03


class State(NamedTuple):
    online: Any
    target: Any
    optimiser: Any
    td_targets: Any
    """Those of the last batch, which ebu carries back."""
    errors: Any
    """Of each transition in the last block, before its update."""
    largest: Any
    """The largest |Q| in the last batch."""


class Steps(NamedTuple):
    """A batch of transitions, as an update rule sees them. Rewards are in the network's unit."""

    state: Any
    action: Any
    reward: Any
    next_state: Any
    next_action: Any


class TargetQ(NamedTuple):
    """Q′ on a batch, with the methods of `parts.updates.TargetQ`."""

    values: Callable[[Any, Any], Any]
    target: Any
    selector: Any
    """The weights that pick the best action: the online ones in double Q-learning."""
    batch: Batches

    def value(self, states: Any, actions: Any) -> Any:
        return _value_of(jnp.broadcast_to(actions, len(states)), self.values(self.target, states))

    def max(self, states: Any) -> Any:
        found = self.values(self.target, states)
        ranked = found if self.selector is self.target else self.values(self.selector, states)
        return _value_of(jnp.where(self._allowed(states), ranked, -jnp.inf).argmax(axis=1), found)

    def mean(self, states: Any) -> Any:
        return self.values(self.target, states).mean(axis=1, where=self._allowed(states))

    def _allowed(self, states: Any) -> Any:
        return self.batch.allowed if states is self.batch.after else self.batch.was_allowed


@dataclass(frozen=True)
class Update:
    """What decides the compiled code."""

    rule: Any
    """The update rule. Its numbers are compiled in."""
    model: Model
    optimiser: str
    double: bool
    diffuses: bool
    kind: type = tuple
    """The rule's class, since tuples of two classes can be equal."""

    def first_state(self, weights: Array, rows: tuple[int, ...]) -> State:
        """On the host. Both optimisers start from zeros, so only their shapes are asked for."""
        shapes = jax.eval_shape(_OPTIMISERS[self.optimiser].init, weights)
        moments = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)
        rest = (np.zeros(shape, np.float32) for shape in (rows[1:], rows, ()))
        return State(weights.copy(), weights.copy(), moments, *rest)

    def td_targets(self, state: State, batch: Batches, diffusion: Any) -> Any:
        def values(weights: Any, inputs: Any) -> Any:
            found = self.model.apply(weights, inputs)
            if not (self.diffuses and inputs is batch.after):
                return found
            share = diffusion * _is_action(batch.sequel, found)
            return found + share * (state.td_targets[:, None] - found)

        q = TargetQ(values, state.target, state.online if self.double else state.target, batch)
        step = Steps(batch.before, batch.chosen, batch.paid, batch.after, batch.next_action)
        return self.rule.td_target(step, batch.discount, q)

    def damped(self, change: Any, td_targets: Any) -> Any:
        """Shrinks the last layer's step while the TD targets are small.

        Adam's steps have one size whatever the error. Those that let Q climb to 100 rewards would
        drown the differences between actions where it stays below one, as with a sparse reward.
        """
        if self.optimiser != "adam":
            return change
        share = (jnp.abs(td_targets).mean() / _FULL_STEP).clip(_LEAST_SHARE, 1)
        is_last = jnp.arange(len(change)) >= len(change) - self.model.n_last
        return change * jnp.where(is_last, share, 1)

    def apply(self, state: State, batch: Batches, row: Any, huber: Any, diffusion: Any) -> State:
        td_targets = self.td_targets(state, batch, diffusion)
        values, pull_back = jax.vjp(lambda w: self.model.apply(w, batch.before), state.online)
        errors = td_targets - _value_of(batch.chosen, values)
        # Minus the slope of the mean Huber loss, which is ½·error² where `huber` is infinite.
        slopes = batch.importance * errors.clip(-huber, huber) / len(errors)
        (ascent,) = pull_back(slopes[:, None] * _is_action(batch.chosen, values))
        change, moments = _OPTIMISERS[self.optimiser].update(ascent, state.optimiser)
        online = state.online + batch.learning_rate * self.damped(change, td_targets)
        target = jnp.where(batch.refreshes, online, state.target)
        errors = state.errors.at[row].set(errors)
        return State(online, target, moments, td_targets, errors, jnp.abs(values).max())


def _is_action(actions: Any, values: Any) -> Any:
    return actions[:, None] == jnp.arange(values.shape[1])


def _value_of(actions: Any, values: Any) -> Any:
    return jnp.where(_is_action(actions, values), values, 0).sum(axis=1)


@lru_cache(maxsize=8)
def compiled(update: Update) -> Callable[..., State]:
    """Makes the first `count` updates of a block. Runs with the same `Update` share the code."""

    def run(state: State, batches: Batches, count: Any, huber: Any, diffusion: Any) -> State:
        def step(row: Any, state: State) -> State:
            batch = Batches(*(array[row] for array in batches))
            return update.apply(state, batch, row, huber, diffusion)

        return jax.lax.fori_loop(0, count, step, state)

    return jax.jit(run)
