import gymnasium as gym
import numpy as np
import pytest

import retroq as rq

BASELINES = ["double", "phased", "delayed", "primal-dual", "variance-reduced"]
SWEEPERS = ["phased", "primal-dual", "variance-reduced"]


def awkward(scale=1.0, shift=0.0, gamma=0.9):
    """Random, with unavailable actions, terminating outcomes and a state with no action."""
    rng = np.random.default_rng(3)
    state, action, _ = np.indices((6, 3, 3)).reshape(3, -1)
    kept = (state + action) % 4 != 0
    return rq.MDP.from_transitions(
        state[kept],
        action[kept],
        rng.integers(7, size=54)[kept],
        rng.dirichlet(np.ones(3), 18).ravel()[kept],
        scale * (rng.random(54) + shift)[kept],
        (rng.random(54) < 0.1)[kept],
        gamma=gamma,
        states=range(7),
        actions=range(3),
    )


def relative_error(q, mdp):
    best = rq.solve(mdp, tolerance=1e-8 * max(map(abs, mdp.reward_range))).q
    assert np.array_equal(np.isneginf(q), ~mdp.available)
    return np.abs(q[mdp.available] - best[mdp.available]).max() / np.abs(best[mdp.available]).max()


@pytest.mark.parametrize("method", BASELINES)
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e6, -2), (1e-6, -0.5)])
def test_converges_whatever_the_rewards(method, scale, shift):
    mdp = awkward(scale, shift)
    assert relative_error(rq.learn(mdp, method, steps=1e7).q, mdp) < 0.03


@pytest.mark.parametrize("method", BASELINES)
def test_converges_with_a_long_horizon(method):
    mdp = rq.garnet(8, 2, 3, seed=5, gamma=0.99)
    assert relative_error(rq.learn(mdp, method, steps=5e6).q, mdp) < 0.02


@pytest.mark.parametrize("method", ["double", "phased", "delayed", "variance-reduced"])
def test_converges_without_a_discount(method):
    mdp = awkward(shift=-2, gamma=1)
    assert relative_error(rq.learn(mdp, method, steps=1e7).q, mdp) < 0.03


@pytest.mark.parametrize("method", BASELINES)
def test_resuming_changes_nothing(method, tmp_path):
    mdp = awkward()
    rq.learn(mdp, method, steps=5003, seed=1, out=tmp_path)
    resumed = rq.learn(mdp, resume=tmp_path, steps=20_011)
    straight = rq.learn(mdp, method, steps=20_011, seed=1)
    assert np.array_equal(resumed.q, straight.q)
    assert not np.array_equal(straight.q, rq.learn(mdp, method, steps=20_011, seed=2).q)


def test_phased_is_value_iteration_where_nothing_is_random():
    mdp, q = rq.chain(6, gamma=0.8), np.zeros((6, 2))
    for _ in range(3):
        onward = np.where(mdp.terminated, 0, q.max(axis=1)[mdp.successors])
        q = mdp.expected_rewards + 0.8 * onward.reshape(6, 2)
    assert np.allclose(rq.learn(mdp, "phased", period=24, steps=3 * 24 + 23).q, q)


def test_delayed_with_a_period_is_the_published_algorithm():
    mdp, m, tolerance = awkward(), 5, 0.6
    run = rq.learn(mdp, "delayed", period=m, tolerance=tolerance, steps=4000, record=True)
    margin, log = tolerance * 0.1 / 3, run.log
    q = np.where(mdp.available, mdp.reward_range[1] / 0.1, -np.inf)
    gathered, tried, learns, changed, slept = {}, {}, {}, 0, False
    rows = zip(log.state, log.action, log.reward, log.next_state, log.terminated, strict=True)
    for t, (s, a, reward, after, ended) in enumerate(rows, 1):
        if not learns.get((s, a), True):
            learns[s, a], slept = tried[s, a] < changed, True
            continue
        gathered.setdefault((s, a), []).append(reward + (0 if ended else 0.9 * q[after].max()))
        if len(gathered[s, a]) == m:
            mean = np.mean(gathered.pop((s, a)))
            if q[s, a] - mean >= 2 * margin:
                q[s, a], changed = mean + margin, t
            elif tried.get((s, a), 0) >= changed:
                learns[s, a] = False
            tried[s, a] = t
    assert slept
    assert np.allclose(run.q, q)


def test_delayed_stops_within_its_tolerance_above_the_truth():
    mdp = rq.grid_world()
    excess = rq.learn(mdp, "delayed", period=1, tolerance=0.5, steps=1e6).q - rq.solve(mdp).q
    assert 0 <= excess.min() < excess.max() <= 0.5


def test_double_does_not_overestimate_the_best_of_equal_gambles():
    # State 0 leads to state 1, whose ten actions each pay ±1 and end the episode: Q*(0) = 0.
    action, win = np.indices((10, 2)).reshape(2, -1)
    mdp = rq.MDP.from_transitions(
        [0, *[1] * 20],
        [0, *action],
        [1] * 21,
        [1, *[0.5] * 20],
        [0, *(2.0 * win - 1)],
        [False, *[True] * 20],
        gamma=0.9,
        states=range(2),
        actions=range(10),
        start=0,
    )

    def mean(method):
        runs = (rq.learn(mdp, method, steps=2000, seed=seed, exploration=1) for seed in range(30))
        return np.mean([run.q[0, 0] for run in runs])

    assert abs(mean("double")) < 0.08 < 0.2 < mean("q")


@pytest.mark.parametrize("method", SWEEPERS)
def test_sweepers_refuse_what_they_cannot_do(method):
    with pytest.raises(ValueError, match="needs sampling='iid'"):
        rq.learn(awkward(), method, sampling="trajectory")
    with pytest.raises(ValueError, match="needs sampling='iid'"):
        rq.learn("Blackjack-v1", method)
    with pytest.raises(ValueError, match="distribution would have no effect"):
        rq.learn(rq.chain(), method, distribution=np.ones((10, 2)))


def test_other_refusals_name_the_cause():
    with pytest.raises(ValueError, match="too many states"):
        rq.learn(gym.make("CartPole-v1"), "double")
    with pytest.raises(ValueError, match="leave features out"):
        rq.learn(rq.chain(), "double", features="tiles")
    with pytest.raises(ValueError, match="give initial"):
        rq.learn("Blackjack-v1", "delayed")
    with pytest.raises(ValueError, match="needs a tolerance"):
        rq.learn(rq.chain(), "delayed", period=10)
    with pytest.raises(ValueError, match="gamma below 1"):
        rq.learn(rq.chain(gamma=1), "primal-dual")
