import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2

from benchmarks.calibration import (
    FAMILIES,
    HELD_OUT,
    estimate_learned,
    estimate_policy,
    log_trial,
    record,
    true_values,
)
from retroq.evaluation.certificate import certify
from retroq.evaluation.log_model import LogModel
from retroq.exact.empirical import empirical_model, empirical_plan
from retroq.exact.evaluate import evaluate
from retroq.io.read import read
from retroq.learning.planners.pessimism import cautious_plan
from retroq.problems.builtin import garnet, grid_world


def learned(log, plan=cautious_plan, seed=0):
    policy = plan(log.counts(), log.gamma).policy
    return estimate_learned(
        log, lambda rows: plan(log.counts(rows), log.gamma).policy, policy, seed
    )


def test_intervals_cover_and_certificates_hold_on_varied_problems():
    rng = np.random.default_rng(0)
    trials = [log_trial(family, rng) for family in FAMILIES for _ in range(5)]
    for key in ("learned", "written", "behaviour"):
        covered = np.array([trial[key] for trial in trials])
        assert np.nanmean(covered) >= 0.9 and np.isnan(covered).mean() <= 0.1
    assert np.mean([trial["wrong"] for trial in trials]) <= 0.05


@pytest.mark.parametrize("family", HELD_OUT)
def test_intervals_cover_without_being_wide_on_families_that_set_no_constant(family):
    rng = np.random.default_rng(0)
    trials = [log_trial(family, rng) for _ in range(20)]
    found = {key: np.array([trial[key] for trial in trials]) for key in trials[0]}
    for key in ("learned", "written", "behaviour"):  # A refusal is NaN, and counts as a miss.
        assert np.mean(found[key] == 1) >= 0.85
    ideal = 2 * 1.96 * np.sqrt(np.nanmean(found["error"] ** 2))
    assert 0.7 * ideal < np.nanmean(found["width"]) < 2 * ideal


def test_rows_that_go_together_count_as_one_episode(log_of):
    """Each episode has a hidden level, so the textbook interval is that of 100 numbers."""
    levels = np.random.default_rng(0).normal(size=100)
    log = log_of([(0, 0, level, 0) for level in np.repeat(levels, 20)], 0.5)
    found = estimate_policy(replace(log, last=np.arange(2000) % 20 == 19), [0])
    assert found.high - found.value == pytest.approx(2 * 1.96 * levels.std() / 10, rel=0.05)


def test_one_long_episode_still_has_the_variance_of_its_rows(log_of):
    paid = np.random.default_rng(0).normal(size=4000)
    found = estimate_policy(log_of([(0, 0, reward, 0) for reward in paid], 0.5), [0])
    assert found.high - found.value == pytest.approx(2 * 1.96 * paid.std() / 4000**0.5, rel=0.05)


@pytest.mark.parametrize("sign", [1, -1])
def test_rare_endings_skew_the_interval_as_they_do_a_mean_lifetime(log_of, sign):
    """Twenty lives of 100 steps. The exact interval of an exponential mean is by χ²."""
    found = estimate_policy(log_of(([(0, 0, sign, 0)] * 99 + [(0, 0, sign, None)]) * 20, 1), [0])
    assert max(sign * found.low, sign * found.high) == pytest.approx(
        1.05 * 4000 / chi2.ppf(0.025, 40), rel=0.06
    )


def test_the_spread_of_the_start_states_is_in_the_interval(log_of):
    """Every reward is certain, so the only noise is in which state comes first."""
    states = np.random.default_rng(0).integers(2, size=2000)
    found = estimate_policy(log_of([(state, 0, state, None) for state in states], 1), [0, 0])
    assert found.high - found.value == pytest.approx(1.96 * states.std() / 2000**0.5, rel=0.05)


def test_one_episode_does_not_show_where_the_next_would_start(log_of):
    """The two states are worth about 0 and 2, and either could have come first."""
    found = estimate_policy(
        log_of([(0, 0, 0, 0)] * 500 + [(0, 0, 0, 1)] + [(1, 0, 1, 1)] * 500, 0.5), [0, 0]
    )
    assert found.value < 0.01 and found.high > 1


def test_loose_rows_are_averaged_over_all_their_states_and_say_so(log_of):
    log = log_of([(0, 0, 0, 1), (1, 0, 8, None)] * 4000, 0.5)
    for has_episodes, value in ((True, 4), (False, 6)):
        log = replace(log, has_episodes=has_episodes)
        found = estimate_policy(log, [0, 0])
        proved = certify(log.counts(), [0, 0], 0.5, reward_range=(0, 8))
        assert found.value == pytest.approx(value) and value - 1 < proved.lower < value
        for text in (found.method, " ".join(proved.assumptions)):
            assert ("first state" in text) == has_episodes == ("averaged over" not in text)


