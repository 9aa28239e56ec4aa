"""The solver's inner loops. Each call is about one pass over a model, so Ctrl-C is seen soon.

Indices are unsigned where it matters, which spares the test for negative ones.
"""

from typing import Any, TypeAlias

import numpy as np

from retroq.arrays import Array, Bools, Floats, Ints
from retroq.compiled import inlined, kernel
from retroq.intrinsics import prefetch

Packed: TypeAlias = tuple[Ints, Ints, Ints, Floats, Floats, Floats, float]
"""The fields of a `System`, in order."""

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

    `ceilings + rise` bounds each row's value from above, so that most rows need not be read.
    """
    first, (ceilings, best, rivals) = system[0], scratch
    count = 0
    for state in range(len(values)):
        held = best[state] = _backup(chain, state, values)
        ceilings[policy[state]] = -np.inf
        for row in range(first[state], first[state + 1]):
            ceilings[np.uint64(row)] += rise
            rivals[np.uint64(count)] = row
            count += ceilings[np.uint64(row)] > held
        ceilings[policy[state]] = held
    for index in range(count):
        _look_ahead(system, rivals, index, count)
        ceilings[rivals[index]] = _backup(system, rivals[index], values)
    state, worst = 0, 0.0
    for index in range(count):
        while first[state + 1] <= rivals[index]:
            state += 1
        if ceilings[rivals[index]] > best[state]:
            best[state], policy[state] = ceilings[rivals[index]], rivals[index]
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
        for signed in range(first[state], first[state + 1]):
            row = np.uint64(signed)
            total, size, coarse, fine = 0.0, 0.0, 1.0, 0.0
            for at in _outcomes(offsets, signed):
                term = weights[at] * (values[np.uint32(successors[at])] - own)
                total += term
                size += abs(term)
                coarse, fine = _less(coarse, fine, weights[at])
            lost = own * (1.0 - gamma + gamma * (coarse + fine if gamma < 1 else endings[row]))
            out[row] = rewards[row] + (gamma * total - lost)
            if rewards[row] > -np.inf:
                terms = offsets[signed + 1] - offsets[row] + 6.0
                size += abs(lost) + terms * ROUNDOFF * abs(own)
                errors[row] += ROUNDOFF * (terms * size + abs(out[row]))
                highest = max(highest, out[row] + errors[row])
    return highest


@kernel
def eliminate(chain: Packed, matrix: Floats, values: Floats) -> None:
    """Solve a chain in a zeroed (S, S + 2) matrix, whose last columns are leak and reward.

    As in the method of Grassmann, Taksar and Heyman, pivots are sums and never differences, so
    the result is accurate however long episodes last.
    """
    _, offsets, successors, weights, endings, rewards, gamma = chain
    size = len(values)
    for state in range(size):
        coarse, fine = 1.0, 0.0
        for at in _outcomes(offsets, state):
            matrix[state, successors[at]] += gamma * weights[at]
            coarse, fine = _less(coarse, fine, weights[at])
        ending = coarse + fine if gamma < NEARLY_ONE else endings[state]
        matrix[state, size] = 1.0 - gamma + gamma * ending
        matrix[state, size + 1] = rewards[state]
    for state in range(size):
        row = matrix[state]
        for earlier in range(state):
            if row[earlier] != 0:
                share, solved = row[earlier], matrix[earlier]
                for column in range(np.uint64(earlier + 1), np.uint64(size + 2)):
                    row[column] += share * solved[column]
        leaving = 0.0
        for column in range(state + 1, size + 1):
            leaving += row[np.uint64(column)]
        for column in range(state + 1, size + 2):
            row[np.uint64(column)] /= leaving
    for state in range(size - 1, -1, -1):
        total = matrix[state, size + 1]
        for column in range(state + 1, size):
            total += matrix[state, np.uint64(column)] * values[np.uint64(column)]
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
def spread(
    entries: tuple[Ints, Ints, Ints], rows: Bools, needed: Ints, queue: Ints, depths: Ints, end: int
) -> None:
    """Search backwards from `queue[:end]`.

    Each row that enters a queued state is struck from `rows`. Its owner joins the queue once it
    has lost `needed` rows.
    """
    offsets, sources, owners = entries
    done = 0
    while done < end:
        state = queue[done]
        done += 1
        for at in range(offsets[state], offsets[state + 1]):
            row = sources[at]
            if rows[row]:
                rows[row] = False
                owner = owners[row]
                needed[owner] -= 1
                if needed[owner] == 0:
                    queue[end], depths[owner] = owner, depths[state] + 1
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
