"""Fitted Q-iteration on a table's columns."""

import numpy as np
import polars as pl
import pytest

import retroq as rq
from retroq.functions.regression import Regression, Sample
from retroq.problems.columns import Column

ROLES = {"step": "month", "action": "offer", "reward": "profit", "terminated": "left"}
STATE = ["rides", "bicycle_age", "plan"]


def club(rows, state=STATE):
    return rq.load(rows, 0.9, episode="member", columns=ROLES | {"state": state})


def agreement(run, rows):
    """With the policy that the example table was made to have."""
    best = np.where(rows["rides"] < 4, np.where(rows["bicycle_age"] > 5, "service", "tour"), "none")
    return np.mean(run.predict(rows) == best)


@pytest.fixture(scope="module")
def rows():
    return rq.example_table()


def test_a_tree_finds_the_rule_and_survives_saving(rows, tmp_path):
    run = rq.learn(club(rows), depth=2, out=tmp_path)
    assert agreement(run, rows) > 0.93 and run.gain.low > 0
    again = rq.load_run(tmp_path)
    assert again.gain == run.gain and np.array_equal(again.predict(rows), run.predict(rows))


def test_useless_columns_and_the_unit_of_reward_change_little(rows):
    rng = np.random.default_rng(0)
    noise = {f"x{i}": rng.normal(size=len(rows)) for i in range(5)}
    noisy = rows.with_columns(**noise, profit=pl.col("profit") * 1e-9)
    assert agreement(rq.learn(club(noisy, [*STATE, *noise])), noisy) > 0.88


def test_q_is_that_of_the_model_where_the_features_hold_it():
    """Q(x, a) = x / (1 − γ/2) plus what the shift a adds later, less its cost."""
    rng = np.random.default_rng(0)
    x, action = rng.uniform(-4, 4, 4000), rng.integers(2, size=4000)
    after = x / 2 + action + rng.uniform(-0.5, 0.5, 4000)
    log = rq.Log.from_arrays(x, action, x - action / 2, after, terminated=0 * action, gamma=0.8)
    slope, points = 1 / 0.6, np.array([-2.0, 0.0, 2.0])
    worth = 0.8 * slope - 0.5
    expected = slope * points[:, None] + worth / 0.2 - worth * np.array([1, 0])
    found = rq.learn(log, features="columns").q_values(points)
    np.testing.assert_allclose(found, expected, atol=0.2)


def test_an_action_is_not_recommended_where_it_was_never_tried():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 3000)
    action = 1 * ((x > 0) & (rng.random(3000) < 0.5))
    rows = pl.DataFrame({"state": x, "action": action, "reward": action + rng.normal(size=3000)})
    assert rq.learn(rows, gamma=0).predict([-0.5, 0.5]).tolist() == [0, 1]


def test_without_an_effect_the_advice_is_to_keep_current_practice():
    rng = np.random.default_rng(1)
    x, reward = rng.normal(size=(2, 2000))
    rows = pl.DataFrame({"state": x, "action": rng.integers(3, size=2000), "reward": x + reward})
    run = rq.learn(rows, gamma=0)
    assert run.gain.low < 0 < run.gain.high and str(run).startswith("Keep current practice")


def test_ids_keep_their_table_and_amounts_are_pooled():
    rng = np.random.default_rng(0)
    state, action = rng.integers(100, size=2000), rng.integers(2, size=2000)

    def learned(effects):
        reward = action * effects[state] + rng.normal(size=2000)
        return rq.learn(
            pl.DataFrame({"age": state, "action": action, "reward": reward}),
            gamma=0,
            columns={"state": "age"},
        )

    assert learned(3 * rng.normal(size=100)).method == "cautious"
    pooled = learned(np.linspace(-1, 1, 100))
    assert pooled.method == "fitted" and abs(pooled.policy.sum() - 50) < 10
    assert np.all(np.diff(pooled.policy) >= 0)


def test_a_sharp_threshold_does_not_throw_the_logistic_fit():
    rng = np.random.default_rng(0)
    x = rng.exponential(size=8000)
    chance = np.where(x > 3, 0.96, 0.04)
    columns = [Column("x", "number", x)]
    fit = Regression(Sample(columns, np.zeros(8000, int), 1), np.ones(8000), logistic=True)
    odds = fit.fit(1.0 * (rng.random(8000) < chance))(columns)[0]
    assert np.abs(1 / (1 + np.exp(-odds)) - chance).mean() < 0.02


@pytest.mark.parametrize("size", [1, 3, 12, 40])
def test_a_tiny_table_gets_a_policy_and_no_claim(size):
    rows = rq.example_table(size, 1).with_columns(rides=pl.col("rides") + 0.01 * pl.col("member"))
    run = rq.learn(rows, gamma=0, columns=ROLES | {"state": STATE, "step": None}, depth=2)
    assert set(run.predict(rows)) <= set(rows["offer"]) and run.gain.value is None
    assert run.gain.reason[:30] in " ".join(str(run).split())


def test_depth_needs_a_log():
    with pytest.raises(ValueError, match="depth would have no effect"):
        rq.learn("grid", depth=2)
