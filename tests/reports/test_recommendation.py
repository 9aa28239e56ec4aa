"""The report of a run on a company's table. Runs are built by hand, around known policies."""

import html
import io
import json
import re
import shlex
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import retroq as rq
from retroq.cli.app import main
from retroq.evaluation.estimate import Estimate
from retroq.evaluation.evaluator import Findings
from retroq.evaluation.gain import Baseline, Check, Gain
from retroq.evaluation.profile import profile_of
from retroq.functions.column_policy import ColumnPolicy
from retroq.functions.fitted_q import Behaviour, FittedQ
from retroq.functions.learned import Learned
from retroq.functions.policy_tree import Split
from retroq.functions.regression import Form
from retroq.functions.terms import Factor
from retroq.problems.columns import day_number
from retroq.problems.problem import ProblemInfo
from retroq.reports.commands import command_line, command_of
from retroq.reports.picture import picture_of
from retroq.reports.recommendation import for_each, recommendation
from retroq.reports.rule import rule_of
from retroq.reports.sections import sections
from retroq.reports.summary import as_json
from retroq.reports.text import percent, to_precision

ROWS = 1200
STATE = ["wear", "<i>site</i>", "built", "spare"]
COLUMNS = {"state": STATE, "action": "job", "reward": "-bill", "step": "week"}
SAVING = Gain(5.9, 4.1, 7.7, method="Paired.", checks=(Check("overlap", True, "Enough."),))
WORN = Factor(0, "above", 0.75, None, 0.5)
TREE = Split(WORN, Split(Factor(1, "is", "<b>$x_$"), 0, 1), 2)


@pytest.fixture(scope="module")
def frame():
    rng, row = np.random.default_rng(0), np.arange(ROWS)
    return pl.DataFrame(
        {
            "pump_id": row // 4,
            "week": row % 4,
            "wear": np.where(row % 10 == 0, np.nan, rng.random(ROWS)),
            "<i>site</i>": rng.choice(["<b>$x_$", "north"], ROWS),
            "built": np.datetime64("2020-01-01") + rng.integers(0, 900, ROWS),
            "spare": rng.random(ROWS) < 0.5,
            "job": np.array(["<script>", "fix", "run", "run"])[rng.permutation(ROWS) % 4],
            "bill": rng.normal(10, 1, ROWS),
        },
        nan_to_null=True,
    )


@pytest.fixture(scope="module")
def log(frame):
    return rq.load(frame, 0.9, episode="pump_id", columns=COLUMNS, ends="terminal")


def run_of(log, tree=TREE, gain=SAVING):
    """With `tree` as indices into the sorted jobs: <script>, fix and run."""
    assert list(log.actions) == ["<script>", "fix", "run"]
    zero = Form([()], np.zeros((3, 1)))
    info = ProblemInfo.of(log, lists_states=False)
    policy = ColumnPolicy(info.columns, FittedQ(zero, None, None, 0.9), Behaviour(zero, 0), tree)
    findings = Findings(
        estimate=Estimate(-41.2, -43.3, -39.4, -47.1, -48.0, -46.2),
        gain=gain,
        notes=("No certificate: it needs finite states.",),
        profile=profile_of(log, policy.choose(log.columns), policy),
    )
    return rq.Run(info, Learned(function=policy), findings, "fitted")


def words(page):
    text = re.sub(r"<style>.*?</style>|<[^>]+>", " ", page, flags=re.DOTALL)
    return " ".join(html.unescape(text).split())


def both(run):
    return " ".join(str(run).split()), words(run._repr_html_())


def test_the_saving_comes_first_and_costs_are_costs(log):
    run = run_of(log)
    first = (
        "Adopt this policy: it does better than current practice. The policy is estimated to cost "
        "41.2 in bill for each pump, against 47.1 now: a saving of 5.9 (95% interval 4.1 to 7.7)."
    )
    for said in both(run):
        assert said.index(first) < 30 and "certificate" not in said
        parts = ["The rule", "What would change", "Checks", "41.2 (95% interval 39.4 to 43.3)"]
        assert [*map(said.index, parts)] == sorted(map(said.index, parts))
    record = as_json(run)
    assert (record["gain"]["low"], record["estimate"]["value"]) == (4.1, -41.2)
    assert record["is_cost"] and record["recommendation"]["verdict"] == "better"


