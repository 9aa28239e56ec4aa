import subprocess
import sys
from collections import defaultdict

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retroq.arrays import sort_stably
from retroq.io.log import Log
from retroq.io.read import read

COLUMNS = {
    "state": [5, 7, 5],
    "action": ["go", "NA", "go"],
    "reward": [1, -2.5, 0],
    "next_state": [7, None, 7],
    "terminated": [False, True, False],
}
ROWS = [(5, "go", 1, 7, ""), (7, "NA", -2.5, None, "end"), (5, "go", 0, 7, "cut")]
WORDS = st.sampled_from(["007", "NA", "=1+1", "<b>", "-x", " a", "a"]) | st.text(
    "'=\", ;\r\néb", min_size=1, max_size=3
)
NUMBERS = st.floats(-1e12, 1e12)
LABELS = [WORDS, st.integers(-(2**62), 2**62), NUMBERS, st.tuples(NUMBERS, WORDS)]


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame(COLUMNS, strict=False),
        pl.LazyFrame(COLUMNS, strict=False).cast({"action": pl.Categorical, "state": pl.UInt8}),
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS, dtype=object),
        pd.DataFrame(COLUMNS).astype("category"),
        pd.DataFrame(COLUMNS).set_index("state"),
    ],
)
def test_frames(rows, frame):
    assert rows(read(frame, gamma=0.9)) == rows(Log.from_frame(frame, gamma=0.9)) == ROWS


def test_arrays_are_copied(rows):
    arrays = {role: np.array(values) for role, values in COLUMNS.items()}
    log = Log.from_arrays(**arrays, gamma=0.9)
    for role in ("state", "reward", "terminated"):
        arrays[role][:] = 0
    assert rows(log) == ROWS


@pytest.mark.parametrize("kind", ["array", "lists", "pandas", "polars"])
def test_states_as_vectors(kind):
    path = np.random.default_rng(0).normal(size=(6, 40)).astype(np.float32)
    columns = {"state": path[:-1], "action": [0] * 5, "reward": [0] * 5, "next_state": path[1:]}
    if kind == "array":
        log = Log.from_arrays(**columns, gamma=1, ends="cut-off")
    elif kind == "lists":
        log = Log.from_arrays(
            *(np.array(c).tolist() for c in columns.values()), gamma=1, ends="cut-off"
        )
    else:
        frame = pd.DataFrame({role: list(values) for role, values in columns.items()})
        log = read(pl.DataFrame(columns) if kind == "polars" else frame, gamma=1, ends="cut-off")
    assert np.array_equal(log.observations[log.state], path[:-1])
    assert log.states.index(path[-1]) == log.next_state[-1]
    assert log.last.sum() == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": [0, np.inf, 0]}, "row 1, column 'reward'"),
        ({"reward": [0, 0]}, "reward has 2"),
        ({"reward": np.zeros((3, 2))}, "one value a row"),
        ({"reward": 1.0}, "must be an array"),
        ({"reward": np.array(1.0)}, "must be an array"),
        ({"reward": None}, "reward"),
        ({"state": [5, np.nan, 5]}, "row 1, column 'state'"),
        ({"state": [5, pd.NA, 5]}, "row 1, column 'state'"),
        ({"terminated": [np.nan] * 3}, "--ends"),
        ({"state": [(1, 2), (1,), (1, 2)]}, "differ in length"),
        ({"state": np.zeros((3, 2000))}, "limit of 1,000"),
        ({"terminated": [0, 2, 0]}, "row 1, .* not true or false"),
        (dict.fromkeys(COLUMNS, ()), "no rows"),
    ],
)
def test_bad_arrays(change, message):
    with pytest.raises(ValueError, match=message):
        Log.from_arrays(**COLUMNS | change, gamma=0.9)


def test_too_many_pairs_are_refused():
    ids = np.arange(20_000)
    with pytest.raises(ValueError, match="20,000 states times 20,000 actions"):
        Log.from_arrays(ids, np.char.add("a", ids.astype(str)), ids, ids, gamma=0.9)


@st.composite
def logs(draw, labels=LABELS):
    state, action = draw(st.sampled_from(labels)), draw(st.sampled_from(labels))
    row = st.tuples(state, action, NUMBERS, state, st.booleans(), st.integers(0, 2))
    *columns, terminated, episode = zip(*draw(st.lists(row, min_size=1, max_size=12)), strict=True)
    return Log.from_arrays(*columns, gamma=0.5, terminated=terminated, episode=episode)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@given(log=logs())
def test_a_saved_log_comes_back_unchanged(tmp_path, suffix, log):
    log.save(path := tmp_path / f"log[1]{suffix}")
    again = read(path, gamma=0.5)
    assert (again.states, again.actions) == (log.states, log.actions)
    for field in ("state", "action", "reward", "next_state", "terminated", "observations"):
        assert np.array_equal(getattr(again, field), getattr(log, field)), field
    assert not log.has_episodes or np.array_equal(again.last, log.last)


@given(logs([st.integers(0, 2)]), st.data())
def test_the_counts_agree_with_counting_by_hand(log, data):
    mask = data.draw(st.none() | st.tuples(*[st.booleans()] * len(log)).map(np.array))
    expected, starts = defaultdict(lambda: np.zeros(3)), np.zeros(log.n_states)
    for i in range(len(log)):
        if mask is None or mask[i]:
            after = -1 if log.terminated[i] else log.next_state[i]
            pair = log.state[i] * log.n_actions + log.action[i]
            expected[pair, after] += (1, log.reward[i], log.reward[i] ** 2)
            starts[log.state[i]] += i == 0 or log.last[i - 1]
    counts = log.counts(mask)
    outcomes = list(
        zip(counts.pairs, np.where(counts.terminated, -1, counts.successors), strict=True)
    )
    assert sorted(outcomes) == sorted(expected)
    for i, outcome in enumerate(outcomes):
        found = (
            counts.times[i],
            counts.reward_sums[i],
            (counts.centred_squares[i] + counts.times[i] * counts.reward_means[i] ** 2),
        )
        assert found == pytest.approx(tuple(expected[outcome]), rel=1e-9, abs=1e-2)
    assert np.array_equal(counts.start_counts, starts)


@pytest.mark.parametrize("scale", [1, 2**58])
def test_sorting_is_stable_for_keys_of_any_size(scale):
    keys = np.random.default_rng(0).integers(5, size=200) * scale
    order, ordered = sort_stably(keys.copy())
    assert list(order) == sorted(range(200), key=keys.__getitem__)
    assert list(ordered) == sorted(keys)


def test_importing_the_reader_leaves_polars_alone():
    script = "import sys, retroq.io.read; assert 'polars' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
