"""Feature maps: they turn a stored observation into its rows of features."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from retroq.arrays import Array, Floats, numbers
from retroq.compiled import FAILED, Callback, kernel, part
from retroq.functions.bases import Fourier, Tiles
from retroq.functions.linear import FeatureRows, as_matrix, empty_rows
from retroq.functions.scale import CALIBRATION, Scale
from retroq.intrinsics import call
from retroq.problems.labels import Labels


@part
class BasisEncoder(NamedTuple):
    basis: Tiles | Fourier
    scale: Scale
    observations: Array
    rows: FeatureRows
    point: Floats
    n_actions: int

    def encode(self, state: int) -> bool:
        first, last = state, state
        if self.scale.calibrate(self.observations[state]):
            first, last = 0, max(state, min(CALIBRATION, len(self.observations)) - 1)
        for row in range(first, last + 1):
            self.scale.fill(self.observations[row], self.point)
            start, active = self.rows.starts[row], self.basis.n_active()
            for which in range(active):
                index, value = self.basis.feature(self.point, which)
                self.rows.indices[start + which] = index * self.n_actions
                self.rows.values[start + which] = value
            self.rows.stops[row] = start + active
        return True


@part
class ForeignEncoder(NamedTuple):
    address: int
    """Of the callback that fills a state's rows; 0 where there is nothing to encode."""

    def encode(self, state: int) -> bool:
        return self.address == 0 or call(self.address, state, 0, 0, 0) != FAILED


NO_ENCODER = ForeignEncoder(0)


class Features(NamedTuple):
    rows: FeatureRows
    n_weights: int
    encoder: Any = NO_ENCODER
    callback: Callback | None = None

    @property
    def widest(self) -> int:
        """The most non-zeros in any row."""
        return int((self.rows.stops - self.rows.starts).max())

    def encode_all(self, n_states: int) -> "Features":
        """Encode every state now, so that learning need not."""
        _encode_first(self.encoder, n_states)
        if self.callback:
            self.callback.reraise()
        return self


@kernel
def _encode_first(encoder: Any, n_states: int) -> None:
    for state in range(n_states):
        if not encoder.encode(state):
            return


def basis_features(
    basis: Tiles | Fourier, scale: Scale, observations: Array, n_actions: int
) -> Features:
    rows = empty_rows(len(observations), basis.n_active(), shared=True)
    rows.norm[0] = 1.0
    encoder = BasisEncoder(basis, scale, observations, rows, np.zeros(len(scale.axes)), n_actions)
    return Features(rows, basis.n_features() * n_actions, encoder)


def array_features(given: Any, n_states: int, n_actions: int) -> Features:
    """From an (S, A, d) or (S, d) array, or a sparse matrix with S*A or S rows."""
    from scipy import sparse

    matrix = given if sparse.issparse(given) else numbers("features", given)
    shape = matrix.shape
    if matrix.ndim == 3 and shape[:2] == (n_states, n_actions):
        matrix = matrix.reshape(n_states * n_actions, -1)
    if matrix.ndim != 2 or matrix.shape[0] not in (n_states, n_states * n_actions) or 0 in shape:
        raise ValueError(
            f"features must have shape ({n_states}, {n_actions}, d), ({n_states * n_actions}, d) "
            f"or ({n_states}, d), not {shape}"
        )
    matrix = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        raise ValueError("features must be finite numbers")
    shared = matrix.shape[0] != n_states * n_actions
    copies = n_actions if shared else 1
    offsets = matrix.indptr.astype(np.int64)
    indices = matrix.indices.astype(np.uint32) * np.uint32(copies)
    norm = np.array([matrix.power(2).sum(axis=1).max()])
    rows = FeatureRows(offsets[:-1], offsets[1:], indices, matrix.data, int(shared), norm)
    return Features(rows, matrix.shape[1] * copies)


class FunctionFeatures:
    """A user's `function(state)` or `function(state, action)`.

    It returns a vector, or a dict from index to value with up to `active` of `dimension` entries.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        actions: Labels,
        example: Any,
        dimension: int | None,
        active: int | None,
    ) -> None:
        self.function, self.actions = function, actions
        parameters = inspect.signature(function).parameters.values()
        self.shared = sum(parameter.default is parameter.empty for parameter in parameters) < 2
        first = self._outputs(example)[0]
        if isinstance(first, Mapping):
            if dimension is None:
                raise ValueError("features that are a dict need `dimension`, their number")
            self.dimension, self.active = dimension, active or min(dimension, max(len(first), 64))
        else:
            self.dimension = self.active = np.size(first)
        if not self.dimension:
            raise ValueError("the feature function gave no features")

    def over(self, n_states: int, state_of: Callable[[int], Any]) -> Features:
        """Rows for so many states, each filled when its state is encoded."""
        copies = len(self.actions) if self.shared else 1
        per_state = len(self.actions) // copies
        rows = empty_rows(n_states * per_state, self.active, self.shared)

        def encode(state: int, *_: int) -> int:
            for row, output in enumerate(self._outputs(state_of(state)), state * per_state):
                indices, values = self._non_zeros(output)
                start = rows.starts[row]
                rows.stops[row] = stop = start + len(values)
                rows.indices[start:stop], rows.values[start:stop] = indices * copies, values
                norm = float(values @ values)
                if not norm < np.inf:
                    raise ValueError(f"the features of {state_of(state)!r} are not finite")
                rows.norm[0] = max(rows.norm[0], norm)
            return 0

        callback = Callback(encode)
        return Features(rows, self.dimension * copies, ForeignEncoder(callback.address), callback)

    def _outputs(self, state: Any) -> list[Any]:
        if self.shared:
            return [self.function(state)]
        return [self.function(state, action) for action in self.actions]

    def _non_zeros(self, output: Any) -> tuple[Array, Floats]:
        if not isinstance(output, Mapping):
            vector = numbers("features", output).ravel()
            if len(vector) != self.dimension:
                raise ValueError(f"features gave {len(vector)} numbers after {self.dimension}")
            return (indices := vector.nonzero()[0]), vector[indices]
        if len(output) > self.active:
            raise ValueError(
                f"features gave {len(output)} entries: raise active from {self.active}"
            )
        if not all(isinstance(i, int | np.integer) and 0 <= i < self.dimension for i in output):
            raise ValueError(f"feature indices must be 0 to {self.dimension - 1}: {list(output)}")
        return np.fromiter(output, np.int64), np.fromiter(output.values(), np.float64)


def conditioning(features: Features) -> float:
    """How many times slower the weakest direction learns than a table would; 1 for one-hot.

    This is the inverse of the smallest non-zero eigenvalue of the features' correlations.
    """
    if features.widest <= 1:
        return 1.0
    n_rows = len(features.rows.starts)
    sample = np.arange(0, n_rows, max(1, n_rows // 20_000) | 1)
    matrix = as_matrix(features.rows, sample, 1, features.n_weights)
    if not 0 < len(used := np.unique(matrix.indices)) <= 1500:
        return float(features.widest)  # Exact for features that are copies of each other.
    matrix = matrix[:, used]
    gram = (matrix.T @ matrix).toarray()
    eigenvalues = np.linalg.eigvalsh(gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal())))
    return float(np.clip(1 / eigenvalues[eigenvalues > 1e-9].min(), 1, 1e4))
