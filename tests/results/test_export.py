"""SQLite, DuckDB and the manual's JSON interpreter must all give the actions of `predict`."""

import ast
import datetime
import json
import re
import sqlite3
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest

import retroq as rq
from retroq.functions.column_policy import ColumnPolicy
from retroq.functions.fitted_q import Behaviour, FittedQ
from retroq.functions.learned import Learned
from retroq.functions.policy_tree import Split
from retroq.functions.regression import Form
from retroq.functions.terms import Factor
from retroq.problems.columns import Column
from retroq.problems.labels import Labels
from retroq.problems.problem import ProblemInfo

SAVED = Path(__file__).parent / "format1"
DAYS = [datetime.date(2023, 12, 31), datetime.date(2024, 2, 29), datetime.date(2024, 3, 1)]
CELLS = {
    "f0": ("number", [-1e300, -0.3, 0.1, 1 / 3, 7.25, 1e-12, float("nan")]),
    'q0"; --\n': ("number", [-3, 0, 1, 2, 10**15]),
    "states": ("number", [False, True]),
    "día /*": ("date", DAYS),
    "score0": ("text", ["it's", 'a"\n-- b', "é", "É", "007", "\\", "?"]),
    "layer0": ("text", ["1", "2", "10"]),
}
COLUMNS = [
    Column(name, kind, np.empty(0), dtype=type(cells[0]).__name__ if kind == "number" else "float")
    for name, (kind, cells) in CELLS.items()
]
ACTIONS = [["it's", "=1+1", "--\n日本", "007", "NULL"], [3, -1, 0, 7, 2], [0.1, 2.0, -1e-9, 5, 6]]


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    page = (Path(__file__).parents[2] / "docs/production.md").read_text("utf-8")
    sample = ast.parse(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1])
    sample.body = sample.body[:3]  # The imports and the interpreter.
    exec(compile(sample, "production.md", "exec"), manual := {})
    folder, duck = tmp_path_factory.mktemp("exports"), duckdb.connect(config={"threads": 1})

    def check(run, rows, expected=None, labels=None):
        expected = expected or run.predict(rows).tolist()
        for name in "policy.sql", "policy.json":
            run.export(folder / name)
        sql = (folder / "policy.sql").read_text("utf-8")
        plain = rows.with_columns(pl.col(pl.Date, pl.Datetime).cast(pl.String)).fill_nan(None)
        lite = sqlite3.connect(":memory:")
        names = ", ".join('"' + name.replace('"', '""') + '"' for name in rows.columns)
        lite.execute(f"CREATE TABLE states ({names})")
        lite.executemany(f"INSERT INTO states VALUES ({','.join('?' * rows.width)})", plain.rows())
        duck.register("states", rows)
        for engine in lite, duck:
            result = engine.execute(sql)
            assert [column[0] for column in result.description] == [*rows.columns, "action"]
            assert [row[-1] for row in result.fetchall()] == expected, engine
        lite.close()
        policy = json.loads((folder / "policy.json").read_text("utf-8"))
        texts = [name for name, kind in policy["columns"].items() if kind == "text"]
        plain = plain.with_columns(
            plain[name].cast(pl.String).str.replace(r"\.0$", "") for name in texts
        )
        inputs = [{"state": label} for label in labels] if labels else plain.to_dicts()
        assert [manual["act"](policy, row) for row in inputs] == expected
        return sql

    return check


def run_of(policy, actions):
    problem = ProblemInfo("log", "log", 0.9, None, Labels(actions))
    return rq.Run(problem, Learned(function=policy), None, "fitted")


def pick(rng, items):
    return items[rng.integers(len(items))]


def random_rows(rng, size=60):
    rows = pl.DataFrame(
        {
            name: [pick(rng, [*cells, None]) for _ in range(size)]
            for name, (_, cells) in CELLS.items()
        }
    )
    day = pick(rng, [rows["día /*"], rows["día /*"].cast(pl.String)])
    late = rows["día /*"].cast(pl.Datetime) + datetime.timedelta(hours=23)
    rows = rows.with_columns(
        pick(rng, [day, late]),
        pl.col("states").cast(pick(rng, [pl.Boolean, pl.Int8])),
        pl.col("layer0").cast(pick(rng, [pl.String, pl.Int64, pl.Float64])),
        pl.col("score0").replace("007", "unseen"),
        reward0=pl.int_range(size),
    )
    return pl.concat([rows, rows.head(3)])


def random_factor(rng, ramps=True):
    kind, cells = list(CELLS.values())[column := int(rng.integers(len(CELLS)))]
    if rng.random() < 0.15:
        return Factor(column, pick(rng, ["missing", "present"]))
    if kind == "text":
        return Factor(column, pick(rng, ["is", "is not"]), pick(rng, cells))
    if kind == "date":  # 30 February is a number too.
        cells = [372 * x.year + 31 * (x.month - 1) + x.day - 1 for x in DAYS] + [372 * 2024 + 60]
    numbers = [float(x) for x in cells if x == x]
    low, high = sorted(rng.choice(numbers, 2, replace=False).tolist())
    if ramps and rng.random() < 0.6:
        return Factor(column, "ramp", low, high, pick(rng, numbers))
    return Factor(column, pick(rng, ["above", "at most"]), low, None, pick(rng, numbers))


