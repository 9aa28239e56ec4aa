"""Results that a release saved must open, whole, in every later one. Never rewrite these files."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import retroq as rq

SAVED = Path(__file__).parent / "format1"
SECOND = SAVED.with_name("format2")


@pytest.mark.parametrize(
    "file",
    sorted(SAVED.parent.glob("format*/*/run.json")),
    ids=lambda file: "-".join(file.parts[-3:-1]),
)
def test_a_run_opens_and_can_be_saved_again(file, tmp_path):
    run = rq.load_run(file)
    run.save(tmp_path)
    assert str(rq.load_run(tmp_path)) == str(run) and (tmp_path / "report.html").is_file()


@pytest.mark.parametrize("saved", [SAVED, SECOND], ids=["1", "2"])
def test_a_table_keeps_its_values_and_its_log(saved):
    run, mdp = rq.load_run(saved / "table"), rq.grid_world("S.G", slip=0.2)
    assert run.value == pytest.approx(rq.evaluate(mdp, run.policy)[0])
    assert len(run.log) == run.curve["steps"][-1] == 300 and run.certificate.gap > run.gap


def test_a_log_keeps_its_labels_and_its_evidence():
    run = rq.load_run(SAVED / "log")
    assert run.act("worn") == "=fix" and run.evidence["state_visits"].tolist() == [20, 20]
    assert run.estimate.value == pytest.approx((3 - 0.5) / (1 - 0.25))


def test_tiles_still_mean_what_they_meant():
    """At the middle of the box, both tilings of 3 tiles are in cell (1, 1) and (2, 2)."""
    run = rq.load_run(SAVED / "tiles")
    weights = run.weights.reshape(2, 4, 4, 3)
    expected = (weights[0, 1, 1] + weights[1, 2, 2]) / np.sqrt(2)
    assert expected.any()
    np.testing.assert_allclose(run.learned.function([-0.29, 0.001]), expected)


def test_a_network_still_computes_what_its_file_says():
    """Standardised inputs, 3 rectified units after LayerNorm, and a dueling head."""
    with np.load(next((SAVED / "trained-network").glob("*.npz"))) as arrays:
        flat, (shift, factor) = arrays["a5"], arrays["a6"][:2]
    first, bias, second, offset = np.split(flat, [12, 15, 24])
    points = np.random.default_rng(0).normal(shift, 1 / factor, (50, 4)).astype(np.float32)
    hidden = (points - shift) * factor @ first.reshape(4, 3) + bias
    hidden -= hidden.mean(axis=1, keepdims=True)
    hidden = np.maximum(hidden, 0) / np.sqrt(hidden.var(axis=1, keepdims=True) + 1e-5)
    advantages, value = np.split(hidden @ second.reshape(3, 3) + offset, [2], axis=1)
    expected = value + advantages - advantages.mean(axis=1, keepdims=True)
    run = rq.load_run(SAVED / "trained-network")
    np.testing.assert_allclose(list(map(run.learned.function, points)), expected, atol=1e-5)
    assert list(map(run.act, points)) == expected.argmax(axis=1).tolist()
    assert np.ptp(expected) > 0


@pytest.mark.parametrize("name", ["columns", "tree"])
def test_a_policy_on_columns_keeps_its_q_and_its_gain(name):
    """Saying yes saves x, which is uniform from -1 to 1, and practice tossed a coin."""
    run, rows = rq.load_run(SECOND / name), {"kind": ["=a", "new"], "x": [-0.5, 0.5]}
    assert run.predict(rows).tolist() == ["no", "yes"] and run.gain.low < 0.25 < run.gain.high
    np.testing.assert_allclose(run.q_values(rows), [[0, -0.5], [0, 0.5]], atol=0.02)


@pytest.mark.parametrize("saved", [SAVED, SECOND], ids=["1", "2"])
def test_a_comparison_opens(saved, tmp_path):
    table = rq.Comparison.load(shutil.copytree(saved / "comparison", tmp_path / "copy")).table
    assert table["method"].to_list() == ["q", "q", "rer", "rer"]
