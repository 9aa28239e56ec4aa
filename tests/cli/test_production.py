"""apply and export, as a user types them."""

import csv
import io
import sys
from pathlib import Path

import polars as pl
import pytest

import retroq as rq
from retroq.cli.app import main

ROWS = """id,state,note,action
007,good,=1+1,x
-1.50,bad,"a;""b""
c",y
+3,new,'@kept,
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    states, actions = ["good"] * 60 + ["bad"] * 60, ["=fix", "wait", "wait"] * 40
    rewards = [float((s == "bad") == (a == "=fix")) for s, a in zip(states, actions, strict=True)]
    log = rq.Log.from_arrays(states, actions, rewards, states, gamma=0.5)
    rq.learn(log, out=(folder := tmp_path_factory.mktemp("run")))
    return folder


@pytest.fixture
def retroq(saved, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("rows.csv").write_text(ROWS)

    def run(command, *arguments, status=0):
        with pytest.raises(SystemExit) as stopped:
            main([command, str(saved), *arguments])
        shown = capsys.readouterr()
        assert stopped.value.code == status, shown.err
        return shown

    return run


def test_cells_stay_as_they_were_and_run_nowhere(retroq):
    out, err = retroq("apply", "rows.csv")
    assert list(csv.reader(io.StringIO(out))) == [
        ["id", "state", "note", "original_action", "action"],
        ["007", "good", "'=1+1", "x", "wait"],
        ["-1.50", "bad", 'a;"b"\nc', "y", "'=fix"],
        ["+3", "new", "'@kept", "", "wait"],
    ]
    assert "1 of 3 rows" in err and "'original_action'" in err
    retroq("apply", "rows.csv", "--out", "out.csv")
    assert Path("out.csv").read_text() == out


def test_decimal_commas_keep_their_semicolons(retroq):
    Path("rows.csv").write_text("state;x\ngood;-1,5\n")
    assert retroq("apply", "rows.csv").out == 'state;x;action\ngood;"-1,5";wait\n'


def test_parquet_in_and_out(retroq):
    rows = pl.DataFrame({"state": ["bad", "good"], "v": [[1, 2], None], "=n": ["-x", "01"], "k": 1})
    rows.write_parquet("rows.parquet")
    retroq("apply", "rows.parquet", "--out", "out.parquet")
    assert pl.read_parquet("out.parquet").equals(
        rows.with_columns(action=pl.Series(["=fix", "wait"]))
    )
    shown = retroq("apply", "rows.parquet").out
    assert shown == "state,v,'=n,k,action\nbad,\"(1, 2)\",'-x,1,'=fix\ngood,,01,1,wait\n"
    Path("rows.csv").write_text("state,zip,n,x\nbad,007,1,0.5\ngood,1,,2\n")
    retroq("apply", "rows.csv", "--out", "out.parquet", "--overwrite")
    assert pl.read_parquet("out.parquet").rows() == [
        ("bad", "007", 1, 0.5, "=fix"),
        ("good", "1", None, 2.0, "wait"),
    ]


def test_nothing_is_replaced_by_accident(retroq, saved):
    Path("link.csv").symlink_to("rows.csv")
    Path("old.csv").write_text("mine")
    for out in "rows.csv", "link.csv", str(saved / "policy.csv"):
        assert (
            "is an input" in retroq("apply", "rows.csv", "--out", out, "--overwrite", status=2).err
        )
    assert "--overwrite" in retroq("apply", "rows.csv", "--out", "old.csv", status=2).err
    assert "out.xlsx" in retroq("apply", "rows.csv", "--out", "out.xlsx", status=2).err
    assert (Path("rows.csv").read_text(), Path("old.csv").read_text()) == (ROWS, "mine")
    retroq("export", "policy.sql")
    assert Path("policy.sql").read_text().startswith("SELECT")
    assert "already exists" in retroq("export", "policy.sql", status=2).err
    assert "run.json" in retroq("export", str(saved / "run.json"), "--overwrite", status=2).err