@pytest.mark.parametrize(
    ("gain", "headline", "finding"),
    [
        (
            Gain(1.0, -2.0, 4.0),
            "Keep current practice: nothing was shown to beat it.",
            "a saving of 1.0 (95% interval from an extra cost of 2.0 to a saving of 4.0).",
        ),
        (
            Gain(0.0, 0.0, 0.0),
            "Keep current practice: nothing was shown to beat it.",
            "a saving of 0 (95% interval 0 to 0).",
        ),
        (
            Gain(-3.0, -5.0, -1.0),
            "Keep current practice: this policy does worse.",
            "an extra cost of 3.0 (95% interval 1.0 to 5.0).",
        ),
        (
            Gain(3.0, 1.0, 5.0, against="always fix"),
            "The policy does better than always choosing fix.",
            "difference in bill for each pump is a saving of 3.0 (95% interval 1.0 to 5.0).",
        ),
    ],
)
def test_the_verdict_follows_the_interval(log, gain, headline, finding):
    advice = recommendation(run_of(log, gain=gain))
    assert advice.headline == headline and advice.finding.endswith(finding)


def test_a_refuted_state_shows_no_interval_anywhere(log):
    baselines = (Baseline("fitted Q", 8.8, 7.7, 9.9),) * 2
    checks = Check("overlap", True, "Enough."), Check("clock", False, "Add the step.")
    run = run_of(log, 1, Gain(reason="Add the step.", checks=checks, baselines=baselines))
    for said in (*both(run), json.dumps(as_json(run))):
        assert "No recommendation" in said and "Add the step." in said
        assert not re.search(r"Adopt|41\.2|47\.1|8\.8", said)
    assert "Failed  Add the step.\n  Passed  Enough." in str(run)


def test_the_mix_and_the_leaves_are_the_logs_own_shares(log, frame):
    run, worn = run_of(log), (frame["wear"] > 0.75).fill_null(False)
    north = frame["<i>site</i>"] == "north"
    shares = [(worn & ~north).mean(), (worn & north).mean(), (~worn).mean()]
    assert run.profile.logged.tolist() == [0.25, 0.25, 0.5]
    assert run.profile.chosen == pytest.approx(shares)
    assert [line.share for line in rule_of(run) if line.action] == pytest.approx(shares)
    assert run.profile.changed == pytest.approx(
        np.mean(run.predict(frame) != frame["job"].to_numpy())
    )
    p = worn.mean()  # Shuffling moves a row across the threshold with chance 2p(1 − p).
    assert dict(run.profile.drivers) == pytest.approx({0: 2 * p * (1 - p), 1: p / 2}, abs=0.03)


@pytest.mark.parametrize(
    ("factor", "condition", "action"),
    [
        (WORN, "If wear is above 0.75", "fix"),
        (WORN._replace(low=0.1 + 0.2), "If wear is at most 0.30000000000000004", "run"),
        (Factor(0, "missing"), "If wear is known", "run"),
        (Factor(1, "is not", "north"), 'If <i>site</i> is "north"', "run"),
        (Factor(2, "above", day_number(2021, 2, 30)), "If built is after 2021-02-28", "fix"),
        (Factor(3, "above", 0.0, None, 1.0), "If spare is no", "run"),
    ],
)
def test_a_missing_cell_goes_to_otherwise(log, frame, factor, condition, action):
    run = run_of(log, Split(factor, 1, 2))
    first, otherwise = rule_of(run)
    assert (first.condition, first.action, otherwise.condition) == (condition, action, "Otherwise")
    empty = frame[:1].with_columns(pl.lit(None, frame.schema[x]).alias(x) for x in STATE)
    assert run.predict(empty).tolist() == [otherwise.action]
    assert first.share == pytest.approx(np.mean(run.predict(frame) == action))


def test_the_picture_changes_colour_at_the_rules_threshold(log):
    run = run_of(log)
    picture = picture_of(run)
    (across, up), meaning = picture.scales, {colour: name for name, colour in picture.key}
    edge = across.places[across.labels.index("0.75")]
    assert (across.labels[-1], up.labels) == ("(missing)", ["<b>$x_$", "north"])
    found = [[meaning[row[i]] for i in (edge - 1, edge, -1)] for row in picture.colours]
    assert found == [["run", "fix", "run"], ["run", "<script>", "run"]]
    figure = run.plot()
    figure.savefig(io.BytesIO(), format="svg")
    top, bottom = sorted(figure.axes[0].get_yticklabels(), key=lambda x: x.get_position()[1])
    assert (top.get_text(), bottom.get_text()) == ("north", "<b>$x_$")


