import pytest
from hypothesis import given
from hypothesis import strategies as st

from retroq.io.log import Log

BARE = "s,a,r,sp\na,0,1,b\nb,0,2,x\na,0,3,y\nb,0,4,a\n"
NO_NEXT = "episode,s,a,r\n1,a,0,1\n2,b,0,3\n1,b,0,2\n2,c,1,4\n"


def test_next_states_with_no_action_make_a_log_ambiguous(load):
    with pytest.raises(ValueError, match=r"2 next states .* \('x', 'y'\).*terminal.*--ends early"):
        load(BARE)


@pytest.mark.parametrize(("ends", "end"), [("terminal", "end"), ("cut-off", "cut")])
def test_a_break_is_where_the_chain_breaks(load, rows, ends, end):
    assert [row[-1] for row in rows(load(BARE, ends=ends))] == ["", end, end, "cut"]


def test_ends_is_needed_only_for_dead_ends(load, rows):
    assert [row[-1] for row in rows(load("s,a,r,sp\na,0,1,b\nb,0,2,a\n"))] == ["", "cut"]
    assert rows(load("s,a,r,sp,truncated\na,0,-1,x,1\n")) == [("a", 0, -1, "x", "cut")]


def test_a_cut_off_dead_end_is_no_exit(load):
    log = load("s,a,r,sp,terminated\na,0,-1,a,0\na,1,-1,x,0\n", ends="terminal")
    assert not log.counts().terminated.any()
    assert "--ends is not used" in log.notes[0]


def test_an_empty_terminated_column_says_nothing(load):
    with pytest.raises(ValueError, match="1 next state has no logged action"):
        load("s,a,r,sp,terminated\na,0,1,x,\n")


@pytest.mark.parametrize(
    ("names", "ends"),
    [
        ("terminated,truncated", ["end", "end", "cut", ""]),
        ("done,truncated", ["end", "cut", "cut", ""]),
        ("terminated,done", ["end", "end", "cut", ""]),
    ],
)
def test_a_time_limit_is_no_termination(load, rows, names, ends):
    flags = ["1,0", "1,1", "0,1", "0,0", "0,0"]
    log = load(f"s,a,r,sp,{names}\n" + "".join(f"0,0,0,0,{pair}\n" for pair in flags))
    assert [row[-1] for row in rows(log)][:4] == ends


def test_the_last_row_without_a_next_state_is_ambiguous(load, rows):
    with pytest.raises(ValueError, match=r"followed 2 rows, first at line 4.*--ends"):
        load(NO_NEXT)
    assert rows(load(NO_NEXT, ends="terminal")) == [
        ("a", 0, 1, "b", ""),
        ("b", 0, 2, None, "end"),
        ("b", 0, 3, "c", ""),
        ("c", 1, 4, None, "end"),
    ]


def test_a_row_that_is_left_out_is_reported(load, rows):
    log = load(NO_NEXT, ends="cut-off")
    assert rows(log) == [("a", 0, 1, "b", "cut"), ("b", 0, 3, "c", "cut")]
    assert list(log.actions) == [0]
    assert "Left out the action and reward of 2 rows, first at line 4" in log.notes[-1]


@pytest.mark.parametrize("flags", ["0,1", "1,", "1,1"])
@pytest.mark.parametrize("episode", ["episode", "unused"])
def test_a_row_without_an_action_gives_the_final_state(load, rows, flags, episode):
    before, final = flags.split(",")
    text = f"{episode},s,a,r,done\n1,a,0,1,{before}\n1,x,,,{final}\n2,a,0,2,0\n2,y,,0,0\n"
    log = load(text)
    assert rows(log) == [("a", 0, 1, None, "end"), ("a", 0, 2, "y", "cut")]
    assert "no action, 2 rows, first at line 3" in log.notes[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s,a,r\n0,0,0", "no next_state column.*--episode"),
        ("episode,s,a,r,done\n1,0,0,0,0", "no row has a next state"),
        ("episode,s,a,r,done\n1,0,0,0,0\n1,1,,5,1", "line 3, column 'a'"),
        ("episode,s,a,r,done\n1,0,0,0,1\n2,1,,,1", "line 3, column 'a'"),
        ("episode,s,a,r,sp\n1,0,0,0,0\n,0,0,0,0", "line 3, column 'episode'"),
        ("episode,s,a,r,sp\n1,0,0,0,0\nNA,0,0,0,0", "line 3, column 'episode'"),
        ("episode,s,a,r,sp,done\n1,0,0,0,0,0\n2,0,0,0,,0\n1,0,0,0,0,1\n2,0,0,0,0,1", "line 3"),
    ],
)
def test_holes_are_refused(load, text, message):
    with pytest.raises(ValueError, match=message):
        load(text)


def test_a_gap_in_a_named_episode_is_reported(load):
    log = load("id,s,a,r,sp\n1,a,0,0,b\n1,a,0,0,b\n1,b,0,0,a\n", episode="id")
    assert list(log.last) == [False, False, True]
    assert "1 row, first at line 2" in log.notes[0]


