"""`predict` and `q_values` on many rows, against `act` on one at a time."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from gymnasium import spaces

import retroq as rq
from retroq.functions import projection
from retroq.functions.learned import Learned
from retroq.problems.labels import Labels
from retroq.problems.problem import ProblemInfo
from retroq.problems.spaces import Space

SAVED = Path(__file__).parent / "format1"


def table_run(problem):
    q = np.random.default_rng(0).normal(size=(len(problem.states), len(problem.actions)))
    return rq.Run(problem, Learned(q, q.argmax(axis=1)), None, "q")


def test_a_logs_table_by_name_and_by_position(log_table, tmp_path):
    run, states, best = log_table
    run.save(tmp_path)
    typed = states.with_columns(pl.col("day").str.to_date(), pl.col("wear").cast(pl.Float32))
    for rows in states[:, ::-1], typed, states.to_pandas(), states.rows(), states.to_dicts():
        assert rq.load_run(tmp_path).predict(rows).tolist() == best
    assert list(map(run.act, states.rows())) == list(map(run.act, typed.to_dicts())) == best
    assert np.array_equal(run.q_values(states), run.q[list(map(run.states.index, states.rows()))])
    assert run.predict(states.head(0)).shape == (0,) and run.q_values([]).shape == (0, 3)


def test_states_that_a_log_never_saw(log_table):
    run, states, best = log_table
    new = states.with_columns(kind=pl.lit("new"))
    assert run.predict(pl.concat([new, states])).tolist() == ["wait"] * 3 + best
    assert np.isnan(run.q_values(pl.concat([new, states]))).all(axis=1).tolist()[2:4] == [1, 0]
    with pytest.raises(ValueError, match=r"no row's state is known.*'new'"):
        run.predict(new)


def test_times_of_one_day_are_different_states():
    times = ["2024-01-01 08:00:00", "2024-01-01 20:00:00"]
    rows = pl.DataFrame({"at": times * 2, "x": 1, "action": [0, 0, 1, 1], "reward": 1.0})
    run = table_run(ProblemInfo.of(rq.load(rows, 0, columns={"state": ["at", "x"]})))
    assert np.array_equal(run.q_values(rows.head(2)), run.q)


def test_a_models_labels_and_tuples_as_actions():
    states, actions = Labels([(0, 1), (2, 3), (4, 5)]), Labels([(0, 1), (1, 0)])
    run = table_run(ProblemInfo("m", "model", 0.9, states, actions))
    labels = [(4, 5), (0, 1), (4, 5), (2, 3)]
    frames = [pl.DataFrame({"state": x}) for x in (labels, list(map(str, labels)))]
    for rows in labels, np.array(labels), pd.DataFrame({"state": labels}), *frames:
        assert run.predict(rows).shape == (4,)
        assert run.predict(rows).tolist() == list(map(run.act, labels))
        assert np.array_equal(run.q_values(rows), run.q[[2, 0, 2, 1]])
    with pytest.raises(ValueError, match=r"row 1: unknown state \(9, 9\)"):
        run.predict([(0, 1), (9, 9)])
    stuck = replace(run, learned=Learned(run.q, np.array([0, 0, -1])))
    with pytest.raises(ValueError, match=r"no action to recommend in state \(4, 5\)"):
        stuck.predict(labels)


def test_an_envs_dicts_keep_their_action_masks():
    gym = spaces.Dict({"action_mask": spaces.MultiBinary(3), "at": spaces.Discrete(4)}, seed=0)
    space = Space.from_gymnasium(gym)
    run = table_run(ProblemInfo("e", "env", 0.9, space.labels, Labels(range(3)), space))
    rows = [x for x in (gym.sample() for _ in range(40)) if x["action_mask"].any()]
    actions = run.predict(rows)
    assert actions.dtype.kind == "i" and actions.tolist() == list(map(run.act, rows))
    assert np.array_equal(run.q_values(rows).argmax(axis=1), actions)


def test_format_1_is_looked_up_by_label():
    run = rq.load_run(SAVED / "log")
    assert run.predict(np.array(["worn"])).tolist() == ["=fix"]
    assert run.predict({"state": list(run.states)}).tolist() == list(map(run.act, run.states))


@pytest.mark.parametrize(("name", "size"), [("tiles", 2), ("trained-network", 4)])
def test_features_and_networks(name, size, monkeypatch):
    monkeypatch.setattr(projection, "_AT_ONCE", 14)
    run, points = rq.load_run(SAVED / name), np.random.default_rng(0).normal(0, 0.1, (30, size))
    texts = pl.DataFrame({"state": [str(point) for point in points.tolist()]})
    for rows in points, points.tolist(), pl.DataFrame(points), {"state": points}, texts:
        assert np.array_equal(run.q_values(rows), list(map(run.learned.function, points)))
        assert run.predict(rows).tolist() == list(map(run.act, points))
    with pytest.raises(ValueError, match=f"must hold {size} numbers"):
        run.predict(np.zeros((size, 3)))
    points[7, 0] = np.nan
    with pytest.raises(ValueError, match=r"row 7: .* is not finite"):
        run.predict(points)


def test_features_of_a_logs_columns():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(rng.random((80, 2)), ["x", "y"])
    log = rows.head(40).with_columns(action=rng.integers(2, size=40), reward=rng.random(40))
    run = rq.learn(log, "q", gamma=0, columns={"state": ["x", "y"]}, features="tiles", steps=200)
    assert run.predict(rows[:, ::-1]).tolist() == list(map(run.act, rows.rows()))
