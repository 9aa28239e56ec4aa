"""The solver's inner loops. Each call is about one pass over a model, so Ctrl-C is seen soon.

Indices are unsigned where it matters, which spares the test for negative ones.
"""

from typing import Any, TypeAlias

import numpy as np

from retroq.arrays import Array, Bools, Floats, Ints
from retroq.compiled import inlined, kernel, signed, unsigned
from retroq.intrinsics import prefetch

Packed: TypeAlias = tuple[Ints, Ints, Ints, Floats, Floats, Floats, float]
"""The fields of a `System`, in order."""
Factors: TypeAlias = tuple[Floats, Floats, Ints]
"""The work space of an elimination: see `new_factors`."""

ROUNDOFF = 2.0**-53
NEARLY_ONE = 1 - 1e-13
"""Above this γ, discounting is as small as rounding."""


@inlined
def _outcomes(offsets: Ints, row: Any) -> range:
    return range(np.uint64(offsets[np.uint64(row)]), np.uint64(offsets[np.uint64(row + 1)]))


@inlined
def _backup(system: Packed, row: Any, values: Floats) -> float:
    _, offsets, successors, weights, _, rewards, gamma = system
    total = 0.0
    for at in _outcomes(offsets, row):
        total += weights[at] * values[np.uint32(successors[at])]
    return rewards[np.uint64(row)] + gamma * total


@inlined
def _less(coarse: float, fine: float, weight: float) -> tuple[float, float]:
    """Subtract from a number kept in two parts. Multiples of 2⁻⁵² subtract without error."""
    leading = (weight + 1.0) - 1.0
    return coarse - leading, fine - (weight - leading)


@inlined
def _look_ahead(system: Packed, rows: Ints, index: int, end: int) -> None:
    """Rows scattered over a large model would each wait for memory, unless asked for early."""
    _, offsets, successors, weights, _, rewards, _ = system
    if index + 24 < end:
        prefetch(offsets, rows[index + 24])
        prefetch(rewards, rows[index + 24])
        begin, last = offsets[rows[index + 12]], offsets[rows[index + 12] + 1] - 1
        prefetch(successors, begin)
        prefetch(successors, last)
        prefetch(weights, begin)
        prefetch(weights, (begin + last) >> 1)
        prefetch(weights, last)


@kernel
def gather(system: Packed, rows: Ints, slots: Ints, copy: tuple[Array, ...]) -> bool:
    """Write each row over a slot of the copy. Stop and return False if one has another length."""
    _, offsets, successors, weights, endings, rewards, _ = system
    new_offsets, new_successors, new_weights, new_endings, new_rewards = copy
    for index in range(len(rows)):
        _look_ahead(system, rows, index, len(rows))
        row, slot = rows[index], slots[index]
        source, target = offsets[row], new_offsets[slot]
        length = offsets[row + 1] - source
        if length != new_offsets[slot + 1] - target:
            return False
        new_endings[slot], new_rewards[slot] = endings[row], rewards[row]
        for at in range(length):
            new_successors[np.uint64(target + at)] = successors[np.uint64(source + at)]
            new_weights[np.uint64(target + at)] = weights[np.uint64(source + at)]
    return True


@kernel
def argbest(first: Ints, scores: Floats, out: Ints) -> None:
    for state in range(len(out)):
        best, choice = -np.inf, first[state]
        for row in range(first[state], first[state + 1]):
            choice = row if scores[np.uint64(row)] > best else choice
            best = max(best, scores[np.uint64(row)])
        out[state] = choice


@kernel
def step(chain: Packed, values: Floats, leak: float) -> float:
    """A Gauss-Seidel pass in which each update also shifts all values alike.

    A constant is the one error that mixing does not remove. The shift, applied lazily, removes it
    by taking back what an update adds to the sum of the residuals. `leak` is the sum of the
    states' chances to stop, discounting included. Returns the largest update.
    """
    endings, gamma = chain[4], chain[6]
    shift, worst, share = 0.0, 0.0, 1.0 / leak
    for state in range(len(values)):
        going = gamma * (1.0 - endings[state])
        update = _backup(chain, state, values) - values[state] - shift * (1.0 - going)
        values[state] += update
        shift += update * (going * share)
        worst = max(worst, abs(update))
    for state in range(len(values)):
        values[state] += shift
    return worst


