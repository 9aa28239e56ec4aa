import io
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import retroq as rq
from retroq.cli.app import COMMANDS, main
from retroq.evaluation.evaluator import Findings
from retroq.reports import summary
from retroq.reports.commands import command_line, shell_join
from retroq.reports.page import answer
from retroq.reports.text import confidence, figures, printable


def number(text):
    return float(text.split()[0].replace(",", ""))


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-12, 0), (1e12, 0), (1, 1e9), (1, -1e9)])
def test_a_real_gap_shows_at_any_scale(unit, offset):
    rewards = np.array([1.0, 1.25]) * unit + offset
    model = rq.MDP.from_transitions(
        [0, 0], [0, 1], [0, 0], [1, 1], rewards, gamma=0.9, states=[0], actions=[0, 1]
    )
    worse, best = (rq.assess(np.array([action]), model) for action in (0, 1))
    rows = dict(summary.worth(worse))
    apart = number(rows["Optimal value"]) - number(rows["Policy value"])
    assert [number(rows["Gap"]) / unit, apart / unit] == pytest.approx([2.5, 2.5], rel=0.01)
    assert "(0.00%" not in rows["Gap"] and "below the optimum" in answer(worse)
    assert number(dict(summary.worth(best))["Gap"]) == 0


@pytest.mark.parametrize("size", [1e-12, 1, -1, 1e10, -1e15])
def test_rounding_is_no_gap(size):
    values = size - abs(size) * np.array([0, 2e-15, -2e-15, 1e-3, np.inf])
    assert (summary.shortfall(values, size) > 0).tolist() == [False, False, False, True, True]


def test_rewards_that_cancel_leave_no_gap(grid_run):
    run = replace(grid_run, findings=Findings(0.3 - 0.1 - 0.2, 0.1 + 0.2 - 0.3))
    assert number(dict(summary.worth(run))["Gap"]) == 0


@given(st.floats(-1e11, 1e11), st.floats(0.01, 100), st.sampled_from([1e-12, 1, 1e12]))
def test_an_interval_keeps_its_width_in_print(offset, width, unit):
    low, high = map(number, figures(offset * unit, (offset + width) * unit, digits=4))
    assert (high - low) / unit == pytest.approx(width, rel=0.11)


def test_ends_that_differ_by_rounding_stay_short_and_no_probability_is_one():
    assert figures(0.3, 0.1 + 0.2) == ["0.3", "0.3"]
    assert [confidence(0.05), confidence(1e-15)] == ["0.95", "1 − 1e-15"]


@pytest.fixture
def printed_in_cp1252(monkeypatch):
    def printed(action):
        stream = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            patch.setattr(sys, "stderr", stream)
            action()
        return stream.buffer.getvalue().decode("cp1252")

    return printed


def test_cp1252_gets_arrows_in_ascii(printed_in_cp1252, grid_run, awkward_run):
    arrows = re.findall("[←↑→↓]", str(grid_run))
    said = printed_in_cp1252(lambda: print(grid_run))
    assert arrows and re.findall(r"(?<= )[<^>v](?=\s)", said) == [
        "<^>v"["←↑→↓".index(a)] for a in arrows
    ]
    assert "007 -> " in printed_in_cp1252(lambda: print(awkward_run))


@pytest.mark.parametrize("command", COMMANDS)
def test_cp1252_gets_help_without_escapes(printed_in_cp1252, command):
    def ask():
        with pytest.raises(SystemExit, match="0"):
            main([command, "--help"])

    said = printed_in_cp1252(ask)
    assert "Usage" in said and "\\u" not in said


def test_cp1252_gets_every_symbol_of_the_package_in_words(printed_in_cp1252):
    files = Path(rq.__file__).parent.rglob("*.py")
    symbols = {c for file in files for c in file.read_text("utf-8")} - set("\\＝＋－＠")
    assert "\\" not in printed_in_cp1252(lambda: print(printable("".join(symbols))))
    said = printed_in_cp1252(lambda: print(printable("γ ≤ φᵀ é 中"), end=""))
    assert said == "gamma <= phi^T é \\u4e2d"


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"C:\logs\a.csv", r"C:\logs\a.csv"),
        ("my logs\\", r'"my logs\\"'),
        ("R&D.csv", '"R&D.csv"'),
        ('map="a|b"', '"map=""a|b"""'),
        ("%PATH%", "^%PATH^%"),
        ("5%", '"5%"'),
        ("", '""'),
    ],
)
def test_words_are_quoted_for_cmd(monkeypatch, word, quoted):
    monkeypatch.setattr(sys, "platform", "win32")
    assert shell_join(["retroq", word]) == f"retroq {quoted}"


@pytest.mark.parametrize(("platform", "path"), [("win32", '"a b.csv"'), ("linux", "'a b.csv'")])
def test_the_command_is_for_the_platforms_shell(monkeypatch, platform, path):
    monkeypatch.setattr(sys, "platform", platform)
    assert command_line("learn", {"problem": "a b.csv"}, []) == f"retroq learn {path}"