def test_where_one_action_leads_everywhere_the_picture_shows_the_others(log):
    run = run_of(log)
    counts = np.zeros_like(run.profile.counts)
    counts[..., 2], counts[0, 1, 1] = 30, 10
    run.findings.profile = replace(run.profile, counts=counts)
    picture = picture_of(run)
    assert picture.marks[0][0] == "".join(np.ravel(picture.marks)) == "25%"
    assert "mostly chooses run" in picture.caption


def test_one_column_is_drawn_alone_and_a_constant_not_at_all(log):
    picture = picture_of(run_of(log, Split(Factor(3, "above", 0.0), 1, 2)))
    rows = dict(zip(picture.scales[1].labels[::-1], picture.marks, strict=True))
    assert picture.scales[0].labels == ["no", "yes"]
    assert rows == {"fix": ["", "100%"], "run": ["100%", ""]}
    assert picture_of(run := run_of(log, 1)) is None and "always choose fix" in str(run)


def test_baselines_lie_on_one_scale_with_the_headlines_own_gain(log):
    others = Baseline("always run", None, None, None), Baseline("always fix", -1.0, -2.0, 0.5)
    gain = Gain(6.0, 4.0, 8.0, baselines=(Baseline("a tree", 7.0, 6.0, 8.0), *others))
    own, fix, unknown = sections(run_of(log, gain=gain))[-1].table.rows
    assert own[1][:5] == ("+6.0 (+4.0 to +8.0)", 0.6, 1.0, 0.8, 0.2)
    assert (fix[0], *fix[1][1:5]) == ("Always fix", 0.0, 0.25, 0.1, 0.2)
    assert unknown == ("Always run", "the log cannot tell")


def test_a_saved_run_reads_the_same_and_names_stay_text(log, tmp_path):
    (run := run_of(log)).save(tmp_path)
    loaded, page = rq.load_run(tmp_path), (tmp_path / "report.html").read_text("utf-8")
    assert str(loaded) == str(run) and as_json(loaded) == as_json(run)
    assert loaded._repr_html_() in page and not re.search("<(script|b|i)>", page)
    record = json.loads((tmp_path / "run.json").read_text())
    record["profile"]["drivers"][0][0] = 9
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(ValueError, match="damaged"):
        rq.load_run(tmp_path)


def test_a_table_of_costs_has_them_in_its_policy_file(tmp_path):
    frame = pl.DataFrame({"s": ["a", "b"] * 20, "a": [0, 0, 1, 1] * 10, "c": [3, 5, 4, 2] * 10})
    columns = {"state": "s", "action": "a", "reward": "-c"}
    run = rq.learn(frame, gamma=0, columns=columns, out=tmp_path)
    saved = pl.read_csv(tmp_path / "policy.csv")
    assert saved["cost"].to_list() == pytest.approx([3, 2], abs=0.5) == (-saved["value"]).to_list()
    assert for_each(run) == "for each decision" and "learned cost" in str(run)
    again = rq.assess(tmp_path / "policy.csv", frame, 0, columns=columns)
    assert again.profile.chosen.tolist() == [0.5, 0.5] and again.profile.changed == 0.5


def test_the_command_repeats_a_tree(frame, tmp_path, capsys):
    frame[:200].write_csv(path := tmp_path / "pumps.csv")
    columns = {"state": STATE, "action": "job", "reward": "-bill"}
    run = rq.learn(path, gamma=0, columns=columns, depth=2)
    with pytest.raises(SystemExit, match="0"):
        main(shlex.split(command_of(run))[1:])
    assert capsys.readouterr().out == f"{run}\n" and "depth=2" in str(run)
    assert command_line("learn", {"problem": "x", "columns": {"state": ["a,b"]}}, []) is None


def test_a_gain_on_a_model_is_exact():
    model = rq.MDP.from_transitions(
        [0, 0], [0, 1], [0, 0], [1, 1], [1, 1.25], gamma=0.9, states=[0], actions=[0, 1]
    )
    for said in both(rq.assess(np.array([1]), model, against=np.array([0]))):
        assert "2.5 over the other policy (exact)" in said


def test_small_figures_never_look_like_none():
    shares = [0, 1e-5, 0.004, 0.5, 0.9999, 1]
    assert list(map(percent, shares)) == ["0%", "<0.1%", "0.4%", "50%", ">99.9%", "100%"]
    assert [to_precision(x, 4.0) for x in (0.003, 12345.67)] == ["0.003", "12,345.7"]
