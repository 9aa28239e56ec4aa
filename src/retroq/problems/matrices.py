"""Outcomes from dense or sparse matrices."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from retroq.arrays import Bools, Floats, Ints, flags, indices, numbers, offsets_of, spans
from retroq.checks import choice
from retroq.problems.labels import Labels
from retroq.problems.outcomes import OutcomeTable, check_size


def read_matrices(
    transitions: Any,
    rewards: Any,
    axes: str,
    terminal: Any,
    available: Any,
    states: Any,
    actions: Any,
) -> OutcomeTable:
    """Unchecked outcomes, which may share memory with the arguments."""
    choice("axes", axes, ("san", "asn"))
    matrix = _by_pair("P", transitions, axes)
    n_states = matrix.shape[1]
    shape = (n_states, matrix.shape[0] // n_states)
    labels = _labels("state", states, shape[0]), _labels("action", actions, shape[1])
    allowed = np.ones(shape, bool) if available is None else flags("available", available, shape)
    ended = allowed & _terminal(terminal, n_states)[:, None]
    offsets, successors, probabilities = _rows(matrix, (allowed & ~ended).ravel(), ended)
    paid = _rewards(rewards, axes, shape, offsets, successors, allowed & ~ended, labels)
    terminated = np.zeros(len(successors), bool)
    outcomes = OutcomeTable(*labels, offsets, successors, probabilities, paid, terminated)
    if (empty := allowed & ~outcomes.available).any():
        raise ValueError(
            f"{outcomes.name_pair(int(empty.argmax()))}: the probabilities sum to 0, not 1. "
            "Mark it in `available` or `terminal` if that is meant"
        )
    return outcomes


def _is_sparse(value: Any) -> bool:
    # Whoever holds a sparse matrix has imported SciPy, so nobody else need wait for it.
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def _is_sparse_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and all(map(_is_sparse, value))


def _by_pair(name: str, value: Any, axes: str) -> Any:
    """A dense or CSR matrix with the row s * A + a."""
    if _is_sparse_list(value):
        if axes != "asn" or {m.shape for m in value} != {(value[0].shape[0],) * 2}:
            raise ValueError(f'a list in {name} needs axes="asn" and an (S, S) matrix per action')
        value = sys.modules["scipy.sparse"].vstack(value)
    if _is_sparse(value):
        return _sparse_by_pair(name, value, axes)
    given = numbers(name, value)
    dense = given.swapaxes(0, 1) if axes == "asn" and given.ndim == 3 else given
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


def _entries(name: str, matrix: Any) -> tuple[Ints, Ints, Floats]:
    if _is_sparse(matrix):
        size = matrix.indptr[-1]
        values = numbers(name, matrix.data[:size])
        return matrix.indptr.astype(np.int64), matrix.indices[:size], values
    present = matrix != 0
    offsets = offsets_of(np.count_nonzero(present, axis=1))
    check_size(1, 1, int(offsets[-1]))
    columns = np.broadcast_to(np.arange(matrix.shape[1], dtype=np.int32), matrix.shape)
    return offsets, columns[present], matrix[present]


def _rows(matrix: Any, live: Bools, ended: Bools) -> tuple[Ints, Ints, Floats]:
    """The live rows of the matrix, and a self-loop for each ended pair."""
    offsets, successors, probabilities = _entries("P", matrix)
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


def _rewards(
    value: Any,
    axes: str,
    shape: tuple[int, int],
    offsets: Ints,
    successors: Ints,
    live: Bools,
    labels: tuple[Labels, Labels],
) -> Floats:
    if _is_sparse(value) and value.shape == shape:
        value = value.toarray()
    if not (_is_sparse(value) or _is_sparse_list(value)):
        value = numbers("R", value)
        if value.shape == shape:
            return np.where(live, value, 0.0)
        if value.shape == (live.size, shape[0]):  # Shaped like a sparse P.
            value = value.reshape(*(shape[::-1] if axes == "asn" else shape), -1)
        if value.ndim != 3:
            raise ValueError(f"R has shape {value.shape}, but must be {shape} or shaped like P")
    matrix = _by_pair("R", value, axes)
    if matrix.shape != (live.size, shape[0]):
        raise ValueError(f"R must have shape {shape} or be shaped like P")
    _check_finite(matrix, live, labels)
    pairs = np.flatnonzero(live)
    positions = spans(offsets, pairs)
    rows = np.repeat(pairs, np.diff(offsets)[pairs])
    rewards = np.zeros(len(successors))
    if len(rows):  # A successor out of range is refused later, by name.
        found = matrix[rows, successors[positions].clip(0, shape[0] - 1)]
        rewards[positions] = numbers("R", found).ravel()
    return rewards


def _check_finite(matrix: Any, live: Bools, labels: tuple[Labels, Labels]) -> None:
    """Also where the probability is 0, since a hole in the rewards is a sign of a wider fault."""
    if _is_sparse(matrix):
        bad = np.flatnonzero(~np.isfinite(matrix.data))
        pairs = np.searchsorted(matrix.indptr[:-1], bad, "right") - 1
    else:
        pairs = np.flatnonzero(~np.isfinite(matrix).all(axis=1))
    for pair in pairs[live.ravel()[pairs]][:1]:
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
