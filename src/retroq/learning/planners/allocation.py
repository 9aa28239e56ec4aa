"""Sampling a generative model until the policy is certified."""

import numpy as np
from scipy.sparse import csr_array

from retroq.arrays import Floats, Ints
from retroq.evaluation.ambiguity import AmbiguitySet
from retroq.evaluation.certificate import CertificateRequest, Proof, prove
from retroq.evaluation.ranges import Ranges
from retroq.evaluation.robust import UpperBound, extreme
from retroq.exact.empirical import empirical_plan
from retroq.problems.counts import Counts

_FIRST_VISITS = 32
_EVEN_SHARE = 0.05
"""Of the samples, spread over all pairs, so that none is starved by a wrong guess."""
_GROWTH = 0.25
_SOFTNESS = 0.1


def plan_round(
    counts: Counts, gamma: float, request: CertificateRequest, epsilon: float, left: int
) -> Ints | None:
    """(S, A): the samples to take next, at most `left`; None once the gap is within `epsilon`.

    A round depends on the counts alone, so a run can be resumed.
    """
    ranges = Ranges.declared(gamma, request.reward_range, request.return_range)
    policy = empirical_plan(counts, gamma).policy
    proof = prove(counts, policy, gamma, request.delta, ranges, request.all_states)
    if proof.certificate.gap <= epsilon:
        return None
    return _next_round(counts, proof, epsilon, left) if left else np.zeros_like(counts.visits)


def _next_round(counts: Counts, proof: Proof, epsilon: float, left: int) -> Ints:
    visits = counts.visits
    wanted = np.maximum(_FIRST_VISITS - visits, 0) * counts.available
    if wanted.any():
        return _whole(wanted.astype(np.float64), min(int(wanted.sum()), left))
    # A gap falls as 1/√n or faster, so this does not overshoot by much.
    growth = np.clip((proof.certificate.gap / epsilon - 1) / 2, _GROWTH / 4, _GROWTH)
    size = min(max(int(growth * visits.sum()), 1), left)
    # Pair i adds about b_i/√n_i to the gap, and the sum of those is least at n_i ∝ b_i^(2/3).
    ideal = (_gap_contributions(counts, proof) * np.sqrt(visits)) ** (2 / 3)
    ideal += (_EVEN_SHARE * ideal.sum() or 1) * counts.available / counts.available.sum()
    return _whole(np.maximum(ideal * (visits.sum() + size) / ideal.sum() - visits, 0), size)


def _whole(weights: Floats, total: int) -> Ints:
    """Whole numbers in proportion to `weights`, which sum to `total`."""
    running = np.cumsum(weights)
    marks = np.rint(running / running[-1] * total).astype(np.int64)
    return np.diff(marks, prepend=0).reshape(weights.shape)


def _gap_contributions(counts: Counts, proof: Proof) -> Floats:
    """(S, A): how much of the gap each pair causes, through either bound."""
    best, loss = proof.best, proof.loss
    # An action just below the upper bound holds it up next, once the leader is better known.
    behind = np.where(counts.available, best.v[:-2, None] - best.q, np.inf)
    scale = _SOFTNESS * proof.certificate.state_gaps[:, None] + 1e-300
    contenders = np.exp(-np.minimum(behind, 700 * scale) / scale) * counts.available
    contenders /= np.maximum(contenders.sum(axis=1, keepdims=True), 1e-300)
    mean = counts.mean_rewards
    return _slack(counts, proof.ambiguity, best, contenders, mean) + _slack(
        counts, proof.ambiguity, loss, loss.weights, -mean
    )


def _slack(
    counts: Counts, ambiguity: AmbiguitySet, upper: UpperBound, chances: Floats, mean: Floats
) -> Floats:
    """What one step's uncertainty adds to each pair's bound, times the pair's visits."""
    size, shape = counts.n_states, chances.shape
    tilted = extreme(ambiguity, upper.v)
    values = (upper.v - upper.v[-1])[ambiguity.successors]  # An offset would magnify rounding.
    lift = np.add.reduceat((tilted - ambiguity.seen) * values, ambiguity.offsets[:-1])
    excess = upper.rewards.reshape(shape) - mean + upper.gamma * lift[:-1].reshape(shape)
    moves = csr_array(
        (tilted, ambiguity.successors, ambiguity.offsets), (chances.size + 1, size + 2)
    ).T
    start = np.full(size, 1 / size) if counts.start is None else counts.start
    # What was never seen is valued as the best state is, so that state's uncertainty counts too.
    peak = int(upper.v[:-2].argmax())
    here, reached = start, np.zeros(shape)
    for _ in range(300):
        flow = here[:, None] * chances
        reached += flow
        onward = upper.gamma * (moves @ np.append(flow, 0))
        onward[peak] += onward[-1]
        if (here := onward[:size]).sum() < 1e-2:
            break
    return reached * np.maximum(excess, 0)
