from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retroq.exact.evaluate import episode_return, evaluate
from retroq.problems.builtin import chain, garnet
from retroq.problems.mdp import MDP


def walk(*rows):
    """A one-action model at γ = 1, from rows of (state, next state, chance, reward, ends)."""
    state, *rest = zip(*rows, strict=True)
    size = max(state) + 1
    mdp = MDP.from_transitions(
        state, [0] * len(state), *rest, gamma=1, states=range(size), actions="a"
    )
    return evaluate(mdp, np.zeros(size)).tolist()


@given(st.integers(0, 10**6), st.sampled_from([0, 0.9, 0.9999]))
def test_values_solve_the_linear_equations(seed, gamma):
    rng = np.random.default_rng(seed)
    P, R = rng.dirichlet(np.ones(6), (6, 3)), rng.normal(size=(6, 3))
    actions, mixed = rng.integers(3, size=6), rng.dirichlet(np.ones(3), 6)
    for policy, chances in ((actions, np.eye(3)[actions]), (mixed, mixed)):
        moves = np.einsum("sa,san->sn", chances, P)
        truth = np.linalg.solve(np.eye(6) - gamma * moves, (chances * R).sum(axis=1))
        assert evaluate(MDP.from_arrays(P, R, gamma), policy) == pytest.approx(truth, abs=1e-7)


def test_a_policy_that_never_ends_gets_its_true_total():
    assert not evaluate(MDP.from_gymnasium("FrozenLake-v1", 1), [3] * 16)[:4].any()
    assert np.all(evaluate(MDP.from_gymnasium("Taxi-v4", 1), [0] * 500) == -np.inf)
    assert walk((0, 1, 1, 7, 0), (1, 2, 1, 0, 0), (2, 1, 1, 0, 0)) == [7, 0, 0]
    assert walk((0, 0, 1, 1, 0), (1, 1, 1, 2, 1)) == [np.inf, 2]


def test_a_mixed_loop_has_the_sign_of_its_mean():
    def loop(cost):
        return walk((0, 0, 0.9, 1, 0), (0, 1, 0.1, 1, 0), (1, 0, 1, -cost, 0))

    assert (loop(9.9), loop(10.1)) == ([np.inf] * 2, [-np.inf] * 2)
    with pytest.raises(ValueError, match="undefined"):
        loop(10)


def test_endless_gain_beside_endless_cost_is_undefined():
    with pytest.raises(ValueError, match="state 0 is undefined"):
        walk((0, 1, 0.5, 0, 0), (0, 2, 0.5, 0, 0), (1, 1, 1, 1, 0), (2, 2, 1, -1, 0))


def test_an_end_that_takes_an_age_still_counts():
    assert evaluate(chain(100, slip=0.1, gamma=1), [0] * 100)[:-1] == pytest.approx(1)


def test_an_age_beyond_floating_point_is_refused():
    with pytest.raises(ValueError, match="too long"):
        evaluate(chain(2000, slip=0.1, gamma=1), [0] * 2000)


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ([0, 0], "shape"),
        ([0, 2, 0], "state 1: .* 0 to 1, not 2"),
        ([0, -1, 0], "state 1: .* not -1"),
        ([0, 0.5, 0], "whole numbers"),
        ([0, np.nan, 0], "whole numbers"),
        (["left"] * 3, "unknown action"),
        ([[1, 0], [0.6, 0.6], [1, 0]], "state 1: .* sum to 1"),
        ([[1, 0], [0, 0], [1, 0]], "state 1: .* sum to 1"),
        ([[1, 0], [2, -1], [1, 0]], "state 1: .* at least 0"),
    ],
)
def test_a_bad_policy_is_refused(policy, cause):
    with pytest.raises(ValueError, match=cause):
        evaluate(garnet(3, 2), policy)


def test_only_available_actions_may_be_taken():
    mdp = MDP.from_transitions([0], [1], [1], [1], [4], gamma=0.9, states="ab", actions="xy")
    for policy in ([1, -1], [[0, 1], [0, 0]], [[0, 1], [0.5, 0.5]]):
        assert evaluate(mdp, policy).tolist() == [4, 0]
    for policy in ([0, -1], [[0.5, 0.5], [0, 0]]):
        with pytest.raises(ValueError, match=r"state 'a': .* action 'x', which is not available"):
            evaluate(mdp, policy)


def test_a_start_and_a_policy_may_be_named():
    labels = {"states": ["a", "b"], "actions": ["left", "right"]}
    mdp = MDP.from_arrays([np.eye(2)] * 2, [[0, 1], [2, 0]], 0.5, start="b", **labels)
    assert mdp.start.tolist() == [0, 1]
    assert evaluate(mdp, ["right", "left"]) == pytest.approx([8 / 3, 10 / 3])


@given(st.integers(0, 10**6), st.sampled_from([1, 2, 7, 200]))
def test_the_return_within_a_time_limit_is_the_sum_of_its_steps(seed, limit):
    rng = np.random.default_rng(seed)
    P, R = rng.dirichlet(np.ones(6), (6, 3)), rng.normal(size=(6, 3))
    R[5] = 0
    mdp = replace(MDP.from_arrays(P, R, 0.5, start=0, terminal=5), time_limit=limit)
    actions, mixed = rng.integers(3, size=6), rng.dirichlet(np.ones(3), 6)
    for policy, chances in ((actions, np.eye(3)[actions]), (mixed, mixed)):
        v = np.zeros(6)
        for _ in range(limit):
            v[:5] = (chances * (R + P @ v)).sum(axis=1)[:5]
        assert episode_return(mdp, policy) == pytest.approx(v[0])


@pytest.mark.parametrize("size", [3, 2000])
def test_a_huge_time_limit_on_a_cycle_counts_the_laps(size):
    state = np.arange(size)
    columns = state, 0 * state, (state + 1) % size, np.ones(size), state == 0
    ring = MDP.from_transitions(
        *columns, gamma=0.5, states=range(size), actions="a", start=0, time_limit=10**9 + 1
    )
    assert episode_return(ring, 0 * state) == 10**9 // size + 1


@pytest.mark.parametrize("size", [20, 2000])
def test_a_huge_time_limit_on_a_random_model_gives_its_long_run_reward(size):
    mdp, policy = garnet(size, 2, 5, gamma=1 - 1e-6), np.zeros(size, int)
    rate = 1e-6 * evaluate(mdp, policy).mean()
    found = episode_return(replace(mdp, time_limit=10**15), policy)
    assert found == pytest.approx(rate * 1e15, rel=1e-5)


def test_with_no_time_limit_the_return_is_the_total_from_the_start():
    """State 0 ends for 4, 1 gains for ever, 2 pays for ever, and 3 and 4 swap a gain and a cost."""
    columns = range(5), [0] * 5, [0, 1, 2, 4, 3], [1] * 5, [4, 1, -1, 1, -1], np.arange(5) == 0

    def total(start):
        mdp = MDP.from_transitions(*columns, gamma=0.5, states=range(5), actions="a", start=start)
        return episode_return(mdp, [0] * 5)

    assert [total(state) for state in range(4)] == [4, np.inf, -np.inf, None]
    assert total([0, 0.5, 0.5, 0, 0]) is None
