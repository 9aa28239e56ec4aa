"""A company's own table: mixed columns, missing cells, and no state id or next state."""

import datetime
import shlex

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import retroq as rq
from retroq.cli.options import reading
from retroq.io.states import columns_of, frame_of, read_states
from retroq.problems.columns import Naming

STATE = ["age", "balance", "zip", "region", "member", "joined"]
ROLES = {"state": STATE, "action": "offer", "reward": "-cost", "step": "day"}
DAY = datetime.date
TABLE = pl.DataFrame(
    {
        "age": [31, None, 45, 52],
        "balance": [1200.75, 0.123456789012, None, -3.5],
        "zip": ["007", "010", "007", "120"],
        "region": ["north", None, "=south", "north"],
        "member": [True, False, None, True],
        "joined": [DAY(2020, 1, 31), DAY(2021, 12, 1), DAY(1969, 2, 28), None],
        "day": [DAY(2024, 1, day) for day in (1, 2, 3, 5)],
        "offer": ["call", "none", "none", "call"],
        "cost": [1.0, 2.0, 3.0, 4.5],
        "pscore": [0.35, 0.65, 1.0, 0.35],
    }
)
TYPED = """\
age,balance,zip,region,member,joined,day,offer,cost,pscore
31,"$1,200.75",007,north,TRUE,2020-01-31T23:59:00,2024-01-01,call,1,35%
n/a,0.123456789012,010,,false,2021-12-02T00:30:00+02:00,2024-01-02,none,2,65%
45, - ,007,'=south,NA,28/02/1969,2024-01-03,none,3,100%
52,(3.5),120, north ,True,-,2024-01-05,call,4.5,35%
"""


def workbook(path, **sheets):
    """Each sheet has a title, and empty rows and columns around and within its table."""
    options = {"default_date_format": "yyyy-mm-dd", "strings_to_formulas": False}
    with xlsxwriter.Workbook(path, options) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            sheet.write(1, 1, "Offers, first quarter")
            for place, row in enumerate(rows):
                sheet.write_row(3 + place + (place > 2), 1, row)
    return path


@pytest.fixture(params=["polars", "pandas", "csv", "semicolons", "typed", "parquet", "xlsx"])
def source(request, tmp_path):
    path = tmp_path / "table"
    match request.param:
        case "polars":
            return TABLE
        case "pandas":
            return TABLE.to_pandas()
        case "csv":
            TABLE.write_csv(path)
        case "semicolons":
            path.write_text("Offers;;;\n" + TABLE.write_csv(separator=";", decimal_comma=True))
        case "typed":
            path.write_text(TYPED)
        case "parquet":
            TABLE.write_parquet(path)
        case "xlsx":
            rows = [TABLE.columns, *map(list, TABLE.rows())]
            rows[3][1] = rows[3][4] = rows[4][5] = "-"
            return workbook(path.with_suffix(".xlsx"), About=[["made", "today"]], Offers=rows)
    return path


@pytest.fixture(scope="module")
def like():
    return [column.take(slice(0)) for column in rq.load(TABLE, 0, columns=ROLES).columns]


def same(frame, expected):
    return frame.schema == expected.schema and frame.rows() == expected.rows()


def test_every_container_gives_the_same_columns(source, like):
    log = rq.load(source, 0, columns=ROLES)
    assert same(frame_of([column.take(log.state) for column in log.columns]), TABLE[STATE])
    assert [c.kind for c in log.columns] == ["number", "number", "text", "text", "number", "date"]
    assert log.columns[-1].values[log.state[0]] == 372 * 2020 + 30
    assert log.states[log.state[1]][:5] == (None, 0.123456789012, "010", None, 0)
    assert log.naming == Naming(tuple(STATE), "offer", "cost", time="day", is_cost=True)
    assert log.propensity.tolist() == TABLE["pscore"].to_list() and log.observations is None
    assert log.time.tolist() == TABLE["day"].dt.epoch("s").to_list()
    columns, frame = read_states(source, like)
    assert same(frame_of(columns), TABLE[STATE]) and frame.columns == TABLE.columns


