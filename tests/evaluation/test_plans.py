from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.calibration import generative, record, true_values
from retroq.evaluation.evidence import evidence, thin_evidence
from retroq.exact.empirical import dead_end_value, empirical_plan
from retroq.exact.solve import solve
from retroq.io.read import read
from retroq.learning.planners.pessimism import cautious_plan
from retroq.problems.builtin import chain, garnet
from retroq.problems.mdp import MDP

both = pytest.mark.parametrize("plan", [empirical_plan, cautious_plan])
any_rows = st.lists(
    st.tuples(
        st.integers(0, 4), st.integers(0, 2), st.integers(-3, 3), st.none() | st.integers(0, 5)
    ),
    min_size=1,
    max_size=25,
)


def test_empirical_plan_agrees_with_fitted_iteration_on_the_rows():
    log = record(garnet(8, 3, 3, gamma=0.8), np.ones((8, 3)), 30, 20, np.random.default_rng(0), 1)
    q = np.zeros((8, 3))
    for _ in range(120):
        targets = log.reward + 0.8 * q.max(axis=1)[log.next_state]
        for state, action in np.ndindex(8, 3):
            q[state, action] = targets[(log.state == state) & (log.action == action)].mean()
    assert empirical_plan(log.counts(), 0.8).q == pytest.approx(q, abs=1e-7)


@both
@given(rows=any_rows, gamma=st.sampled_from([0, 0.9, 1, 1]))
def test_any_counts_get_finite_values_and_only_tried_actions(log_of, plan, rows, gamma):
    counts = log_of(rows, gamma).counts()
    found, tried = plan(counts, gamma), counts.visits > 0
    acts = tried.any(axis=1)
    assert np.array_equal(np.isfinite(found.q), tried) and np.isfinite(found.v).all()
    assert np.array_equal(found.policy >= 0, acts)
    assert found.q[acts, found.policy[acts]] == pytest.approx(found.q[acts].max(axis=1), abs=1e-6)


@both
def test_empty_counts_recommend_nothing(log_of, plan):
    counts = log_of([(0, 1, 1, 1)], 1).counts(np.array([False]))
    assert plan(counts, 1).policy.tolist() == [-1, -1]


@both
def test_an_action_missing_from_a_state_is_never_recommended(log_of, plan):
    rows = [(0, action, -5 - action, None) for action in (0, 2, 3)]
    assert plan(log_of(rows, 0.9).counts(), 0.9).policy.tolist() == [0]


@both
@pytest.mark.parametrize("gamma", [0.9, 1])
def test_a_dead_end_is_no_free_exit(log_of, plan, gamma):
    rows = [(0, 0, -1, 1), (1, 0, -1, 2), (2, 0, -1, None)] * 5 + [(0, 1, -1, 3)] * 5
    counts = log_of(rows, gamma).counts()
    found = plan(counts, gamma)
    assert found.policy.tolist() == [0, 0, 0, -1]
    assert found.v[3] == dead_end_value(counts, gamma) < -3


def test_a_state_with_no_available_action_is_no_dead_end(log_of):
    counts = log_of([(0, 0, -1, 1)], 0.9).counts()
    closed = replace(counts, available=np.array([[True], [False]]))
    assert empirical_plan(counts, 0.9).v == pytest.approx([-10.9, -11])
    assert empirical_plan(closed, 0.9).v == pytest.approx([-1, 0])


@both
@pytest.mark.parametrize("loop_reward", [0.5, -0.5])
def test_a_loop_seen_once_does_not_trap_the_policy_at_gamma_one(log_of, plan, loop_reward):
    rows = [(0, 0, -1, 1), (1, 0, -1, None)] * 20 + [(0, 1, -1, 2), (2, 0, loop_reward, 2)]
    found = plan(log_of(rows, 1).counts(), 1)
    assert found.policy[0] == 0 and found.v[0] == pytest.approx(-2, abs=0.1)