@kernel
def improve(
    system: Packed,
    chain: Packed,
    values: Floats,
    policy: Ints,
    scratch: tuple[Floats, Floats, Ints],
    rise: float,
) -> float:
    """Make the policy, whose chain is given, greedy. Returns the largest Bellman residual.

    `bounds + rise` bounds each row's value from above, so that most rows need not be read.
    """
    first, (bounds, best, candidates) = system[0], scratch
    count = 0
    for state in range(len(values)):
        held = best[state] = _backup(chain, state, values)
        bounds[policy[state]] = -np.inf
        for row in range(first[state], first[state + 1]):
            bounds[np.uint64(row)] += rise
            candidates[np.uint64(count)] = row
            count += bounds[np.uint64(row)] > held
        bounds[policy[state]] = held
    for index in range(count):
        _look_ahead(system, candidates, index, count)
        bounds[candidates[index]] = _backup(system, candidates[index], values)
    state, worst = 0, 0.0
    for index in range(count):
        while first[state + 1] <= candidates[index]:
            state += 1
        if bounds[candidates[index]] > best[state]:
            best[state], policy[state] = bounds[candidates[index]], candidates[index]
    for state in range(len(values)):
        worst = max(worst, abs(best[state] - values[state]))
    return worst


@kernel
def sweep(
    system: Packed, order: Ints, values: Floats, policy: Ints, margin: float
) -> tuple[float, float, int]:
    """Gauss-Seidel with self-loops solved exactly: the largest change, their sum, the switches.

    The policy switches only for a gain above `margin` and rounding, so a tie never closes a loop.
    """
    first, offsets, successors, weights, endings, rewards, gamma = system
    worst, gain, switches = 0.0, 0.0, 0
    for index in range(len(order)):
        state = np.uint64(order[index])
        best, held, choice = -np.inf, -np.inf, policy[state]
        for row in range(first[state], first[order[index] + 1]):
            total, moving = 0.0, endings[np.uint64(row)]
            for at in _outcomes(offsets, row):
                after = np.uint32(successors[at])
                weight = weights[at] if after != state else 0.0
                total += weight * values[after]
                moving += weight
            reward, leaving = rewards[np.uint64(row)], 1.0 - gamma + gamma * moving
            stay = 1.0 / leaving
            value = (reward + gamma * total) * stay if leaving > 0 else reward + values[state]
            held = value if row == policy[state] else held
            choice = row if value > best else choice
            best = max(best, value)
        if best > held + margin + 8 * ROUNDOFF * abs(best):
            policy[state], held = choice, best
            switches += 1
        worst = max(worst, abs(held - values[state]))
        gain += held - values[state]
        values[state] = held
    return worst, gain, switches


@kernel
def advantages(system: Packed, values: Floats, out: Floats, errors: Floats) -> float:
    """Write Q - V for each row, add its rounding to `errors`, and return the highest possible.

    Working with differences of values keeps the rounding far below that of the values. For γ < 1
    the weights count exactly as stored, even if they sum to a hair above or below 1.
    """
    first, offsets, successors, weights, endings, rewards, gamma = system
    highest = -np.inf
    for state in range(len(values)):
        own = values[state]
        for index in range(first[state], first[state + 1]):
            row = np.uint64(index)
            total, size, coarse, fine = 0.0, 0.0, 1.0, 0.0
            for at in _outcomes(offsets, index):
                term = weights[at] * (values[np.uint32(successors[at])] - own)
                total += term
                size += abs(term)
                coarse, fine = _less(coarse, fine, weights[at])
            lost = own * (1.0 - gamma + gamma * (coarse + fine if gamma < 1 else endings[row]))
            out[row] = rewards[row] + (gamma * total - lost)
            if rewards[row] > -np.inf:
                terms = offsets[index + 1] - offsets[row] + 6.0
                size += abs(lost) + terms * ROUNDOFF * abs(own)
                errors[row] += ROUNDOFF * (terms * size + abs(out[row]))
                highest = max(highest, out[row] + errors[row])
    return highest


def new_factors(size: int) -> Factors:
    """A matrix, four vectors (a work row, leaks, gains and values) and where each row ends.

    The matrix gets the pivots on its diagonal, the reduced rows above it, and below it the
    multipliers that are not 0.
    """
    return np.empty((size, size)), np.zeros((4, size)), np.empty(size, np.int64)


@kernel
def eliminate(chain: Packed, factors: Factors) -> None:
    """Solve a chain by Gaussian elimination. The values are NaN or infinite if it may never end.

    As in the method of Grassmann, Taksar and Heyman, pivots are sums and never differences, so
    the result is accurate however long episodes last.
    """
    for state in range(len(factors[2])):
        _reduce(chain, state, state, factors)
    _substitute(factors)


