"""The same data give the same log, whatever holds them."""

import datetime as dt
import json
import unicodedata
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retroq.io.log import Log
from retroq.io.read import is_data_folder, read
from retroq.problems.labels import Labels

SHORT = st.integers(-30, 30).map(lambda n: n / 10) | st.just(-0.0)
WORDS = st.sampled_from(["low", "high", "007", "é", "a, b", 'the "best"'])
PAIRS = st.tuples(SHORT, SHORT)


def same(value):
    return value


# For each kind: its values, how Python holds one, and the label that it should get.
KINDS = {
    "integers": (st.integers(-3, 3), same, same),
    "large ids": (st.integers(10**17, 10**17 + 3), same, same),
    "decimal ids": (st.integers(10**17, 10**17 + 3), Decimal, same),
    "floats": (SHORT, same, same),
    "float32": (SHORT, np.float32, same),
    "words": (WORDS, same, same),
    "uuids": (st.integers(1, 4).map(lambda n: uuid.UUID(int=n << 100)), same, str),
    "arrays": (PAIRS, np.array, same),
    "float32 arrays": (PAIRS, lambda pair: np.array(pair, np.float32), same),
    "lists": (PAIRS, list, same),
    "one number": (SHORT, lambda x: [x], same),
    "dicts": (st.tuples(SHORT, WORDS), lambda pair: dict(zip("yx", pair, strict=True)), same),
}


def containers(columns, folder):
    frame = pd.DataFrame(columns, dtype=object)
    frame.to_csv(folder / "pandas.csv")
    yield Log.from_arrays(**columns, gamma=0.9)
    yield from (frame, frame.astype({"action": "category"}), folder / "pandas.csv")
    frame.to_parquet(folder / "pandas.parquet")
    yield folder / "pandas.parquet"
    typed = pl.read_parquet(folder / "pandas.parquet")
    yield typed
    yield pd.read_parquet(folder / "pandas.parquet", dtype_backend="numpy_nullable")
    yield pd.read_parquet(folder / "pandas.parquet", dtype_backend="pyarrow")
    (parts := folder / "parts").mkdir(exist_ok=True)
    for i in range(2):
        typed[i * 2 : 2 if i == 0 else None].write_parquet(parts / f"part.{9 + i}.parquet")
    yield parts


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=3)
@given(data=st.data())
def test_a_log_is_the_same_in_every_container(tmp_path, rows, kind, data):
    values, held, label = KINDS[kind]
    step = st.tuples(values, st.sampled_from(["go", "NA"]), SHORT, values | st.none())
    steps = data.draw(st.lists(step, min_size=3, max_size=6))
    state, action, reward, following = map(list, zip(*steps, strict=True))
    columns = {
        "state": list(map(held, state)),
        "action": action,
        "reward": reward,
        "next_state": [None if value is None else held(value) for value in following],
        "terminated": [value is None for value in following],
    }
    expected = [(label(s), a, r, None if n is None else label(n)) for s, a, r, n in steps]
    for source in containers(columns, tmp_path):
        log = source if isinstance(source, Log) else read(source, gamma=0.9)
        assert [row[:4] for row in rows(log)] == expected, source
        assert len(set(log.states)) == len(log.states)
        assert [log.states.index(value) for value in columns["state"]] == log.state.tolist()


def cycle(state, following, make=pd.DataFrame):
    return make({"state": state, "action": 0, "reward": 1.0, "next_state": following})


@pytest.mark.parametrize(
    "spell",
    [
        str,
        repr,
        lambda x: json.dumps(x.tolist()),
        lambda x: str(tuple(x.ravel())),
        lambda x: repr(x.astype(np.float32)),
        lambda x: np.array2string(x.ravel(), max_line_width=12),
    ],
)
def test_vectors_in_text(load, spell):
    path = np.array([[[0.5, -1], [2e-5, 1000]], [[0, 0.25], [3, 4]]])
    cells = list(map(spell, path))
    log = load(cycle(cells, cells[::-1]).to_csv())
    assert log.observations[log.state] == pytest.approx(path.reshape(2, 4))
    assert log.next_state.tolist() == log.state.tolist()[::-1]
    assert log.states.index(path[1]) == log.states.index(cells[1]) == log.state[1]


