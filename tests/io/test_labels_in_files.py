import numpy as np
import polars as pl
import pytest

from retroq.io.log import Log
from retroq.io.read import read


def states_of(load, *cells):
    text = "state,action,reward,next_state\n" + "".join(f"{c},0,0,{c}\n" for c in cells)
    return load(text)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["10", "9", "-1"], [-1, 9, 10]),
        (["3", "3.0", "1e+02"], [3, 100]),
        (["0.5", "−2", "1"], [-2.0, 0.5, 1.0]),
        (["0.0", "-0.0", "0.5"], [0.0, 0.5]),
        (["1e-05", "0.00001"], [1e-5]),
        (['"1,200.5"', "(1.5)", "2.5-", "3"], [-2.5, -1.5, 3.0, 1200.5]),
        (["007", "7"], ["7", "007"]),
        (["NA", "=1+1", "<b>", "007"], ["007", "<b>", "=1+1", "NA"]),
        (["s10", "s2"], ["s2", "s10"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["9007199254740993", "9007199254740992.0"], [2**53, 2**53 + 1]),
        ([str(10**20), str(10**20 + 1)], [str(10**20), str(10**20 + 1)]),
        (["low", " low "], ["low"]),
        (["X  ", "  X", "   "], ["   ", "  X", "X  "]),
        (["'=1", "'tis"], ["'tis", "=1"]),
    ],
)
def test_labels(load, cells, labels):
    found = list(states_of(load, *cells).states)
    assert found == labels
    assert list(map(type, found)) == list(map(type, labels))


def test_state_i_has_index_i(load):
    order = np.random.default_rng(0).permutation(120)
    assert np.array_equal(states_of(load, *order).state, order)


def test_memory_follows_the_ids_that_occur(load):
    ids = np.linspace(0, 302_020, 500).astype(int)
    log = states_of(load, *ids)
    assert list(log.states) == list(ids)
    assert log.counts().visits.shape == (500, 1)


def test_many_rows_of_sparse_ids():
    ids = np.random.default_rng(0).integers(50, size=12_000) * 10**12
    log = Log.from_arrays(ids, ids * 0, ids * 0, ids, gamma=0.9)
    assert list(log.states) == sorted(set(ids))
    assert np.array_equal(np.array(list(log.states))[log.state], ids)


def test_an_action_that_never_occurs_does_not_exist(load):
    assert list(load("s,a,r,sp\n0,0,0,0\n0,3,0,0\n0,2,0,0").actions) == [0, 2, 3]


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (["1", "2", "about 3"], "as text, because of 'about 3'"),
        (["wait", "wait."], "look alike are kept apart: 'wait', 'wait.'"),
        (["A", "a"], "only in case are kept apart: 'A', 'a'"),
        (["AA", "Aa", "aa"], "only in case"),
        (["Bxc3", "bxc3"], "only in case"),
        (["X.o", "x.O"], "only in case"),
        (["XOX", "xOx", "xox"], "only in case"),
    ],
)
def test_labels_that_look_alike_are_kept_and_pointed_out(load, cells, note):
    log = states_of(load, *cells)
    assert sorted(log.states) == cells
    assert note in log.notes[0]


@pytest.mark.parametrize(
    ("usual", "typed"), [("low", "Low"), ("New York", "NEW YORK"), ("été", "Été")]
)
def test_a_word_in_two_letter_cases_is_refused_unless_declared(load, usual, typed):
    cells = [usual, "other", typed, usual]
    with pytest.raises(ValueError, match=f"line 4, column 'state': '{typed}' and '{usual}' differ"):
        states_of(load, *cells)
    frame = pl.DataFrame({"state": cells, "action": 0, "reward": 0, "next_state": cells})
    declared = frame.cast({"state": pl.Enum(cells[:3])})
    assert set(read(declared, gamma=0.9).states) == set(cells)


def test_thousands_points_where_decimals_have_a_comma(load):
    assert list(load("s;a;r;sp\n1.200;0;0,5;3\n3;0;1;1.200\n").states) == [3, 1200]


@pytest.mark.parametrize("number", ["0.5", "0.1234567"])
@pytest.mark.parametrize("hole", ["NaN", "inf", "#DIV/0!"])
def test_a_hole_among_measurements_is_refused(load, number, hole):
    with pytest.raises(ValueError, match="line 3, column 'state'"):
        states_of(load, number, hole)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("x,y,a,r,x2,y2,done", {"state": ["x", "y"], "next_state": ["x2", "y2"]}),
        ("x,y,a,r,next_x,next_y,done", {"state": ["x", "y"]}),
        ("obs_0,obs_1,a,r,next_obs_0,next_obs_1,done", None),
    ],
)
@pytest.mark.parametrize("marks", [",.", ";,"])
def test_states_of_several_columns(load, rows, header, columns, marks):
    text = f"{header}\n2,0.5,0,1,1,-1.5,0\n1,-1.5,0,2,,,1\n"
    log = load(text.translate(str.maketrans(",.", marks)), columns=columns)
    assert rows(log) == [((2, 0.5), 0, 1, (1, -1.5), ""), ((1, -1.5), 0, 2, None, "end")]
    assert log.observations.tolist() == [[1, -1.5], [2, 0.5]]


def test_a_state_with_a_word_in_it_has_no_observations(load):
    text = "x,y,a,r,next_x,next_y\n1,north,0,0,1,north\n"
    log = load(text, columns={"state": ["x", "y"]})
    assert (list(log.states), log.observations) == ([(1, "north")], None)
    log = load(text + "1,,0,0,1,north", columns={"state": ["x", "y"]})
    assert list(log.states) == [(1, None), (1, "north")]
    with pytest.raises(ValueError, match="line 2, column 'y': a part of the state is missing"):
        load("x,y,a,r,next_x,next_y,p\n1,,0,0,1,north,1", columns={"state": ["x", "y"]})
