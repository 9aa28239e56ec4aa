"""Update rules, and the temporal-difference (TD) learning that follows them.

An update rule is a part with one method, `td_target(step, discount, q)`. `discount` is γ, or 0 if
the step terminated, and `q` is the target's Q-function, with `value(state, action)`, `max(state)`
and `mean(state)` over the available actions. The same rule is compiled by Numba for tables and
features, and traced by JAX on a batch for networks.
"""

from typing import Any, NamedTuple

import numpy as np

from retroq.arrays import Array, Floats
from retroq.compiled import inlined, part
from retroq.intrinsics import either, seldom
from retroq.learning.parts.transition import (
    CONTINUES,
    CUT_OFF,
    STORED,
    TERMINATED,
    Transition,
    pack,
    unpack,
)

FADING = -1.0
_FREE = 99  # In place of an ending: no transition waits here.


@part
class QLearning(NamedTuple):
    """Watkins's rule: r + γ·max Q′(s′, ·)."""

    def td_target(self, step: Any, discount: Any, q: Any) -> Any:
        return step.reward + discount * q.max(step.next_state)


@part
class TargetQ(NamedTuple):
    """Q′, as an update rule sees it."""

    q: Any
    target: Any

    def value(self, state: int, action: int) -> float:
        return self.target.value_of(self.q, state, action)

    def max(self, state: int) -> float:
        return self.target.max_of(self.q, state)

    def mean(self, state: int) -> float:
        return _mean(self, state)


@inlined
def _mean(values: Any, state: int) -> float:
    total, count = 0.0, 0
    for action in range(values.q.n_actions()):
        if values.q.allows(state, action):
            total, count = total + values.value(state, action), count + 1
    return total / count


@part
class TemporalDifference(NamedTuple):
    """Moves Q(s, a) towards the rule's TD target."""

    rule: Any
    q: Any
    target: Any
    step_size: Any
    gamma: float

    def learn(self, step: Transition) -> bool:
        self.relearn(step, 1.0, False)
        return False

    def relearn(self, step: Transition, weight: float, follows: bool) -> float:
        """Learn from a replayed transition, which `follows` another of its window or not."""
        return self.regress(step, self.td_target(step, TargetQ(self.q, self.target)), weight)[0]

    def td_target(self, step: Transition, q: Any) -> float:
        ended = step.ending == TERMINATED
        # A terminal state may have no action and so no value. The state before it has both.
        after = either(ended, step.state, step.next_state)
        safe = Transition(
            step.state, step.action, step.reward, after, step.ending, step.next_action
        )
        return self.rule.td_target(safe, either(ended, 0.0, self.gamma), q)

    def regress(self, step: Transition, td_target: float, weight: float) -> tuple[float, float]:
        """One update. Returns the TD error before it, and the step size that it took."""
        q, state, action = self.q, step.state, step.action
        self.target.prepare(q, state, action)
        error = td_target - q.dot(q.weights, state, action)
        size = self.step_size.size_at(q, state, action, self.target.elapsed(), weight)
        if seldom(weight > 1):  # An importance weight must not carry Q past its TD target.
            size = min(size, max(size / weight, 1 / q.largest_norm()))
        q.change(state, action, size * error)
        self.target.tick(q, state, action, size * error)
        return error, size


@part
class Backward(NamedTuple):
    """Episodic backward update (Lee, Choi and Chung, 2019), on a window replayed in reverse.

    In the next state, Q′ of the action that was really taken is mixed with the TD target just
    computed for it, in the proportion β. That carries a reward back under a frozen target.
    """

    td: TemporalDifference
    diffusion: float
    """β. A fixed one is biased where outcomes are random; FADING makes it the step size."""
    later: Floats
    """The action, TD target, β and state of the transition that was replayed last."""

    def relearn(self, step: Transition, weight: float, follows: bool) -> float:
        td, later = self.td, self.later
        if follows and step.ending == CONTINUES and step.next_state == later[3]:
            td_target = td.td_target(step, DiffusedQ(td.q, td.target, later))
        else:
            td_target = td.td_target(step, TargetQ(td.q, td.target))
        error, size = td.regress(step, td_target, weight)
        later[0], later[1], later[3] = step.action, td_target, step.state
        later[2] = min(size, 1.0) if self.diffusion == FADING else self.diffusion
        return error


@part
class DiffusedQ(NamedTuple):
    """`TargetQ`, with a later transition's TD target mixed in."""

    q: Any
    target: Any
    later: Floats

    def value(self, state: int, action: int) -> float:
        value = self.target.value_of(self.q, state, action)
        if action == self.later[0] and state == self.later[3]:
            value += self.later[2] * (self.later[1] - value)
        return value

    def max(self, state: int) -> float:
        top = -np.inf
        for action in range(self.q.n_actions()):
            if self.q.allows(state, action):
                top = max(top, self.value(state, action))
        return top

    def mean(self, state: int) -> float:
        return _mean(self, state)


@part
class OnPolicy(NamedTuple):
    """Holds each transition back until the next action has been taken, and passes on both."""

    learner: Any
    actor: Any
    waiting: Array
    """A transition for each sub-env."""
    cursor: Array
    """Its first entry is the sub-env of the newest transition."""

    def learn(self, step: Transition) -> bool:
        record, busy = self.waiting[self.cursor[0]], False
        if record["ending"] != _FREE and record["next_state"] == step.state:
            record["next_action"] = step.action
            busy |= self.learner.learn(unpack(record))
        pack(record, step)
        if step.ending == TERMINATED or step.ending == CUT_OFF:
            # After a cut-off no action is taken, so draw the one that would have been.
            is_cut = step.ending == CUT_OFF
            record["next_action"] = self.actor.choose(step.next_state) if is_cut else step.action
            busy |= self.learner.learn(unpack(record))
            record["ending"] = _FREE
        return busy


def on_policy(learner: Any, actor: Any, n_envs: int, cursor: Array) -> OnPolicy:
    waiting = np.zeros(n_envs, STORED)
    waiting["ending"] = _FREE
    return OnPolicy(learner, actor, waiting, cursor)
