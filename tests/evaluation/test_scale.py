"""Rewards in another unit, or with a common offset, give the same answers."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import retroq as rq
from benchmarks.calibration import episodic, estimate_learned, generative, record
from retroq.evaluation.certificate import certify
from retroq.evaluation.evidence import evidence
from retroq.exact.empirical import empirical_plan
from retroq.exact.evaluate import evaluate
from retroq.exact.policy_values import PolicyValues
from retroq.exact.solve import solve
from retroq.learning.planners.pessimism import cautious_plan
from retroq.problems.builtin import garnet

seeds = st.integers(0, 10**6)
changes = st.sampled_from([(1e-12, 0), (1, 1e9), (1e-12, -1e9), (1e12, 0), (3e5, 1e9)])
"""A reward r becomes scale × (r + offset)."""
CLOSE = {"abs": 1e-3}


def changed(mdp, scale, offset):
    each = None if mdp.outcome_rewards is None else scale * (mdp.outcome_rewards + offset)
    return replace(
        mdp, outcome_rewards=each, expected_rewards=scale * (mdp.expected_rewards + offset)
    )


@settings(max_examples=15)
@given(seeds, changes, st.sampled_from([(12, 3), (150, 5), (900, 5), (900, 2)]))
def test_exact_values(seed, change, size):
    (scale, offset), mdp = change, garnet(size[0], 3, size[1], seed, 0.9)
    other = changed(mdp, scale, offset)
    plain, moved = solve(mdp), solve(other)
    assert moved.q / scale - 10 * offset == pytest.approx(plain.q, **CLOSE)
    assert evaluate(mdp, moved.policy) == pytest.approx(plain.v, **CLOSE)
    policy = np.random.default_rng(seed).integers(3, size=size[0])
    values = evaluate(mdp, policy)
    assert evaluate(other, policy) / scale - 10 * offset == pytest.approx(values, **CLOSE)
    found = PolicyValues(other)(policy[None])[0]
    assert found / scale - 10 * offset == pytest.approx(values.mean(), **CLOSE)


def answers(log, scale, offset, horizon):
    """All that is said of a log after a change of its rewards, in the original unit."""
    log, shift = replace(log, reward=scale * (log.reward + offset)), horizon * offset
    counts, gamma = log.counts(), log.gamma
    plan = cautious_plan(counts, gamma)
    found = estimate_learned(
        log, lambda rows: cautious_plan(log.counts(rows), gamma).policy, plan.policy
    )
    columns, tried = evidence(counts, plan.policy, gamma), counts.visits > 0
    values = [found.value, found.low, found.high, found.behaviour_low, found.behaviour_high]
    return np.concatenate(
        (
            plan.policy,
            plan.q[tried] / scale - shift,
            empirical_plan(counts, gamma).q[tried] / scale - shift,
            np.array(values, float) / scale - shift,
            columns["standard_error"] / scale,
            columns["lead"] / scale,
        )
    )


@settings(max_examples=8)
@given(seeds, changes, st.sampled_from([(6, 300, 1.0), (6, 300, 0.0), (60, 100, 1.0)]))
@example(0, (1, 1e9), (820, 2000, 1.0))
def test_a_log_that_never_ends(seed, change, shape):
    states, episodes, noise = shape
    mdp, rng = garnet(states, 3, 3, seed, 0.9), np.random.default_rng(seed)
    log = record(mdp, np.ones((states, 3)), episodes, 6, rng, noise)
    assert answers(log, *change, 10) == pytest.approx(answers(log, 1, 0, 10), nan_ok=True, **CLOSE)


@settings(max_examples=8)
@given(seeds, changes, st.sampled_from([0.9, 1]), st.sampled_from([0.2, 1.0]))
def test_a_log_of_episodes(seed, change, gamma, ending):
    """An offset is harmless only where every episode has the same length."""
    rng = np.random.default_rng(seed)
    mdp = episodic(rng, 5, 3, gamma, lambda slot: rng.random(slot.shape), ending)
    log = record(mdp, np.ones((5, 3)), 300, 50, rng, 1.0)
    moved = answers(log, change[0], change[1] * (ending == 1), 1)
    assert moved == pytest.approx(answers(log, 1, 0, 1), nan_ok=True, **CLOSE)


@settings(max_examples=15)
@given(seeds, changes, st.booleans())
def test_certificates(seed, change, is_log):
    """A model says that it never ends. For a log, the range of returns says so."""
    mdp = garnet(5, 2, 3, seed, 0.9)

    def bounds(scale, offset):
        other, rng = changed(mdp, scale, offset), np.random.default_rng(seed)
        rewards = scale * (np.array([-1, 2]) + offset)
        if is_log:
            counts = record(other, np.ones((5, 2)), 100, 30, rng, scale).counts()
            options = {"return_range": 10 * rewards}
        else:
            counts, options = generative(other, rng)(500), {"all_states": True}
        found = certify(counts, np.zeros(5, int), 0.9, reward_range=rewards, **options)
        return found.gap / scale, *np.array([found.lower, found.upper]) / scale - 10 * offset

    assert bounds(*change) == pytest.approx(bounds(1, 0), **CLOSE)


def test_a_log_with_no_ending_does_not_prove_that_there_is_none(log_of):
    """One ending in 1,000 steps would cost about 1% of the value, and is easily missed."""
    counts = log_of([(0, 0, 1e9, 0)] * 1000, 0.9).counts()
    found = certify(counts, [0], 0.9, reward_range=(1e9, 1e9 + 1))
    assert found.state_lower[0] < 1e9 / (1 - 0.9 * 0.999)
    assert "--return-range" in " ".join(found.assumptions)


def test_a_reward_just_outside_a_distant_range_is_refused(log_of):
    counts = log_of([(0, 0, 1e9 + 1.1, 0)] * 10, 0.9).counts()
    with pytest.raises(ValueError, match="1000000000 to 1000000001"):
        certify(counts, [0], 0.9, reward_range=(1e9, 1e9 + 1))


class Arms(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def __init__(self, scale, offset):
        self.scale, self.offset = scale, offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        reward = action / 2 + self.np_random.random() / 2
        return 0, self.scale * (reward + self.offset), True, False, {}


def test_the_counts_of_a_live_env():
    def bounds(scale, offset):
        rewards = scale * offset, scale * (offset + 1)
        run = rq.learn(Arms(scale, offset), "empirical", gamma=0, steps=2000, reward_range=rewards)
        proved = run.certificate
        return np.array([*run.q[0], proved.lower, proved.upper]) / scale - offset

    plain = bounds(1, 0)
    assert plain == pytest.approx([0.25, 0.75, 0.75, 0.75], abs=0.05)
    for change in ((1e-12, 0), (1, 1e9)):
        assert bounds(*change) == pytest.approx(plain, abs=1e-5)
