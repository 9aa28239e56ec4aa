"""The gain and its checks, against closed forms and logs whose faults are known."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import retroq as rq
from retroq.evaluation.influences import Value


def decisions(seed, n=3000, hidden=0.0):
    """Treating adds x. With `hidden`, the ill do worse and are treated more, unlogged."""
    rng = np.random.default_rng(seed)
    x, ill = rng.normal(size=n), rng.random(n) < 0.5
    chance = 0.5 + hidden * (ill - 0.5)
    treated = rng.random(n) < chance
    reward = 3 * x + treated * x - 4 * hidden * ill + rng.normal(size=n)
    chance = np.where(treated, chance, 1 - chance)
    return pl.DataFrame({"state": x, "action": 1 * treated, "reward": reward, "pscore": chance})


def where_positive(rows):
    return (rows["state"] > 0).cast(int)


GAIN = 1 / np.sqrt(2 * np.pi)  # The mean of max(x, 0), as treating at random adds nothing.


def test_one_decision_covers_its_closed_form_with_the_width_that_theory_gives():
    gains = [rq.assess(where_positive, decisions(seed), 0).gain for seed in range(30)]
    assert sum(gain.low < GAIN < gain.high for gain in gains) >= 26
    assert np.mean([gain.value for gain in gains]) == pytest.approx(GAIN, abs=0.015)
    # A row's influence is its noise, and its effect less the effect that it had.
    error = np.sqrt((1 + 1 / 2 - GAIN**2) / 3000)
    assert np.mean([gain.high - gain.low for gain in gains]) == pytest.approx(3.92 * error, rel=0.1)


def test_a_logged_propensity_undoes_hidden_confounding():
    rows = decisions(0, 6000, hidden=0.8)
    naive = rq.assess(1, rows.drop("pscore"), 0, against=0).gain
    weighted = rq.assess(1, rows, 0, against=0).gain
    assert naive.high < -2 and weighted.low < 0 < weighted.high
    learned = rq.learn(rows, gamma=0)
    assert learned.predict([-0.5, 0.5]).tolist() == [0, 1]
    assert learned.gain.low < GAIN < learned.gain.high


def test_a_propensity_may_be_that_of_treatment_but_not_anything():
    rows, chance = decisions(1, hidden=0.8), pl.col("pscore")
    other = rows.with_columns(pscore=pl.when(action=1).then(chance).otherwise(1 - chance))
    expected = rq.assess(1, rows, 0).gain.value
    assert rq.assess(1, other, 0).gain.value == pytest.approx(expected)
    assert "do not match" in rq.assess(1, rows.with_columns(pscore=0.9), 0).gain.reason


def test_an_action_that_was_never_taken_there_gets_no_gain():
    rows = decisions(2).drop("pscore").with_columns(action=(pl.col("state") > 0).cast(int))
    gain = rq.assess(1, rows, 0).gain
    assert gain.value is None and [c.name for c in gain.checks if not c.passed] == ["overlap"]


def panel(fault=None, continuous=False, seed=0, n=600, length=10):
    """Acting costs 1 and makes the next level 1 higher, which pays 2: it gains 0.6 a step."""
    rng, parts = np.random.default_rng(seed), []
    level, habit, taste, entered = (
        np.zeros(n),
        np.zeros(n),
        rng.normal(size=n),
        rng.integers(30, size=n),
    )
    for t in range(length):
        action = rng.integers(2, size=n)
        extra = {"habit": -habit, "taste": taste, "clock": t / 4, "drift": (entered + t) / 12}
        reward = 2 * level - action + extra.get(fault, 0) + rng.normal(size=n)
        state = {"state_0": level, "state_1": rng.normal(size=n) if continuous else 0}
        events = {"action": action, "reward": reward, "done": False}
        parts.append(
            pl.DataFrame({"episode": np.arange(n), "step": entered + t, **state, **events})
        )
        level, habit = 1.0 * action, 0.7 * habit + action
    return rq.load(pl.concat(parts), 0.8)


@pytest.mark.parametrize("continuous", [False, True])
def test_a_gain_over_an_open_horizon(continuous):
    run = rq.learn(log := panel(continuous=continuous))
    assert run.method == ("fitted" if continuous else "cautious")
    assert run.gain.low < 0.3 / 0.2 < run.gain.high < run.gain.low + 1
    both = rq.assess(run, log, against=0).gain
    assert both.low < 0.6 / 0.2 < both.high and both.against == "always 0"
    assert rq.assess(run, log).gain == run.gain


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("habit", "earlier actions"),
        ("taste", "earlier outcomes"),
        ("clock", "clock"),
        ("drift", "drift"),
    ],
)
def test_a_state_that_the_log_refutes_gets_no_gain(fault, check, continuous):
    gain = rq.assess(1, panel(fault, continuous)).gain
    assert gain.value is None and check in [c.name for c in gain.checks if not c.passed]
    assert gain.reason == gain.checks[0].text


def test_pairing_cancels_what_two_policies_share():
    """The state moves the reward far more than the action does."""
    rng = np.random.default_rng(0)
    state, action = rng.integers(4, size=4000), rng.integers(2, size=4000)
    rows = {"state": state, "action": action, "reward": 50 * state + action + rng.normal(size=4000)}
    run = rq.learn(pl.DataFrame(rows), gamma=0)
    assert run.estimate.low < run.estimate.behaviour_high
    assert 0 < run.gain.low < 0.5 < run.gain.high


def test_a_later_export_that_holds_the_training_rows_gets_no_gain():
    rows = decisions(3, 4000)
    run = rq.learn(rows[:2000], gamma=0)
    assert "learned from rows of this log" in rq.assess(run, rows).gain.reason
    assert rq.assess(run, rows[2000:]).gain.low > 0


def test_a_gain_on_a_model_is_exact():
    mdp = rq.MDP.from_arrays(np.ones((1, 2, 1)), [[1.0, 3.0]], 0.5, actions=["low", "high"])
    gain = rq.assess("high", mdp, against=lambda rows: ["low"] * len(rows)).gain
    assert (gain.low, gain.value, gain.high) == pytest.approx((4, 4, 4))
    with pytest.raises(ValueError, match="none of the actions: low, high"):
        rq.assess("high", mdp, against="lwo")
    with pytest.raises(ValueError, match="an action for each of the 1 rows"):
        rq.assess(lambda rows: "low", mdp)


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.floats(1e-12, 1e12))
def test_margins_are_at_least_the_normal_ones_in_any_unit(seed, unit):
    influences = np.random.default_rng(seed).exponential(size=200)
    influences -= influences.mean()
    down, up = Value(0, influences).margins()
    assert up > down > 1.96 * np.linalg.norm(influences)
    assert Value(0, -unit * influences).margins() == pytest.approx((unit * up, unit * down))


def test_a_policy_that_leaves_the_logged_states_gets_no_gain():
    """Practice always renews a worn machine in time, so no row shows what never renewing costs."""
    rng, parts = np.random.default_rng(0), []
    wear = np.zeros(100)
    for step in range(60):
        action = 1 * (rng.random(100) < np.where(wear > 4, 0.6, 0.1))
        events = {"action": action, "reward": rng.normal(size=100) - wear**2 - 20 * action}
        parts.append(
            pl.DataFrame({"episode": np.arange(100), "step": step, "state": wear, **events})
        )
        wear = wear * (1 - action) + rng.exponential(0.5, 100)
    log = rq.load(pl.concat(parts), 0.95, ends="cut-off")
    assert rq.assess(0, log).gain.value is None and rq.assess(1, log).gain.high < 0