@pytest.mark.parametrize(
    ("steps", "rewards"),
    [
        (["10", "2", "1"], [2, 1, 0]),
        (["2024-03-01", "2023-12-31", "2024-01-05"], [1, 2, 0]),
        (["May", "Mar", "Apr"], [1, 2, 0]),
        (["Nov", "Dec", "Jan"], [0, 1, 2]),
        (["week 10", "week 9", "week 11"], [1, 0, 2]),
        (["screening", "baseline", "exit"], [0, 1, 2]),
    ],
)
def test_a_step_column_orders_an_episode_if_it_can(load, steps, rewards):
    body = "".join(f"1,{step},0,0,{i},0\n" for i, step in enumerate(steps))
    assert list(load("episode,step,s,a,r,sp\n" + body).reward) == rewards


def test_the_chance_of_a_logged_action_does_not_make_a_model(load):
    assert isinstance(load("episode,s,a,r,sp,prob\n1,0,0,0,0,0.5"), Log)
    assert isinstance(load("s,a,r,sp,prob\n0,0,0,0,0.5", columns={"probability": ""}), Log)


@given(st.lists(st.tuples(st.sampled_from("zyx"), st.integers(0, 3), st.booleans()), min_size=1))
def test_interleaved_episodes_agree_with_a_naive_reader(rows, steps):
    steps = steps[:15] + [(name, 0, True) for name in "xyz"]
    episodes, expected = {}, []
    for reward, (name, state, ended) in enumerate(steps):
        episodes.setdefault(name, []).append((state, reward, ended))
    for episode in episodes.values():
        for i, (state, reward, ended) in enumerate(episode):
            outcome = (None, "end") if ended else (episode[i + 1][0], "")
            expected.append((state, 0, reward, *outcome))
    names, states, ended = zip(*steps, strict=True)
    columns = states, [0] * len(steps), range(len(steps))
    assert rows(Log.from_arrays(*columns, gamma=1, episode=names, terminated=ended)) == expected


def test_the_last_step_is_left_out_whatever_its_outcome(load, rows):
    text = "episode,s,a,r,done\n1,a,0,1,0\n1,b,0,2,0\n2,a,0,3,0\n2,b,0,4,1\n3,a,0,5,1\n"
    assert rows(load(text)) == [
        ("a", 0, 1, "b", "cut"),
        ("a", 0, 3, "b", "cut"),
        ("a", 0, 5, None, "end"),
    ]


UNEVEN = "episode,s,a,r,sp\n1,a,0,1,a\n2,a,0,2,a\n2,a,0,3,a\n2,a,0,4,a\n3,a,0,5,a\n3,a,0,6,a\n"


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ("terminal", {1: "end", 2: "", 3: "", 4: "end", 5: "", 6: "end"}),
        ("cut-off", {1: "cut", 2: "", 3: "", 4: "cut", 5: "", 6: "cut"}),
        ("early", {1: "end", 2: "", 3: "cut", 5: "", 6: "end"}),
    ],
)
def test_episodes_that_stop_at_different_times_need_ends(load, rows, ends, expected):
    with pytest.raises(ValueError, match=r"different times.*--ends early"):
        load(UNEVEN)
    assert {row[2]: row[-1] for row in rows(load(UNEVEN, ends=ends))} == expected


def test_a_final_state_shows_the_outcome_of_the_last_step(load, rows):
    text = "episode,s,a,r,sp\n1,a,0,1,x\n2,a,0,2,a\n2,a,0,3,x\n3,a,0,4,a\n3,a,0,5,a\n"
    assert [row[-1] for row in rows(load(text, ends="early"))] == ["end", "", "end", "", "cut"]


def test_early_needs_episodes(load):
    with pytest.raises(ValueError, match="--episode"):
        load(BARE, ends="early")


def test_rows_are_not_chained_across_a_gap(load, rows):
    text = "episode,step,s,a,r\n" + "".join(f"1,{t},s{t},0,{t}\n" for t in (0, 1, 2, 5, 6, 7))
    log = load(text, ends="cut-off")
    assert [row[:4:3] for row in rows(log)] == [(f"s{t}", f"s{t + 1}") for t in (0, 1, 5, 6)]
    assert log.first.sum() == 1


def test_an_id_may_serve_several_episodes(load):
    log = load("episode,step,s,a,r,done\n1,0,a,0,1,0\n1,1,b,0,2,1\n1,0,a,1,3,0\n1,1,b,1,4,1\n")
    assert log.reward.tolist() == [1, 2, 3, 4] and log.last.sum() == 2


def test_two_different_rows_for_one_step_are_refused(load):
    text = "episode,step,s,a,r,sp\n1,0,a,0,1,a\n1,1,a,0,2,a\n1,1,a,0,3,a\n"
    with pytest.raises(ValueError, match=r"line 4, column 'step'.*different row"):
        load(text)
    assert len(load(text, columns={"step": None})) == 3