@kernel
def start_values(
    system: Packed, start: Floats, policies: Ints, found: Floats, factors: Factors
) -> None:
    """`eliminate` for each policy's value from the start, unless it repeats the one before."""
    values, size = factors[1][3], len(start)
    for index in range(len(policies)):
        changed = index == 0
        for state in range(size):
            changed |= policies[index, state] != policies[index - 1, state]
        if not changed:
            found[index] = found[index - 1]
            continue
        for state in range(size):
            _reduce(system, system[0][state] + max(policies[index, state], 0), state, factors)
        _substitute(factors)
        total = 0.0
        for state in range(size):
            total += start[state] * values[state]
        found[index] = total


@inlined
def _reduce(system: Packed, pair: int, state: int, factors: Factors) -> None:
    """Express a state's value by those of later states, touching only the band that it reaches."""
    _, offsets, successors, weights, endings, rewards, gamma = system
    matrix, vectors, ends = factors
    row, leaks, gains = vectors[0], vectors[1], vectors[2]
    first, end, coarse, fine = state, state + 1, 1.0, 0.0
    for at in _outcomes(offsets, pair):
        successor = signed(successors[at])
        row[unsigned(successor)] += gamma * weights[at]
        first, end = min(first, successor), max(end, successor + 1)
        coarse, fine = _less(coarse, fine, weights[at])
    ending = coarse + fine if gamma < NEARLY_ONE else endings[pair]
    leak, gain = 1.0 - gamma + gamma * ending, rewards[pair]
    for earlier in range(unsigned(first), unsigned(state)):
        share = row[earlier]
        if share != 0:
            for column in range(unsigned(signed(earlier) + 1), unsigned(ends[earlier])):
                row[column] += share * matrix[earlier, column]
            leak, gain = leak + share * leaks[earlier], gain + share * gains[earlier]
            matrix[unsigned(state), earlier], row[earlier] = share, 0.0
            end = max(end, ends[earlier])
    row[state] = pivot = 0.0
    for column in range(unsigned(state + 1), unsigned(end)):
        pivot += row[column]
    pivot += leak
    for column in range(unsigned(state + 1), unsigned(end)):
        matrix[unsigned(state), column], row[column] = row[column] / pivot, 0.0
    matrix[unsigned(state), unsigned(state)] = pivot
    leaks[state], gains[state], ends[state] = leak / pivot, gain / pivot, end


@inlined
def _substitute(factors: Factors) -> None:
    matrix, vectors, ends = factors
    values = vectors[3]
    for state in range(len(values) - 1, -1, -1):
        total = vectors[2, state]
        for later in range(unsigned(state + 1), unsigned(ends[state])):
            total += matrix[unsigned(state), later] * values[later]
        values[state] = total


@kernel
def unwind(chain: Packed, order: Ints, known: Bools, values: Floats) -> None:
    """Solve a chain with at most one successor a state, given in `downstream_first` order.

    A state whose successor is not yet known lies on a cycle, and is solved by going round it.
    """
    _, offsets, successors, weights, endings, rewards, gamma = chain
    for origin in order:
        state, total, leak, share = origin, 0.0, 0.0, 1.0
        while True:
            total += share * rewards[state]
            leak += share * (1.0 - gamma + gamma * endings[state])
            if offsets[state] == offsets[state + 1]:
                break
            share *= gamma * weights[offsets[state]]
            state = successors[offsets[state]]
            if known[state]:
                total += share * values[state]
                break
            if state == origin:
                total /= leak
                break
        values[origin], known[origin] = total, True


@kernel
def search(
    edges: tuple[Ints, Ints, Ints], usable: Bools, needed: Ints, queue: Ints, depths: Ints, end: int
) -> None:
    """Breadth-first search from `queue[:end]`, by each node's edges and each edge's target.

    An edge is struck from `usable` when it is followed. Its target joins the queue once `needed`
    edges have led to it.
    """
    offsets, listed, targets = edges
    done = 0
    while done < end:
        node = queue[done]
        done += 1
        for at in range(offsets[node], offsets[node + 1]):
            edge = listed[at]
            if usable[edge]:
                usable[edge] = False
                target = targets[edge]
                needed[target] -= 1
                if needed[target] == 0:
                    queue[end], depths[target] = target, depths[node] + 1
                    end += 1


@kernel
def downstream_first(chain: Packed, origins: Ints, seen: Bools, path: Ints, order: Ints) -> None:
    """Follow likeliest successors from each origin, and list each path backwards."""
    _, offsets, successors, weights, _, _, _ = chain
    listed = 0
    for origin in origins:
        state, length = origin, 0
        while not seen[state]:
            seen[state], path[length] = True, state
            here, heaviest = state, 0.0
            length += 1
            for at in _outcomes(offsets, here):
                if weights[at] > heaviest and successors[at] != here:
                    state, heaviest = successors[at], weights[at]
        for back in range(length):
            order[listed + back] = path[length - 1 - back]
        listed += length
