"""Baselines against their definitions in plain NumPy, on the transitions that they recorded."""

import numpy as np
import pytest

import retroq as rq
from tests.learning import naive

S, A, GAMMA = 4, 2, 0.8


@pytest.fixture(params=range(3))
def mdp(request):
    rng = np.random.default_rng(request.param)
    return rq.MDP.from_arrays(rng.dirichlet(np.ones(S), (S, A)), rng.normal(size=(S, A, S)), GAMMA)


def sweeps(run):
    """The (S, A) rewards and next states of each pass over all pairs."""
    log = run.log
    assert np.array_equal(log.state * A + log.action, np.arange(len(log)) % (S * A))
    return zip(log.reward.reshape(-1, S, A), log.next_state.reshape(-1, S, A), strict=True)


def test_double(mdp):
    run = rq.learn(mdp, "double", steps=400, seed=5, step_size=0.3, record=True)
    tables, draws = np.zeros((2, S, A)), naive.Draws(5)
    for state, action, reward, after, *_ in naive.rows_of(run.log):
        coin = draws.below(2)
        own, other = tables[coin], tables[1 - coin]
        target = reward + GAMMA * other[after, own[after].argmax()]
        own[state, action] += 0.3 * (target - own[state, action])
    np.testing.assert_allclose(run.q, tables.mean(axis=0))


def test_variance_reduced(mdp):
    terms = {"period": 6 * S * A, "period_growth": 1, "steps": 4 * 9 * S * A}
    run = rq.learn(mdp, "variance-reduced", record=True, **terms)
    q, samples = np.zeros((S, A)), sweeps(run)

    def backup(q, reward, after):
        return reward + GAMMA * q.max(axis=1)[after]

    for _ in range(4):
        anchor = q.copy()
        mean = np.mean([backup(anchor, *next(samples)) for _ in range(6)], axis=0)
        for k in 1, 2, 3:
            sample = next(samples)
            q += (backup(q, *sample) - backup(anchor, *sample) + mean - q) / (1 + (1 - GAMMA) * k)
    np.testing.assert_allclose(run.q, q)


def test_primal_dual(mdp):
    terms = {"period": 5 * S * A, "period_growth": 1, "steps": 4 * 10 * S * A}
    run = rq.learn(mdp, "primal-dual", record=True, **terms)
    q, v, mu, lam = np.zeros((S, A)), np.zeros(S), np.zeros((S, A)), np.zeros((S, A))
    samples, iterates, leak, largest, primal, dual = sweeps(run), [], 1 - GAMMA, 0, 0, 0
    for move in range(1, 21):
        (reward, after), (later_reward, later) = next(samples), next(samples)
        largest = max(largest, np.abs(reward).max(), np.abs(later_reward).max())
        new_mu = mu + dual * (reward + GAMMA * v[after] - q)
        new_lam = np.maximum(lam + dual * (q - v[:, None]), 0)
        mu_ahead, lam_ahead, mu, lam = 2 * new_mu - mu, 2 * new_lam - lam, new_mu, new_lam
        inflow = np.bincount(later.ravel(), mu_ahead.ravel(), S)
        level = primal * (leak * mu_ahead.sum() - S) / (S * A * leak**2)
        q = q + primal * (mu_ahead - lam_ahead) + level
        v = v + primal * (lam_ahead.sum(axis=1) - 1 - GAMMA * inflow) + level
        q, v = (x.clip(-largest / leak, largest / leak) for x in (q, v))
        iterates.append((q, v, mu, lam))
        if move % 5 == 0:
            q, v, mu, lam = (np.mean(x, axis=0) for x in zip(*iterates[-5:], strict=True))
        size = 0.2 / np.sqrt(1 + move // 5 * 5 * leak / 10)
        primal, dual = size * 2 * largest * leak, size / (2 * largest * leak)
    assert np.ptp(q) > 0.1
    np.testing.assert_allclose(run.q, q)