def random_form(rng, n_actions, size=5, scale=1.0):
    terms = [(), *(tuple(random_factor(rng) for _ in range(1 + i % 2)) for i in range(size))]
    weights = rng.normal(0, scale, (n_actions, size + 1)) * (
        rng.random((n_actions, size + 1)) < 0.8
    )
    return Form(terms, weights)


def random_tree(rng, n_actions, depth):
    if not depth or rng.random() < 0.1:
        return int(rng.integers(n_actions))
    branches = (random_tree(rng, n_actions, depth - 1) for _ in range(2))
    return Split(random_factor(rng, False), *branches)


def random_policy(rng, n_actions):
    reward, onward = (random_form(rng, n_actions, pick(rng, [0, 5, 5])) for _ in range(2))
    ending = random_form(rng, n_actions, 3, pick(rng, [1, 2000]))
    odds = random_form(rng, n_actions, pick(rng, [0, 4, 4]), pick(rng, [0.1, 2, 2, 100]))
    if rng.random() < 0.3:  # A tie in every state.
        for form in reward, ending, onward:
            form.weights[-1] = form.weights[0]
    if n_actions == 2:
        odds.weights[1] = -odds.weights[0]
    later = pick(rng, [(None, None), (None, onward), (ending, onward)])
    behaviour = Behaviour(odds, pick(rng, [0.01, 0.24]) / n_actions)
    return ColumnPolicy(COLUMNS, FittedQ(reward, *later, 0.9), behaviour)


@pytest.mark.parametrize("seed", range(24))
def test_random_policies(seed, check):
    rng = np.random.default_rng(seed)
    actions = pick(rng, ACTIONS)[: pick(rng, [1, 2, 2, 3, 3, 5])]
    policy = replace(random_policy(rng, len(actions)), is_usual=seed % 6 == 0)
    if seed % 3 == 1:
        policy = replace(policy, tree=random_tree(rng, len(actions), 4))
    check(run_of(policy, actions), random_rows(rng))


def test_more_terms_and_levels_than_sqlite_can_nest(check):
    rng = np.random.default_rng(0)
    policy, rows = random_policy(rng, 2), random_rows(rng, 12)
    terms = [(), *[(random_factor(rng),) for _ in range(11)] * 100]
    usual = Behaviour(Form(terms, rng.normal(size=(2, len(terms)))), 0.01)
    assert "EXP" not in check(run_of(replace(policy, behaviour=usual, is_usual=True), "ab"), rows)
    tree = 0
    for level in range(60):
        branches = (tree, level % 2) if level % 3 else (level % 2, tree)
        tree = Split(random_factor(rng, False), *branches)
    check(run_of(replace(policy, tree=tree), "ab"), rows)


def test_a_learned_policy_after_saving(check, tmp_path):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"use": rng.normal(size=900), "area": rng.choice(["n", "s"], 900)})
    log = rows.with_columns(action=rng.choice(["a", "b"], 900)).with_columns(
        reward=(pl.col("action") == "a") * pl.col("use") + rng.normal(0, 0.1, 900)
    )
    run = rq.learn(log, gamma=0, columns={"state": rows.columns}, out=tmp_path)
    assert np.mean((run.predict(rows) == "a") == (rows["use"] > 0).to_numpy()) > 0.95
    assert (np.array(["a", "b"])[run.q_values(rows).argmax(axis=1)] == run.predict(rows)).all()
    assert list(map(run.act, rows.head(20).rows())) == run.predict(rows.head(20)).tolist()
    sql = check(rq.load_run(tmp_path), rows.head(200), run.predict(rows.head(200)).tolist())
    assert "EXP" not in sql


def test_a_logs_table_falls_back_on_the_usual_action(check, log_table):
    run, states, best = log_table
    rows = pl.concat([states.with_columns(wear=pl.lit(9.0)), states, states])
    check(run, rows.with_columns(pl.col("day").str.to_date()), ["wait"] * 3 + best * 2)


def test_other_tables_give_null_for_an_unknown_state(check):
    check(rq.load_run(SAVED / "log"), pl.DataFrame({"state": ["?", "worn"]}), [None, "=fix"])
    grid = rq.load_run(SAVED / "table")
    texts = pl.DataFrame({"state": ["(0, 1)", "(0, 0)", "(9, 9)"]})
    check(grid, texts, [grid.act((0, 1)), grid.act((0, 0)), None], [[0, 1], [0, 0], [9, 9]])
    run = replace(grid, problem=replace(grid.problem, states=Labels(range(3))))
    check(run, pl.DataFrame({"state": [1, 0, 10**6, None]}), [run.act(1), run.act(0), None, None])


def test_what_is_refused(log_table, tmp_path):
    run = log_table[0]
    run.export(tmp_path / "p.sql")
    for name, reason in ("p.sql", "already exists"), ("p.yaml", ".yaml"), ("no/p.sql", "no folder"):
        with pytest.raises(ValueError, match=reason):
            run.export(tmp_path / name, overwrite=False)
    for name, reason in ("tiles", "features"), ("network", "network"):
        with pytest.raises(ValueError, match=f"{reason}, which cannot be exported"):
            rq.load_run(SAVED / name).export(tmp_path / "p.json")
    assert [file.name for file in tmp_path.iterdir()] == ["p.sql"]
