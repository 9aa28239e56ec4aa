"""Files that read without a fault, and would mislead."""

import numpy as np
import polars as pl
import pytest

import retroq as rq

COSTS = "state,action,cost,next_state\na,dear,5,a\na,cheap,1,a\n"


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


def test_dates_may_fall_between_episodes_and_durations_within_them(load):
    rows = [f"{-i},{2030 - i}-01-0{t},{t % 2},a,x,1" for i in range(20) for t in (1, 2, 3)]
    text = "\n".join(["id,date,wait_time,state,action,reward", *rows])
    assert load(text, episode="id", ends="terminal").reward.size == 60


def repeats(reward, copies):
    state, action = np.random.default_rng(1).integers(3, size=(2, len(reward)))
    columns = (np.repeat(column, copies) for column in (state, action, reward, state))
    try:
        rq.Log.from_arrays(*columns, gamma=0.9, ends="cut-off")
    except ValueError as error:
        assert "copies" in str(error)
        return True
    return False


@pytest.mark.parametrize("size", [1000, 110_000])
def test_copied_rows_are_refused_and_chance_repeats_are_not(size):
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
    with pytest.raises(ValueError, match="cannot be read as a workbook"):
        load(b"PK\x03\x04 and the rest", "book.xlsx")
    with pytest.raises(ValueError, match="more digits"):
        load("s,a,sp,p,r\n" + "a,x,a,0.33,1\n" * 3)


@pytest.mark.parametrize("unit", [1e-3, 1])
def test_a_price_is_no_action(unit):
    prices = np.random.default_rng(0).permutation(4000) * unit
    with pytest.raises(ValueError, match=r"4,000 distinct .* must be discrete"):
        rq.Log.from_arrays(prices, prices, prices, gamma=0.9, terminated=[True] * 4000)


def test_a_few_prices_are_actions():
    prices = np.arange(4000) % 200 / 100
    log = rq.Log.from_arrays([0] * 4000, prices, prices, gamma=0.9, terminated=[True] * 4000)
    assert log.n_actions == 200


@pytest.mark.parametrize("columns", [None, {"reward": "profit"}])
def test_a_missing_header_is_named(load, columns):
    with pytest.raises(ValueError, match="header seems to be missing"):
        load("low,wait,-1.5,high\nhigh,wait,2,low\n", columns=columns)