def test_the_correction_is_what_removes_the_selection_bias(log_of):
    """Every action is worth 0, and an interval that ignores the choosing says otherwise."""
    rng, fair, naive = np.random.default_rng(0), [], []
    for _ in range(20):
        rows = [(s, a, rng.normal(), None) for s, a in rng.integers(10, size=(1500, 2)).tolist()]
        log = log_of(rows, 1)
        fair.append(learned(log, empirical_plan))
        naive.append(estimate_policy(log, empirical_plan(log.counts(), 1).policy))
    assert sum(found.low <= 0 <= found.high for found in fair) >= 18
    assert sum(found.low <= 0 <= found.high for found in naive) <= 2
    assert abs(np.mean([found.value for found in fair])) < 0.06


def test_whole_episodes_give_the_textbook_interval():
    mdp = grid_world("S../..G", 0.2, gamma=1)
    log = record(mdp, np.ones(mdp.available.shape), 2000, 10**6, np.random.default_rng(0))
    returns = np.add.reduceat(log.reward, np.flatnonzero(log.first))
    found = estimate_policy(log, np.zeros(mdp.n_states, int))
    assert found.behaviour_value == pytest.approx(returns.mean())
    margin = 1.96 * returns.std(ddof=1) / 2000**0.5
    assert found.behaviour_high - found.behaviour_value == pytest.approx(margin, rel=0.1)


def test_cut_off_episodes_are_carried_on(log_of):
    found = estimate_policy(log_of([(0, 0, 1, 1), (1, 0, 1, 2), (2, 0, 1, 0)] * 9, 0.99), [0] * 3)
    assert found.value == pytest.approx(100) and found.behaviour_value == pytest.approx(100)


@pytest.mark.parametrize(("states", "successors"), [(20, 8), (1500, 8), (1500, 2)])
@pytest.mark.parametrize("gamma", [0.9, 0.9999])
def test_values_and_visits_solve_the_empirical_model(states, successors, gamma):
    mdp = garnet(states, 2, successors, gamma=gamma)
    log = record(mdp, np.ones((states, 2)), 20 * states, 3, np.random.default_rng(0))
    data, model = LogModel(log), empirical_model(log.counts(), gamma)
    chances = (data.visits > 0) / np.maximum((data.visits > 0).sum(axis=1, keepdims=True), 1)
    found = data.evaluate(chances)
    assert found.v == pytest.approx(evaluate(model, chances), rel=1e-6)
    rewards = (chances * model.expected_rewards).sum(axis=1)
    assert found.reached @ rewards == pytest.approx(found.value, rel=1e-6)


@pytest.mark.parametrize("gamma", [0.9999, 1])
def test_a_long_corridor_is_followed_to_its_end(log_of, gamma):
    rows = [(s, 0, 1, s + 1) for s in range(2999)] + [(2999, 0, 1, None)]
    found = LogModel(log_of(rows * 2, gamma)).evaluate(np.ones((3000, 1)))
    assert found.reached == pytest.approx(gamma ** np.arange(3000))
    assert found.value == pytest.approx(found.reached.sum())


def test_a_start_far_from_the_exit_is_not_capped_at_the_usual_length(log_of):
    slow = [(1, 0, -1, 1)] * 999 + [(1, 0, -1, None)]
    log = log_of([(0, 0, -1, None)] * 5000 + [(0, 1, -1, 1), *slow] * 30, 1)
    found = estimate_policy(log, [1, 0])
    assert found.low < -1001 < found.high and found.value == pytest.approx(-1001)


def test_more_data_narrow_the_interval_around_the_truth():
    mdp, rng, widths = garnet(10, 3, 3, gamma=0.9), np.random.default_rng(0), []
    for episodes in (50, 5000):
        log = record(mdp, np.ones((10, 3)), episodes, 20, rng, 1.0)
        found, truth = (
            learned(log),
            true_values(mdp, cautious_plan(log.counts(), 0.9).policy).mean(),
        )
        assert found.low < truth < found.high
        widths.append(found.high - found.low)
    assert widths[0] > 6 * widths[1]


