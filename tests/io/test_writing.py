import csv
import errno
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from retroq.io.writing import escape, move_in, unescape, write_csv


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_text_is_disarmed_and_numbers_stay_numbers(tmp_path):
    columns = {
        "=name": ["=1+1", "@SUM(A1)", "-2+3", 'a,"b"\nc'],
        "kept": ["007", "NA", "<b>", "-3"],
        "array": np.array([-1.5, np.nan, 0.1, 2.0]),
        "floats": [-0.25, None, float("nan"), np.float64(3)],
        "ints": [-1, None, 0, 2**70],
        "mixed": [(1, "a"), np.int32(-4), True, "\t=1"],
    }
    write_csv(tmp_path / "t.csv", columns)
    assert rows_of(tmp_path / "t.csv") == [
        ["'=name", "kept", "array", "floats", "ints", "mixed"],
        ["'=1+1", "007", "-1.5", "-0.25", "-1", "(1, a)"],
        ["'@SUM(A1)", "NA", "", "", "", "-4"],
        ["'-2+3", "<b>", "0.1", "", "0", "true"],
        ['a,"b"\nc', "-3", "2.0", "3.0", str(2**70), "'\t=1'"],
    ]


@settings(max_examples=500)
@given(st.text("'=+-@ \t1a", max_size=6))
@example("= 1 '")
def test_escaping_is_reversible_and_leaves_no_formula(label):
    cell = escape(label)
    assert unescape(cell.strip()) == label
    assert cell[0] not in "=+-@ \t" or cell[1:].isdigit()


def test_tuples_are_spelled_as_labels(tmp_path):
    write_csv(tmp_path / "t.csv", {"a": [(1, -0.5)], "b,c": [(1, "x")]})
    assert rows_of(tmp_path / "t.csv") == [["a", "b,c"], ["(1, -0.5)", "(1, x)"]]


@given(st.lists(st.tuples(st.text("'=-,;\"\n\r aé1"), st.floats(allow_nan=False)), max_size=4))
def test_any_table_reads_back(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    write_csv(path, {"label": [row[0] for row in rows], "x": [row[1] for row in rows]})
    assert [(unescape(label), float(x)) for label, x in rows_of(path)[1:]] == rows


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("old")
    with pytest.raises(ValueError, match="one length"):
        write_csv(path, {"a": [1], "b": []})
    with pytest.raises(UnicodeError):
        write_csv(path, {"a": ["\ud800"]})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("error", [PermissionError(errno.EACCES, "Denied"), KeyboardInterrupt()])
@pytest.mark.parametrize("locked", ["a.csv", "c.csv", "d.json"])
def test_a_file_that_cannot_be_replaced_leaves_all_as_they_were(
    tmp_path, monkeypatch, locked, error
):
    """As Windows refuses one that is open in Excel."""
    (drafts := tmp_path / "drafts").mkdir()
    names, old = ["a.csv", "b.csv", "c.csv", "d.json"], {"a.csv": "1", "c.csv": "2", "d.json": "3"}
    for name in names:
        (drafts / name).write_text("new")
    for name, content in old.items():
        (tmp_path / name).write_text(content)
    replace = Path.replace

    def refusing(source, target):
        if tmp_path / locked in (source, target):
            raise error
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refusing)
    message = f"Excel.*{locked}" if isinstance(error, OSError) else None
    with pytest.raises(type(error), match=message):
        move_in([drafts / name for name in names], [tmp_path / name for name in names])
    assert {file.name: file.read_text() for file in tmp_path.glob("*.*")} == old
    assert not list(drafts.glob(".*"))