@pytest.mark.parametrize("noise", [0, 1])
def test_caution_prefers_a_known_action_to_one_lucky_sample(log_of, noise):
    rows = [(0, 0, 1 + noise * (-1) ** i, None) for i in range(400)] + [(0, 1, 3, None)]
    counts = log_of(rows, 1).counts()
    assert empirical_plan(counts, 1).policy[0] == 1 and cautious_plan(counts, 1).policy[0] == 0


def test_caution_fades_as_data_grow():
    mdp = garnet(20, 4, 5)
    draw, best = generative(mdp, np.random.default_rng(0)), solve(mdp)
    errors = [abs(cautious_plan(draw(n), mdp.gamma).v - best.v).max() for n in (100, 10**4, 10**8)]
    assert errors[0] > 5 * errors[1] > 200 * errors[2]
    assert np.array_equal(cautious_plan(draw(0), mdp.gamma).policy, best.policy)


def test_caution_costs_nothing_in_a_deterministic_problem():
    mdp = MDP.from_gymnasium("CliffWalking-v1", 0.99)
    counts = record(mdp, np.ones((48, 4)), 100, 500, np.random.default_rng(0)).counts()
    policy = cautious_plan(counts, 0.99).policy
    assert mdp.start @ true_values(mdp, policy) == pytest.approx(solve(mdp).value)


def test_caution_still_walks_to_a_distant_reward():
    mdp = chain(20, slip=0.2)
    policy = cautious_plan(generative(mdp, np.random.default_rng(0))(30), mdp.gamma).policy
    assert mdp.start @ true_values(mdp, policy) > 0.95 * solve(mdp).value


def test_evidence_gives_counts_and_the_usual_standard_error(log_of):
    paid = np.random.default_rng(0).normal(5, 2, 1000)
    rows = [(0, 0, reward, None) for reward in paid] + [(0, 2, 1, None), (1, 1, 0, 2)]
    counts = log_of(rows, 0.9).counts()
    columns = evidence(counts, np.array([0, 1, -1]), 0.9)
    assert columns["state_visits"].tolist() == [1001, 1, 0]
    assert columns["action_visits"].tolist() == [1000, 1, 0]
    assert columns["actions_tried"].tolist() == [2, 1, 0]
    nothing = [np.nan, np.nan]
    error = paid.std(ddof=1) / 1000**0.5
    assert columns["standard_error"] == pytest.approx([error, *nothing], rel=0.01, nan_ok=True)
    assert columns["lead"] == pytest.approx([paid.mean() - 1, *nothing], nan_ok=True)


def test_ample_evidence_draws_no_comment():
    mdp = garnet(5, 2, 2)
    counts = generative(mdp, np.random.default_rng(0))(100)
    assert thin_evidence(counts, empirical_plan(counts, 0.9).policy, mdp.actions) == []


def test_bus_engines_show_how_thin_the_case_for_replacing_is(reference_data):
    log = read(reference_data / "bus-engines.csv", gamma=0.9999, episode="bus_id")
    plan = cautious_plan(log.counts(), log.gamma)
    assert "action 1 is thin" in (said := thin_evidence(log.counts(), plan.policy, log.actions)[0])
    assert "33 of 4,292" in said
    assert (
        0
        < evidence(log.counts(), plan.policy, log.gamma)["action_visits"][plan.policy == 1].max()
        <= 3
    )


def test_the_empirical_optimum_of_tic_tac_toe(reference_data):
    log = read(reference_data / "tictactoe.csv.gz", gamma=1, ends="terminal")
    value = empirical_plan(log.counts(), 1).v[log.states.index(".........")]
    assert value == pytest.approx(0.973392, abs=1e-6)


@both
@pytest.mark.parametrize("reward", [-1, 0, 0.1])
def test_a_dead_end_loses_a_tie(log_of, plan, reward):
    rows = [(0, 1, reward, 0)] * 50 + [(0, 0, reward, 1)]
    assert plan(log_of(rows, 0.9).counts(), 0.9).policy[0] == 1
