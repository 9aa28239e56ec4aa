"""Outcomes from dense or sparse matrices, in the layouts of pymdptoolbox and QuantEcon too."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from retroq.arrays import Bools, Floats, Ints, flags, indices, numbers, offsets_of, spans, sums_over
from retroq.checks import choice
from retroq.problems.labels import Labels, some
from retroq.problems.outcomes import OutcomeTable, check_size

Entries = tuple[Ints, Ints, Floats]
"""A matrix as the offsets of its rows, and the column and value of each entry."""


def read_matrices(
    transitions: Any,
    rewards: Any,
    axes: str,
    terminal: Any,
    available: Any,
    states: Any,
    actions: Any,
) -> tuple[OutcomeTable, tuple[str, ...]]:
    """Unchecked outcomes, which may share memory with the arguments, and notes for the user."""
    choice("axes", axes, ("san", "asn"))
    transitions = _unpacked("P", transitions)
    matrix = _by_pair("P", transitions, axes)
    n_states = matrix.shape[1]
    shape = (n_states, matrix.shape[0] // n_states)
    labels = _labels("state", states, shape[0]), _labels("action", actions, shape[1])
    is_flat = getattr(transitions, "ndim", 3) == 2
    given, form = _read_rewards(_unpacked("R", rewards), axes, shape, is_flat)
    allowed = np.ones(shape, bool) if available is None else flags("available", available, shape)
    final, entries = _terminal(terminal, n_states), _entries("P", matrix)
    if form != "state":
        allowed = _not_forbidden(given, form, entries, allowed, final, labels[0])
    ended = allowed & final[:, None]
    offsets, successors, probabilities = _rows(entries, (allowed & ~ended).ravel(), ended)
    if form == "outcome":
        _check_finite(given, allowed & ~ended, labels)
        paid = _outcome_rewards(given, offsets, successors, allowed & ~ended)
    else:
        paid = np.where(allowed if form == "state" else allowed & ~ended, given, 0.0)
    # A terminal state with a reward of its own pays it in one last step.
    terminated = np.zeros(len(successors), bool)
    if form == "state":
        terminated[offsets[:-1][(ended & (paid != 0)).ravel()]] = True
    outcomes = OutcomeTable(*labels, offsets, successors, probabilities, paid, terminated)
    if (empty := allowed & ~outcomes.available).any():
        raise ValueError(
            f"{outcomes.name_pair(int(empty.argmax()))}: the probabilities sum to 0, not 1. "
            "Mark it in `available` or `terminal` if that is meant"
        )
    if form == "state" or not ended.any():
        return outcomes, ()
    own = given if form == "pair" else _terminal_rewards(given, entries, ended)
    own = np.where(ended & ~_is_filler(own, entries, ended, form)[:, None], own, 0.0)
    return outcomes, _check_terminal_rewards(outcomes, own, final)


def _is_sparse(value: Any) -> bool:
    # Whoever holds a sparse matrix has imported SciPy, so nobody else need wait for it.
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def _unpacked(name: str, value: Any) -> Any:
    """A float array, a sparse matrix or a list of those, from any nesting that means the same."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if _is_sparse(value):
        return value
    if isinstance(value, list | tuple) and any(map(_is_sparse, value)):
        parts = [_unpacked(name, part) for part in value]
        if any(getattr(part, "ndim", 0) != 2 for part in parts):
            raise ValueError(f"a list in {name} must hold matrices")
        return [sys.modules["scipy.sparse"].csr_array(part) for part in parts]
    return numbers(name, value)


def _by_pair(name: str, value: Any, axes: str) -> Any:
    """A dense or CSR matrix with the row s * A + a."""
    if isinstance(value, list):
        rows, size = value[0].shape
        # Square sparse matrices nearly always come one to an action, so they need saying so.
        fits = rows == size if axes == "asn" else len(value) == size and (rows != size or size == 1)
        if not fits or any(part.shape != (rows, size) for part in value):
            raise ValueError(
                f'a list in {name} needs axes="asn" and an (S, S) matrix per action, or else an '
                "(A, S) matrix per state, which must be stacked into one if it is square"
            )
        value = sys.modules["scipy.sparse"].vstack(value)
    if _is_sparse(value):
        return _sparse_by_pair(name, value, axes)
    given = value
    if value.ndim == 2 and value.size and not len(value) % (size := value.shape[1]):
        value = value.reshape((-1, size, size) if axes == "asn" else (size, -1, size))
    dense = value.swapaxes(0, 1) if axes == "asn" and value.ndim == 3 else value
    if dense.ndim != 3 or dense.shape[0] != dense.shape[2]:
        wanted = "(A, S, S)" if axes == "asn" else '(S, A, S), or (A, S, S) with axes="asn"'
        raise ValueError(f"{name} has shape {given.shape}, but must be {wanted}")
    check_size(*dense.shape[:2])
    return dense.reshape(-1, dense.shape[2])


