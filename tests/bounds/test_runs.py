"""The bounds beside the real learner."""

import numpy as np
import pytest

import retroq as rq
from retroq import bounds

pytestmark = pytest.mark.slow

FRESH = {"method": "rer", "reuse": False, "record": True}


def test_lemma_4_holds_to_rounding_on_a_real_run():
    mdp, eta, window, gap = rq.linear_mdp(), 0.3, 6, 3
    start = np.random.default_rng(0).normal(size=5)
    settings = {"step_size": eta, "window": window, "gap": gap, "initial": start}
    run = rq.learn(mdp, steps=20 * (window + gap), period=10**9, **settings, **FRESH)
    log, values = run.log, (mdp.features @ start).max(axis=1)
    onward = np.add.reduceat(mdp.probabilities * values[mdp.successors], mdp.offsets[:-1])
    backup = mdp.expected_rewards.ravel() + mdp.gamma * onward
    solution = np.linalg.lstsq(mdp.features.reshape(-1, 5), backup)[0]
    phi = mdp.features[log.state, log.action]
    deviations = log.reward + mdp.gamma * values[log.next_state] - phi @ solution
    bias, variance = start - solution, np.zeros(5)
    for first in range(0, len(log), window + gap):
        rows, noise = phi[first : first + window], deviations[first : first + window]
        products = [bounds.window_product(rows[:i], eta) for i in range(window + 1)]
        bias, variance = products[-1] @ bias, products[-1] @ variance
        variance += eta * sum(noise[i] * products[i] @ rows[i] for i in range(window))
    assert np.abs(run.weights - solution - bias - variance).max() < 1e-12
    terms = bounds.decompose(mdp, log, **settings)
    assert np.abs([terms.bias - bias, terms.variance - variance]).max() < 1e-12
    assert terms.bias_norms[-1] == pytest.approx(np.linalg.norm(bias))
    assert terms.variance_norms[-1] > 1e-3


@pytest.mark.parametrize("mdp", [rq.linear_mdp(), rq.chain(5, slip=0.2)])
def test_the_terms_add_up_across_refreshes_and_episodes(mdp):
    settings = {"step_size": 0.2, "window": 5, "gap": 2, "period": 35}
    run = rq.learn(mdp, steps=1003, **settings, **FRESH)
    weights = run.q.ravel() if run.weights is None else run.weights
    assert np.abs(bounds.decompose(mdp, run.log, **settings).weights - weights).max() < 1e-12


def test_a_run_that_follows_the_advice_keeps_to_it():
    mdp = rq.garnet(4, 2, 3, gamma=0.8)
    advice, best = bounds.advise(mdp, floor=0.02), rq.solve(mdp).q
    assert advice.floor == pytest.approx(0.02)
    settings = {"step_size": advice.step_size, "window": advice.window, "gap": advice.gap}
    settings |= {"reuse": False, "exploration": 1, "period": 10**9, "initial": best, "horizon": 1e9}
    steps = round(20 * advice.halving_steps)
    errors = [rq.learn(mdp, "rer", steps=steps, seed=i, **settings).q - best for i in range(200)]
    assert 0.015 < np.sqrt(np.mean(np.square(errors), axis=0)).max() < 0.023


@pytest.mark.parametrize("mdp", [rq.linear_mdp(5, 2, 3), rq.riverswim(4)])
def test_no_other_setting_within_the_floor_is_much_faster(mdp):
    chain = bounds.Chain(mdp)
    advice = bounds.advise(chain, gap=20)

    def rate(step_size, window):
        return -np.log(chain.contraction(step_size, window)) / (window + 20)

    assert np.log(4) / rate(advice.step_size, advice.window) == pytest.approx(advice.halving_steps)
    for share in (1, 0.7, 0.2):
        for window in (1, 5, 40, 300):
            assert 0.95 * rate(share * advice.step_size, window) <= np.log(4) / advice.halving_steps


def test_target_noise_of_a_coin():
    mdp = rq.chain(2, slip=0.5)
    assert bounds.target_noise(mdp, np.zeros((2, 2))).tolist() == [[0.5, 0.5], [0, 0]]


def test_advice_is_refused_where_it_would_not_hold():
    with pytest.raises(ValueError, match="miss Q"):
        bounds.advise(bounds.Chain(rq.garnet(4, 2, 3), np.ones((4, 2, 1))))
    with pytest.raises(ValueError, match="never visits"):
        bounds.advise(bounds.Chain(rq.chain(3), policy=[1, 1, 1]))


def test_the_rarest_pairs_stand_in_for_a_large_table():
    chain = bounds.Chain(rq.garnet(200, 4, 5, seed=1), restart=0.01)
    advice = bounds.advise(chain)
    rate = -np.log(chain.contraction(advice.step_size, advice.window))
    assert advice.basis == "rarest pairs"
    assert advice.halving_steps == pytest.approx(np.log(4) * (advice.window + advice.gap) / rate)
