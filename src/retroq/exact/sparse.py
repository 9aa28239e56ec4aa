"""Large chains that mix slowly: Krylov iteration, or sparse LU where that will cost less.

SciPy is slow to import, so only the functions that use it do so.
"""

import math
import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from retroq.arrays import Floats, Ints
from retroq.exact import kernels
from retroq.exact.graph import Graph
from retroq.exact.system import System

_CYCLE = 20
"""Krylov steps between restarts."""
_PATIENCE = 30
"""Cycles without halving the residual, after which iteration has failed."""
_WIDEST = 8_000
"""LU fills a dense block about as wide as the graph, which must fit in memory."""
_LONG_READS, _LONG_WIDTH = 3e6, 2_500
"""The size and the width from which LU can take seconds."""
_CHILD = """
import pickle, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides when to stop.
sys.path[:] = pickle.load(sys.stdin.buffer)
factorise, rewards = pickle.load(sys.stdin.buffer)
try:
    pickle.dump(factorise().solve(rewards), sys.stdout.buffer)
except Exception as error:
    pickle.dump(error, sys.stdout.buffer)
"""


def sparse_values(chain: System, guess: Floats, accuracy: float) -> tuple[Floats, float]:
    """As `chain_values`. If both methods fail, the caller's bound shows it."""
    graph, reads = Graph(chain), chain.reads
    order, values, residual = _order(graph), guess.copy(), math.inf
    for _ in range(3):  # This settles a chain with no cycle, or with long ones only.
        residual = _sweep(chain, order, values)
    if residual <= max(accuracy, chain.noise(values)):
        return values, 20 * reads
    width, has_hubs = _width(graph)
    direct = 100 * reads + 2.0 * width**3 if width <= _WIDEST else math.inf
    cycle, history = _CYCLE * (reads + _CYCLE * chain.size / 2), [residual]
    directions: list[tuple[Floats, Floats]] = []
    while (enough := max(accuracy, chain.noise(values))) < history[-1]:
        if cycle * _cycles_needed(history, enough) > direct:
            exact = _factorised(chain, has_hubs, reads > _LONG_READS or width > _LONG_WIDTH)
            return exact if np.isfinite(exact).all() else values, direct
        if len(history) > _PATIENCE and not history[-1] < history[-_PATIENCE] / 2:
            break
        values += _correction(chain, order, values, enough, directions)
        history.append(_sweep(chain, order, values))
    return values, cycle * len(history)


def _cycles_needed(history: list[float], enough: float) -> float:
    """In all, at the latest rate. Krylov methods start slowly, so early rates count for little."""
    most = 6 * len(history)
    if len(history) == 1 or not history[-1] < history[-2]:
        return most
    left = math.log(history[-1] / max(enough, 1e-300)) / math.log(history[-2] / history[-1])
    return min(most, len(history) + left)


def _order(graph: Graph) -> Ints:
    """The states, with successors first as far as cycles allow."""
    order = graph.system.downstream(np.arange(graph.system.size))
    # SciPy numbers the components from the sinks up. Only speed depends on that.
    return order[np.argsort(graph.components()[order], kind="stable")]


def _sweep(chain: System, order: Ints, values: Floats) -> float:
    return kernels.sweep(chain.packed, order, values, np.arange(chain.size), 0.0)[0]


def _correction(
    chain: System,
    order: Ints,
    values: Floats,
    accuracy: float,
    directions: list[tuple[Floats, Floats]],
) -> Floats:
    """One cycle of LGMRES towards the fixed point of a Gauss-Seidel sweep."""

    def change(system: System, before: Floats) -> Floats:
        after = before.astype(np.float64)
        _sweep(system, order, after)
        return after - before

    unpaid = chain.paying(np.zeros(chain.size))
    return krylov_cycle(
        lambda x: -change(unpaid, x), change(chain, values), accuracy / 2, directions
    )