def _sparse_by_pair(name: str, value: Any, axes: str) -> Any:
    if value.ndim != 2 or not value.shape[1] or value.shape[0] % value.shape[1]:
        raise ValueError(f"a sparse {name} must have shape (S*A, S), not {value.shape}")
    n_states, n_actions = value.shape[1], value.shape[0] // value.shape[1]
    check_size(n_states, n_actions, value.nnz)
    matrix = value.tocsr()
    offsets = matrix.indptr
    if offsets[0] != 0 or offsets[-1] > len(matrix.indices) or np.any(offsets[1:] < offsets[:-1]):
        raise ValueError(f"the row pointers of the sparse {name} are damaged")
    if axes == "asn":
        return matrix[np.arange(matrix.shape[0]).reshape(n_actions, n_states).T.ravel()]
    return matrix


def _entries(name: str, matrix: Any) -> Entries:
    if _is_sparse(matrix):
        size = matrix.indptr[-1]
        values = numbers(name, matrix.data[:size])
        return matrix.indptr.astype(np.int64), matrix.indices[:size], values
    present = matrix != 0
    offsets = offsets_of(np.count_nonzero(present, axis=1))
    check_size(1, 1, int(offsets[-1]))
    columns = np.broadcast_to(np.arange(matrix.shape[1], dtype=np.int32), matrix.shape)
    return offsets, columns[present], matrix[present]


