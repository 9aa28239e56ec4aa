"""Logs drawn from a known model and exported as people do: the right model, or a refusal."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import retroq as rq

STATES, MONTHS, UNITS = 3, 5, 6000
START = np.array([0.8, 0.2, 0.0])


@cache
def simulate(seed, staggered, dropout):
    """Each unit's months up to a common date, and the chance of each outcome; the last is the end.

    With `dropout`, the recording of some units stops sooner, mostly after action 1.
    """
    rng = np.random.default_rng(seed)
    ending = rng.uniform(0.1, 0.35, (STATES, 2, 1))
    model = np.dstack([(1 - ending) * rng.dirichlet([3] * STATES, (STATES, 2)), ending])
    unit, state, parts = np.arange(UNITS), rng.choice(STATES, UNITS, p=START), []
    month = rng.integers(MONTHS if staggered else 1, size=UNITS)
    for age in range(MONTHS):
        action = rng.integers(2, size=len(unit))
        after = (rng.random((len(unit), 1)) > model[state, action].cumsum(axis=1)).sum(axis=1)
        columns = {"customer": unit, "age": age, "month": month, "state": state, "action": action}
        outcome = {"reward": state + action, "next_state": after, "terminated": after == STATES}
        parts.append(pl.DataFrame(columns | outcome))
        recorded = rng.random(len(unit)) >= dropout * (0.1 + 0.3 * action)
        stay = (after < STATES) & (month < MONTHS - 1) & recorded
        unit, state, month = unit[stay], after[stay], month[stay] + 1
    return pl.concat(parts).sort("customer", "age"), model


def export(frame, time, order="by unit", drop=()):
    dates = pl.date(2023, 10, 15).dt.offset_by(pl.format("{}mo", "month"))
    frame = {
        "by unit": frame,
        "by date": frame.sort("month", maintain_order=True),
        "newest first": frame.reverse(),
        "shuffled": frame.sample(fraction=1, shuffle=True, seed=0),
    }[order]
    columns = {
        "age": {"step": "age"},
        "month": {"step": "month"},
        "date": {"date": dates.dt.strftime("%d/%m/%Y")},
        "billing day": {"date": dates + pl.duration(days=pl.col("customer") % 14)},
        "age and date": {"step": "age", "date": dates},
        "none": {},
    }[time]
    return frame.with_columns(**columns).drop("age", "month", *drop)


def assert_right(log, model):
    """Every outcome's share is within 4.5 standard errors, as is the number of terminations."""
    after = np.array(log.states)[log.next_state]
    state = np.array(log.states)[log.state]
    counts = np.zeros_like(model)
    np.add.at(counts, (state, log.action, np.where(log.terminated, STATES, after)), 1)
    expected = counts.sum(axis=2, keepdims=True) * model
    variance = expected * (1 - model)
    assert len(log) > UNITS / 2
    assert np.all(np.abs(counts - expected) < 4.5 * np.sqrt(variance))
    assert abs((counts - expected)[..., -1].sum()) < 4 * np.sqrt(variance[..., -1].sum())
    if log.has_episodes:
        starts = np.bincount(state[log.first], minlength=STATES)
        assert starts / starts.sum() == pytest.approx(START, abs=0.03)


SEEDS, ORDERS = st.integers(0, 2), ["by unit", "by date", "newest first", "shuffled"]
TIMES = ["age", "month", "date", "billing day", "age and date"]
NEXT = st.sampled_from([(), ("next_state",)])


@settings(max_examples=15)
@given(SEEDS, st.booleans(), st.booleans(), st.sampled_from(TIMES), st.sampled_from(ORDERS), NEXT)
def test_a_dated_export_gives_the_model(seed, staggered, dropout, time, order, drop):
    frame, model = simulate(seed, staggered, dropout)
    log = rq.load(export(frame, time, order, drop), 0.9, episode="customer")
    assert log.has_episodes
    assert_right(log, model)


