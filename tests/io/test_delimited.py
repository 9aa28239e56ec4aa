import gzip
import re

import pytest

from retroq.io import csv_blocks, delimited, limits
from retroq.io.read import read

CLEAN = """state,action,reward,next_state,terminated
0,wait,-0.5,1,false
1,go,1250.75,2,true
0,go,3,1,false
"""
ROWS = [(0, "wait", -0.5, 1, ""), (1, "go", 1250.75, None, "end"), (0, "go", 3, 1, "cut")]
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
QUOTED = re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN)
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "blanks": CLEAN.replace(",", " "),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1250", "1.250"),
    "thousands spaces": EUROPEAN.replace("1250", "1\xa0250"),
    "thousands commas": CLEAN.replace("1250.75", '"$1,250.75"'),
    "brackets": CLEAN.replace("-0.5", "(0.5)"),
    "minus sign": CLEAN.replace("-", "−"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "padding": CLEAN.replace(",", " , "),
    "quotes": QUOTED,
    "padded quotes": QUOTED.replace(",", ", "),
    "title": "Log of state, action, reward\nsep=,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,\n\n  \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "trailing commas": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "header case": "State, ACTION ,Reward (USD),NextState,Done\n" + BODY,
    "short names": "s,a,r,s',terminal\n" + BODY,
    "yes and no": CLEAN.replace("true", "Yes").replace("false", "no"),
    "ones and blanks": CLEAN.replace("true", "1.0").replace("false", ""),
    "floats for ids": CLEAN.replace(",1,", ",1.0,"),
    "NA after the end": CLEAN.replace(",2,true", ",NA,TRUE"),
    "mixed line ends": CLEAN.replace("\n", "\r", 1).replace("true\n", "true\r\n"),
    "aligned": re.sub(r"(?m)^|,", "   ", QUOTED),
    "wrapped header": CLEAN.replace("next_state", '"next\nstate"'),
    "inch marks": f"{HEADER},note\n" + BODY.replace("\n", ',5" pipe\n'),
    "notes of two lines": f"{HEADER},note\n" + BODY.replace("\n", ',"one,\na, b, c, d, e, f"\n'),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("kind", SAVED)
@pytest.mark.parametrize("block", [2**23, 7])
def test_files_as_people_save_them(load, rows, monkeypatch, block, kind):
    monkeypatch.setattr(csv_blocks, "_BLOCK", block)
    assert rows(load(SAVED[kind])) == ROWS


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0,go,nan,1,0", "column 'reward': .* finite number, not nan"),
        ("0,go,-inf,1,0", "column 'reward': .* not -inf"),
        ("0,go,,1,0", "column 'reward': .* an empty cell"),
        ("0,go,#DIV/0!,1,0", "column 'reward': .* not '#DIV/0!'"),
        ('0,go,"0,5",1,0', "column 'reward': '0,5' has a decimal comma"),
        (",go,1,1,0", "column 'state': the state is missing"),
        ("0,,1,1,0", "column 'action': the action is missing"),
        ("0,go,1,,0", "column 'next_state': the next state is missing"),
        ("0,go,1,1,maybe", "column 'terminated': 'maybe' is not true or false"),
        ("0,go,1,5,1,0", "6 cells, but the header has 5"),
        ('0,"go,1,1,0', "a quote opens and is never closed"),
        ('0,"go,1,1,0\n1,go,1,0,0\n0,go",1,1,0', "a quote opens, and takes the next 2 rows"),
        ('0,"go,1,1,0\n0,"go,1,1,0', "a quote opens and is never closed"),
        ('0,"go,1",1,0', "quotes join its cells into 4, but the header has 5"),
        ("0,go,1,1,0,,5", "7 cells, but the header has 5"),
        ("0,go,1,1,0,,5\n0,go,1", "7 cells"),
    ],
)
@pytest.mark.parametrize("block", [2**23, 32])
def test_a_bad_row_is_named_by_its_real_line(load, monkeypatch, block, row, message):
    monkeypatch.setattr(csv_blocks, "_BLOCK", block)
    monkeypatch.setattr(delimited, "_HEADER_WITHIN", 4)
    above = f'Title\n\n{CLEAN}\n0,"two\nlines",1,1,0\n{BODY * 3}'
    with pytest.raises(ValueError, match=f"data.csv, line {above.count(chr(10)) + 1}. {message}"):
        load(f"{above}{row}\n{BODY}")


