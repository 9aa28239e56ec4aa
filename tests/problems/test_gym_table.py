import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv, TaxiEnv

from retroq.exact.solve import solve
from retroq.problems import gym_probe
from retroq.problems.gym_table import NoTable, make_env
from retroq.problems.mdp import MDP


@pytest.fixture(autouse=True)
def short_probes(monkeypatch):
    monkeypatch.setattr(gym_probe, "STEPS", 3_000)


class Coin(gym.Env):
    """States 5 and 6, and actions -1 to 1, of which only -1 pays."""

    def __init__(self):
        self.observation_space = gym.spaces.Discrete(2, start=5)
        self.action_space = gym.spaces.Discrete(3, start=-1)
        self.initial_state_distrib = [1, 0]
        self.P = {
            s: {a: [(0.5, after, float(a == -1), False) for after in (5, 6)] for a in (-1, 0, 1)}
            for s in (5, 6)
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s, self.steps = 5, 0
        return self.s, {}

    def step(self, action):
        self.s, self.steps = 5 + int(self.np_random.random() < 0.5), self.steps + 1
        return self.s, float(action == -1), False, False, {}


def coin_with(change):
    class Changed(Coin):
        def step(self, action):
            return change(self, *super().step(action))

    return Changed()


def test_offsets_stay_in_the_labels_and_a_time_limit_changes_no_value():
    env = Coin()
    mdp = MDP.from_gymnasium(wrappers.TimeLimit(env, 5), 0.9)
    best = solve(mdp)
    assert (list(mdp.states), mdp.time_limit) == ([5, 6], 5)
    assert [mdp.actions[action] for action in best.policy] == [-1, -1]
    assert best.value == pytest.approx(10)
    assert not hasattr(env, "steps")


def test_time_limits():
    assert MDP.from_gymnasium("CliffWalking-v1").time_limit is None
    assert MDP.from_gymnasium("FrozenLake-v1", max_episode_steps=7).time_limit == 7
    assert (
        MDP.from_gymnasium(wrappers.TimeLimit(gym.make("FrozenLake-v1"), 500), 0.9).time_limit
        == 100
    )
    own = coin_with(lambda env, s, r, *_: (s, r, False, env.steps == 9, {}))
    assert MDP.from_gymnasium(own, 0.9).time_limit == 9


def test_termination_belongs_to_the_transition():
    taxi = MDP.from_gymnasium("Taxi-v4")
    assert taxi.available.all()
    assert set(taxi.rewards[taxi.terminated]) == {20}
    assert not taxi.terminated[np.isin(taxi.successors, taxi.successors[taxi.terminated])].all()


def test_a_successor_listed_twice_keeps_both_rewards():
    cliff = MDP.from_gymnasium("CliffWalking-v1", is_slippery=True)
    assert cliff.expected_rewards[36, 0] == pytest.approx(-34)
    assert cliff.reward_range == (-100, -1)


@pytest.mark.parametrize("name", ["FrozenLake8x8-v1", "CliffWalking-v1"])
def test_the_arrows_of_the_grid_point_where_actions_lead(name):
    mdp = MDP.from_gymnasium(name, is_slippery=False)
    ways = {"↑": [-1, 0], "↓": [1, 0], "←": [0, -1], "→": [0, 1]}
    for action, arrow in enumerate(mdp.grid.arrows):
        after = mdp.successors[mdp.offsets[13 * 4 + action]]
        assert (mdp.grid.cells[after] - mdp.grid.cells[13]).tolist() == ways[arrow]
    row, column = mdp.grid.cells[mdp.start.argmax()]
    assert mdp.grid.rows[row][column] == "S"


def test_wrappers_and_subclasses_that_change_nothing_are_accepted():
    class Named(gym.Wrapper):
        pass

    class Pond(FrozenLakeEnv):
        def __init__(self):
            super().__init__(desc=["SG"], is_slippery=False)

    assert (
        solve(MDP.from_gymnasium(Named(wrappers.RecordEpisodeStatistics(Pond())), 0.9)).value == 1
    )


class Shortcut(FrozenLakeEnv):
    def reset(self, **options):
        super().reset(**options)
        self.s = 14
        return 14, {}


class Cautious(TaxiEnv):
    def action_mask(self, state):
        return np.int8([1, 1, 1, 1, 0, 0])


class Roaming(Coin):
    def reset(self, **options):
        super().reset(**options)
        return 5 + int(self.np_random.random() < 0.3), {}


def altered(env, **attributes):
    vars(env).update(attributes)
    return env


def lake():
    return gym.make("FrozenLake-v1")


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: gym.make("Taxi-v4", fickle_passenger=True), "fickle"),
        (lambda: gym.make("Blackjack-v1"), "no attribute P"),
        (lambda: gym.make_vec("FrozenLake-v1", 2), "vector"),
        (lambda: wrappers.TransformReward(lake(), lambda r: -r), "TransformReward"),
        (lambda: wrappers.TransformAction(lake(), lambda a: 3 - a, None), "TransformAction"),
        (lambda: wrappers.FlattenObservation(lake()), "FlattenObservation"),
        (lambda: wrappers.TimeLimit(wrappers.StickyAction(lake(), 0.1), 9), "StickyAction"),
        (lambda: altered(FrozenLakeEnv(), step=print), "its own step"),
        (Shortcut, "its own reset"),
        (Cautious, "its own action_mask"),
        (Roaming, "reset does not follow"),
        (lambda: altered(Coin(), initial_state_distrib=None), "start distribution"),
        (lambda: altered(Coin(), P=np.ones((2, 3, 2))), "not a list of"),
        (lambda: coin_with(lambda _, s, r, *rest: (s, 2 * r, *rest)), "step does not follow"),
        (lambda: coin_with(lambda _, s, *rest: (5, *rest)), "step does not follow"),
        (lambda: coin_with(lambda e, s, r, *rest: (s, r + (e.steps == 999), *rest)), "step does"),
        (lambda: coin_with(lambda _, *rest: (*rest[:4], {"action_mask": [0, 1, 1]})), "mask"),
        (lambda: coin_with(lambda _, s, r, *rest: (s, r, False, s == 6, {})), "varying times"),
    ],
)
def test_a_table_that_does_not_describe_the_env_is_refused(make, reason):
    with pytest.raises(NoTable, match=reason):
        MDP.from_gymnasium(make(), 0.9)


def test_a_mask_that_agrees_with_the_table_is_accepted():
    env = coin_with(lambda _, s, *rest: (s, *rest[:3], {"action_mask": [s == 5, 1, 1]}))
    del env.P[6][-1]
    assert MDP.from_gymnasium(env, 0.9).available.tolist() == [[True] * 3, [False, True, True]]


def test_an_id_may_name_a_module():
    assert make_env("gymnasium.envs:FrozenLake-v1", {"map_name": "8x8"}).observation_space.n == 64


@pytest.mark.parametrize(
    ("env", "options", "cause"),
    [
        ("FrozenLak-v1", {}, "Did you mean"),
        ("no_such_module:Env-v0", {}, "no_such_module"),
        ("FrozenLake-v1", {"slippery": True}, "slippery"),
        ("FrozenLake-v1", {"map_name": "9x9"}, "9x9"),
        (Coin(), {"size": 3}, "already made"),
        (42, {}, "Gymnasium env"),
    ],
)
def test_bad_envs_give_short_errors(env, options, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        MDP.from_gymnasium(env, **options)
    assert len(str(caught.value)) < 250 and not isinstance(caught.value, NoTable)
