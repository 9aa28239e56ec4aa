import csv
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from retroq.io import writing
from retroq.io.writing import escape, unescape, write_csv


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("many_cells", [0, 10**6])
def test_text_is_disarmed_and_numbers_stay_numbers(tmp_path, monkeypatch, many_cells):
    monkeypatch.setattr(writing, "_MANY_CELLS", many_cells)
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


def test_large_tables_spell_tuples_as_small_ones_do(tmp_path):
    write_csv(tmp_path / "t.csv", {"a": [(1, -0.5)] * 110_000, "b": [(1, "x")] * 110_000})
    assert rows_of(tmp_path / "t.csv")[-1] == ["(1, -0.5)", "(1, x)"]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("old")
    with pytest.raises(ValueError, match="one length"):
        write_csv(path, {"a": [1], "b": []})
    with pytest.raises(UnicodeError):
        write_csv(path, {"a": ["\ud800"]})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_small_tables_need_no_polars(tmp_path):
    script = (
        "import sys; from retroq.io.writing import write_csv\n"
        "write_csv(sys.argv[1], {'a': [1]}); assert 'polars' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "t.csv"], check=True)