def test_a_late_cell_can_change_how_a_column_is_read(load, monkeypatch):
    monkeypatch.setattr(csv_blocks, "_BLOCK", 64)
    start = "s\ta\tr\tsp\n" + "0.1234567\t0\t1.000\t0.1234567\n" * 150
    log = load(start + "0.1234567\t0\t0,5\tout\n", ends="terminal")
    assert list(log.reward[-2:]) == [1000, 0.5]
    assert list(log.states) == ["0.1234567", "out"]


@pytest.mark.parametrize("late", ["007", "+7", "-0", "seven", str(10**12), str(10**20)])
def test_a_late_label_keeps_its_spelling(load, monkeypatch, late):
    monkeypatch.setattr(csv_blocks, "_BLOCK", 64)
    log = load("s,a,r,sp\n" + "7,0,1,7\n" * 20 + f"{late},0,1,7\n")
    assert set(log.states.texts()) == {"7", late.replace("-", "")}


@pytest.mark.parametrize("text", ['s,a,r,sp\n0,0,"1,500",0', "s;a;r;sp\n0;0;1.500;0"])
def test_a_number_that_reads_two_ways_is_refused(load, text):
    with pytest.raises(ValueError, match=r"line 2, .* could have decimals or thousands"):
        load(text)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "a header but no rows"),
        (BODY, "no state or action or reward column"),
        (CLEAN.replace("reward", "profit"), "no reward column.*'profit'.*--column reward=NAME"),
        (CLEAN.replace("terminated", "Reward"), "could be any of the columns 'reward', 'Reward'"),
        (CLEAN.replace("go", "gé").encode("latin-1"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-12], "damaged gzip"),
        (b"PAR1 and no more", "cannot be read as Parquet"),
        ("x" * 2**21, "longer than the limit"),
        ("x," * 20_000, "limit of 10,000 columns"),
        (HEADER + ",x" * 5000 + "\n0" * 50_000, "far shorter than the header"),
    ],
    ids=range(12),
)
def test_a_file_that_cannot_be_read_says_why(load, content, message):
    with pytest.raises(ValueError, match=message):
        load(content)


def test_columns_can_be_named(load, rows):
    text = "where,choice,profit,after,over,reward\n" + BODY.replace("\n", ",9\n")
    names = {"state": "Where", "action": "choice", "reward": "profit", "next-state": ["after"]}
    log = load(text, columns=names | {"terminated": "over"})
    assert rows(log) == ROWS
    assert log.notes == ("Columns not used: 'reward'.",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"rewrad": "reward"}}, "Did you mean 'reward'"),
        ({"columns": {"reward": "profit"}}, "no column named 'profit'"),
        ({"columns": {"reward": ["reward", "state"]}}, "takes one column"),
        ({"columns": {"state": "state", "next_state": "state"}}, "two roles"),
        ({"columns": {"state": ["state", "terminated"]}}, "need as many columns"),
        ({"episode": "id"}, "no column named 'id'"),
        ({"ends": "sometimes"}, "terminal, cut-off"),
        ({"gamma": None}, "--gamma"),
    ],
)
def test_bad_options(load, options, message):
    with pytest.raises(ValueError, match=message):
        load(CLEAN, **options)


def test_paths_that_are_no_table(tmp_path):
    with pytest.raises(ValueError, match=r"cannot read .*absent\.csv"):
        read(tmp_path / "absent.csv", gamma=0.9)
    with pytest.raises(ValueError, match="is a folder"):
        read(tmp_path, gamma=0.9)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_CELLS"])
def test_limits_hold_for_what_gzip_unpacks_to(load, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1000)
    with pytest.raises(ValueError, match="more than the limit"):
        load(gzip.compress((CLEAN + BODY * 400).encode()))


def test_a_small_file_may_not_unpack_to_a_huge_one(load, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED", 10_000)
    text = CLEAN + BODY * 5000
    assert len(load(text)) == 15_003
    with pytest.raises(ValueError, match=r"200 times that\. .* unpack it first"):
        load(gzip.compress(text.encode()))