def test_new_rows_by_name_by_position_and_one_at_a_time(like):
    rows = TABLE[STATE]
    for given in (rows.to_dict(as_series=False), rows.rows(), rows.to_dicts(), rows[:, ::-1]):
        assert same(frame_of(read_states(given, like)[0]), rows)
    for i in range(len(rows)):
        as_text = [None if cell is None else str(cell) for cell in rows.row(i)]
        for one in (rows.row(i), TABLE.row(i, named=True), as_text, TABLE.to_pandas().iloc[i]):
            assert same(frame_of(columns_of(one, like)), rows[i])
    assert frame_of(read_states(np.array([1.5, np.nan]), like[:1])[0]).rows() == [(1.5,), (None,)]
    for none in ([], rows.clear(), np.zeros((0, 6))):
        assert same(frame_of(read_states(none, like)[0]), rows.clear())
    assert same(frame_of(read_states([(None,) * 6], like)[0]), rows.clear(1))


def test_new_rows_take_the_logs_kinds_and_keep_their_cells(tmp_path, like):
    (path := tmp_path / "new.csv").write_text(header := f"note,{','.join(STATE)}\n")
    assert read_states(path, like)[1].shape == (0, 7)
    path.write_text(header + " 0.10 ,007,,120,mars,1,\n")
    columns, frame = read_states(path, like)
    assert frame_of(columns).rows() == [(7, None, "120", "mars", True, None)]
    assert frame.rows() == [(" 0.10 ", "007", None, "120", "mars", "1", None)]
    for text, message in [
        (header + ",4O,,,,,", "line 2, column 'age': '4O' is not a number"),
        (header + ",4,,,,,01/02/2024", "line 2, column 'joined': .* two ways"),
        ("age,balance\n1,2", "no column named 'zip'"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            read_states(path, like)
    with pytest.raises(ValueError, match=r"6 values .* has 2"):
        read_states(np.zeros((3, 2)), like)


def test_the_parts_of_a_vector_are_found_in_new_rows():
    frame = pl.DataFrame({"obs": [[0.5, 1.5], [2.5, 3.5]], "action": [0, 1], "reward": [0, 1]})
    like = rq.load(frame, 0).columns
    for rows in (frame, frame.to_pandas(), {"obs": ["[0.5 1.5]", "[2.5 3.5]"]}):
        assert frame_of(read_states(rows, like)[0]).rows() == [(0.5, 1.5), (2.5, 3.5)]
    assert frame_of(columns_of({"obs": [1, 2]}, like)).rows() == [(1, 2)]


def test_a_categorical_column_is_text_as_it_was_spelled():
    cells = {"x": ["1.0", "2.0"], "y": [7, 3], "action": [0, 1], "reward": [0, 1]}
    frame = pd.DataFrame(cells).astype({"x": "category", "y": "category"})
    log = rq.load(frame, 0, columns={"state": ["x", "y"]})
    assert frame_of(log.columns).rows() == [("1.0", "7"), ("2.0", "3")]


@pytest.mark.parametrize(
    ("cells", "odd"),
    [
        ([f"{i}.25" for i in range(60)], "12..5"),
        ([str(i) for i in range(60)], "4O"),
        ([f"2024-01-{i:02}" for i in range(1, 30)], "2024-02-30"),
    ],
)
def test_a_typing_error_is_refused_but_a_few_categories_are_not(load, cells, odd):
    def read(cells):
        text = "x,y,a,r\n" + "".join(f"0,{cell},0,1\n" for cell in cells)
        return load(text, gamma=0, columns={"state": ["x", "y"]}).columns[1]

    with pytest.raises(ValueError, match=f"line 5, column 'y': '{odd}' is not a"):
        read([*cells[:3], odd, *cells[3:]])
    assert read([*cells, "n/a"]).missing.sum() == 1
    assert read(["0", "1", "2", "3+"]).levels == ("0", "1", "2", "3+")


@pytest.mark.parametrize("cell", ["0", "1.2", "", "-5%"])
def test_a_propensity_is_above_0_and_at_most_1(load, cell):
    text = "s,a,r,sp,done,chance\n0,0,1,0,1,0.5\n0,1,1,0,1,"
    options = {"columns": {"propensity": "chance"}}
    assert load(text + "1", **options).propensity.tolist() == [0.5, 1]
    with pytest.raises(ValueError, match="line 3, column 'chance'"):
        load(text + cell, **options)


def test_one_decision_a_row_keeps_every_row():
    rng = np.random.default_rng(0)
    cells = dict(zip(("user", "s", "a", "r"), rng.integers(3, size=(4, 200)), strict=True))
    frame = pl.DataFrame(cells).select(pl.all().repeat_by(2).explode())
    log = rq.load(frame, 0)
    assert log.terminated.all() and log.last.all() and log.reward.tolist() == frame["r"].to_list()
    assert "--episode user" in log.notes[-1]
    with pytest.raises(ValueError, match="Load it again"):
        rq.load(log, 0.9)
    log = rq.load(frame, 0, episode="user")
    units = frame.partition_by("user")
    assert log.reward.tolist() == pl.concat(units)["r"].to_list()
    assert (np.flatnonzero(log.last) + 1).tolist() == np.cumsum(list(map(len, units))).tolist()


def panel(units):
    rng = np.random.default_rng(0)
    customer, month = np.divmod(np.arange(3 * units), 3)
    usage = rng.normal(size=len(month)).round(4)
    cells = {"age": rng.integers(18, 80, len(month)), "usage": np.where(usage < 2, usage, np.nan)}
    cells |= {"region": rng.choice(["a", "s"], len(month)), "customer": customer, "month": month}
    cells |= {"offer": rng.choice(["call", "none"], len(month)), "chance": 0.5}
    cells |= {"margin": rng.normal(size=len(month)), "churned": month == 2}
    return pl.DataFrame(cells).fill_nan(None)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_many_states_with_the_step_among_their_columns(tmp_path, suffix):
    frame, state = panel(3500), ["age", "usage", "region", "month"]
    frame.reverse().write_csv(path := tmp_path / "panel.csv", null_value="n/a")
    roles = {"state": state, "step": "month", "action": "offer", "reward": "margin"}
    roles |= {"terminated": "churned", "propensity": "chance"}
    log = rq.load(path, 0.9, episode="customer", columns=roles)
    expected = frame.sort("customer", "month", descending=[True, False])
    labels = list(log.states)
    assert [labels[state] for state in log.state] == expected[state].rows()
    assert log.time.tolist() == expected["month"].to_list()
    assert log.states.find(labels[-1]) == len(labels) - 1 and log.states[0] == labels[0]
    log.save(saved := tmp_path / f"saved{suffix}")
    assert rq.load(saved, 0.9).to_frame().equals(log.to_frame())


def test_a_state_that_lacks_every_part_survives_saving():
    states = [(1, 2), (None, None), (3, None)]
    log = rq.Log.from_arrays(states, [0] * 3, [0] * 3, gamma=0.9, terminated=[0, 0, 1])
    again = rq.load(log.to_frame(), 0.9)
    assert [again.states[state] for state in again.next_state[:2]] == states[1:]


def test_a_timestamp_for_each_row_is_the_calendar(load):
    frame = pl.select(second=1_700_000_000 + pl.int_range(11_000), s=0, a=0, r=1)
    frame = frame.with_columns(logged_at=pl.from_epoch("second").dt.to_string())
    for log in (rq.load(frame, 0), load(frame.write_csv(), gamma=0)):
        assert log.time.tolist() == frame["second"].to_list()


def test_the_error_proposes_a_command_that_reads_the_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (frame := panel(40)).write_csv("my table.csv")
    with pytest.raises(ValueError, match="a guess") as error:
        rq.load("my table.csv")
    command = str(error.value).splitlines()[-1]
    flags = "state=age,usage,region step=month action=offer reward=margin terminated=churned"
    columns = [*flags.split(), "propensity=chance"]
    assert shlex.split(command) == [
        *("retroq", "learn", "my table.csv", "--gamma", "0.9", "--episode", "customer"),
        *(word for flag in columns for word in ("--column", flag)),
    ]
    log = rq.load("my table.csv", 0.9, **reading(None, columns, None, "customer"))
    with pytest.raises(ValueError, match="a guess") as error:
        rq.load(frame, 0.9)
    assert eval(str(error.value).splitlines()[-1].strip()).to_frame().equals(log.to_frame())


def test_a_workbook_names_its_sheets_and_rows(tmp_path):
    path, rows = tmp_path / "book.xlsx", [["s", "a", "r"], *[[0, 1, 2]] * 3]
    with pytest.raises(ValueError, match="'May', 'June' all have the columns"):
        rq.load(workbook(path, May=rows, June=rows), 0)
    with pytest.raises(ValueError, match=r"no sheet has .* 'May' has 'x', 'y'; 'June' has 'z'"):
        rq.load(workbook(path, May=[["x", "y"]], June=[["z", "w"]]), 0)
    with pytest.raises(ValueError, match=r"row 9, column 'r': .* not 'two'"):
        rq.load(workbook(path, May=[*rows, [0, 1, "two"]]), 0)