@pytest.mark.parametrize(
    "cells", [["(0, 10]", "(10, 20]"], ["[1, 2]", "[1]"], ["(1)", "(2)"], ["[a]", "[b]"]]
)
def test_other_text_in_brackets_stays_text(load, cells):
    assert set(load(cycle(cells, cells).to_csv()).states) == set(cells)


@pytest.mark.parametrize(
    ("cell", "message"),
    [("[0.5 0.", "not a vector"), ("[0.5]", "differs in length"), ("[0.5 ... 1.]", "shortened")],
)
def test_a_damaged_vector_is_refused(load, cell, message):
    cells = ["[0.5 1.5]", "[1.5 2.5]", cell]
    with pytest.raises(ValueError, match=f"line 4, column 'state': .*{message}"):
        load(cycle(cells, cells).to_csv())


@pytest.mark.parametrize("container", ["pandas", "polars", "csv", "json"])
def test_named_parts_are_matched_by_name(load, container):
    state = [{"y": 1, "x": 2}, {"y": 2, "x": 1}]
    following = [{"x": 1, "y": 2}, {"x": 2, "y": 1}]
    if container == "json":
        state, following = (list(map(json.dumps, cells)) for cells in (state, following))
    frame = cycle(state, following, pl.DataFrame if container == "polars" else pd.DataFrame)
    log = load(frame.to_csv()) if container in ("csv", "json") else read(frame, gamma=0.9)
    assert (list(log.states), log.next_state.tolist()) == ([(1, 2), (2, 1)], [1, 0])
    saved = Labels.from_json(json.loads(json.dumps(log.states.to_json())))
    assert saved.index({"x": 2, "y": 1}) == saved.index((1, 2)) == 0


def test_frames_as_arrays_keep_their_types_and_names():
    state = pd.DataFrame({"id": [10**17 + 1, 10**17 + 2], "x": 0.5})
    log = Log.from_arrays(state, [0, 0], [[1], [2]], state.iloc[::-1, ::-1], gamma=0.9)
    assert list(log.states) == [(10**17 + 1, 0.5), (10**17 + 2, 0.5)]
    assert (log.next_state.tolist(), log.reward.tolist()) == ([1, 0], [1, 2])


def test_parts_under_other_names_are_refused():
    with pytest.raises(ValueError, match=r"state has the parts .*'y'.* next state has .*'z'"):
        read(cycle([{"x": 1, "y": 2}], [{"x": 1, "z": 2}]), gamma=0.9)


@pytest.mark.parametrize("values", [[0.1, 0.7], [1 / 3, 2 / 7]])
@pytest.mark.parametrize("narrow", [0, 1])
def test_a_state_that_went_through_float32_is_one_state(load, values, narrow):
    columns = [np.array(values), np.array(values[::-1])]
    columns[narrow] = columns[narrow].astype(np.float32)
    frame = cycle(*columns)
    widened = frame.astype({"state": float, "next_state": float})
    for log in (read(frame, gamma=0.9), load(frame.to_csv()), load(widened.to_csv())):
        assert sorted(log.states) == sorted(values)
        assert log.next_state.tolist() == log.state.tolist()[::-1]


def test_close_floats_stay_apart():
    values = [1.0, 1 + 1e-12, 1 + 2e-12]
    log = read(cycle(values[:2], values[1:]), gamma=0.9, ends="cut-off")
    assert list(log.states) == values
    assert log.states.find(1 + 3e-12) is None