@settings(max_examples=12)
@given(SEEDS, st.booleans(), st.sampled_from(TIMES[1:]), st.sampled_from(ORDERS), st.integers(0, 3))
def test_units_that_simply_stop_appearing(seed, staggered, time, order, kind):
    frame, model = simulate(seed, staggered, False)
    gone = [STATES, 0, None, None][kind]
    frame = frame.with_columns(pl.col("next_state").replace(STATES, gone))
    frame = export(frame, time, order, ["terminated", "next_state"][: 1 + (kind == 3)])
    with pytest.raises(ValueError, match="--ends early"):
        rq.load(frame, 0.9, episode="customer")
    assert_right(rq.load(frame, 0.9, episode="customer", ends="early"), model)


@settings(max_examples=25)
@given(
    SEEDS,
    st.booleans(),
    st.sampled_from(["none", "age", "date"]),
    st.sampled_from(ORDERS),
    NEXT,
    st.sampled_from([None, "customer"]),
    st.sampled_from([1, 1, 3]),
)
def test_any_export_gives_the_model_or_a_refusal(seed, staggered, time, order, drop, name, copies):
    frame, model = simulate(seed, staggered, False)
    frame = export(frame[np.repeat(np.arange(len(frame)), copies)], time, order, drop)
    try:
        log = rq.load(frame, 0.9, episode=name)
    except ValueError as error:
        assert "--episode" in str(error) or "step" in str(error) or "copies" in str(error)
        assert not (name and copies == 1 and (time != "none" or order in ORDERS[:2]))
    else:
        assert len(log) <= len(frame) / copies
        assert_right(log, model)


@pytest.mark.parametrize("time", ["age", "date", "billing day"])
def test_rows_that_are_missing_at_random(time):
    frame, model = simulate(0, False, False)
    kept = np.random.default_rng(0).random(len(frame)) < 0.75
    frame = export(frame.filter(kept | (frame["age"] == 0).to_numpy()), time, drop=["next_state"])
    assert_right(rq.load(frame, 0.9, episode="customer"), model)
    with pytest.raises(ValueError, match="are missing"):
        rq.load(frame.drop("terminated"), 0.9, episode="customer", ends="early")


@pytest.mark.parametrize("time", ["age", "date"])
def test_copies_of_a_step_count_once(time):
    frame = export(simulate(0, True, True)[0], time, drop=["next_state"])
    copied = pl.concat([frame, frame.sample(2000, seed=0), frame])
    once, again = (rq.load(rows, 0.9, episode="customer") for rows in (frame, copied))
    assert once.to_frame().equals(again.to_frame())


@pytest.mark.parametrize("name", [None, "customer"])
def test_a_file_that_holds_its_rows_twice_is_refused(name):
    frame = export(simulate(0, False, False)[0], "none")
    with pytest.raises(ValueError, match="copies"):
        rq.load(pl.concat([frame, frame]), 0.9, episode=name)


@pytest.mark.parametrize(
    ("order", "episodes"), [("by unit", True), ("by date", False), ("shuffled", False)]
)
def test_only_rows_that_follow_on_form_episodes(order, episodes):
    frame = export(simulate(0, False, False)[0], "none", order, ["customer"])
    assert rq.load(frame, 0.9).has_episodes == episodes


def test_an_unnamed_id_is_pointed_out_where_it_matters():
    frame = export(simulate(0, False, False)[0], "none", "by date")
    with pytest.raises(ValueError, match="--episode customer"):
        rq.load(frame, 0.9)
    assert not rq.load(frame, 0.9, columns={"episode": None}).has_episodes
    stays = frame.drop("terminated").with_columns(state=0, next_state=0)
    with pytest.raises(ValueError, match="--episode customer"):
        rq.load(stays, 0.9)


def test_early_allows_for_a_time_limit_beside_the_last_date():
    frame, model = simulate(0, True, False)
    frame = export(frame.filter(pl.col("age") < 3), "date", drop=["terminated", "next_state"])
    assert_right(rq.load(frame, 0.9, episode="customer", ends="early"), model)


def test_early_is_refused_where_units_enter_at_times_that_rows_do_not_show():
    frame = simulate(0, True, False)[0].with_columns(signup_month=pl.col("month") - pl.col("age"))
    frame = export(frame, "age", drop=["terminated", "next_state"])
    with pytest.raises(ValueError, match="began at different times"):
        rq.load(frame, 0.9, episode="customer", ends="early")
