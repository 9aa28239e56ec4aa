import csv
import json
import re

import numpy as np
import pytest
from matplotlib.image import imread

import retroq as rq
from retroq.cli.app import main
from retroq.experiments.reproduction import lemmas, misprints, orders, periods
from retroq.experiments.reproduction.reproduce import reproduce

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("eta", "window", "value"),
    [(1 / 6, 2, 0.278), (1 / 30, 10, -2.715), (0.1, 10, -9.974), (0.1, 100, -1861), (0.3, 1, 0.51)],
)
def test_theorem_1_as_printed(eta, window, value):
    assert misprints.theorem1_constant(eta, window) == pytest.approx(value, rel=1e-3)


def test_the_other_formulas_as_printed():
    assert [misprints.lemma2_count(2, index, 3) for index in (1, 2)] == [0, 3]
    assert misprints.lemma3_value(0.1, 4, 2) == pytest.approx(0.0742)
    assert misprints.lemma5_decay(0.01, 2, 1, 1) == pytest.approx(0.135, abs=1e-3)


def test_the_long_run_mean_in_each_order():
    assert orders.long_run_mean(backwards=True) == pytest.approx(0.1)
    assert orders.long_run_mean(backwards=False) == pytest.approx(0.179507, abs=1e-6)


def test_reference_errors_on_frozen_lake():
    mdp = rq.load("FrozenLake8x8-v1")
    best = rq.solve(mdp).q
    growing = periods.lengths(300, 0.99 ** (-2 / 3), 10**7)
    for method, settings, reference in (
        ("q", {"step_size": 0.1}, 0.21),
        ("q", {"step_size": "rescaled"}, 0.023),
        ("periodic", {"step_size": "visits", "period": 33_333}, 0.071),
        ("periodic", {"step_size": "visits", "period": growing}, 0.041),
        ("empirical", {}, 0.0048),
    ):
        runs = (
            rq.learn(mdp, method, steps=1e7, seed=i, sampling="iid", **settings) for i in range(3)
        )
        assert 0.5 < np.median([np.abs(run.q - best).max() for run in runs]) / reference < 2


def test_a_verdict_follows_its_measurement(monkeypatch):
    def verdict():
        return next(c.verdict for c in lemmas.study(True).claims if c.source == "RER Lemma 2")

    assert verdict() == "does not hold"
    monkeypatch.setattr(misprints, "lemma2_count", rq.bounds.term_count)
    assert verdict() == "holds"


def test_a_quick_run_writes_the_figures_and_the_table(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SystemExit, match="0"):
        main(["reproduce", "--quick", "--json", "--out", str(tmp_path)])
    claims = json.loads(capsys.readouterr().out)["claims"]
    with open(tmp_path / "claims.csv", encoding="utf-8", newline="") as file:
        assert list(csv.DictReader(file)) == claims
    page = (tmp_path / "claims.md").read_text(encoding="utf-8")
    assert "quick run" in page
    figures = re.findall(r"\((\w+\.png)\)", page)
    assert len(figures) == 5
    assert all(imread(tmp_path / name).std() > 0.05 for name in figures)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    (table_1,) = (claim for claim in claims if claim["source"] == "PQ Table 1")
    assert "step 1/n" in table_1["claim"] and table_1["verdict"] == "seen"
    failed = [claim["source"] for claim in claims if claim["verdict"] == "does not hold"]
    assert sorted(failed) == [
        "PQ Algorithm 1",
        "PQ Theorem 3",
        "RER Figure 1",
        "RER Figure 1",
        "RER Lemma 2",
        "RER Lemma 3",
        "RER Lemma 5",
        "RER Theorem 1",
        "RER Theorem 2",
    ]


@pytest.mark.parametrize("name", ["claims.csv", "rates.png"])
def test_an_earlier_result_is_kept(tmp_path, name):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(ValueError, match="already holds a result"):
        reproduce(tmp_path, quick=True)
    assert (tmp_path / name).read_text() == "earlier"