def test_ids_that_a_float_has_rounded_are_refused(load):
    ids = [10**17 + 1, 10**17 + 2]
    frame = cycle(ids, [ids[1], np.nan]).assign(terminated=[False, True])
    for attempt in (lambda: read(frame, gamma=0.9), lambda: load(frame.to_csv())):
        with pytest.raises(ValueError, match=r"column 'next_state': .* rounded to a float"):
            attempt()


def test_typed_times_sort_as_times(rows):
    # Clocks go back at 06:00 UTC, so the local times are 01:50, 01:10 and 01:30.
    utc = pd.Series(pd.to_datetime(["05:50", "06:10", "06:30"], format="%H:%M", utc=True))
    local = (utc + (dt.datetime(2023, 11, 5) - dt.datetime(1900, 1, 1))).dt.tz_convert("US/Eastern")
    months = pd.Series(pd.period_range("2023-11", periods=3, freq="M"))
    steps = [local, local.astype(object), local.astype("category"), utc - utc[0], months]
    for step in (*steps, months.dt.start_time, months.dt.start_time.dt.date):
        frame = pd.DataFrame({"episode": 0, "step": step, "state": [0, 1, 2], "action": 0})
        shuffled = frame.assign(reward=[1, 2, 3], terminated=[0, 0, 1]).iloc[[1, 2, 0]]
        assert read(shuffled, gamma=0.9).reward.tolist() == [1, 2, 3], step.dtype


def test_a_time_is_one_state_in_any_zone():
    times = pd.Series(pd.date_range("2024-01-01", periods=2, tz="UTC"))
    log = read(cycle(times, times[::-1].dt.tz_convert("Asia/Tokyo").array), gamma=0.9)
    assert log.next_state.tolist() == [1, 0]


def test_normal_forms_are_one_label(load):
    composed, decomposed = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    frame = cycle([composed, "tea"], ["tea", decomposed])
    for log in (read(frame, gamma=0.9), load(frame.to_csv())):
        assert list(log.states) == [composed, "tea"]
        assert log.states.index(decomposed) == 0
    assert Labels([(decomposed, 1)]).index((composed, 1)) == 0


def partitioned(folder, key, **more):
    rows = {"episode": [1, 1, 2], "state": ["a/b", "c", "c"], "action": [1, 0, 1]}
    frame = pd.DataFrame(rows | {"reward": [1, 2, 3], "terminated": [0, 1, 1]} | more)
    frame.to_parquet(folder, partition_cols=[key])
    (folder / "_SUCCESS").touch()
    (folder / ".part-0.parquet.crc").write_bytes(b"crc")
    return folder


@pytest.mark.parametrize(("key", "more"), [("episode", {}), ("state", {"step": [0, 1, 0]})])
def test_a_partition_is_a_column(tmp_path, rows, key, more):
    log = read(partitioned(tmp_path / "log", key, **more), gamma=0.9)
    assert is_data_folder(tmp_path / "log") and not is_data_folder(tmp_path)
    assert rows(log) == [("a/b", 1, 1, "c", ""), ("c", 0, 2, None, "end"), ("c", 1, 3, None, "end")]


def test_folders_that_would_mislead_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"partitioned by 'action'.*--column step=NAME"):
        read(partitioned(tmp_path / "by_action", "action"), gamma=0.9)
    folder = partitioned(tmp_path / "log", "episode")
    pl.DataFrame({"reward": range(5)}).write_parquet(folder / "_metadata")
    with pytest.raises(ValueError, match="holds 3 rows, but its _metadata says 5"):
        read(folder, gamma=0.9)
    pl.DataFrame({"state": [1]}).write_parquet(folder / "episode=2" / "z.parquet")
    with pytest.raises(ValueError, match=r"episode=2/z\.parquet and the parts before it differ"):
        read(folder, gamma=0.9)
    (folder / "episode=2" / "z.parquet").write_bytes(b"")
    with pytest.raises(ValueError, match=r"z\.parquet cannot be read as Parquet"):
        read(folder, gamma=0.9)
