"""Estimates from played episodes: their time limit, their noise and their interval."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

import retroq as rq
from retroq.evaluation import episodes
from retroq.evaluation.episodes import mean_margins
from tests.learning.envs import Scripted


class Clock(gym.Env):
    """Pays 1 a step, and `bonus(env)` as it ends by itself after `length` steps."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(1, dtype=np.int32)

    def __init__(self, length=None, bonus=lambda env: 0.0):
        self.length, self.bonus = length, bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.own = np.random.default_rng([seed, 1])
        self.time = 0
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        over = self.time == self.length
        return 0, 1.0 + (self.bonus(self) if over else 0), False, over, {}


def played(env, episodes=None):
    return rq.assess([0], env, episodes=episodes).estimate


@pytest.fixture
def few_steps(monkeypatch):
    """Episodes of a few steps are then played as often as long ones are."""
    monkeypatch.setattr(episodes, "_LEAST_STEPS", 1)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize(("given", "limit", "value"), [(30, 30, 30), (-1, None, 45)])
def test_a_vector_env_has_its_own_time_limit(mode, given, limit, value, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Clock-v0", Clock, max_episode_steps=10)
    monkeypatch.setitem(gym.registry, "Clock-v0", spec)
    envs = gym.make_vec("Clock-v0", 2, mode, max_episode_steps=given, length=45)
    assert (rq.load(envs).time_limit, played(envs, 2).value) == (limit, value)
    envs.close()


def test_a_native_vector_env_has_its_own_time_limit():
    problem = rq.load(gym.make_vec("CartPole-v1", 4, max_episode_steps=800))
    found = episodes.estimate_by_playing(
        problem, lambda x, _: int(x @ [0.1, 0.5, 10, 2] > 0), seed=0, episodes=4
    )
    assert problem.time_limit == found.value == 800
    assert found.low < 800 and "800 steps" in found.method


def test_sub_envs_keep_their_different_limits():
    envs = gym.vector.SyncVectorEnv(
        [lambda n=n: gym.wrappers.TimeLimit(Clock(), n) for n in (4, 10)]
    )
    assert played(envs, 4).value == 7


def test_a_long_episode_that_ends_by_itself_is_played_out():
    assert played(Clock(12_000), 2).value == 12_000


@pytest.mark.parametrize("vector", [False, True])
def test_no_noise_is_used_twice_by_learning_resuming_or_playing(vector, few_steps):
    """The rewards hide the noise, so replaying an episode cannot show that it differs."""
    drawn = []

    def make():
        return Clock(2, lambda env: drawn.append(env.own.random()) or 0.0)

    problem = rq.load(gym.vector.SyncVectorEnv([make] * 2) if vector else make())
    drawn.clear()
    run = None
    for steps in (40, 80, 120):
        run = rq.learn(problem, steps=steps, resume=run)
    assert run.estimate.value == 2
    assert len(set(drawn)) == len(drawn) > 160


CLOSED_OVER = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda env: env.np_random.random(),
        lambda env: env.own.random(),
        lambda env: CLOSED_OVER.random(),
        lambda env: np.random.random(),
    ],
)
def test_equal_returns_are_no_sure_figure_on_a_random_env(draw, few_steps):
    env = Clock(2, lambda env: -1000.0 * (draw(env) < 1e-12))
    for found in (played(env), played(env, 5)):
        assert found.low < found.value == 2 and "unseen" in found.method
    assert "800 fresh" in played(env).method


def test_a_deterministic_env_is_played_no_longer_and_has_a_sure_figure(few_steps):
    for found in (played(Clock(2), 5), played(Clock(2))):
        assert found.low == found.high == 2
    assert "100 fresh" in found.method


def test_a_rare_disaster_is_covered(few_steps):
    env = rq.load(Clock(1, lambda env: -1000.0 * (env.np_random.random() < 0.01)))
    found = [rq.assess([0], env, seed=seed).estimate for seed in range(20)]
    assert sum(each.low <= -9 <= each.high for each in found) >= 18


@pytest.mark.parametrize(("hits", "n"), [(4, 400), (20, 400), (2, 100)])
def test_two_outcomes_get_clopper_and_pearsons_upper_limit(hits, n):
    exact = stats.binomtest(hits, n).proportion_ci().high
    above = mean_margins(1.0 * (np.arange(n) < hits))[1]
    assert hits / n + above == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize("law", [stats.norm(), stats.expon(), stats.lognorm(1)])
def test_coverage_is_near_95_percent(law):
    samples = law.rvs((600, 100), random_state=0)
    below, above = np.array([mean_margins(sample) for sample in samples]).T
    error = law.mean() - samples.mean(axis=1)
    assert 0.94 <= np.mean((-below <= error) & (error <= above)) <= 0.985


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1, 1e9), (1e200, 0)])
def test_margins_follow_the_scale_of_the_returns(scale, offset):
    returns = np.random.default_rng(0).exponential(size=50)
    expected = scale * np.array(mean_margins(returns))
    np.testing.assert_allclose(mean_margins(returns * scale + offset), expected, rtol=1e-5)


def test_the_method_says_which_return_is_estimated():
    def walk(limit):
        simulator = rq.Simulator(
            lambda s, a, rng: (s + 1, float(s == 7), s == 7),
            states=9, actions=1, gamma=0.9, start=0, time_limit=limit,
        )  # fmt: skip
        return rq.assess([0] * 9, simulator, episodes=2).estimate

    limited, free = walk(5), walk(None)
    assert limited.value == 0 and free.value == pytest.approx(0.9**7)
    assert "undiscounted" in limited.method and "time limit of 5 steps" in limited.method
    assert "certificate are of the return discounted by γ = 0.9, with no time" in limited.method
    assert "mean discounted return" in free.method


def test_the_interval_holds_what_follows_a_discounted_episode():
    simulator = rq.Simulator(lambda *_: (0, 1.0, False), states=1, actions=1, gamma=0.9)
    found = rq.assess([0], simulator, episodes=2).estimate
    assert found.low <= 10 <= found.high < 10.01


def test_playing_refuses_an_unavailable_action_and_a_reward_that_is_not_finite():
    simulator = rq.Simulator(
        lambda s, a, rng: (0, float(a), True), states=1, actions=2, gamma=0.9, available=[[1, 0]]
    )
    with pytest.raises(ValueError, match="no available action"):
        rq.assess([1], simulator)
    env = Scripted(
        lambda s, a, rng: (0, np.nan if a else 0.0, True), spaces.Discrete(1), spaces.Discrete(2)
    )
    with pytest.raises(ValueError, match="reward of nan"):
        rq.assess([1], env)