def krylov_cycle(
    apply: Callable[[Floats], Floats],
    residual: Floats,
    accuracy: float,
    directions: list[tuple[Floats, Floats]],
) -> Floats:
    """One cycle of LGMRES (Baker, Jessup and Manteuffel) towards `apply(x) = residual`.

    `directions` holds the last three results with their images, and is kept up to date. SciPy's
    version hands each small product to the threads of two BLAS libraries, which wait for each
    other, and can then take ten times as long. `einsum` uses no BLAS.
    """
    steps = _CYCLE + len(directions)
    basis, hessenberg = np.empty((steps + 1, len(residual))), np.zeros((steps + 1, steps))
    wanted = np.zeros(steps + 1)
    wanted[0] = _norm(residual)
    if not 0 < wanted[0] < math.inf:
        return np.zeros(len(residual))
    basis[0] = residual / wanted[0]
    for step in range(steps):
        image = apply(basis[step]) if step < _CYCLE else directions[step - _CYCLE][1]
        known, column = basis[: step + 1], hessenberg[: step + 2, step]
        column[:-1] = np.einsum("ij,j->i", known, image)
        rest = image - np.einsum("i,ij->j", column[:-1], known)
        column[-1] = _norm(rest)
        if not math.isfinite(column[-1]):
            return np.zeros(len(residual))
        np.divide(rest, column[-1] or 1.0, out=basis[step + 1])
        weights = np.linalg.lstsq(hessenberg[: step + 2, : step + 1], wanted[: step + 2])[0]
        fitted = hessenberg[: step + 2, : step + 1] @ weights
        if _norm(fitted - wanted[: step + 2]) <= max(accuracy, 1e-13 * wanted[0]):
            break
    result = np.einsum("i,ij->j", weights[:_CYCLE], basis[: min(step + 1, _CYCLE)])
    for weight, (direction, _) in zip(weights[_CYCLE:], directions, strict=False):
        result += weight * direction
    if length := _norm(result):
        image = np.einsum("i,ij->j", fitted / length, basis[: step + 2])
        directions[:] = [*directions[-2:], (result / length, image)]
    return result


def _norm(vector: Floats) -> float:
    return math.sqrt(np.einsum("i,i", vector, vector))


def _width(graph: Graph) -> tuple[int, bool]:
    """An estimate of how many states it takes to cut the graph in two, and whether it has hubs."""
    from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

    links = graph.links()
    links = links + links.T
    plain = np.diff(links.indptr) <= 10 * math.sqrt(links.shape[0])
    if hubs := int(np.count_nonzero(~plain)):
        links = links[plain][:, plain]
    if not links.nnz:
        return hubs, hubs > 0
    cycles = links.nnz // 2 - links.shape[0] + connected_components(links, directed=False)[0]
    place = np.argsort(reverse_cuthill_mckee(links, symmetric_mode=True))
    tails, heads = links.nonzero()
    return hubs + min(int(cycles), int((place[tails] - place[heads]).max())), hubs > 0


def _factorised(chain: System, has_hubs: bool, is_long: bool) -> Floats:
    """Nothing interrupts SuperLU, so a long call runs in a child process, which Ctrl-C ends."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    origins = np.repeat(np.arange(chain.size), np.diff(chain.offsets))
    weights = np.where(chain.successors == origins, 0.0, chain.gamma * chain.weights)
    moves = sparse.csc_array((weights, (origins, chain.successors)), (chain.size,) * 2)
    matrix = sparse.diags_array(chain.leaks + chain.per_row(weights), format="csc") - moves
    # The diagonal dominates, so it needs no pivoting. Minimum degree is quadratic on hubs.
    ordering = "COLAMD" if has_hubs else "MMD_AT_PLUS_A"
    factorise = partial(splu, matrix, ordering, 0.0, 1, 4, options={"SymmetricMode": True})
    try:
        if not is_long:
            return factorise().solve(chain.rewards)
        job = pickle.dumps(sys.path) + pickle.dumps((factorise, chain.rewards))
        command = [sys.executable, "-Pc", _CHILD]
        child = subprocess.run(command, input=job, capture_output=True, start_new_session=True)
        if child.returncode:
            said = child.stderr.decode(errors="replace").strip() or "it may have run out of memory"
            raise ChildProcessError(f"factorising {chain.size:,} states failed: {said}")
        if isinstance(result := pickle.loads(child.stdout), Exception):
            raise result
    except RuntimeError:  # Singular in floating point.
        return np.full(chain.size, np.nan)
    return result
