"""Exploration that plans on the counts so far.

Two outlooks take turns to steer. The curious one heads for the nearest pair that has seldom been
tried and ignores rewards, so that no scale or sign of reward can mislead it and every pair is
sampled for ever. The hopeful one heads for the best return that the data allow, which puts samples
where the policy will go. Neither gives the answer: that is the optimum of the empirical model.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from retroq.arrays import Array, Bools, Floats, Ints, apart
from retroq.compiled import kernel, part
from retroq.functions.table import new_table
from retroq.learning.parts.behaviour import EpsilonGreedy, new_behaviour
from retroq.learning.parts.transition import BROKEN, TERMINATED, Transition
from retroq.learning.planners.planner import Planner
from retroq.learning.samplers.counter import ENDED, Counter
from retroq.learning.settings import Settings

_CURIOUS_GAMMA = 0.95
_SHORTEST_TURN, _TURN_SHARE = 32, 1 / 8
# Planning is measured in outcomes read for each step taken. Small problems can afford the most,
# and it fades once each outcome has been seen a few times and the counts change slowly.
_LEAST_EFFORT, _MOST_EFFORT, _EFFORT_BY_SIZE, _FADES_AFTER = 8.0, 64.0, 3e5, 5
# An outlook catches up when its turn comes, by a few sweeps if the problem is small enough.
_SWEEPS_A_TURN, _CATCHING_UP = 5, 50_000
_STALE = 1 / 8
"""A pair is recomputed whenever its count has grown by this share."""
AGENDA = np.dtype(
    [(name, "f8") for name in ("credit", "effort", "best_step", "best_end", "worst")]
    + [(name, "i8") for name in ("steps", "turn", "turn_ends", "known", "cursor")]
)


@part
class Outlook(NamedTuple):
    """A table of values for steering, kept close to its fixed point on the counts."""

    actor: EpsilonGreedy
    curious: bool
    gamma: float
    unknown: Floats
    """(1,): the value of a pair that was never tried."""
    met: Bools

    def back_up(self, counter: Counter, state: int, action: int) -> int:
        """Recompute one pair from its outcomes, and return the work that it took."""
        q, unknown = self.actor.q, self.unknown[0]
        n, total, squares, work = 0.0, 0.0, 0.0, 1
        at = counter.heads[state, action]
        while at:
            entry = counter.entries[at]
            successor, times = entry["successor"], entry["count"]
            goal = 0.0 if self.curious else entry["sum"] / times
            if successor != ENDED:
                goal += self.gamma * (q.best(successor) if self.met[successor] else unknown)
            n, total, squares = n + times, total + times * goal, squares + times * goal * goal
            at, work = counter.links[at], work + 1
        if n == 0:
            value = unknown
        elif self.curious:
            value = max(total / n, 1 / (1 + n))
        else:
            mean = total / n
            value = min(mean + math.sqrt(max(squares / n - mean * mean, 0.0) / n), unknown)
        pair = state * q.available.shape[1] + action
        q.weights[pair] = value
        q.visits[pair] = n * _STALE  # Counts down to the next time.
        return work

    def review(self, counter: Counter, state: int) -> int:
        work = 0
        for action in range(self.actor.q.available.shape[1]):
            work += self.back_up(counter, state, action)
        self.actor.admit(state)
        return work


@part
class Scout(NamedTuple):
    outlooks: tuple[Outlook, Outlook]
    """The curious one and the hopeful one."""
    discovered: Ints
    agenda: Array

    def choose(self, state: int) -> int:
        if self.agenda[0]["turn"]:
            return self.outlooks[1].actor.choose(state)
        return self.outlooks[0].actor.choose(state)

    def admit(self, state: int) -> None:
        self.outlooks[0].actor.admit(state)
        self.outlooks[1].actor.admit(state)

    def reflect(self, counter: Counter, step: Transition) -> None:
        agenda = self.agenda[0]
        agenda["steps"] += 1
        if agenda["steps"] >= agenda["turn_ends"]:
            self.change_turns(counter)
        self.raise_hopes(step)
        self.meet(counter, step.state)
        if step.ending != TERMINATED:
            self.meet(counter, step.next_state)
        if agenda["turn"]:
            self.think(self.outlooks[1], counter, step)
        else:
            self.think(self.outlooks[0], counter, step)

    def change_turns(self, counter: Counter) -> None:
        agenda, outcomes = self.agenda[0], counter.used[0]
        length = max(_TURN_SHARE * agenda["steps"], _SHORTEST_TURN)
        agenda["turn"] = 1 - agenda["turn"] if agenda["steps"] > 1 else 0
        agenda["turn_ends"] = agenda["steps"] + int(length)
        effort = max(_LEAST_EFFORT, min(_MOST_EFFORT, _EFFORT_BY_SIZE / outcomes))
        agenda["effort"] = effort * min(1.0, _FADES_AFTER * (outcomes + 10) / agenda["steps"])
        sweep = outcomes + agenda["known"] * counter.heads.shape[1]
        agenda["credit"] += min(_SWEEPS_A_TURN * sweep, max(_CATCHING_UP, 2 * length))

    def raise_hopes(self, step: Transition) -> None:
        """An untried pair is worth a little more than the best rewards so far could add up to."""
        agenda, hopeful = self.agenda[0], self.outlooks[1]
        if step.ending == TERMINATED:
            agenda["best_end"] = max(agenda["best_end"], step.reward)
        else:
            agenda["best_step"] = max(agenda["best_step"], step.reward)
        agenda["worst"] = min(agenda["worst"], step.reward)
        top = agenda["best_step"] / (1 - min(hopeful.gamma, 0.999)) + agenda["best_end"]
        if top > 0:
            hopeful.unknown[0] = 1.1 * top
        elif agenda["worst"] < 0:
            hopeful.unknown[0] = -1e-3 * agenda["worst"]

    def meet(self, counter: Counter, state: int) -> None:
        if not self.outlooks[0].met[state]:
            self.outlooks[0].met[state] = True
            self.discovered[self.agenda[0]["known"]] = state
            self.agenda[0]["known"] += 1
            for outlook in self.outlooks:
                outlook.review(counter, state)

    def think(self, outlook: Outlook, counter: Counter, step: Transition) -> None:
        """Update the pair just tried, and go on sweeping the known states, newest first."""
        agenda = self.agenda[0]
        if outlook.actor.q.visit(step.state, step.action, -1.0) <= 1:
            outlook.back_up(counter, step.state, step.action)
            outlook.actor.admit(step.state)
        agenda["credit"] += agenda["effort"]
        while agenda["credit"] > 0:
            agenda["cursor"] = (agenda["cursor"] if agenda["cursor"] > 0 else agenda["known"]) - 1
            agenda["credit"] -= outlook.review(counter, self.discovered[agenda["cursor"]])


@kernel
def _explore(source: Any, scout: Scout, steps: int) -> int:
    for done in range(steps):
        step = source.draw(scout)
        if step.ending == BROKEN:
            return done
        scout.reflect(source.witness, step)
    return steps


class Explorer(Planner):
    def collectors(self, settings: Settings) -> Any:
        self.sampler.count_outcomes()
        available = self.sampler.available
        met = np.zeros(len(available), bool)

        def outlook(curious: bool, gamma: float) -> Outlook:
            table = new_table(np.zeros(available.shape), available)
            return Outlook(
                new_behaviour(table, 0, 0, 1, self.acting_rng),
                curious,
                gamma,
                apart(np.ones(1)),
                met,
            )

        outlooks = outlook(True, _CURIOUS_GAMMA), outlook(False, self.sampler.problem.gamma)
        return Scout(outlooks, np.zeros(len(available), np.uint32), apart(np.zeros(1, AGENDA)))

    def draw(self, source: Any, steps: int) -> int:
        return _explore(source, self.parts, steps)

    def default_steps(self) -> int:
        return super().default_steps() // (10 if self.sampler.compiled else 1)