def _rows(entries: Entries, live: Bools, ended: Bools) -> Entries:
    """The live rows of the matrix, and a self-loop for each ended pair."""
    offsets, successors, probabilities = entries
    if live.all():
        return offsets, successors, probabilities
    sizes, loops = np.diff(offsets), np.flatnonzero(ended)
    keep = np.repeat(live, sizes)
    places = offsets_of(sizes * live)[loops]
    return (
        offsets_of(sizes * live + ended.ravel()),
        np.insert(successors[keep], places, loops // ended.shape[1]),
        np.insert(probabilities[keep], places, 1.0),
    )


def _read_rewards(value: Any, axes: str, shape: tuple[int, int], is_flat: bool) -> tuple[Any, str]:
    """The rewards, and what they depend on: the "state", the "pair" or the "outcome".

    They are (S, 1), (S, A) or a matrix by pair. `is_flat` says that P is one matrix of pairs.
    """
    (n_states, n_actions), pairs = shape, shape[0] * shape[1]
    ordered = shape[::-1] if axes == "asn" else shape
    if _is_sparse(value) and (value.shape == shape or value.shape[1:] in ((), (1,))):
        value = numbers("R", value.toarray())
    if isinstance(value, np.ndarray):
        if value.shape == shape or not value.ndim:
            return np.broadcast_to(value, shape), "pair"
        if value.shape in ((n_states,), (n_states, 1)):
            return value.reshape(n_states, 1), "state"
        if value.shape == (*ordered, 1) or (is_flat and value.shape in ((pairs,), (pairs, 1))):
            value = value.reshape(ordered)
            return value.T if axes == "asn" else value, "pair"
        if value.ndim != 3 and value.shape != (pairs, n_states):
            raise ValueError(
                f"R has shape {value.shape}, but must be {shape}, ({n_states},) or shaped like P"
            )
    matrix = _by_pair("R", value, axes)
    if matrix.shape != (n_states * n_actions, n_states):
        raise ValueError(f"R must have shape {shape} or be shaped like P")
    return matrix, "outcome"


def _not_forbidden(
    rewards: Any, form: str, entries: Entries, allowed: Bools, final: Bools, states: Labels
) -> Bools:
    """The allowed pairs, less those whose expected reward is -inf."""
    if form == "pair":
        forbidden = rewards == -np.inf
    else:
        forbidden = _rows_with(rewards, np.isneginf).reshape(allowed.shape)
        if forbidden.any():  # At a next state that cannot follow, -inf forbids nothing.
            offsets, successors, probabilities = entries
            paid = _outcome_rewards(rewards, offsets, successors, forbidden)
            counted = sums_over(offsets, (paid == -np.inf) & (probabilities != 0)) > 0
            forbidden &= (counted | (sums_over(offsets, probabilities) == 0)).reshape(allowed.shape)
    if not forbidden.any():
        return allowed
    left = allowed & ~forbidden
    if (stuck := allowed.any(axis=1) & ~left.any(axis=1) & ~final).any():
        raise ValueError(
            f"state {states[int(stuck.argmax())]!r}: a reward of -inf forbids every action. Allow "
            "one, or list the state in `terminal` if the episode ends there"
        )
    return left


def _outcome_rewards(matrix: Any, offsets: Ints, successors: Ints, live: Bools) -> Floats:
    """The reward of each outcome of the live pairs, and 0 for the others."""
    pairs = np.flatnonzero(live)
    positions = spans(offsets, pairs)
    rows = np.repeat(pairs, np.diff(offsets)[pairs])
    rewards = np.zeros(len(successors))
    if len(rows):  # A successor out of range is refused later, by name.
        found = matrix[rows, successors[positions].clip(0, matrix.shape[1] - 1)]
        rewards[positions] = numbers("R", found).ravel()
    return rewards


def _terminal_rewards(matrix: Any, entries: Entries, ended: Bools) -> Floats:
    """(S, A): the mean reward of each ended pair, by its row of P or else on staying put."""
    offsets, successors, probabilities = entries
    own = sums_over(offsets, probabilities * _outcome_rewards(matrix, offsets, successors, ended))
    empty = np.flatnonzero(ended.ravel() & (np.diff(offsets) == 0))
    if len(empty):
        own[empty] = numbers("R", matrix[empty, empty // ended.shape[1]]).ravel()
    return own.reshape(ended.shape)


def _is_filler(own: Floats, entries: Entries, ended: Bools, form: str) -> Bools:
    """Which states lead elsewhere and pay by action or outcome, so that their rows are filler."""
    offsets, successors, probabilities = entries
    origins = np.repeat(np.arange(own.size) // own.shape[1], np.diff(offsets))
    leaves = np.bincount(origins, (successors != origins) & (probabilities > 0), len(own)) > 0
    lowest = own.min(axis=1, where=ended, initial=np.inf)
    return leaves & ((own.max(axis=1, where=ended, initial=-np.inf) > lowest) | (form != "pair"))


def _check_terminal_rewards(outcomes: OutcomeTable, own: Floats, final: Bools) -> tuple[str, ...]:
    """Refuse a terminal state's own rewards, unless they repeat what every step into it pays."""
    own = np.where(np.isnan(own), 0.0, own)
    if not (paying := np.asarray(own.any(axis=1))).any():
        return ()
    pairs = np.repeat(np.arange(own.size), np.diff(outcomes.offsets))
    after = outcomes.successors.clip(0, len(own) - 1)
    entering = paying[after] & ~final[pairs // own.shape[1]] & (outcomes.probabilities > 0)
    paid = outcomes.rewards.ravel()[pairs] if outcomes.rewards.ndim == 2 else outcomes.rewards
    rows = own[after[entering]]
    differs = ((rows != 0) & ~np.isclose(rows, paid[entering, None], 1e-12, 0)).any(axis=1)
    if differs.any():
        state = int(after[entering][differs.argmax()])
        raise ValueError(
            f"terminal state {outcomes.states[state]!r} has a reward of its own, "
            f"{own[state][own[state] != 0][0]:g}, but no step is taken there. To collect it, give "
            "R by state, or add it to the steps that enter the state. Otherwise set it to 0"
        )
    names = some(outcomes.states[state] for state in np.flatnonzero(paying).tolist())
    return (f"The rewards of terminal states are paid on entry, and not again: {names}.",)


def _rows_with(matrix: Any, test: Callable[[Any], Bools]) -> Bools:
    """Whether any entry of each row passes the test."""
    if _is_sparse(matrix):
        offsets, _, values = _entries("R", matrix)
        return sums_over(offsets, test(values)) > 0
    return np.asarray(test(matrix).any(axis=1))


def _check_finite(matrix: Any, live: Bools, labels: tuple[Labels, Labels]) -> None:
    """Also where the probability is 0, since a hole in the rewards is a sign of a wider fault."""
    for pair in np.flatnonzero(_rows_with(matrix, lambda x: ~(x < np.inf)) & live.ravel())[:1]:
        state, action = divmod(int(pair), live.shape[1])
        raise ValueError(
            f"state {labels[0][state]!r}, action {labels[1][action]!r}: "
            "a reward must be a finite number"
        )


def _labels(kind: str, given: Any, size: int) -> Labels:
    labels = Labels(range(size) if given is None else given, kind)
    if len(labels) != size or (given is not None and len(set(labels)) != size):
        raise ValueError(f"{kind}s must be {size} distinct labels")
    return labels


def _terminal(given: Any, n_states: int) -> Bools:
    mask = np.zeros(n_states, bool)
    if given is None:
        return mask
    given = np.atleast_1d(list(given) if isinstance(given, set | frozenset) else given)
    if given.ndim == 2 and given.shape[1] == 1:
        given = given[:, 0]
    if given.dtype == bool:
        return flags("terminal", given, mask.shape)
    chosen = indices("terminal", given)
    if chosen.ndim != 1 or np.any((chosen < 0) | (chosen >= n_states)):
        raise ValueError(f"terminal must list states from 0 to {n_states - 1}, or be a bool mask")
    if len(chosen) == n_states and chosen.max() <= 1:  # As indices, these would repeat.
        raise ValueError("terminal could be a mask or a list of states: give a mask as bools")
    mask[chosen] = True
    return mask


def detached(outcomes: OutcomeTable, transitions: Any, copy: bool) -> OutcomeTable:
    """Outcomes that a later write to the caller's matrix cannot change: copied, or locked."""
    successors, probabilities = outcomes.successors, outcomes.probabilities
    # Only a sparse matrix is ever read in place, and then through a view.
    if copy:
        successors = successors.astype(np.int32, copy=successors.base is not None)
        probabilities = probabilities.astype(np.float64, copy=probabilities.base is not None)
    elif getattr(transitions, "format", None) == "csr":
        for array in (transitions.data, transitions.indices):
            while isinstance(array, np.ndarray):
                array.flags.writeable, array = False, array.base
    return replace(outcomes, successors=successors, probabilities=probabilities)
