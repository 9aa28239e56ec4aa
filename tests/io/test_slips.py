"""Files that read without a fault, and would mislead."""

import datetime

import numpy as np
import polars as pl
import pytest

import retroq as rq

COSTS = "state,action,cost,next_state\na,dear,5,a\na,cheap,1,a\n"
NEWEST_FIRST = """id,date,state,action,reward
1,2024-03-01,c,x,3
1,2024-02-01,b,x,2
1,2024-01-01,a,x,1
"""


def test_a_minus_negates_the_reward_in_logs_models_and_frames(load):
    minus = {"columns": {"reward": "-cost"}}
    log = load(COSTS, **minus)
    assert log.reward.tolist() == [-5, -1] and not log.notes
    assert rq.load(pl.read_csv(COSTS.encode()), 0.9, **minus).reward.tolist() == [-5, -1]
    model = load("s,a,cost,sp,p\na,dear,5,a,1\na,cheap,1,a,1\n", **minus)
    assert rq.solve(model).value == pytest.approx(-10)


def test_a_column_whose_name_has_a_minus_is_taken_as_it_is(load):
    assert load(COSTS.replace("cost", "-x"), columns={"reward": "-x"}).reward.tolist() == [5, 1]


@pytest.mark.parametrize("name", ["cost", "Loss", "total_penalty"])
def test_a_cost_is_told_its_flag(load, name):
    text, flag = COSTS.replace("cost", name), f"--column reward=-{name}"
    with pytest.raises(ValueError, match=flag):
        load(text)
    assert flag in load(text, columns={"reward": name}).notes[0]


@pytest.mark.parametrize("kind", ["text", "dates", "pandas"])
def test_a_newest_first_log_is_refused_until_it_is_sorted(load, kind):
    def read(**columns):
        options = {"episode": "id", "ends": "terminal", "columns": columns}
        if kind == "text":
            return load(NEWEST_FIRST, **options)
        frame = pl.read_csv(NEWEST_FIRST.encode(), try_parse_dates=True)
        if kind == "pandas":
            dates = [datetime.datetime(2024, month, 1) for month in (3, 2, 1)]
            pandas = pytest.importorskip("pandas")
            frame = pandas.DataFrame(frame.to_dict(as_series=False) | {"date": dates})
        return rq.load(frame, 0.9, **options)

    with pytest.raises(ValueError, match="--column step=date"):
        read()
    assert read(step="date").reward.tolist() == [1, 2, 3]
    assert read(step=None).reward.tolist() == [3, 2, 1]


def test_dates_may_fall_between_episodes_and_durations_within_them(load):
    rows = [f"{-i},{2030 - i}-01-0{t},{t % 2},a,x,1" for i in range(20) for t in (1, 2, 3)]
    text = "\n".join(["id,date,wait_time,state,action,reward", *rows])
    assert load(text, episode="id", ends="terminal").notes[0].endswith("'date', 'wait_time'.")


def repeats(reward, copies):
    state, action = np.random.default_rng(1).integers(3, size=(2, len(reward)))
    columns = (np.repeat(column, copies) for column in (state, action, reward, state))
    return any("repeat" in note for note in rq.Log.from_arrays(*columns, gamma=0.9).notes)


@pytest.mark.parametrize("size", [1000, 150_000])
def test_copied_rows_get_a_note_and_chance_repeats_none(size):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=size)
    assert repeats(noise, 10) and repeats(noise.round(2), 2)
    assert repeats(noise, rng.integers(1, 4, size))
    for honest in (noise, noise.round(2), noise * (noise > 1), 0.37 * rng.poisson(50, size)):
        assert not repeats(honest, 1)


def test_a_model_notes_a_state_without_rows_and_unused_columns(load):
    notes = load("s,a,sp,p,r,who\nlow,x,hihg,1,1,me\nhigh,x,low,1,1,me\n").notes
    assert "'who'" in notes[0] and notes[1].endswith("worth 0: hihg.") and "all 3" in notes[2]


def test_truth_values_are_the_same_labels_in_every_format(load, tmp_path):
    frame = pl.DataFrame({"s": [0, 0], "a": [True, False], "r": [1, 0], "sp": [0, 0]})
    frame.write_parquet(tmp_path / "log.parquet")
    logs = [load(frame.write_csv()), load("s,a,r,sp\n0,TRUE,1,0\n0,False,0,0\n")]
    for log in (*logs, rq.load(tmp_path / "log.parquet", 0.9)):
        assert list(log.actions) == [0, 1] and log.action.tolist() == [1, 0]


def test_messages_say_what_to_do(load):
    with pytest.raises(ValueError, match="Save the table as CSV"):
        load(b"PK\x03\x04 and the rest", "book.xlsx")
    with pytest.raises(ValueError, match="more digits"):
        load("s,a,sp,p,r\n" + "a,x,a,0.33,1\n" * 3)