def test_an_untried_action_widens_the_interval_and_then_is_refused(log_of):
    log = log_of([(0, 0, reward, None) for reward in (0, 1) * 500], 1, actions="ab")
    sometimes, often = (estimate_policy(log, [[1 - share, share]]) for share in (0.1, 0.5))
    assert sometimes.low < 0.45 and sometimes.high > 0.55
    assert sometimes.unsupported == pytest.approx(0.1)
    assert often.value is often.low is often.high is None and "50%" in often.reason
    assert often.behaviour_value == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("rows", "gamma", "reason"),
    [
        ([(0, 0, 1, None)] * 3, 0.9, "3 rows"),
        ([(0, 0, 0, None)] * 30, 0.9, "Every reward"),
        ([(s, 0, 1, None) for s in range(30)], 0.9, "twice"),
        ([(0, 0, 1, 0)] * 30, 1, "never ends"),
        ([(0, 0, 1, 1)] * 30, 0.9, "never continues"),
    ],
)
def test_a_log_that_supports_no_estimate_says_why(log_of, rows, gamma, reason):
    found = learned(log_of(rows, gamma))
    assert found.value is None and found.behaviour_value is None
    assert reason in found.reason and reason in found.behaviour_reason


def test_a_run_of_successes_is_no_certainty(log_of):
    assert 0.7 < learned(log_of([(0, 0, 1, None)] * 20, 1)).low < 0.95


def test_the_learner_is_rerun_on_few_disjoint_halves():
    log = record(garnet(5, 2, 2), np.ones((5, 2)), 1, 640, np.random.default_rng(0))
    halves, policy = [], np.zeros(5, int)
    found = estimate_learned(log, lambda rows: halves.append(rows) or policy, policy)
    assert [half.sum() for half in halves] == [320] * 4 and not (halves[0] & halves[1]).any()
    assert found.value == pytest.approx(estimate_policy(log, policy).value)


@given(
    rows=st.lists(
        st.tuples(
            st.integers(0, 3), st.integers(0, 1), st.integers(-3, 3), st.none() | st.integers(0, 4)
        ),
        min_size=10,
        max_size=40,
    ),
    gamma=st.sampled_from([0, 0.9, 1]),
)
def test_any_log_gets_an_ordered_interval_or_a_reason(log_of, rows, gamma):
    log = log_of(rows, gamma)
    found, doubled = learned(log), learned(replace(log, reward=2 * log.reward))
    json.dumps(asdict(found), allow_nan=False)
    assert found.reason or found.low <= found.value <= found.high
    assert found.behaviour_reason or (
        found.behaviour_low <= found.behaviour_value <= found.behaviour_high
    )
    assert found.reason or doubled.low == pytest.approx(2 * found.low, abs=1e-6)


@pytest.mark.parametrize("policy", [[2], [0.5], [0, 0], [[0.5, 0.2]], [[np.nan, 1]], ["a"]])
def test_a_bad_policy_is_refused(log_of, policy):
    with pytest.raises(ValueError, match="policy"):
        estimate_policy(log_of([(0, 1, 1, None)] * 20, 1), policy)


def test_the_reference_logs_get_useful_intervals(reference_data):
    games = learned(read(reference_data / "tictactoe.csv.gz", gamma=1, ends="terminal"))
    assert games.behaviour_high < 0.1 and 0.9 < games.low < games.high <= 1
    buses = learned(read(reference_data / "bus-engines.csv", gamma=0.9999, episode="bus_id"))
    assert buses.high - buses.low < abs(buses.value) / 2
    assert buses.behaviour_high < -1000  # The logged months of one bus cost about 16.


@pytest.mark.parametrize("samples", [3, 8, 12])
def test_a_value_that_rests_on_a_few_samples_is_refused_or_covered(log_of, samples):
    """The new action pays 5 with chance 0.7 and otherwise -20, so it is worth -2.5."""
    rng, misses = np.random.default_rng(0), 0
    for _ in range(40):
        new = [(0, 1, 5 if rng.random() < 0.7 else -20, None) for _ in range(samples)]
        log = log_of([(0, 0, 1, None)] * 500 + new, 0.9)
        found = estimate_policy(log, [1])
        assert (f"has only {samples}." in (found.reason or "")) == (samples < 10)
        misses += not (found.reason or found.low <= -2.5 <= found.high)
    assert misses <= 3 and estimate_policy(log, [0]).value == pytest.approx(1)


def test_so_is_a_rare_reward_at_the_end_of_a_well_known_path(log_of):
    path = [(state, 0, 0, state + 1) for state in range(5)]
    log = log_of([*path, (5, 0, 1, None)] * 500 + [*path, (5, 1, 5, None)] * 3, 0.9)
    assert "action 1 in state 5 has only 3." in estimate_policy(log, [0] * 5 + [1]).reason
