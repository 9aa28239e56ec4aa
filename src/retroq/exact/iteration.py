"""A system's optimal values: the search for them, then a proved bound on their error.

For any V, the error V* - V is the optimal value of the same system with the advantages Q - V as
its rewards. Advantages can be computed far more accurately than V can be stored, so solving that
system corrects V, and bounding its values bounds the error.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from retroq.arrays import Floats, Ints
from retroq.exact import kernels
from retroq.exact.graph import Graph
from retroq.exact.kernels import ROUNDOFF
from retroq.exact.linear import DENSE, chain_values, loop_totals, mix
from retroq.exact.system import System

_TINY = 100
"""Up to this many states, elimination costs less than trying anything else first."""
_PASSES = 16
"""Sweeps of a fixed policy between improvements, each far cheaper than an improvement."""


class RewardingLoop(ValueError):
    """At γ = 1, some policy collects reward for ever from `state`."""

    def __init__(self, state: int) -> None:
        self.state = state


def optimise(
    system: System, policy: Ints, accuracy: float, warm: bool, guess: Floats | None = None
) -> tuple[Floats, Ints]:
    """Values with a Bellman residual near `accuracy` or rounding, and a policy greedy for them.

    A `warm` policy is evaluated first, and changed only for gains that matter to the accuracy. At
    γ = 1 it must be warm and end the episode, and so does the one returned. Unless the system mixes
    fast, the search starts from `guess`, if there is one, and the policy that is greedy for it.
    """
    values = np.zeros(system.size) if guess is None else guess.copy()
    if len(system.rewards) == system.size:
        return chain_values(system, values, accuracy)[0], policy
    if (
        system.gamma < 1
        and system.size > _TINY
        and (found := _mixing(system, policy.copy(), accuracy))
    ):
        return found
    if guess is not None:
        policy, held = system.greedy(guess), policy
        if system.gamma == 1:
            _keep_ending(system, policy, held)
    if warm:
        values = chain_values(system.take(policy), values, accuracy)[0]
    elif guess is None:
        values += min(0.0, system.rewards[policy].min()) / (1 - system.gamma)
    return _policy_iteration(system, values, policy.copy(), accuracy, warm)


def _mixing(system: System, policy: Ints, accuracy: float) -> tuple[Floats, Ints] | None:
    """Modified policy iteration, which gives up as soon as the model proves to mix slowly."""
    values, chain = np.zeros(system.size), system.take(policy)
    candidates = np.empty(len(system.rewards) + 1, np.int32)
    scratch = system.rewards.copy(), np.empty(system.size), candidates
    improve = kernels.improve.specialised(system.packed, chain.packed, values, policy, scratch, 0.0)
    target, residuals = 0.1 * float(np.abs(chain.rewards).max()), [math.inf] * 3
    while True:
        before, held = values.copy(), policy.copy()
        if not mix(chain, values, max(target, accuracy / 2)):
            return None
        rise = system.gamma * float((values - before).max())
        rise = max(rise, 0.0) if system.can_end else rise
        residual = improve(system.packed, chain.packed, values, policy, scratch, rise)
        if residual <= max(accuracy, system.noise(values)):
            return values, policy
        if not residual < residuals[-3] / 4:
            return None
        residuals.append(residual)
        # The fewer states switch, the likelier it is that accuracy will not be wasted.
        switched = np.flatnonzero(policy != held)
        target = residual * min(0.03, len(switched) / system.size)
        if not system.write_over(chain, switched, policy[switched]):
            del chain  # Before its successor is allocated.
            chain = system.take(policy)


def _policy_iteration(
    system: System, values: Floats, policy: Ints, accuracy: float, warm: bool
) -> tuple[Floats, Ints]:
    """Rounds of Gauss-Seidel sweeps and of exact evaluation, with about equal work in each.

    Sweeps carry news along a path at once, where policy iteration alone may take a round for
    each step. Evaluation settles loops at once, where sweeps take 1/(1-γ) passes. Values rise
    in every round, so a round in which they do not is lost in rounding, and is the last.
    """
    reached = np.full(system.size, -np.inf)
    orders, laps = _sweep_orders(system, values)
    for rounds, order in enumerate(orders):
        held = policy.copy()
        settled = _sweeps(system, order, values, policy, accuracy, laps, warm)
        if (system.gamma < 1 or _keep_ending(system, policy, held)) and settled:
            break
        chain = system.take(policy)
        exact, work = chain_values(chain, values, accuracy)
        if system.gamma == 1 and not (values - exact).max() <= np.abs(exact).max() / 2:
            break  # No value can truly fall: these episodes are too long for floating point.
        values[:] = exact
        if not (values - reached).max() > max(accuracy, system.noise(values)):
            break
        if rounds % 2 and system.size > _TINY:
            _head_for(
                system, values, policy, chain.downstream(np.flatnonzero(policy != held)), accuracy
            )
        np.maximum(reached, values, out=reached)
        laps = int(work / (2 * system.reads + _PASSES * chain.reads)) + (system.size <= DENSE)
    return values, policy


def _sweeps(
    system: System,
    order: Ints,
    values: Floats,
    policy: Ints,
    accuracy: float,
    laps: int,
    warm: bool,
) -> bool:
    """Sweep in place, and say whether that reached the accuracy.

    A lap improves the policy in both directions, then follows it in whichever gained more.
    """
    ways, own, before = (order, order[::-1].copy()), np.arange(system.size), math.inf
    sweep = kernels.sweep.specialised(system.packed, order, values, policy, accuracy)
    for left in reversed(range(laps + 1)):
        enough, gains, switches = max(accuracy, system.noise(values)), [], 0
        margin = enough / 2 if warm else 0.0
        for way in ways:
            change, gain, switched = sweep(system.packed, way, values, policy, margin)
            if change <= enough:
                return True
            gains.append(gain)
            switches += switched
        if not left or (not switches and change * min(change / before, 1) ** left > enough):
            break
        before, chain, better = change, system.take(policy), int(gains[1] > gains[0])
        for turn in range(_PASSES):
            way = ways[better if gains[better] > 1.3 * gains[1 - better] else turn % 2]
            sweep(chain.packed, way, values, own, 0.0)
    return False


def _head_for(system: System, values: Floats, policy: Ints, front: Ints, accuracy: float) -> None:
    """Try heading for the states that just improved, and keep that wherever it does better.

    Where moves can slip, news fades as it travels, so sweeps advance only a few states a pass.
    """
    graph, targets = Graph(system), np.zeros(system.size, bool)
    targets[front] = True
    depths, rows = graph.depths(targets), np.isfinite(system.rewards)
    bold = np.where(depths > 0, graph.downhill(depths, np.zeros_like(rows), rows), policy)
    if system.gamma == 1:
        _keep_ending(system, bold, policy)
    reached, held = chain_values(system.take(bold), values, accuracy)[0], policy.copy()
    better = reached > values + max(accuracy, system.noise(values))
    values[better], policy[better] = reached[better], bold[better]
    if system.gamma == 1:
        _keep_ending(system, policy, held)


def _sweep_orders(system: System, values: Floats) -> tuple[Iterator[Ints], int]:
    """An order for each round, since each kind suits other models, and the first round's laps."""
    orders, laps = [np.arange(system.size)], 1
    if system.size > DENSE:
        entered = np.zeros(system.size, bool)
        entered[system.successors] = True
        rewards = np.where(entered[system.owners], system.rewards, -np.inf)
        graph, prizes = Graph(system), rewards == rewards.max()
        final = prizes & (system.endings > 0)
        depths = graph.depths(graph.having(final if final.any() else prizes))
        orders.append(np.argsort(depths, kind="stable"))
        # A shallow model needs few laps. A narrow or deterministic one is cheap to evaluate.
        depth = max(int(depths.max()), 1)
        laps = (not system.is_deterministic) * min(depth, system.size // depth) // 2
    turns = itertools.cycle([*orders, None])
    return (np.argsort(-values, kind="stable") if x is None else x for x in turns), laps


def _keep_ending(system: System, policy: Ints, held: Ints) -> bool:
    """Whether the policy still ends every episode. Where not, it goes back to `held`."""
    if np.array_equal(policy, held):
        return True
    graph = Graph(system.take(policy))
    stuck = graph.depths(graph.system.endings > 0) < 0
    if not stuck.any():
        return True
    if (rewarding := loop_totals(graph)[1] > 0).any():
        raise RewardingLoop(int(rewarding.argmax()))
    policy[stuck] = held[stuck]
    return False


class Answer(NamedTuple):
    values: Floats
    advantages: Floats
    """Q - V of each row."""
    errors: Floats
    """A bound on the rounding in each advantage."""
    policy: Ints
    horizon: float
    """At least the factor by which a residual can add up."""
    bound: float
    """On the error of the values, apart from their own rounding."""


def answer(
    system: System,
    policy: Ints,
    errors: Floats,
    tolerance: float,
    guess: Floats | None = None,
    proved: bool = True,
) -> Answer:
    """The optimal values, from a first policy. `errors` bounds each reward's, and is used up.

    At γ = 1 a bound takes a search down to rounding and then another, which only `proved` asks.
    """
    undiscounted = system.gamma == 1
    cap = _cap(system, errors) if undiscounted else math.inf
    leak = 1e-4 if undiscounted and not proved else 1 - system.gamma
    best = _stage(system, policy, errors, 0.8 * tolerance * leak, undiscounted, guess)
    if undiscounted and not proved:
        return best
    if undiscounted:
        best = _over_episodes(system, best, cap, tolerance)
    if best.bound <= 0.9 * tolerance or not np.isfinite(best.values).all():
        return best
    rest = system.paying(best.advantages)
    accuracy = max(0.4 * tolerance / best.horizon, float(best.errors[best.policy].mean()) / 4)
    with suppress(RewardingLoop):  # One that only rounding has made.
        finer = _stage(rest, best.policy, best.errors.copy(), accuracy, True)
        finer = finer._replace(values=best.values + finer.values)
        if finer.bound > 0.9 * tolerance and system.can_end:
            finer = _over_episodes(system, finer, cap, tolerance)
        best = finer if finer.bound < best.bound else best
    return best


def _stage(
    system: System,
    policy: Ints,
    errors: Floats,
    accuracy: float,
    warm: bool,
    guess: Floats | None = None,
) -> Answer:
    values, policy = optimise(system, policy, accuracy, warm, guess)
    advantages, residual = _residual(system, values, policy, errors)
    horizon = _discounted_horizon(system)
    bound = residual * horizon if math.isfinite(horizon) else math.inf
    return Answer(values, advantages, errors, policy, horizon, bound)


def _residual(system: System, values: Floats, policy: Ints, errors: Floats) -> tuple[Floats, float]:
    """The advantages, and a δ such that none is above δ and none of the policy's is below -δ."""
    advantages = np.empty(len(errors))
    highest = kernels.advantages(system.packed, values, advantages, errors)
    lowest = float((advantages[policy] - errors[policy]).min())
    if not math.isfinite(lowest):
        return advantages, math.inf
    return advantages, max(highest, -lowest, 0.0) * (1 + 2**-20)


def _discounted_horizon(system: System) -> float:
    """1/(1-γ), allowing for rows whose rounded weights sum to a hair above 1."""
    terms = len(system.weights)
    if terms * ROUNDOFF > 1e-3 * (1 - system.gamma):  # Only then is the longest row worth finding.
        terms = int(np.diff(system.offsets).max())
    room = 1 - system.gamma - 2 * (terms + 16) * ROUNDOFF
    return 1 / room if room > 0 else math.inf


def _cap(system: System, errors: Floats) -> float:
    """The most that an episode can pay, where nothing but its end pays more than 0."""
    most = system.rewards + errors * (system.rewards > 0)
    with np.errstate(divide="ignore", over="ignore"):
        prizes = most[most > 0] / system.endings[most > 0]
    return float(prizes.max(initial=0)) * (1 + 8 * ROUNDOFF)


def _over_episodes(system: System, found: Answer, cap: float, tolerance: float) -> Answer:
    """The answer with its bound from the length of episodes, if that is the better bound.

    Pay each row its highest possible advantage, plus twice the most that the policy's own may be
    off by, plus some η. If W solves that system to within η/2, then no row gains on V + W, so no
    policy that ends does better, and the policy gets at least V - W. A state that is at the cap
    needs no such proof from above, which spares the ties there that can put off the end for ever.
    """
    own = np.abs(found.advantages[found.policy]) + found.errors[found.policy]
    highest = found.advantages + found.errors
    headroom = cap - found.values
    capped = (headroom <= max(tolerance / 10, 1e-13 * cap)) & math.isfinite(cap)
    barred = capped[system.owners]
    barred[found.policy] = False
    highest[barred] = -np.inf
    eta = 1e-3 * max(float(own.max()), float(highest.max()))
    if not math.isfinite(eta):
        return found
    if eta == 0:
        return found._replace(horizon=1.0, bound=float(headroom[capped].max(initial=0)))
    padded = system.paying(highest + (2 * own + eta)[system.owners])
    try:
        slack, policy = optimise(padded, found.policy, eta / 10, True)
    except RewardingLoop:
        return found
    if not _residual(padded, slack, policy, np.zeros(len(highest)))[1] <= eta / 2:
        return found
    bound = float(slack.max() + headroom[capped].max(initial=0))
    horizon = min(found.horizon, float(slack.max()) / eta)
    return found._replace(horizon=horizon, bound=min(found.bound, bound))
